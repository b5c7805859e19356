"""Convolutions and pooling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...compiler.graph import Node
from .. import layers
from ..layers import Sliding
from .steps import one_of, require


class _Axis(NamedTuple):
    window: Sliding
    after: int  # padding
    results: int


def _settings(x: Node, kernel: Sequence[int], strides: Any, dilations: Any, pads: Any) -> Any:
    """For each axis: its length, the window, its span, and the padding after it."""
    count = len(x.shape) - 2
    ones, pads = [1] * count, pads or [0] * 2 * count
    each = zip(kernel, strides or ones, pads[:count], dilations or ones, strict=True)
    windows = [Sliding(*settings) for settings in each]
    spans = [(window.kernel - 1) * window.dilation + 1 for window in windows]
    return zip(x.shape[2:], windows, spans, pads[count:], strict=True)


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _checked(auto_pad: str, pads: Any) -> None:
    one_of("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    require(auto_pad == "NOTSET" or not any(pads or ()), "it has both pads and auto_pad")


def _axes(
    x: Node,
    kernel: Sequence[int],
    auto_pad: str,
    strides: Any,
    dilations: Any,
    pads: Any,
    ceil_mode: int = 0,
) -> list[_Axis]:
    _checked(auto_pad, pads)
    axes = []
    for n, window, span, after in _settings(x, kernel, strides, dilations, pads):
        stride, before = window.stride, window.padding
        if auto_pad.startswith("SAME"):
            before, after = _halves(max((n - 1) // stride * stride + span - n, 0), auto_pad)
        room = n + before + after - span
        results = room // stride + 1
        # A last window that sticks out counts, unless it starts in the padding.
        results += bool(ceil_mode and room % stride and results * stride < n + before)
        require(results > 0, "its window is larger than its input")
        axes.append(_Axis(window._replace(padding=before), after, results))
    return axes


def _kernel(x: Node, weight: Array, channels: int, kernel_shape: Any) -> Sequence[int]:
    if x.shape[1] != channels or tuple(kernel_shape or weight.shape[2:]) != weight.shape[2:]:
        raise ValueError(f"its weights of the shape {weight.shape} do not fit")
    return tuple(weight.shape[2:])


def convolution(
    x: Node,
    /,
    weight: Array,
    bias: Array = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
) -> Node:
    kernel = _kernel(x, weight, weight.shape[1] * group, kernel_shape)
    axes = _axes(x, kernel, auto_pad, strides, dilations, pads)
    shape = x.shape[0], len(weight), *(axis.results for axis in axes)
    return layers.convolution(shape, x, weight, bias, [axis.window for axis in axes], group)


def transposed_convolution(
    x: Node,
    /,
    weight: Array,
    bias: Array = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
) -> Node:
    _checked(auto_pad, pads)
    kernel = _kernel(x, weight, len(weight), kernel_shape)
    shape, windows = [x.shape[0], weight.shape[1] * group], []
    for i, (n, window, span, after) in enumerate(_settings(x, kernel, strides, dilations, pads)):
        whole = window.stride * (n - 1) + span + (output_padding[i] if output_padding else 0)
        results = whole - window.padding - after
        if output_shape or auto_pad.startswith("SAME"):
            results = output_shape[i - len(kernel)] if output_shape else n * window.stride
            require(
                output_shape or results <= whole, "it has auto_pad and strides beyond its kernel"
            )
            window = window._replace(padding=_halves(max(whole - results, 0), auto_pad)[0])
        shape.append(results)
        windows.append(window)
    return layers.convolution(tuple(shape), x, weight, bias, windows, group, transposed=True)


def _taps(x: Node, axes: Sequence[_Axis]) -> dict[int, Array]:
    taps = {i: axis.window.taps(axis.results) for i, axis in enumerate(axes, 2)}
    for axis, each in taps.items():
        inside = (each >= 0) & (each < x.shape[axis])
        require(inside.any(1).all(), "one of its windows holds only padding")
    return taps


def average_pool(
    x: Node,
    /,
    *,
    kernel_shape: Any,
    auto_pad: str,
    count_include_pad: int,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    ceil_mode: int = 0,
) -> Node:
    axes = _axes(x, kernel_shape, auto_pad, strides, dilations, pads, ceil_mode)
    counted = {i: (axis.window.padding, axis.after) for i, axis in enumerate(axes, 2)}
    return layers.average_pool(x, _taps(x, axes), counted if count_include_pad else None)


def max_pool(
    x: Node,
    /,
    *,
    kernel_shape: Any,
    auto_pad: str,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    ceil_mode: int = 0,
    storage_order: int = 0,  # of the indices, which it does not give
) -> Node:
    axes = _axes(x, kernel_shape, auto_pad, strides, dilations, pads, ceil_mode)
    return layers.max_pool(x, _taps(x, axes))


def whole(x: Node, axes: Sequence[int] | None = None) -> dict[int, Array]:
    """The taps of one window over each of those axes, by default those of the image."""
    return {
        a: np.arange(x.shape[a])[None] for a in (range(2, len(x.shape)) if axes is None else axes)
    }
