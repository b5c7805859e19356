"""Functions that rest on the sign: comparisons, maxima and sorting.

Each takes an ``interval`` and ``bits``. Values that differ by less than 2^-bits of the largest
possible difference cannot be told apart: their comparison is somewhere between 0 and 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev

from ..backend import Array
from ..circuits.approximation import require_precision_for_signs, sign_polynomials
from ..circuits.polynomial import levels_of
from ..ckks.layout import slots_for
from . import moving
from .array import EncryptedArray
from .interval import Interval
from .machine import Machine, Vectors
from .packed import with_levels
from .placement import Placement
from .smooth import Ends, known, on_interval

BITS = 10
SORT_BITS = 12


def _signs(
    what: str, x: EncryptedArray, interval: Ends, bits: int, low: float, finer: int = 0
) -> EncryptedArray:
    """1 for positive values, and ``low`` for negative ones."""
    x = on_interval(what, x, interval, bits)
    require_precision_for_signs(what, x._packed.machine.params)
    radius, polynomials = x._packed.interval.radius, list(sign_polynomials(bits, bits + 1 + finer))
    polynomials[-1] = polynomials[-1] * ((1 - low) / 2) + (1 + low) / 2
    polynomials[0] = Chebyshev(polynomials[0].coef, domain=[-radius, radius])
    return EncryptedArray(x._packed.composed(what, polynomials, Interval(low, 1)))


def sign(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """Within 2^-bits of -1 or 1, by a composition of minimax polynomials."""
    return _signs("sign", x, interval, bits, -1)


def greater(a: Any, b: Any, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """1 where a > b, 0 where a < b, and about one half where they are equal."""
    a, b = _pair("a comparison", a, b, interval, bits)
    return _signs("a comparison", a - b, None, bits, 0)


def relu(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """max(x, 0), to within 2^-bits of the interval's radius."""
    x = on_interval("relu", x, interval, bits)
    return known(x * _signs("relu", x, None, bits, 0), 0, max(x.interval[1], 0))


def absolute(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """To within 2^-bits of the interval's radius."""
    x = on_interval("abs", x, interval, bits)
    return known(x * sign(x, bits=bits), 0, x._packed.interval.radius)


def maximum(a: Any, b: Any, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """Element by element. One operand may be plain."""
    a, b = _pair("maximum", a, b, interval, bits)
    ends = [x.interval if isinstance(x, EncryptedArray) else Interval.of(x)[:2] for x in (a, b)]
    return known(relu(a - b, bits=bits) + b, *np.max(ends, axis=0).tolist())


def minimum(a: Any, b: Any, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """Like ``maximum``."""
    a, b = _pair("minimum", a, b, interval, bits)
    return -maximum(-a, -b, bits=bits)


def _pair(what: str, a: Any, b: Any, interval: Ends, bits: int) -> list[Any]:
    first = next((x for x in (a, b) if isinstance(x, EncryptedArray)), None)
    if first is None:
        raise TypeError(f"{what} needs an array from fhe.array on at least one side")
    return [
        on_interval(what, x, interval, bits) if isinstance(x, EncryptedArray) else first._operand(x)
        for x in (a, b)
    ]


def amax(
    x: EncryptedArray, interval: Ends = None, *, axis: int | None = None, bits: int = BITS
) -> EncryptedArray:
    """The largest along an axis, or of all, in ceil(log2(n)) rounds."""
    return _tournament(on_interval("max", x, interval, bits), axis, bits, with_index=False)


def argmax(
    x: EncryptedArray, interval: Ends = None, *, axis: int | None = None, bits: int = BITS
) -> EncryptedArray:
    """Round the result after decrypting it. Near ties give a mixture of their indices."""
    return _tournament(on_interval("argmax", x, interval, bits), axis, bits, with_index=True)


def _tournament(x: EncryptedArray, axis: int | None, bits: int, with_index: bool) -> EncryptedArray:
    ends, shape = x.interval, x.shape
    axes = x._axes(axis)
    count = math.prod(shape[axis] for axis in axes)
    numbers = np.arange(count).reshape([n if axis in axes else 1 for axis, n in enumerate(shape)])
    index = x * 0 + numbers if with_index else x
    # A comparison's error is multiplied by a difference of indices.
    finer = count.bit_length() if with_index else 0
    for axis in axes:
        while (n := x.shape[axis]) > 1:
            low, high = (
                (*[slice(None)] * axis, half) for half in (slice((n + 1) // 2), slice(n // 2, n))
            )
            difference = x[high] - x[low]
            wins = _signs("max", difference, None, bits, 0, finer)
            if with_index:
                index = known(index[low] + wins * (index[high] - index[low]), 0, count)
            if not with_index or math.prod(x.shape[axis] for axis in axes) > 2:
                x = known(x[low] + wins * difference, *ends)
            else:
                x = x[low]
    return (index if with_index else x)._rearranged(lambda places: places.squeeze(axes))


def sort(
    x: EncryptedArray, interval: Ends = None, *, axis: int = -1, bits: int = SORT_BITS
) -> EncryptedArray:
    """Ascending along an axis, to within 2^-bits of the interval's width.

    A bitonic network of k (k + 1) / 2 rounds for up to 2^k values. It needs bootstrapping for all
    but a few values.
    """
    x = on_interval("sort", x, interval, bits)
    (low, high), (axis,), machine = x.interval, x._axes(axis), x._packed.machine
    require_precision_for_signs("sort", machine.params)
    n, polynomials = x.shape[axis], sign_polynomials(bits + 0.5, bits + 5)
    rounds = list(_rounds(slots_for(n)))
    if not rounds:
        return x
    if not machine.bootstraps:
        machine.require_levels(
            f"sorting {n} values", len(rounds) * (sum(map(levels_of, polynomials)) + 2), x.level
        )

    packed = ((x - low) * (1 / (high - low)))._packed
    if packed.placement.used_bits is None or packed.placement.broadcast_axes:
        packed = moving.placed(
            packed, Placement.spaced(x.shape, tuple(map(slots_for, x.shape)), machine.capacity)
        )
    packed, wide = packed.cleaned(), packed.placement.resized(axis, slots_for(n))
    data = packed.data
    if wide.vectors > len(data):
        data = machine.concatenate([data, *[data[:1] * 0] * (wide.vectors - len(data))])
    index = np.arange(slots_for(n)).reshape([-1 if each == axis else 1 for each in range(x.ndim)])
    if n < slots_for(n):
        data = data + wide.scattered(index >= n)  # the padding sorts last
    for size, gap in rounds:
        first = (index & gap) == 0
        order = wide.scattered(np.where(index & size, -1, 1) * first)
        data = _exchange(machine, data, gap * wide.strides[axis], order, polynomials)
    data = with_levels(machine, moving.take(data, np.arange(packed.placement.vectors)), 1)
    result = EncryptedArray(replace(packed, data=data, clean=False, interval=Interval(0, 1)))
    return known(result * (high - low) + low, low, high)


def _rounds(n: int) -> Iterator[tuple[int, int]]:
    for size in range(1, n.bit_length()):
        yield from ((1 << size, 1 << gap) for gap in reversed(range(size)))


def _exchange(
    machine: Machine, x: Vectors, distance: int, order: Array, polynomials: tuple[Chebyshev, ...]
) -> Vectors:
    """``order`` is 1 or -1 at the first of each pair that is to ascend or descend, and else 0."""

    def shifted(y: Vectors, places: int) -> Vectors:
        vectors, slots = divmod(abs(places), y.shape[1])
        return (
            y.rotate(places)
            if slots
            else moving.take(y, np.roll(np.arange(len(y)), -vectors * np.sign(places)))
        )

    x = with_levels(machine, x, 2)
    difference = x - shifted(x, distance)
    wrong = difference * order
    for i, poly in enumerate(polynomials, 1):
        wrong = machine.polyval(
            poly, with_levels(machine, wrong, levels_of(poly) + (i == len(polynomials)))
        )
    moved = difference * (abs(order) / 2) * (wrong + 1)
    return x - moved + shifted(moved, -distance)
