"""EvalMod: sin(2 pi t), for t close to an integer I, as a polynomial and three double angles.

It follows Han and Ki, "Better Bootstrapping for Approximate Homomorphic Encryption" (2020): fit
c = cos(2 pi (t - 1/4) / 2^r) near the integers only, and then take c to 2 c^2 - 1, r times.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from ...backend import Array
from ...ckks.evaluator import Evaluator
from ...params.access import rescale_divisor
from ...params.bootstrapping import EVAL_MOD_LEVELS, SPARSE_WEIGHT, WRAPS
from ..series import Powers, Scaled, Sum, double_angle, from_chebyshev

_DOUBLINGS = 3
# The highest that its levels allow, after those that save two products and one.
DEGREES = 24, 28, 2 ** (EVAL_MOD_LEVELS - _DOUBLINGS) - 2
_WIDTH = 2**-7  # of the fit around each integer
# The fit weighs each I by this power of its chance. At the highest degree that keeps the error near
# 2^-38 on average, within 2^-33 for every I that is ever likely to occur, and within 2^-27 on the
# whole range. Each degree less doubles all three twice.
_WEIGHT_POWER, _LEAST_WEIGHT = 0.2, 2**-9.5
# What an error in each step's result does to t, on average over I: in the powers of the input, in
# the polynomial and in each double angle.
_OF_THE_POWERS, _OF_THE_REST = 2**7.3, (2**3, 2**0.5, 2**-1.2, 2**-2.6)

# The input is (t - SHIFT) / RADIUS, in which the sine is a cosine, and so an even polynomial.
SHIFT = 0.25
RADIUS = WRAPS + SHIFT + _WIDTH


def chance_beyond(bound: float) -> float:
    """That |t| exceeds ``bound``.

    After ModRaise, t = (b + a * s) / Q_0. For a secret of weight h, each coefficient is a sum of
    h + 1 terms that are uniform on [-1/2, 1/2], so it has Irwin and Hall's distribution.
    """
    n = SPARSE_WEIGHT + 1
    rest = Fraction(n, 2) - Fraction(bound)
    volume = sum((-1) ** k * math.comb(n, k) * (rest - k) ** n for k in range(math.ceil(rest)))
    return float(min(1, 2 * volume / math.factorial(n)))


class _Fit(NamedTuple):
    plan: Sum
    bias: float  # the mean of the error that it leaves in the sine
    deviation: float  # of the rest, as an error in t


@cache
def _fit(degree: int) -> _Fit:
    wraps = np.arange(-WRAPS, WRAPS + 1)
    chance = np.array(
        [chance_beyond(max(abs(i) - 0.5, 0)) - chance_beyond(abs(i) + 0.5) for i in wraps.tolist()]
    )
    chance[wraps != 0] /= 2
    t = (wraps[:, None] + np.array([-_WIDTH, 0, _WIDTH])).ravel()
    angle, x = 2 * np.pi * (t - SHIFT) / 2**_DOUBLINGS, (t - SHIFT) / RADIUS
    weight = np.maximum(chance**_WEIGHT_POWER, _LEAST_WEIGHT).repeat(3) / abs(np.sin(angle))
    coefficients = chebyshev.chebfit(x, np.cos(angle), list(range(0, degree + 1, 2)), w=weight)
    at_integers = np.cos(2**_DOUBLINGS * np.arccos(chebyshev.chebval(x[1::3], coefficients)))
    bias = float(chance @ at_integers)
    deviation = math.sqrt(chance @ (at_integers - bias) ** 2) / (2 * math.pi)
    return _Fit(Sum.cheapest(from_chebyshev(coefficients)), bias, deviation)


def input_scale(divisors: Sequence[float]) -> float:
    """That which keeps the powers at the size of the rescales, given from the first."""
    *squarings, last = divisors[:-_DOUBLINGS]
    return float(_before_squarings(last, squarings)[0])


def deviation(degree: int, divisors: Sequence[float], scale: Array, noise: float) -> Array:
    """Of the error in t, if the sine has that scale and each rescale adds that noise."""
    scales = _before_squarings(scale / 2, divisors[-_DOUBLINGS:])  # halved for real pairs
    terms = [gain / each for gain, each in zip(_OF_THE_REST, scales, strict=True)]
    terms.append(_OF_THE_POWERS / min(divisors[:-_DOUBLINGS]))
    return np.sqrt(_fit(degree).deviation ** 2 + noise**2 * sum(term**2 for term in terms))


def _before_squarings(scale: Array, divisors: Sequence[float]) -> list[Array]:
    """The scale before each, and then ``scale``, which is that after the last."""
    scales = [scale]
    for divisor in reversed(divisors):
        scales.append((scales[-1] * divisor) ** 0.5)
    return scales[::-1]


def eval_mod(evaluator: Evaluator, x: Scaled, scale: float, degree: int = DEGREES[-1]) -> Array:
    """The words of the sine at ``scale``, EVAL_MOD_LEVELS below ``x``."""
    plan, bias, _ = _fit(degree)
    levels = range(x.level, x.level - EVAL_MOD_LEVELS, -1)[-_DOUBLINGS:]
    divisors = [rescale_divisor(evaluator.params, level) for level in levels]
    y = Powers(evaluator, x, chebyshev=True).evaluate(plan, _before_squarings(scale, divisors)[0])
    for _ in range(_DOUBLINGS - 1):
        y = double_angle(evaluator, y)
    # An error that all coefficients share would add up in a few slots.
    return double_angle(evaluator, y, -1 - bias).words
