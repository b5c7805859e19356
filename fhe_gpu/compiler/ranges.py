"""What is publicly known of a tensor's elements, by the worst case of each operation."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend import Array
from .contraction import collapsed
from .interval import Interval
from .placement import Shape

if TYPE_CHECKING:
    from .graph import Node

_MOST_ENDS = 1 << 20  # that a range lists
_FINEST_GRID = 64  # times finer than those that it came from
_KEEPING = "copy", "conjugate", "real", "approximation", "expect", "watch"


@dataclass(frozen=True, eq=False)
class Range:
    """The ends broadcast to the tensor. For complex values they bound the magnitude.

    Attributes:
        typical: the size to expect of the largest element, which the worst case can far exceed.
        grid: every element is a multiple of this, or it is 0.
        stated: the largest radius that the user gave for anything that it came from.
        claim: names a statement that it rests on, and that nothing has checked.
        listed: the user gave ends for each column.
    """

    low: Array = -math.inf
    high: Array = math.inf
    typical: float = math.inf
    grid: float = 0.0
    stated: float = 1.0
    claim: str = ""
    listed: bool = False

    @classmethod
    def between(cls, low: Array, high: Array, **facts: Any) -> Range:
        radius = float(max(-np.min(low), np.max(high)))
        facts = {"typical": radius, "stated": max(radius, 1.0)} | facts
        return cls(compact(low), compact(high), **facts)

    @classmethod
    def of(cls, values: Array) -> Range:
        """Of plain numbers."""
        values = np.asarray(values)
        if np.iscomplexobj(values):
            return cls.between(-abs(values), abs(values), stated=1.0)
        if np.size(values) > _MOST_ENDS:
            return cls.between(np.min(values), np.max(values), stated=1.0)
        is_whole = bool(np.all(np.round(values) == values))
        grid = 1.0 if is_whole else abs(np.asarray(values).item()) if np.size(values) == 1 else 0.0
        return cls.between(values, values, stated=1.0, grid=grid)

    @classmethod
    def checked(cls, ends: Any, shape: Shape, is_complex: bool = False) -> Range:
        """What a user stated. For complex values, the ends bound each part."""
        is_pair = isinstance(ends, Sequence | np.ndarray) and len(ends) == 2
        if not is_pair or not all(np.asarray(end).dtype.kind in "biuf" for end in ends):
            raise TypeError(
                f"an interval must be two numbers or arrays, such as (0, 1), not {ends!r:.40}"
            )
        low, high = (np.array(end, float) for end in ends)
        if any(
            n not in (1, m)
            for end in (low, high)
            for n, m in zip(end.shape[::-1], shape[::-1], strict=False)
        ) or max(low.ndim, high.ndim) > len(shape):
            raise ValueError(
                f"an interval's ends must broadcast to the shape {shape}, but have the shapes "
                f"{low.shape} and {high.shape}"
            )
        listed = low.size * high.size > 1
        if not np.all(
            np.isfinite(low) & np.isfinite(high) & (low <= high if listed else low < high)
        ):
            raise ValueError(
                "an interval must be finite, with its lower end first, not "
                f"{(low.tolist(), high.tolist())!r:.60}"
            )
        if is_complex:
            high = np.maximum(-low, high) * math.sqrt(2)
        return cls.between(-high if is_complex else low, high, listed=listed)

    @cached_property
    def hull(self) -> Interval:
        return Interval(float(np.min(self.low)), float(np.max(self.high)), self.stated)

    @property
    def radii(self) -> Array:
        return np.maximum(-self.low, self.high)

    @property
    def key(self) -> Hashable:
        return key_of(self.low), key_of(self.high), self.typical, self.grid, self.stated, self.claim

    def holds(self, other: Range) -> bool:
        return bool(np.all(self.low <= other.low) and np.all(other.high <= self.high))

    def __str__(self) -> str:
        return f"[{self.hull.low:.6g}, {self.hull.high:.6g}]"


@dataclass(frozen=True)
class InnerProducts:
    """Each term numbers one operand to be summed, or two to be multiplied first."""

    terms: Sequence[tuple[int, ...]]
    gain: float = 1.0  # of the masks that pack what is stored

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return iter(self.terms)


def compact(values: Array) -> Array:
    """A float, or an array with length 1 wherever it is constant."""
    if np.ndim(values):
        values = collapsed(np.asarray(values))
    return values if np.size(values) > 1 else np.asarray(values).item() + 0.0


def key_of(values: Array) -> Hashable:
    return (values.shape, values.tobytes()) if np.ndim(values) else values


def along(values: Array, ndim: int, axes: Sequence[int], reduce: Callable[..., Array]) -> Array:
    """Of values that broadcast to a tensor. The axes stay, with length 1."""
    if not np.ndim(values):
        return values
    return compact(
        reduce(
            values.reshape((1,) * (ndim - values.ndim) + values.shape), tuple(axes), keepdims=True
        )
    )


def carried(node: Node, *values: Array) -> Array:
    """Numbers for the operands' elements, through an operation that only moves or adds them."""
    shape, detail = node.operands[0].shape, node.detail
    if node.op == "sum":
        means = along(values[0], len(shape), detail[0], np.mean)
        return means * (math.prod(shape[axis] for axis in detail[0]) * detail[1])
    if node.op != "concatenate":
        is_one = not np.ndim(values[0])
        return values[0] if is_one else compact(detail.how(np.broadcast_to(values[0], shape)))
    (axis, plain), operands = detail, iter(node.operands)
    lengths = [(next(operands) if part is None else part).shape[axis] for part in plain]
    common = np.max([((1,) * len(shape) + np.shape(x))[-len(shape) :] for x in values], 0).tolist()
    parts = (
        np.broadcast_to(x, (*common[:axis], n, *common[axis + 1 :]))
        for x, n in zip(values, lengths, strict=True)
    )
    return compact(np.concatenate(list(parts), axis))


def through_matrix(values: Array, shape: Shape, matrix: Array, on_the_right: bool) -> Array:
    """``values @ matrix`` or its mirror image, for values that broadcast to the shape."""
    own = list(((1,) * len(shape) + np.shape(values))[-len(shape) :])
    own[-1 if on_the_right else -2] = shape[-1 if on_the_right else -2]
    full = np.broadcast_to(values, own)
    return compact(full @ matrix if on_the_right else matrix @ full)


def common_measure(*numbers: float) -> float:
    """The largest number of which all are whole multiples."""
    ratios = list(map(Fraction, numbers))
    denominator = math.lcm(*(ratio.denominator for ratio in ratios))
    return math.gcd(*(int(ratio * denominator) for ratio in ratios)) / denominator


def range_of(node: Node, operands: Sequence[Range]) -> Range:
    if node.op == "within":
        stated: Range = node.detail.range
        (x,), what = operands, node.detail.what
        claim = f"the interval {stated} of {what}" if what and not stated.holds(x) else x.claim
        return replace(
            stated, claim=claim, grid=stated.grid or x.grid, listed=stated.listed or x.listed
        )
    if node.op == "result":
        made: Range = node.operands[0].detail.outputs[node.detail].range
        return replace(made, claim="")
    with np.errstate(all="ignore"):
        low, high, typical, grid = _ends(node, *operands)
    if np.size(low) + np.size(high) > 2 * _MOST_ENDS:
        low, high = np.min(low), np.max(high)
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        low, high = np.fmax(np.min(low), -math.inf), np.fmin(np.max(high), math.inf)
    if node.is_complex:
        high, grid = np.maximum(-low, high), 0.0
        low = -high
    radius = float(max(-np.min(low), np.max(high)))
    return Range(
        compact(low),
        compact(high),
        typical if typical < radius else radius,
        grid,
        max(x.stated for x in operands),
        next((x.claim for x in operands if x.claim), ""),
        any(x.listed for x in operands),
    )


def _ends(node: Node, x: Range, *others: Range) -> tuple[Array, Array, float, float]:
    op, detail, shape = node.op, node.detail, node.operands[0].shape
    if op == "approximation" and detail.tolerance == math.inf:
        return x.low, x.high, x.typical, 0.0  # its reader judges it, and rounds it
    if op == "inner products":
        hulls, n = [each.hull for each in (x, *others)], shape[0] * detail.gain
        terms = (hulls[t[0]].times(hulls[t[1]]) if t[1:] else hulls[t[0]] for t in detail)
        low, high = np.array([term[:2] for term in terms]).T
        return low * n, high * n, math.inf, 0.0
    if op in _KEEPING:
        return x.low, x.high, x.typical, x.grid
    if op in ("add", "plus", "multiply", "times"):
        y = others[0] if others else Range.of(detail)
        if op in ("add", "plus"):
            return x.low + y.low, x.high + y.high, math.hypot(x.typical, y.typical), _grid(x, y)
        if others and node.operands[0] is node.operands[1]:
            nearest = np.maximum(np.maximum(x.low, -x.high), 0)
            return nearest * nearest, x.radii**2, x.typical * x.typical, x.grid * x.grid
        return *_product(x.low, x.high, y.low, y.high), x.typical * y.typical, x.grid * y.grid
    if op in ("rearrange", "reshape"):
        return carried(node, x.low), carried(node, x.high), x.typical, x.grid
    if op == "concatenate":
        rest = iter((x, *others))
        parts = [next(rest) if values is None else Range.of(values) for values in detail[1]]
        low, high = (carried(node, *(getattr(p, end) for p in parts)) for end in ("low", "high"))
        return low, high, max(p.typical for p in parts), _grid(*parts)
    if op in ("sum", "variance", "sort"):
        axes = [detail[0]] if op == "sort" else detail[0]
        count = math.prod(shape[axis] for axis in axes)
        if op == "sum":
            # Elements that all lie on one side of zero do not cancel.
            side = min(abs(x.hull.low + x.hull.high) / 2 / (x.hull.radius or 1), 1)
            typical = x.typical * (count * side + math.sqrt(count)) * detail[1]
            return carried(node, x.low), carried(node, x.high), typical, x.grid * detail[1]
        low, high = along(x.low, len(shape), axes, np.min), along(x.high, len(shape), axes, np.max)
        if op == "sort":
            return low, high, x.typical, x.grid
        return (
            0.0,
            np.square((high - low) / 2) * count / (count - detail[1]),
            x.typical * x.typical,
            0.0,
        )
    if op == "matmul" and others:
        (y,), ndim, n = others, len(node.operands[1].shape), shape[-1]
        left = along(x.low, len(shape), [-1], np.min), along(x.high, len(shape), [-1], np.max)
        low, high = _product(
            *left, along(y.low, ndim, [-2], np.min), along(y.high, ndim, [-2], np.max)
        )
        return low * n, high * n, x.typical * y.typical * n**0.75, x.grid * y.grid
    if op == "matmul" and x.hull.is_finite:
        matrix, on_the_right = detail
        centre = 0.0 if node.is_complex else (x.low + x.high) / 2
        half = through_matrix(
            x.radii if node.is_complex else x.high - centre, shape, abs(matrix), on_the_right
        )
        centre = 0.0 if node.is_complex else through_matrix(centre, shape, matrix, on_the_right)
        gain = float(np.linalg.norm(matrix, axis=-2 if on_the_right else -1).max())
        typical = max(
            x.typical * gain, float(np.max(abs(centre))) * x.typical / (x.hull.radius or 1)
        )
        return (
            centre - half,
            centre + half,
            typical,
            x.grid * Range.of(matrix).grid if x.grid else 0.0,
        )
    if op == "polynomial":
        return detail.interval.low, detail.interval.high, detail.interval.radius, 0.0
    is_unit = op in ("calibrated", "product") or (op == "affine" and detail.calibrated)
    return (-1.0, 1.0, 1.0, 0.0) if is_unit else (-math.inf, math.inf, math.inf, 0.0)


def _product(a: Array, b: Array, c: Array, d: Array) -> tuple[Array, Array]:
    """Of [a, b] and [c, d]. Zero times anything is zero."""
    corners = np.broadcast_arrays(*(np.multiply(p, q) for p in (a, b) for q in (c, d)))
    known = np.where(np.isnan(corners), 0, corners)
    return known.min(0), known.max(0)


def _grid(*parts: Range) -> float:
    grids = [x.grid for x in parts]
    if not all(grids) or not math.isfinite(max(grids)):
        return 0.0
    grid = common_measure(*grids)
    return grid if grid * _FINEST_GRID >= min(grids) else 0.0
