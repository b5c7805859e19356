"""Resize and Upsample, as a sparse matrix for each axis."""

import math
from typing import Any

import numpy as np

from ...backend import Array
from ...compiler.graph import Function, Node
from .. import layers
from .steps import one_of, require

_ROUNDINGS: dict[str, Function] = {
    "round_prefer_floor": lambda t: np.ceil(t - 0.5),
    "round_prefer_ceil": lambda t: np.floor(t + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(
    x: Node,
    /,
    roi: Array = None,
    scales: Array = None,
    sizes: Array = None,
    *,
    version: int,
    mode: str,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    axes: Any = None,
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0,  # like the roi, only for tf_crop_and_resize
) -> Node:
    """Before opset 11, the scales are its second input."""
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("nearest_mode", nearest_mode, *_ROUNDINGS)
    require(not antialias or mode != "nearest", "it has antialias with the mode 'nearest'")
    axes = [range(len(x.shape))[axis] for axis in axes or range(len(x.shape))]
    lengths = np.array([x.shape[axis] for axis in axes])
    scales = roi if version < 11 and scales is None else scales
    if sizes is None or not sizes.size:
        scales = np.asarray(scales, np.float32)
        sizes = (scales * lengths.astype(np.float32)).astype(int)
    elif keep_aspect_ratio_policy == "stretch":
        scales = sizes / lengths
    else:
        one_of("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "not_larger", "not_smaller")
        choose = min if keep_aspect_ratio_policy == "not_larger" else max
        scales = np.full(len(axes), choose(sizes / lengths))
        sizes = (scales * lengths + 0.5).astype(int)
    matrices = {}
    for axis, n, size, scale in zip(axes, lengths, sizes, scales.tolist(), strict=True):
        require(size > 0, "its result is empty")
        places = _places(coordinate_transformation_mode, n, size, scale)
        if mode == "nearest":
            rounding = _ROUNDINGS["ceil" if version < 11 and scale < 1 else nearest_mode]
            # A tie must not be decided by the last bits of the scale.
            matrix = np.eye(n)[rounding(places.round(4)).astype(int).clip(0, n - 1)]
        else:
            stretch = min(scale, 1) if antialias else 1
            matrix = _filter(places, n, stretch, mode, cubic_coeff_a, bool(exclude_outside))
        if not np.array_equal(matrix, np.eye(n)):
            matrices[axis] = matrix
    return layers.resampled(x, matrices) if matrices else x


def _places(transformation: str, n: int, size: int, scale: float) -> Array:
    """Where each result lies among the n elements."""
    i = np.arange(size)
    centres = (i + 0.5) / scale - 0.5
    places = {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + (n - size / scale) / 2,
        "pytorch_half_pixel": centres * (size > 1),
        "align_corners": i * (n - 1) / max(size - 1, 1),
        "asymmetric": i / scale,
        "tf_half_pixel_for_nn": centres + 0.5,
    }
    one_of("coordinate_transformation_mode", transformation, *places)
    return places[transformation]


def _filter(places: Array, n: int, stretch: float, mode: str, a: float, inside: bool) -> Array:
    """A triangle, or the cubic of Keys. Taps beyond the ends read the ends, or are left out."""
    reach = math.ceil((1 if mode == "linear" else 2) / stretch)
    taps = np.add.outer(np.floor(places).astype(int), np.arange(1 - reach, reach + 1))
    d = abs(taps - places[:, None]) * stretch
    if mode == "linear":
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        weights = np.where(d < 1, near, np.where(d < 2, far, 0))
    if inside:
        weights = weights * ((taps >= 0) & (taps < n))
    matrix, rows = np.zeros((len(places), n)), np.arange(len(places))[:, None]
    np.add.at(matrix, (rows, taps.clip(0, n - 1)), weights / weights.sum(1, keepdims=True))
    return matrix
