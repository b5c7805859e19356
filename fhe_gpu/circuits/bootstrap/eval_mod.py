"""EvalMod: sin(2 pi t), for t close to an integer I, as a polynomial and three double angles.

It follows Han and Ki, "Better Bootstrapping for Approximate Homomorphic Encryption" (2020): fit
c = cos(2 pi (t - 1/4) / 2^r) near the integers only, and then take c to 2 c^2 - 1, r times.
"""

import math
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from ...backend import Array
from ...ckks.evaluator import Evaluator
from ...params.access import rescale_divisor
from ...params.bootstrapping import EVAL_MOD_LEVELS, SPARSE_WEIGHT, WRAPS
from ..series import Powers, Scaled, Sum, double_angle, from_chebyshev

_DOUBLINGS = 3
_DEGREE = 2 ** (EVAL_MOD_LEVELS - _DOUBLINGS) - 2
_WIDTH = 2**-7  # of the fit around each integer
# The fit weighs each I by this power of its chance. That keeps the error near 2^-38 on average,
# within 2^-33 for every I that is ever likely to occur, and within 2^-27 on the whole range.
_WEIGHT_POWER, _LEAST_WEIGHT = 0.2, 2**-9.5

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


@cache
def _fit() -> tuple[Sum, float]:
    """The polynomial, and the mean of the error that it leaves in the sine."""
    wraps = np.arange(-WRAPS, WRAPS + 1)
    chance = np.array(
        [chance_beyond(max(abs(i) - 0.5, 0)) - chance_beyond(abs(i) + 0.5) for i in wraps.tolist()]
    )
    chance[wraps != 0] /= 2
    t = (wraps[:, None] + np.array([-_WIDTH, 0, _WIDTH])).ravel()
    angle, x = 2 * np.pi * (t - SHIFT) / 2**_DOUBLINGS, (t - SHIFT) / RADIUS
    weight = np.maximum(chance**_WEIGHT_POWER, _LEAST_WEIGHT).repeat(3) / abs(np.sin(angle))
    coefficients = chebyshev.chebfit(x, np.cos(angle), list(range(0, _DEGREE + 1, 2)), w=weight)
    at_integers = np.cos(2**_DOUBLINGS * np.arccos(chebyshev.chebval(x[1::3], coefficients)))
    return Sum.cheapest(from_chebyshev(coefficients)), float(chance @ at_integers)


def eval_mod(evaluator: Evaluator, x: Scaled, scale: float) -> Array:
    """The words of the sine at ``scale``, EVAL_MOD_LEVELS below ``x``."""
    plan, bias = _fit()
    for i in range(1, _DOUBLINGS + 1):
        scale = math.sqrt(scale * rescale_divisor(evaluator.params, x.level - EVAL_MOD_LEVELS + i))
    y = Powers(evaluator, x, chebyshev=True).evaluate(plan, scale)
    for _ in range(_DOUBLINGS - 1):
        y = double_angle(evaluator, y)
    # An error that all coefficients share would add up in a few slots.
    return double_angle(evaluator, y, -1 - bias).words
