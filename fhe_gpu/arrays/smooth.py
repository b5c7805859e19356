"""Smooth functions on an interval."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..backend import Array
from ..checks import integer
from ..circuits.approximation import fit
from ..compiler import graph
from ..compiler.graph import Composition
from ..compiler.interval import Interval
from .array import EncryptedArray, operation

Ends = tuple[float, float] | None

BITS = 16


def on_interval(what: str, x: EncryptedArray, interval: Ends, bits: int) -> EncryptedArray:
    """Checks the arguments that every function takes, and gives ``x`` a finite interval."""
    if not isinstance(x, EncryptedArray):
        raise TypeError(f"{what} takes an array from fhe.array, not {type(x).__name__}")
    if x.dtype.kind == "c":
        raise TypeError(f"{what} takes real values. Use x.real.")
    if not 1 <= integer("bits", bits) <= 40:
        raise ValueError(f"bits must be from 1 to 40, not {bits}")
    known = x._node.interval if interval is None else Interval.checked(interval)
    if not math.isfinite(known.radius):
        raise ValueError(
            f"{what} is approximated on an interval, and none is known for these values. "
            "State one with x.within(low, high)."
        )
    known = known if known.low < known.high else known.plus(Interval(0, 1))
    return EncryptedArray(graph.within(x._node, known, what))


def known(x: EncryptedArray, low: float, high: float) -> EncryptedArray:
    """Like ``within``, for an interval that follows from the mathematics."""
    return EncryptedArray(graph.within(x._node, Interval(low, high, max(-low, high, 1))))


def standing_for(
    function: Callable[[Array], Array], x: EncryptedArray, result: EncryptedArray
) -> EncryptedArray:
    """``result`` approximates ``function(x)``, against which a plan measures its error."""
    return EncryptedArray(graph.approximation(result._node, function, x._node))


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
    poly = fit(function, *x.interval, bits)
    values = poly(np.linspace(*x.interval, 4097))
    result = EncryptedArray(graph.composed(x._node, Composition(what, [poly], Interval())))
    return standing_for(function, x, known(result, values.min(), values.max()))


def _sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def _gelu(x: Array) -> Array:
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def _rsqrt(x: Array) -> Array:
    return x**-0.5


def _approximation_of(function: Callable[[Array], Array]) -> Callable[..., EncryptedArray]:
    def approximation(
        x: EncryptedArray, interval: Ends = None, *, bits: int = BITS
    ) -> EncryptedArray:
        """See ``approximate``."""
        return approximate(function, x, interval, bits=bits)

    approximation.__name__ = approximation.__qualname__ = function.__name__.strip("_")
    return approximation


sigmoid, gelu, rsqrt = map(_approximation_of, (_sigmoid, _gelu, _rsqrt))
exp, log, sqrt, tanh = map(_approximation_of, (np.exp, np.log, np.sqrt, np.tanh))


@operation("reciprocal")
def reciprocal(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """1 / x with a relative error of 2^-bits, on an interval that does not hold zero.

    By Goldschmidt's iteration: about log4(high / low) + log2(bits) + 1 levels.
    """
    x = on_interval("reciprocal", x, interval, bits)
    low, high = x.interval
    if low <= 0 <= high:
        raise ValueError(
            f"the divisor is only known to lie in [{low:.6g}, {high:.6g}], which holds zero. "
            "State an interval that does not, with x.within(low, high)."
        )
    if high < 0:
        return -reciprocal(-x, bits=bits)
    # Each step takes d in [r h, h] to d ((1 + r) h - d). Working back from 1 spares all scalars.
    ratios, tops = [low / high], [1.0]
    while len(ratios) < 2 or 1 - ratios[-1] > 2.0**-bits:
        ratios.append(4 * ratios[-1] / (1 + ratios[-1]) ** 2)
    for ratio in reversed(ratios[:-1]):
        tops.insert(0, 2 * math.sqrt(tops[0]) / (1 + ratio))
    gain = tops[0] / high
    d, y = x * gain, x * -(gain * gain) + gain * (1 + ratios[0]) * tops[0]
    for i, (ratio, top) in enumerate(zip(ratios[:-1], tops, strict=False)):
        d = known(d, 0, top)
        factor = (1 + ratio) * top - d
        y = known(y * factor if i else y, 0, 4 / low)
        d = d * factor if i < len(ratios) - 2 else d
    return standing_for(np.reciprocal, x, known(y, 1 / high, 1 / low))


@operation("softmax")
def softmax(
    x: EncryptedArray, interval: Ends = None, *, axis: int = -1, bits: int = BITS
) -> EncryptedArray:
    """Along an axis. Noise grows with exp(high - low), so the interval can be 12 wide at most."""
    x = on_interval("softmax", x, interval, bits)
    low, high = x.interval
    if high - low > 12:
        raise ValueError(
            f"softmax needs an interval at most 12 wide, not [{low:.6g}, {high:.6g}]. "
            "Scale the values down."
        )
    # Centring keeps both the powers and their reciprocal well above the noise.
    half, n = (high - low) / 2, x.shape[x._axes(axis)[0]]
    powers = exp(x - (low + half), bits=min(bits + 2 + math.ceil(2 * half / math.log(2)), 40))
    total = known(
        powers.sum(axis, keepdims=True), 0.99 * n * math.exp(-half), 1.01 * n * math.exp(half)
    )
    return known(powers * reciprocal(total, bits=bits + 1), 0, 1)
