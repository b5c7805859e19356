"""Operations on two or more arrays. An operand is ``Packed``, or plain numbers."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..backend import Array
from ..ckks.layout import slots_for
from .interval import Interval
from .moving import mapped, placed, rearranged, spread_out, summed
from .packed import Packed
from .placement import Placement, Shape

Operand = Packed | Array


def shape_of(x: Operand) -> Shape:
    return x.placement.shape if isinstance(x, Packed) else np.shape(x)


def _aligned(a: Packed, b: Packed) -> tuple[Packed, Packed]:
    """Moving costs a level, so the operand with fewer stays where it is, if it can."""
    shape = np.broadcast_shapes(shape_of(a), shape_of(b))
    views = [x.placement.broadcast_to(shape) for x in sorted((a, b), key=lambda x: x.data.level)]
    solid = [view for view in views if not view.broadcast_axes]
    free = [view for view in solid if all(other.also_serves(view) for other in views)]
    target = (free or solid or [views[0].spread_out(a.machine.capacity)])[0]
    return placed(a, target), placed(b, target)


def _beside_plain(x: Packed, values: Array) -> Packed:
    return spread_out(x, np.broadcast_shapes(shape_of(x), values.shape)) if np.ndim(values) else x


def add(a: Packed, b: Operand) -> Packed:
    if not isinstance(b, Packed):
        return _beside_plain(a, b).plus_plain(b)
    a, b = _aligned(a, b)
    return a.having(a.data + b.data, a.clean and b.clean, a.interval.plus(b.interval))


def multiply(a: Packed, b: Operand) -> Packed:
    if not isinstance(b, Packed):
        return _beside_plain(a, b).times_plain(b)
    # What other slots hold must not grow from product to product.
    if a is b:
        a = a.cleaned().ready(1)
        return a.having(a.data * a.data, True, a.interval.squared())
    a, b = sorted(_aligned(a, b), key=lambda x: x.data.level)
    a, b = a.ready(1), (b if a.clean else b.cleaned()).ready(1)
    return a.having(a.data * b.data, True, a.interval.times(b.interval))


def mean(x: Packed, axes: tuple[int, ...], count: float) -> Packed:
    """The sum over ``count``."""
    return summed(x, axes).times_precisely(1 / count)


def variance(x: Packed, axes: tuple[int, ...], count: int, ddof: float) -> Packed:
    x = spread_out(x).cleaned()
    # Dividing last also clears the padding that broadcasting fills.
    centred = add(
        x, placed(summed(x, axes), x.placement).times_precisely(1 / count).times_plain(-1)
    )
    if x.is_complex:
        square = multiply(centred, replace(centred, data=centred.data.conj()))
        square = square.ready(1)
        square = square.having(square.data.real, True, centred.interval.squared())
    else:
        square = multiply(centred, centred)
    return mean(square, axes, count - ddof)


def concatenate(operands: Sequence[Operand], axis: int) -> Packed:
    machine = next(x.machine for x in operands if isinstance(x, Packed))
    shapes = [shape_of(x) for x in operands]
    if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ValueError(f"the shapes {shapes} must agree on every axis but {axis}")
    ends = np.cumsum([shape[axis] for shape in shapes])
    result = Placement.fresh(
        (*shapes[0][:axis], int(ends[-1]), *shapes[0][axis + 1 :]), machine.capacity
    )
    terms, plain = [], []
    for x, targets in zip(operands, np.split(result.places(), ends[:-1], axis), strict=True):
        plain.append(np.zeros(targets.shape) if isinstance(x, Packed) else x)
        if isinstance(x, Packed):
            terms.append(mapped(x, x.placement.places(), result, targets))
    total = functools.reduce(add, terms)
    if len(terms) < len(operands):
        total = total.plus_plain(np.concatenate(plain, axis))
    intervals = (x.interval if isinstance(x, Packed) else Interval.of(x) for x in operands)
    return total.having(total.data, True, functools.reduce(Interval.union, intervals))


def _view(x: Operand, index: object) -> Operand:
    return rearranged(x, lambda a: a[index]) if isinstance(x, Packed) else x[index]


def matmul(a: Operand, b: Operand) -> Packed:
    left, right = shape_of(a), shape_of(b)
    if not left or not right or left[-1] != right[-min(2, len(right))]:
        raise ValueError(f"arrays of shapes {left} and {right} have no matrix product")
    # The products have the axes (..., rows, inner, columns).
    a = _view(a, np.s_[..., None] if len(left) > 1 else np.s_[None, :, None])
    b = _view(b, np.s_[..., None, :, :] if len(right) > 1 else np.s_[None, :, None])
    shape = np.broadcast_shapes(shape_of(a), shape_of(b))
    x, y = (a, b) if isinstance(a, Packed) else (b, a)
    if isinstance(y, Packed) and min(shape[-3], shape[-1]) > 1:
        target = _outer_products(x.placement.broadcast_to(shape), x.machine.capacity)
        total = summed(multiply(placed(x, target), placed(y, target)), (len(shape) - 2,))
    elif isinstance(y, Packed) or x.placement.size == np.prod(shape):
        total = summed(multiply(x, y), (len(shape) - 2,))
    else:
        total = _times_matrix(x, y, shape, -1 if x is a else -3)
    rows, columns = (slice(None) if len(side) > 1 else 0 for side in (left, right))
    return rearranged(total, lambda p: p[..., rows, 0, columns])


def _outer_products(left: Placement, capacity: int) -> Placement:
    """With the inner axis outermost and the left rows as far apart as they were, if that is room
    enough. Each operand then moves by one step for each inner index.
    """
    *batch, rows, inner, columns = left.shape
    width = slots_for(max(columns, min(abs(left.strides[-3]), slots_for(inner))))
    room = (*map(slots_for, (*batch, inner, rows)), width)
    *outer, by_inner, by_row, by_column = Placement.spaced(
        (*batch, inner, rows, columns), room, capacity
    ).strides
    return Placement.of(left.shape, (*outer, by_row, by_inner, by_column), 0, capacity).narrowed()


def _times_matrix(x: Packed, matrix: Array, shape: Shape, new_axis: int) -> Packed:
    """The new axis takes the inner one's stride where it can, which keeps the diagonals few."""
    source, capacity = x.placement.broadcast_to(shape), x.machine.capacity
    result, stride = source.resized(len(shape) - 2, 1), source.strides[-2]
    strides = list(result.strides)
    strides[new_axis] = stride
    result = result._replace(strides=tuple(strides))
    fits = shape[new_axis] <= shape[-2]
    if (
        not fits
        and stride > 0
        and (result.used_bits is not None or stride == max(map(abs, source.strides)))
    ):
        fits, result = (
            True,
            result._replace(slots=capacity).narrowed() if source.vectors == 1 else result,
        )
    if not fits or result.broadcast_axes:
        result = Placement.fresh(result.shape, capacity)
    total = mapped(x, source.places(), result, result.places(), matrix)
    gain = float(abs(matrix).sum(axis=-2).max())
    return total.having(total.data, True, x.interval.symmetric().scaled(gain))
