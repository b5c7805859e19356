"""NumPy's running sums, weighted means and covariances, and its padding."""

from typing import Any

import numpy as np

from ..checks import integer
from .array import EncryptedArray, operand, operation, plain
from .notes import ends_of, known
from .numpy_calls import refuse

_BLOCK = 128  # of a running sum, whose triangle has as many diagonals
_PICKING = "edge", "reflect", "symmetric", "wrap"


def _either(x: Any) -> Any:
    return x if isinstance(x, EncryptedArray) else np.asarray(operand(x))


@operation("pad")
def pad(
    x: EncryptedArray, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Any:
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must hold whole numbers from 0 up, not {pad_width!r:.40}")
    widths = np.broadcast_to(widths, (x.ndim, 2)).copy()
    if mode in _PICKING:
        return x._rearranged(lambda elements: np.pad(elements, widths, mode))  # type: ignore[call-overload]
    if mode != "constant":
        refuse(f"numpy.pad with mode={mode!r:.20}")
    for axis, fills in enumerate(np.broadcast_to(plain(constant_values), (x.ndim, 2))):
        before, after = (
            np.full((*x.shape[:axis], n, *x.shape[axis + 1 :]), fill)
            for n, fill in zip(widths[axis], fills, strict=True)
        )
        parts: Any = [part for part in (before, x, after) if part.size]
        x = np.concatenate(parts, axis) if len(parts) > 1 else x  # type: ignore[assignment]
    return x


@operation("cumsum")
def cumsum(x: Any, axis: int | None = None) -> Any:
    x = x.ravel() if axis is None else x
    (axis,) = x._axes(0 if axis is None else integer("axis", axis))
    return np.moveaxis(_running(np.moveaxis(x, axis, -1)), -1, axis)


def _running(x: Any) -> Any:
    """Along the last axis. Each block starts from the running sum of the blocks before it."""
    *outer, n = x.shape
    if n <= _BLOCK:
        return x @ np.triu(np.ones((n, n)))
    blocks = pad(x, [*[(0, 0)] * len(outer), (0, -n % _BLOCK)]).reshape(*outer, -1, _BLOCK)
    totals = blocks.sum(-1)
    sums = (_running(blocks) + (_running(totals) - totals)[..., None]).reshape(*outer, -1)[..., :n]
    if x.dtype.kind == "c" or not x._node.interval.is_finite:
        return sums
    low, high = (np.broadcast_to(end, x.shape).cumsum(-1) for end in ends_of(x))
    return known(sums, low, high)


@operation("average")
def average(
    x: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    x = _either(x)
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        return (mean, np.full(mean.shape, x.size / mean.size)) if returned else mean
    weights = _either(weights)
    if weights.shape != x.shape:
        axes = [] if axis is None else np.arange(x.ndim)[np.atleast_1d(axis)].tolist()
        if not axes or weights.shape != tuple(x.shape[each] for each in axes):
            raise ValueError(
                f"the weights must have the shape {x.shape}, or that of the given axes, not "
                f"{weights.shape}"
            )
        index = tuple(slice(None) if each in axes else None for each in range(x.ndim))
        weights = weights.transpose(np.argsort(axes).tolist())[index]
    total = weights.sum(axis, keepdims=True)
    if isinstance(weights, EncryptedArray):
        mean = (x * weights).sum(axis, keepdims=True) / total
    elif total.all():
        mean = (x * (weights / total)).sum(axis, keepdims=True)
    else:
        raise ZeroDivisionError("the weights add up to zero")
    results = mean, np.broadcast_to(total, mean.shape)
    mean, total = results if keepdims else (each.squeeze(axis) for each in results)
    return (mean, total) if returned else mean


@operation("cov")
def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Any:
    parts = [_either(each) for each in (m, y) if each is not None]
    if max(each.ndim for each in parts) > 2:
        raise ValueError("cov takes arrays of one or two axes")
    parts = [p.reshape(1, -1) if p.ndim < 2 else p if rowvar else p.T for p in parts]
    x: Any = np.concatenate(parts) if len(parts) > 1 else parts[0]
    freedom = x.shape[1] - (not bias if ddof is None else integer("ddof", ddof))
    if freedom < 1:
        raise ValueError(f"ddof must be less than the {x.shape[1]} observations")
    centred = x - x.mean(1, keepdims=True)
    result = (centred @ centred.conj().T) * (1 / freedom)
    if x.dtype.kind != "c" and x._node.interval.is_finite:
        low, high = (np.broadcast_to(end, x.shape) for end in ends_of(x))
        half = (high.max(1) - low.min(1)) / 2
        reach = np.outer(half, half) * (x.shape[1] / freedom)
        result = known(result, -reach, reach)
    return result.squeeze()
