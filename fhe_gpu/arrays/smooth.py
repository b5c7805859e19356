"""Smooth functions on an interval."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..backend import Array
from ..circuits.approximation import TooSteep, fit
from ..compiler import graph
from ..compiler.graph import Composition
from ..compiler.interval import Interval
from .array import EncryptedArray, operation
from .iterations import iterated_root
from .notes import BITS, Ends, known, on_interval, standing_for


def approximate(
    function: Callable[[Array], Array],
    x: EncryptedArray,
    interval: Ends = None,
    *,
    bits: int = BITS,
) -> EncryptedArray:
    """Any NumPy function of reals, by a Chebyshev fit of degree d: ceil(log2(d + 1)) + 1 levels.

    Args:
        interval: where the values lie. By default, ``x.interval``. Outside it the result is wrong.
        bits: the error is at most 2^-bits of the function's largest magnitude there, plus noise.

    Raises:
        ValueError: no interval is known, or no degree up to 1,023 is precise enough.
    """
    what = getattr(function, "__name__", "the function").strip("_")
    return operation(what)(_fitted)(what, function, x, interval, bits)


def _fitted(
    what: str, function: Callable[[Array], Array], x: EncryptedArray, interval: Ends, bits: int
) -> EncryptedArray:
    x = on_interval(what, x, interval, bits)
    low, high, _ = x._node.interval
    poly = fit(function, low, high, bits)
    points = (low + high) / 2 + (high - low) / 2 * np.cos(np.linspace(0, np.pi, 8193)).clip(-1, 1)
    values, points = poly(points), points.clip(low, high)
    ends, slope = Interval.of(values), float(abs(poly.deriv()(points)).max())
    result = EncryptedArray(graph.composed(x._node, Composition(what, [poly], ends, claim=what)))
    powers = np.arange(len(poly.coef))
    return standing_for(
        what,
        function,
        x,
        known(result, ends.low, ends.high),
        bits,
        slope=slope,
        bias=1.05 * float(abs(values - function(points)).max()),
        noise=ends.radius
        + slope * (high - low) / 2
        + float(np.linalg.norm(np.multiply(poly.coef, powers))),
        promised=2.0 ** -(bits + 1) * ends.radius,
    )


def _sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def _gelu(x: Array) -> Array:
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def _approximation_of(function: Callable[[Array], Array]) -> Callable[..., EncryptedArray]:
    def approximation(
        x: EncryptedArray, interval: Ends = None, *, bits: int = BITS
    ) -> EncryptedArray:
        """See ``approximate``."""
        return approximate(function, x, interval, bits=bits)

    approximation.__name__ = approximation.__qualname__ = function.__name__.strip("_")
    return approximation


sigmoid, gelu = map(_approximation_of, (_sigmoid, _gelu))
exp, log, tanh = map(_approximation_of, (np.exp, np.log, np.tanh))


@operation("sqrt")
def sqrt(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """Like ``approximate``, and on wider intervals, also from zero, by about 1.6 ``bits`` levels.

    Near zero, the error is about the root of the operand's.
    """
    return _root("sqrt", np.sqrt, x, interval, bits)


@operation("rsqrt")
def rsqrt(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """1 / sqrt(x), like ``approximate``, and on wider intervals by iteration."""
    return _root("rsqrt", lambda values: values**-0.5, x, interval, bits)


def _root(
    what: str, function: Callable[[Array], Array], x: EncryptedArray, interval: Ends, bits: int
) -> EncryptedArray:
    y = on_interval(what, x, interval, bits, watch=True)
    stated = y._node.range
    if what == "sqrt" and stated.hull.low < 0 < stated.hull.high:
        y = on_interval(what, y, (0 * stated.high, np.maximum(stated.high, 0)), bits, watch=True)
    elif stated.hull.low < 0 or (stated.hull.low == 0 and what == "rsqrt") or not stated.listed:
        try:
            return _fitted(what, function, x, interval, bits)
        except TooSteep:
            pass
    return iterated_root(what, y, bits, inverse=what == "rsqrt")
