"""Operations on two or more arrays, element by element."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...backend import Array
from ..contraction import padding
from ..placement import Placement, Shape
from .moving import mapped, placed, spread_out
from .packed import Packed
from .sums import summed


def _aligned(a: Packed, b: Packed) -> tuple[Packed, Packed]:
    """Moving costs a level, so the operand with fewer stays where it is, if it can."""
    shape = np.broadcast_shapes(a.placement.shape, b.placement.shape)
    views = [x.placement.broadcast_to(shape) for x in sorted((a, b), key=lambda x: -x.data.depth)]
    solid = [view for view in views if not view.broadcast_axes]
    free = [view for view in solid if all(other.also_serves(view) for other in views)]
    target = (free or solid or [views[0].spread_out(a.capacity)])[0]
    return placed(a, target), placed(b, target)


def beside_plain(x: Packed, values: Array) -> Packed:
    shape = np.broadcast_shapes(x.placement.shape, np.shape(values))
    return spread_out(x, shape) if np.ndim(values) else x


def add(a: Packed, b: Packed) -> Packed:
    a, b = _aligned(a, b)
    return a.having(a.data + b.data, a.clean and b.clean, a.interval.plus(b.interval))


def multiply(a: Packed, b: Packed, gain: int = 1) -> Packed:
    """What other slots hold must not grow from product to product.

    A whole gain is free, and comes before the product so that it does not raise its noise.
    """
    if a is b:
        a = b = a if a.tame else a.cleaned()
        interval = a.interval.squared()
    else:
        a, b = sorted(_aligned(a, b), key=lambda x: -x.data.depth)
        b = b if a.clean or (a.tame and b.tame) else b.cleaned()
        interval = a.interval.times(b.interval)
    left, right = a.ready(), b.ready()
    product = a.having(left * gain * right, a.clean or b.clean, interval)
    product.tame = a.tame and b.tame
    return product


def product(x: Packed, axis: int) -> Packed:
    """Of values in [-1, 1] that fill their slots, along an axis that stays within each vector."""
    n, stride = x.placement.shape[axis], x.placement.strides[axis]
    for bit in range(n.bit_length() - 1):
        data = x.ready()
        x = replace(x, data=data * data.rotate(stride << bit), tame=True)
    return Packed(x.data, x.placement.resized(axis, 1), False, x.interval, tame=True)


def variance(x: Packed, axes: tuple[int, ...], ddof: int) -> Packed:
    x, count = spread_out(x).cleaned(), math.prod(x.placement.shape[axis] for axis in axes)
    if x.placement.is_regular and (total := summed(x, axes)).clean:
        # Dividing last also clears the padding that broadcasting fills.
        mean = placed(total, x.placement).times_precisely(1 / count)
    else:
        mean = placed(summed(x, axes, 1 / count), x.placement)
    centred = add(x, mean.times_plain(-1))
    if x.data.step.is_complex:
        square = multiply(centred, replace(centred, data=centred.data.then("conjugate")))
        square = square.having(square.ready().then("real"), True, centred.interval.squared())
    else:
        square = multiply(centred, centred)
    return summed(square, axes, 1 / (count - ddof))


def concatenate(
    operands: Sequence[Packed], plain: Sequence[Array], axis: int, shape: Shape
) -> Packed:
    """``plain`` has None wherever the next of the operands goes."""
    result, remaining = Placement.fresh(shape, operands[0].capacity), iter(operands)
    terms, parts, start = [], [], 0
    for values in plain:
        if values is None:
            x = next(remaining)
            terms.append(mapped(x, [padding(x.placement.shape, shape, {axis: start})], result))
            values = np.broadcast_to(0.0, x.placement.shape)
        parts.append(values)
        start += values.shape[axis]
    total = functools.reduce(add, terms)
    return total.plus_plain(np.concatenate(parts, axis)) if len(terms) < len(parts) else total
