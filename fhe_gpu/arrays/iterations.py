"""Reciprocals and roots by iteration, which serve where no single polynomial does."""

from __future__ import annotations

import math

import numpy as np

from ..compiler.accuracy import setting
from .array import EncryptedArray, operation
from .notes import BITS, Ends, known, on_interval, standing_for, watched

_LEAST_RATIO = (
    1 / 8
)  # that a step aims at; a bolder one would take the largest values into the noise
_OVERSHOOT = 1 + 2**-8


@operation("reciprocal")
def reciprocal(x: EncryptedArray, interval: Ends = None, *, bits: int = BITS) -> EncryptedArray:
    """1 / x with a relative error of 2^-bits, on an interval that does not hold zero.

    By Goldschmidt's iteration: about log4(high / low) + log2(bits) + 1 levels.
    """
    x = on_interval("reciprocal", x, interval, bits, watch=True)
    low, high = x._node.range.low, x._node.range.high
    if np.any((low <= 0) & (high >= 0)):
        raise ValueError(
            f"the divisor is only known to lie in {x._node.range}, which holds zero. "
            "State an interval that does not, with x.within(low, high)."
        )
    least, most = np.minimum(abs(low), abs(high)), np.maximum(abs(low), abs(high))
    # Each step takes d in [r h, h] to d ((1 + r) h - d). Working back from 1 spares all scalars.
    ratios, tops = [float(np.min(least / most))], [1.0]
    while len(ratios) < 2 or 1 - ratios[-1] > 2.0**-bits:
        ratios.append(4 * ratios[-1] / (1 + ratios[-1]) ** 2)
    for ratio in reversed(ratios[:-1]):
        tops.insert(0, 2 * math.sqrt(tops[0]) / (1 + ratio))
    gain = np.sign(high) * tops[0] / most
    d, y = x * gain, x * -(gain * gain) + gain * (1 + ratios[0]) * tops[0]
    for i, (ratio, top) in enumerate(zip(ratios[:-1], tops, strict=False)):
        d = known(d, 0, top)
        if i == max(len(ratios) - 4, 0):
            watched(d, ratio * top, top, x)  # a small miss at the lower end has grown by now
        factor = (1 + ratio) * top - d
        reach = np.sign(high) * 4 / np.maximum(least, most / 4.0 ** (i + 1))
        y = known(y * factor if i else y, np.minimum(reach, 0), np.maximum(reach, 0))
        d = d * factor if i < len(ratios) - 2 else d
    return standing_for(
        "reciprocal",
        np.reciprocal,
        x,
        known(y, 1 / high, 1 / low),
        bits,
        slope=0.0,
        promised=2.0**-bits / least,
        relative=1 - ratios[-1],
        relative_noise=2 / ratios[0] + len(ratios),
        relative_slope=1 / least,
    )


def iterated_root(what: str, x: EncryptedArray, bits: int, inverse: bool) -> EncryptedArray:
    """Goldschmidt's square root, with each step scaled as Chen and Chow scale Newton's.

    With s the root of d, a step takes s in [r, 1] to s q, for q = 1.5 k - 0.5 k^3 d. Then d tends
    to 1, and the product of all q to its inverse root. From zero, d starts just above the noise.
    """
    given, error = x, x._node.operands[0].detail if x._node.operands[0].op == "input" else None
    low, high = np.maximum(x._node.range.low, 0), x._node.range.high
    high, noise = np.where(high > 0, high, 1.0) * _OVERSHOOT, setting.get().noise
    noisy = 64 * noise if error is None else max(4 * noise, 3 * float(np.max(error / high)))
    ratio = float(np.min(low / high))
    floor = 0.0 if inverse or ratio > 4 * noisy else min(max(noisy, 4.0**-bits), _OVERSHOOT - 1)
    r, slopes = math.sqrt(ratio if inverse else max(ratio, 4.0**-bits / 2)), list[float]()
    while 1 - r > 2.0 ** -(bits + 1) or not slopes:
        aim = max(r, _LEAST_RATIO)
        slopes.append(k := math.sqrt(3 / (1 + aim + aim * aim)))
        r = 1.5 * k * r - 0.5 * (k * r) ** 3
    # Each d comes times its step's 0.5 k^3, so that q takes no level.
    cubes = [0.5 * k**3 for k in slopes]
    x = known(x, low, high)
    d = known(x * (cubes[0] / high) + cubes[0] * floor, 0, cubes[0] * _OVERSHOOT)
    y, reach = None if inverse else x * (1 / np.sqrt(high)), 1 / np.sqrt(high)
    for i, k in enumerate(slopes):
        q = 1.5 * k - d
        reach = np.minimum(1.5 * k * reach, _OVERSHOOT / np.sqrt(low)) if inverse else np.sqrt(high)
        y = known(q * (1 / np.sqrt(high)) if y is None else y * q, 0, reach)
        if i + 1 < len(slopes):
            d = known((d * (cubes[i + 1] / cubes[i])) * (q * q), 0, cubes[i + 1] * _OVERSHOOT)
    assert y is not None
    edge = np.sqrt(np.maximum(low, floor * high))  # the root of the smallest that it resolves
    if inverse:
        facts = {
            "slope": 0.0,
            "relative_slope": 0.5 / low,
            "relative_noise": 1 / ratio + len(slopes),
        }
        return standing_for(
            what,
            lambda v: v**-0.5,
            given,
            known(y, high**-0.5, 1 / edge),
            bits,
            promised=2.0**-bits / edge,
            relative=1 - r,
            **facts,
        )
    return standing_for(
        what,
        lambda v: np.sqrt(np.maximum(v, 0)),
        given,
        known(y, np.sqrt(low), np.sqrt(high / _OVERSHOOT)),
        bits,
        slope=0.5 / edge,
        bias=0.3 * np.sqrt(min(floor, 4.0**-bits) * high),
        noise=high / edge + (0.3 * np.sqrt(floor * high) / noise if floor > 4.0**-bits else 0),
        promised=2.0**-bits * np.sqrt(high),
        limit=np.maximum(low, floor * high) / 2,
        relative=1 - r,
    )
