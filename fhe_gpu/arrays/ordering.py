"""Functions that rest on the sign: comparisons, maxima and sorting.

Each takes an ``interval`` and ``bits``. Values that differ by less than 2^-bits of the largest
possible difference cannot be told apart: their comparison is somewhere between 0 and 1.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev

from ..circuits.approximation import sign_polynomials
from ..compiler import graph
from ..compiler.graph import Composition
from ..compiler.interval import Interval
from .array import EncryptedArray, operand, operation
from .smooth import Ends, known, on_interval, standing_for

BITS = 10
SORT_BITS = 12


def _signs(
    what: str, x: EncryptedArray, interval: Ends, bits: int, low: float, finer: int = 0
) -> EncryptedArray:
    """1 for positive values, and ``low`` for negative ones."""
    x = on_interval(what, x, interval, bits)
    radius, polynomials = x._node.interval.radius, list(sign_polynomials(bits, bits + 1 + finer))
    polynomials[-1] = polynomials[-1] * ((1 - low) / 2) + (1 + low) / 2
    polynomials[0] = Chebyshev(polynomials[0].coef, domain=[-radius, radius])
    return EncryptedArray(
        graph.composed(x._node, Composition(what, polynomials, Interval(low, 1), True))
    )


@operation("sign")
def sign(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """Within 2^-bits of -1 or 1, by a composition of minimax polynomials."""
    return _signs("sign", x, interval, bits, -1)


@operation("a comparison")
def greater(a: Any, b: Any, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """1 where a > b, 0 where a < b, and about one half where they are equal."""
    a, b = _pair("a comparison", a, b, interval, bits)
    return _signs("a comparison", a - b, None, bits, 0)


@operation("relu")
def relu(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """max(x, 0), to within 2^-bits of the interval's radius."""
    x = on_interval("relu", x, interval, bits)
    result = known(x * _signs("relu", x, None, bits, 0), 0, max(x.interval[1], 0))
    return standing_for(lambda values: np.maximum(values, 0), x, result)


@operation("abs")
def absolute(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """To within 2^-bits of the interval's radius."""
    x = on_interval("abs", x, interval, bits)
    return standing_for(abs, x, known(x * sign(x, bits=bits), 0, x._node.interval.radius))


@operation("maximum")
def maximum(a: Any, b: Any, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """Element by element. One operand may be plain."""
    a, b = _pair("maximum", a, b, interval, bits)
    ends = [x.interval if isinstance(x, EncryptedArray) else Interval.of(x)[:2] for x in (a, b)]
    return known(relu(a - b, bits=bits) + b, *np.max(ends, axis=0).tolist())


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


@operation("max")
def amax(
    x: EncryptedArray, interval: Ends = None, *, axis: int | None = None, bits: int = BITS
) -> EncryptedArray:
    """The largest along an axis, or of all, in ceil(log2(n)) rounds."""
    return _tournament(on_interval("max", x, interval, bits), axis, bits, with_index=False)


@operation("argmax")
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


@operation("sort")
def sort(
    x: EncryptedArray, interval: Ends = None, *, axis: int = -1, bits: int = SORT_BITS
) -> EncryptedArray:
    """Ascending along an axis, to within 2^-bits of the interval's width.

    A bitonic network of k (k + 1) / 2 rounds for up to 2^k values. It needs bootstrapping for all
    but a few values.
    """
    x = on_interval("sort", x, interval, bits)
    (low, high), (axis,) = x.interval, x._axes(axis)
    if x.shape[axis] == 1:
        return x
    unit = known((x - low) * (1 / (high - low)), 0, 1)._node
    polynomials = sign_polynomials(bits + 0.5, bits + 5)
    ascending = EncryptedArray(graph.make("sort", [unit], x.shape, (axis, polynomials)))
    return known(ascending * (high - low) + low, low, high)
