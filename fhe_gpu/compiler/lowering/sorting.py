"""Batcher's bitonic network, with a comparison by the sign in each round."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.polynomial import Chebyshev

from ...backend import Array
from ...ckks.layout import slots_for
from ..circuit import Checkpoint, Constant, Wire, concatenated
from ..interval import UNIT, Interval
from ..placement import Placement
from .moving import placed
from .packed import Packed


def sort(x: Packed, axis: int, polynomials: Sequence[Chebyshev]) -> Packed:
    """Of values in [0, 1]."""
    shape, builder = x.placement.shape, x.data.builder
    n, builder.steep = shape[axis], builder.steep or "sort"
    if x.placement.used_bits is None or x.placement.broadcast_axes:
        x = placed(x, Placement.spaced(shape, tuple(map(slots_for, shape)), x.capacity))
    data, wide = x.cleaned().data, x.placement.resized(axis, slots_for(n))
    if wide.vectors > len(data):
        data = concatenated([data, *[data[:1] * 0] * (wide.vectors - len(data))])
    index = np.arange(slots_for(n)).reshape([-1 if a == axis else 1 for a in range(len(shape))])
    if n < slots_for(n):
        data = data + Constant(wide, 1.0 * (index >= n))  # the padding sorts last
    for size, gap in _rounds(slots_for(n)):
        order = np.where(index & size, -1.0, 1.0) * ((index & gap) == 0)
        data = _exchange(data, gap * wide.strides[axis], wide, order, polynomials)
    return Packed(_ready(data[: x.placement.vectors]), x.placement, False, Interval(0, 1))


def _ready(x: Wire) -> Wire:
    return x.then("checkpoint", Checkpoint(UNIT))


def _rounds(n: int) -> Iterator[tuple[int, int]]:
    for size in range(1, n.bit_length()):
        yield from ((1 << size, 1 << gap) for gap in reversed(range(size)))


def _exchange(
    x: Wire, distance: int, placement: Placement, order: Array, polynomials: Sequence[Chebyshev]
) -> Wire:
    """``order`` is 1 or -1 at the first of each pair that is to ascend or descend, and else 0."""

    def shifted(y: Wire, places: int) -> Wire:
        vectors, slots = divmod(abs(places), y.slots)
        if slots:
            return y.rotate(places)
        return y.take(np.roll(np.arange(len(y)), -vectors * np.sign(places)))

    x = _ready(x)
    difference = x - shifted(x, distance)
    wrong = difference * Constant(placement, order)
    for poly in polynomials:
        wrong = _ready(wrong).polynomial(poly)
    moved = difference * Constant(placement, abs(order) / 2) * (_ready(wrong) + 1)
    return x - moved + shifted(moved, -distance)
