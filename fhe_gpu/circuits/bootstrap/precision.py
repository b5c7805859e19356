"""The error of a bootstrap, from the moduli and the scales that it passes through.

The terms are those of Bossuat, Mouchet, Troncoso-Pastoriza and Hubaux, "Efficient Bootstrapping for
Approximate Homomorphic Encryption with Non-Sparse Keys" (2021): the sine's distance from a line,
the rounding of each matrix, and that of each rescale. Ratios and scales may be arrays of choices.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...params import Parameters
from ...params.bootstrapping import SPARSE_WEIGHT
from . import dft, eval_mod
from .variant import Variant

_WRAPS = math.sqrt((SPARSE_WEIGHT + 1) / 12)  # the deviation of t
_CUBIC = (2 * math.pi) ** 2 / 6  # ratio * sin(2 pi m / ratio) / (2 pi) = m - this * m^3 / ratio^2
_LARGEST = math.sqrt(2)  # of a slot
# The worst slot, in deviations of its real part. The noise of a rescale is a product of two
# Gaussians, with heavier tails, unless SlotToCoeff mixes it.
_GAUSSIAN, _PRODUCT = 4.8, 13.0


class Moduli(NamedTuple):
    """What each rescale of a stage divides by, in the order of the work."""

    forth: Sequence[float]
    eval_mod: Sequence[float]
    back: Sequence[float]


def shared_out(total: Array, periods: Sequence[int]) -> list[Array]:
    """Scales with that product. Each grows with the root of its period, as its rounding does."""
    shares = [math.sqrt(period) for period in periods]
    unit = (total / math.prod(shares)) ** (1 / len(shares))
    return [unit * share for share in shares]


def forth_product(params: Parameters, moduli: Moduli) -> float:
    """Of the scales of CoeffToSlot's matrices.

    The trace, the matrices and the added conjugate multiply by N in all, and EvalMod wants
    t / RADIUS at its own scale.
    """
    gain = eval_mod.RADIUS * 2 * params.slots * math.prod(params.levels[0])
    return math.prod(moduli.forth) * eval_mod.input_scale(moduli.eval_mod) / gain


@lru_cache(maxsize=64)
def factors(params: Parameters, variant: Variant) -> tuple[list[dft.Shape], list[dft.Shape]]:
    """Those of CoeffToSlot and of SlotToCoeff, with the longest periods that any input meets."""
    forth = dft.shapes(variant.slots, variant.counts[0], variant.aggregated)
    back = dft.shapes(variant.slots, variant.counts[1])
    if variant.has_spare_slots(params):
        for shapes in (forth, back):
            shapes[0] = shapes[0]._replace(period=2 * variant.slots)
    if variant.aggregated:
        # Its keys' noise, times a uniform part 1, is as much as the rounding of this period. Each
        # key was rounded once, and again for each of the rotations that made it.
        n, roundings = 2 * params.slots, 1 + variant.aggregated / 2
        variance = n / 12 * roundings * (1 + 2 * n / 3) / 12
        forth[-1] = forth[-1]._replace(period=forth[-1].period + round(3 * variance / _WRAPS**2))
    return forth[::-1], back


def worst_error(
    floor: bool,
    params: Parameters,
    variant: Variant,
    moduli: Moduli,
    degree: int,
    ratio: Array,
    message: Array,
    back_scales: Sequence[Array],
    first_scale: Array,
) -> Array:
    """In the worst slot, of any input within a bound of 1.

    Args:
        floor: only what is left for small inputs, once decryption has averaged the noise in the
            copies of each slot.
        degree: of EvalMod's polynomial.
        message: its scale after EvalMod.
        first_scale: its scale before SlotToCoeff.
    """
    n = 2 * params.slots
    noise = 2 * math.sqrt(n * (1 + 2 * n / 3) / 24)  # real vectors in pairs have half the scale
    noise, cubic = (
        (noise * math.sqrt(variant.slots / params.slots), 0) if floor else (noise, _CUBIC)
    )
    forth, back = factors(params, variant)
    of_t = np.hypot(
        _forth_error(params, variant, moduli, forth, noise / 2),
        eval_mod.deviation(degree, moduli.eval_mod, message * ratio / (2 * math.pi), noise / 2),
    )
    gains = [math.sqrt(shape.width) for shape in back]
    rounded, scale, noises = 0.0, first_scale, []
    for shape, gain, own, divisor in zip(back, gains, back_scales, moduli.back, strict=True):
        # Only the usual order has unitary matrices.
        rounded += (_rounding(shape) * (1 if variant.slim else gain) / own) ** 2
        scale = scale * own / divisor * (gain if variant.slim else 1)
        noises.append(noise / scale)
    mixed = rounded + sum(each**2 for each in noises[:-1])
    if variant.slim:
        rest = np.hypot(_PRODUCT * ratio * of_t, _GAUSSIAN * np.sqrt(mixed))
        return cubic * _LARGEST / ratio**2 + rest
    mixed += 15 * (cubic / ratio**2) ** 2 + (ratio * of_t) ** 2  # spread values are Gaussian
    return np.hypot(_GAUSSIAN * np.sqrt(mixed), _PRODUCT * noises[-1] / _LARGEST)


def _rounding(shape: dft.Shape) -> float:
    """The relative error that a matrix at a scale of 1 leaves. Half of its diagonals may be 0."""
    return math.sqrt(2 * 2 * shape.period / 12)


def _forth_error(
    params: Parameters, variant: Variant, moduli: Moduli, shapes: list[dft.Shape], noise: float
) -> float:
    scales = shared_out(forth_product(params, moduli), [shape.period for shape in shapes])
    first = math.prod(params.levels[0]) * params.slots / math.sqrt(variant.slots)
    gains = (
        math.sqrt(x.width) * s / d for x, s, d in zip(shapes, scales, moduli.forth, strict=True)
    )
    sizes = itertools.accumulate(gains, float.__mul__, initial=first)
    roundings = (_WRAPS * _rounding(x) / scale for x, scale in zip(shapes, scales, strict=True))
    return math.hypot(*roundings, *(noise / size for size in sizes))
