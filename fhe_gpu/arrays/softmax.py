"""Softmax and its logarithm.

A wide interval is first divided by 2^k, and the result then squared and normalised k times, after
Cho, Hanrot, Kim, Park and Stehlé, "Fast and Accurate Homomorphic Softmax Evaluation" (2024).
"""

from __future__ import annotations

import math

import numpy as np

from ..backend import Array
from ..compiler.accuracy import setting
from .array import EncryptedArray, operation
from .iterations import reciprocal
from .notes import BITS, Ends, known, on_interval, standing_for
from .smooth import exp, log

_NARROW, _WIDEST_AT_ONCE, _WIDEST = 3, 12, 1 << 12
_ROUGH = 4  # bits of the reciprocals before the last


def _checked(
    what: str, x: EncryptedArray, interval: Ends, bits: int
) -> tuple[EncryptedArray, float]:
    """With its largest value at 0, and its width."""
    x = on_interval(what, x, interval, bits)
    low, high, _ = x._node.interval
    if high - low > _WIDEST:
        raise ValueError(
            f"{what} needs an interval at most {_WIDEST} wide, not [{low:.6g}, {high:.6g}]. "
            "Scale the values down."
        )
    return x - high, high - low


def _halvings(width: float) -> int:
    return max(math.ceil(math.log2(width / _NARROW)), 0)


def _log_softmax(values: Array, axis: int) -> Array:
    shifted = values - values.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@operation("softmax")
def softmax(
    x: EncryptedArray, interval: Ends = None, *, axis: int = -1, bits: int = BITS
) -> EncryptedArray:
    """Along an axis, to 2^-bits. An interval wider than 12 takes about 12 more levels for each
    doubling, and so needs bootstraps.
    """
    x, width = _checked("softmax", x, interval, bits)
    (axis,), (noise, generous, _) = x._axes(axis), setting.get()
    n, at_once = x.shape[axis], 2 * math.exp(min(width, 100))
    rounds = _halvings(width)
    squared = 2**rounds * (8 + n / 16)  # like ``at_once``, the growth of the noise
    if width <= _WIDEST_AT_ONCE and not (
        generous and at_once * noise > 2.0**-bits and squared < at_once
    ):
        rounds = 0
    half = width / 2**rounds / 2
    # Centring keeps both the powers and their reciprocal well above the noise.
    finer = min(bits + 2 + rounds + math.ceil(2 * half / math.log(2)), 40)
    y = exp(x * 2.0**-rounds + half if rounds else x + half, bits=finer)
    least, most = 0.99 * n * math.exp(-half), 1.01 * n * math.exp(half)
    if rounds:
        y *= reciprocal(known(y.sum(axis, keepdims=True), least, most), bits=_ROUGH)
        least, most = 1 - 2.0 ** (1 - _ROUGH), 1.05
    for i in range(rounds):
        # Early values are all small, and their noise grows the most, so their bounds must be tight.
        ratio = 1.1 * math.exp(min(2 * half * 2**i, 100))
        y = known(y, 0, min(ratio / n, most))
        # Their squares are lost in the noise, so they serve for the rough sum alone.
        squares = known((y * y).sum(axis, keepdims=True), least * least / n, min(ratio / n, 1.1))
        y *= known(y * reciprocal(squares, bits=_ROUGH), 0, 1.2 * min(ratio, math.sqrt(n)))
    y = known(y, 0, most) if rounds else y
    y = known(y * reciprocal(known(y.sum(axis, keepdims=True), least, most), bits=bits + 1), 0, 1)
    growth = squared if rounds else at_once
    return standing_for(
        "softmax",
        lambda values: np.exp(_log_softmax(values, axis)),
        x,
        y,
        bits,
        slope=0.0,
        noise=4.0,
        promised=2.0**-bits,
        relative=2.0**-bits,
        relative_noise=growth,
        relative_slope=2.0,
    )


@operation("log_softmax")
def log_softmax(
    x: EncryptedArray, interval: Ends = None, *, axis: int = -1, bits: int = BITS
) -> EncryptedArray:
    """Along an axis, to 2^-bits of the interval's width. It needs bootstraps if that is above 6."""
    x, width = _checked("log_softmax", x, interval, bits)
    (axis,), n = x._axes(axis), x.shape[axis]
    if width <= 2 * _NARROW:
        shifted, rounds, least, most = x, 0, n * math.exp(-width), float(n)
        powers = exp(x, bits=min(bits + 2 + math.ceil(width / math.log(2)), 40))
        growth = math.exp(width)
    else:
        # The mean under the softmax is at most log n below the logarithm of the sum.
        mean = (softmax(x, axis=axis, bits=12 + _halvings(width)) * x).sum(axis, keepdims=True)
        top, rounds = math.log(n) + 0.25, _halvings(width)
        shifted, least, most = (
            known(x - known(mean, -width - 0.25, 0.25), -width - 0.25, top),
            0.75,
            1.3 * n,
        )
        powers = exp(shifted * 2.0**-rounds, bits=min(bits + 2 + rounds, 40))
        for i in reversed(range(rounds)):
            powers = known(powers * powers, 0, math.exp(top / 2**i))
        growth = 2**rounds * 8 + n * 4
    total = known(powers.sum(axis, keepdims=True), 0.99 * least, 1.01 * most)
    y = known(shifted - log(total, bits=bits + 1), -width - math.log(n), 0)
    return standing_for(
        "log_softmax",
        lambda values: _log_softmax(values, axis),
        x,
        y,
        bits,
        slope=2.0,
        bias=2.0**-bits * (1 + abs(math.log(least)) + math.log(most)) / 2,
        noise=growth + width,
        promised=2.0**-bits * (width + math.log(n)),
    )
