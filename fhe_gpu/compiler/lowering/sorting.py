"""Batcher's bitonic network, with two rounds to each comparison.

Two rounds move values only within groups of four. All six pairs of a group are compared at once, by
one sign on twice the slots, and the first round's outcomes then select those of the second. That
halves the depth, as in the k-way networks of Hong, Kim, Choi, Lee and Cheon (2021).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from ...backend import Array
from ...ckks.layout import slots_for
from ..circuit import Checkpoint, Constant, Wire, concatenated, sum_of_products
from ..interval import UNIT, Interval
from ..placement import Placement
from .moving import placed
from .packed import Packed


def sort(
    x: Packed, axis: int, polynomials: Sequence[Chebyshev], may_widen: Callable[[], bool]
) -> Packed:
    """Of values in [0, 1]. ``may_widen`` says whether a vector of all the slots can bootstrap."""
    shape, builder = x.placement.shape, x.data.builder
    n, builder.steep = shape[axis], builder.steep or "sort"
    if x.placement.used_bits is None or x.placement.broadcast_axes:
        x = placed(x, Placement.spaced(shape, tuple(map(slots_for, shape)), x.capacity))
    data, padded = x.cleaned().data, x.placement.resized(axis, slots_for(n))
    if padded.vectors > len(data):
        data = concatenated([data, *[data[:1] * 0] * (padded.vectors - len(data))])
    index = np.arange(slots_for(n)).reshape([-1 if a == axis else 1 for a in range(len(shape))])
    if n < slots_for(n):
        data = data + Constant(padded, 1.0 * (index >= n))  # the padding sorts last
    rounds = [
        _Round(gap * padded.strides[axis], (index & gap) == 0, np.where(index & size, -0.5, 0.5))
        for size, gap in _sizes_and_gaps(slots_for(n))
    ]
    # Two vectors of half the slots would need EvalMod twice. Shorter ones share it anyway.
    is_wide = len(rounds) > 1 and (len(data), 2 * data.slots) == (1, x.capacity) and may_widen()
    network = _Network(padded, is_wide, polynomials)
    data = data.resized(data.slots << is_wide)
    if len(rounds) % 2:
        data = network.one_round(_ready(data), rounds.pop(0))
    for first, second in zip(rounds[::2], rounds[1::2], strict=True):
        data = network.two_rounds(_ready(data), first, second)
    data = _ready(data[: x.placement.vectors]).resized(padded.slots)
    return Packed(data, x.placement, False, Interval(0, 1))


def _sizes_and_gaps(n: int) -> list[tuple[int, int]]:
    sizes = range(1, n.bit_length())
    return [(1 << size, 1 << gap) for size in sizes for gap in reversed(range(size))]


def _ready(x: Wire) -> Wire:
    return x.then("checkpoint", Checkpoint(UNIT))


class _Round(NamedTuple):
    distance: int  # in slots, between the two of a pair
    leads: Array  # true for the first of each pair
    order: Array  # 1/2 where a pair is to ascend, and -1/2 where it is to descend

    def ahead(self, x: Wire) -> Wire:
        """The second of each pair, in the place of the first."""
        return _shifted(x, self.distance)

    def behind(self, x: Wire) -> Wire:
        return _shifted(x, -self.distance)

    def moving(self, amounts: Wire) -> Wire:
        """What to add, to move them from the first of each pair to the second."""
        return self.behind(amounts) - amounts


def _shifted(x: Wire, places: int) -> Wire:
    vectors, slots = divmod(abs(places), x.slots)
    if slots:
        return x.rotate(places)
    return x.take(np.roll(np.arange(len(x)), -vectors * np.sign(places)))


class _Network(NamedTuple):
    """Comparisons take two halves: of a batch, or of a wide vector that holds the values twice."""

    placement: Placement
    is_wide: bool
    polynomials: Sequence[Chebyshev]

    def one_round(self, x: Wire, pairs: _Round) -> Wire:
        difference = x - pairs.ahead(x)
        swaps = self._is_positive(self._masked(difference, pairs.order * pairs.leads))
        return self._added(x, pairs.moving(self._masked(difference, pairs.leads) * swaps))

    def two_rounds(self, x: Wire, down: _Round, across: _Round) -> Wire:
        """A group is a matrix x_ij of 2 x 2. Its columns are put in order, and then its rows.

        c_uv says whether x_u0 and x_v1 are out of order, should they come to share a row. The
        result is a mean over the outcomes, so a near tie mixes only values that are near.
        """
        top, left, order = down.leads, across.leads, across.order
        x_10, x_01, before = down.ahead(x), across.ahead(x), across.behind(x)
        in_columns, in_rows = x - x_10, x - x_01
        columns = self._masked(in_columns, down.order * top)
        # In the second half, the left column holds c_00 and c_11, and the right c_01 and c_10.
        rows = (
            self._masked(in_rows, order * left, 1)
            + self._masked(before - x_10, order * (top & ~left), 1)
            + self._masked(before - down.behind(x), order * (~top & ~left), 1)
        )
        both = self._is_positive(columns + rows if self.is_wide else concatenated([columns, rows]))
        if self.is_wide:
            swaps, c_00 = both, both.rotate(self.placement.slots)
        else:
            swaps, c_00 = both[: len(x)], both[len(x) :]

        # In the place of x_00: what each pair uv would move, and how likely it is the upper row.
        c_01, x_11, right_swaps = across.ahead(c_00), down.ahead(x_01), across.ahead(swaps)
        outcomes = c_00, c_01, down.ahead(c_01), down.ahead(c_00)
        differences = in_rows, x - x_11, x_10 - x_01, x_10 - x_11
        corner = self._mask(top & left, 0)
        amounts = [c * (d * corner) for c, d in zip(outcomes, differences, strict=True)]
        w_11 = swaps * right_swaps
        w_01, w_10 = right_swaps - w_11, swaps - w_11
        weights = [1 - (swaps + w_01), w_01, w_10, w_11]
        upper, lower = sum_of_products(weights, amounts), sum_of_products(weights, amounts[::-1])
        first = down.moving(self._masked(in_columns, top) * swaps)
        return self._added(x, first + across.moving(upper + down.behind(lower)))

    def _is_positive(self, halves: Wire) -> Wire:
        """Of half the differences. Adding conjugates drops the imaginary noise, which explodes."""
        x = halves + halves.then("conjugate")
        *first, last = self.polynomials
        for poly in [*first, (last + 1) / 2]:
            x = _ready(x).polynomial(poly)
        return _ready(x)

    def _mask(self, values: Array, half: int) -> Constant:
        own = self.placement
        if self.is_wide:
            own = own._replace(offset=own.offset + half * own.slots, slots=2 * own.slots)
        return Constant(own, 1.0 * values)

    def _masked(self, x: Wire, values: Array, half: int = 0) -> Wire:
        return x * self._mask(values, half)

    def _added(self, x: Wire, change: Wire) -> Wire:
        """The change is in the first half."""
        return x + (change + change.rotate(self.placement.slots) if self.is_wide else change)
