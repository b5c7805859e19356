"""Functions that rest on the sign: comparisons, maxima and sorting.

Each takes an ``interval`` and ``bits``. Values that differ by less than 2^-bits of the largest
possible difference cannot be told apart: their comparison is somewhere between 0 and 1.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev

from ..backend import Array
from ..circuits.approximation import sign_polynomials
from ..circuits.polynomial import levels_of
from ..compiler import graph
from ..compiler.accuracy import setting
from ..compiler.graph import Composition
from ..compiler.interval import Interval
from ..compiler.ranges import along
from .array import EncryptedArray, operand, operation
from .notes import Ends, ends_of, known, on_interval, standing_for

BITS = 10
SORT_BITS = 12

_FINEST_GAP, _FINEST_AT_LARGE_SCALES = 17.0, 24.0  # bits, for whole numbers
_NOISE_AT_LARGE_SCALES = 2.0**-28
_FITTED_GAP = 18.0  # bits, the most that Remez's exchange is given
_MARGIN = 2.0**-7  # of the radius: an operand's error beyond this decides too many signs
_NOISE, _MERGED_NOISE = 4.0, 24.0


def finest_gap() -> float:
    """In bits, that the noise lets a sign resolve."""
    return _FINEST_GAP if setting.get().noise > _NOISE_AT_LARGE_SCALES else _FINEST_AT_LARGE_SCALES


def _stages(gap_bits: float, error_bits: float) -> list[Chebyshev]:
    """The first is linear near zero, so repeating it closes in on any gap."""
    if gap_bits <= _FITTED_GAP or gap_bits > finest_gap():  # which refuses a gap in the noise
        return list(sign_polynomials(gap_bits, error_bits))
    first = sign_polynomials(_FITTED_GAP, error_bits)[0]
    return [first, *_stages(min(gap_bits - math.log2(first.deriv()(0)), gap_bits - 1), error_bits)]


@cache
def _errors(gap_bits: float, error_bits: float) -> tuple[float, float]:
    """The largest of the sign beyond its gap, and of x times it anywhere."""
    x = y = np.r_[np.geomspace(2.0 ** -(gap_bits + 6), 1, 4000), np.linspace(0.01, 1, 4000)]
    for poly in _stages(gap_bits, error_bits):
        y = poly(y)
    return 1.05 * float(abs(y - 1)[x >= 2.0**-gap_bits].max()), 1.05 * float((x * abs(y - 1)).max())


def signs(
    what: str,
    x: EncryptedArray,
    gap_bits: float,
    error_bits: float,
    low: float,
    merges: bool = False,
) -> EncryptedArray:
    """1 for positive values, and ``low`` for negative ones."""
    polynomials, radii = _stages(gap_bits, error_bits), _radii(x)
    polynomials[-1] = polynomials[-1] * ((1 - low) / 2) + (1 + low) / 2
    if np.ndim(radii):
        x, radii = x * (1 / radii), 1.0
    polynomials[0] = Chebyshev(polynomials[0].coef, domain=[-radii, radii])
    composition = Composition(
        what,
        polynomials,
        Interval(low, 1),
        steep=True,
        claim=what,
        merges=merges,
        real=len(polynomials) > 1,
    )
    return EncryptedArray(graph.composed(x._node, composition))


def _radii(x: EncryptedArray) -> Array:
    """Columns have their own only if the user gave them their own intervals."""
    stated = x._node.range
    if stated.listed and np.ndim(stated.radii):
        return np.where(stated.radii > 0, stated.radii, 1.0)
    return stated.hull.radius or 1.0


def _step(what: str, x: EncryptedArray, bits: int, low: float) -> EncryptedArray:
    facts = {
        "bias": _errors(bits, bits + 1)[0],
        "limit": _radii(x) * _MARGIN,
    }
    y = signs(what, x, bits, bits + 1, low)
    return standing_for(what, None, x, y, bits, slope=0.0, noise=_NOISE, **facts)


@operation("sign")
def sign(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """Within 2^-bits of -1 or 1, by a composition of minimax polynomials."""
    return _step("sign", on_interval("sign", x, interval, bits), bits, -1)


@operation("a comparison")
def greater(a: Any, b: Any, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """1 where a > b, 0 where a < b, and about one half where they are equal, unlike ``a > b``."""
    a, b = _pair("a comparison", a, b, interval, bits)
    return _step("a comparison", a - b, bits, 0)


def _exceeds_zero(
    what: str, x: EncryptedArray, strictly: bool, bits: int = BITS, finer: int = 0
) -> EncryptedArray:
    """Exactly 0 or 1, also at a tie, since the threshold lies a gap to one side of it.

    Whole numbers get the gap that tells them apart, if the levels for that can be had.
    """
    radii, grid, generous = _radii(x), x._node.range.grid, setting.get().generous
    gap_bits, is_too_fine = bits + (1.0 if generous else 0.5), False
    if grid:
        needed = math.ceil(2 * math.log2(2 * float(np.max(radii)) / grid + 1)) / 2
        is_too_fine = needed > (finest_gap() if generous else gap_bits)
        gap_bits = gap_bits if is_too_fine else needed
    most = sum(map(levels_of, sign_polynomials(bits, bits + 1 + finer)))
    fitting = (e for e in (20, 17) if generous or sum(map(levels_of, _stages(gap_bits, e))) <= most)
    error_bits = max(next(fitting, 0), bits + 1 + finer)
    gap = radii / (2.0**gap_bits - 1)
    shifted = known(x + (-gap if strictly else gap), -radii - gap, radii + gap)
    y = known(signs(what, shifted, gap_bits, error_bits, 0), 0, 1, grid=1.0)
    facts = {
        "bias": _errors(gap_bits, error_bits)[0] / 2,
        "limit": 0.0 if is_too_fine else gap / 8 if grid else radii * _MARGIN,
    }
    return standing_for(what, None, x, y, BITS, slope=0.0, noise=_NOISE, **facts)


@operation("a comparison")
def exceeds(a: Any, b: Any, strictly: bool, bits: int = BITS) -> EncryptedArray:
    """``a > b`` or ``a >= b``."""
    a, b = _pair("a comparison", a, b, None, BITS)
    return _exceeds_zero("a comparison", a - b, strictly, bits)


@operation("a comparison")
def equal(a: Any, b: Any) -> EncryptedArray:
    return known(exceeds(a, b, False) - exceeds(a, b, True), 0, 1)


def _times_sign(
    what: str, x: EncryptedArray, bits: int, low: float
) -> tuple[EncryptedArray, float]:
    """With its noise, for each unit of the radius.

    Merging the product into the sign saves a level, but adds noise. It also takes more levels of x,
    which could otherwise skip the bootstraps within the sign.
    """
    own = setting.get()
    merges = not own.bootstraps and _MERGED_NOISE * own.noise < 2.0 ** -(bits + 6)
    return x * signs(what, x, bits, bits + 1, low, merges), _MERGED_NOISE if merges else _NOISE


def _ramp(what: str, x: EncryptedArray, bits: int, low: float) -> EncryptedArray:
    """x where it is positive, and ``low`` times x elsewhere."""
    radii, (least, most) = _radii(x), ends_of(x)
    y, noise = _times_sign(what, x, bits, low)
    y = known(y, 0, np.maximum(np.maximum(most, low * least), 0))
    return standing_for(
        what,
        lambda values: np.maximum(values, low * values),
        x,
        y,
        bits,
        slope=1.0,
        bias=radii * _errors(bits, bits + 1)[1] * (1 - low) / 2,
        noise=radii * noise,
        limit=radii * _MARGIN,
    )


@operation("relu")
def relu(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """max(x, 0), to within 2^-bits of the interval's radius."""
    return _ramp("relu", on_interval("relu", x, interval, bits), bits, 0)


@operation("abs")
def absolute(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """To within 2^-bits of the interval's radius."""
    return _ramp("abs", on_interval("abs", x, interval, bits), bits, -1)


@operation("maximum")
def maximum(a: Any, b: Any, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """Element by element. One operand may be plain."""
    a, b = _pair("maximum", a, b, interval, bits)
    return known(relu(a - b, bits=bits) + b, *map(np.maximum, ends_of(a), ends_of(b)))


@operation("minimum")
def minimum(a: Any, b: Any, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """Like ``maximum``."""
    a, b = _pair("minimum", a, b, interval, bits)
    return -maximum(-a, -b, bits=bits)


def _pair(what: str, a: Any, b: Any, interval: Ends, bits: int) -> list[Any]:
    if not any(isinstance(x, EncryptedArray) for x in (a, b)):
        raise TypeError(f"{what} needs an array from fhe.array on at least one side")
    return [
        on_interval(what, x, interval, bits) if isinstance(x, EncryptedArray) else operand(x)
        for x in (a, b)
    ]


def _spanning(x: EncryptedArray, axes: tuple[int, ...]) -> tuple[EncryptedArray, Array, Array]:
    """With one interval along those axes, and its ends."""
    low, high = (
        along(end, x.ndim, axes, f) for end, f in zip(ends_of(x), (np.min, np.max), strict=True)
    )
    if not x._node.range.listed:
        low, high = np.min(low), np.max(high)
    return known(x, low, high), low, np.where(high > low, high, low + 1)


def _at(axis: int, part: slice) -> tuple[slice, ...]:
    return *[slice(None)] * axis, part


@operation("max")
def amax(
    x: EncryptedArray, interval: Ends = None, *, axis: int | None = None, bits: int = BITS
) -> EncryptedArray:
    """The largest along an axis, or of all, in ceil(log2(n)) rounds."""
    x = on_interval("max", x, interval, bits)
    axes, rounds, noise = x._axes(axis), 0, 0.0
    y, low, high = _spanning(x, axes)
    for each in axes:
        while (n := y.shape[each]) > 1:
            first, rounds = y[_at(each, slice((n + 1) // 2))], rounds + 1
            excess, noise = _times_sign("max", y[_at(each, slice(n // 2, n))] - first, bits, 0)
            y = known(first + excess, low, high)
    y = standing_for(
        "max",
        lambda values: values.max(axes, keepdims=True),
        x,
        y,
        bits,
        slope=1.0,
        bias=(high - low) * _errors(bits, bits + 1)[1] / 2 * rounds,
        noise=np.maximum(high - low, 0) * noise * rounds,
        limit=np.min(high - low) * _MARGIN,
    )
    return y._rearranged(lambda elements: elements.squeeze(axes))


@operation("argmax")
def argmax(
    x: EncryptedArray, interval: Ends = None, *, axis: int | None = None, bits: int = BITS
) -> EncryptedArray:
    """The first of a tie. Near ties give a mixture of their indices, which decryption reports."""
    x = on_interval("argmax", x, interval, bits)
    axes, grid = x._axes(axis), x._node.range.grid
    count, (y, low, high) = math.prod(x.shape[each] for each in axes), _spanning(x, axes)
    numbers = np.arange(count).reshape([n if each in axes else 1 for each, n in enumerate(x.shape)])
    index, error = known(y * 0 + numbers, 0, count), 0.0
    limit = math.inf
    # Each element stands for a window that starts at it, so the earlier of two rivals is the first.
    for each in sorted(axes, reverse=True):
        width = 1
        while (n := y.shape[each]) > 1:
            shift = min(width, n - 1)
            early, late = _at(each, slice(n - shift)), _at(each, slice(shift, n))
            difference, width = y[late] - y[early], 2 * width
            # A comparison's error is multiplied by a difference of indices.
            wins = _exceeds_zero("max", difference, True, bits, count.bit_length())
            limit = min(limit, np.min(wins._node.detail.limit))
            index = known(index[early] + wins * (index[late] - index[early]), 0, count)
            y, error = (
                known(y[early] + wins * difference, low, high, grid),
                error + wins._node.detail.bias,
            )
    facts = {
        "bias": error * count,
        "noise": 8 * _NOISE * count,
        "limit": limit,
    }
    index = standing_for(
        "argmax", None, x, known(index, 0, count - 1, 1.0), bits, slope=0.0, **facts
    )
    return index._rearranged(lambda elements: elements.squeeze(axes))


@operation("sort")
def sort(
    x: EncryptedArray, interval: Ends = None, *, axis: int = -1, bits: int = SORT_BITS
) -> EncryptedArray:
    """Ascending along an axis, to within 2^-bits of the interval's width.

    A bitonic network of k (k + 1) / 2 rounds for up to 2^k values, two to each comparison. It
    needs bootstrapping for all but a few values.
    """
    x = on_interval("sort", x, interval, bits, watch=True)
    (axis,) = x._axes(axis)
    if x.shape[axis] == 1:
        return x
    y, low, high = _spanning(x, (axis,))
    unit, k = known((y - low) * (1 / (high - low)), 0, 1)._node, (x.shape[axis] - 1).bit_length()
    polynomials = sign_polynomials(bits + 0.5, bits + 5)
    ascending = EncryptedArray(graph.make("sort", [unit], x.shape, (axis, polynomials)))
    return standing_for(
        "sort",
        lambda values: np.sort(values, axis),
        x,
        known(ascending * (high - low) + low, low, high),
        bits,
        slope=1.0,
        bias=(high - low) * 2.0 ** -(bits + 1),
        noise=(high - low) * _NOISE * k,
        limit=np.min(high - low) * _MARGIN,
    )
