"""The moduli that a bootstrap passes through: the fewest primes that give its level and its bits.

Every stage costs in proportion to its primes, or more. A result at a lower level needs fewer below
EvalMod, and a coarser one needs fewer for its matrices and for the last double angles, and a
polynomial of lower degree.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...errors import ParameterError
from ...params import Parameters, Primes
from ...params.access import key_digits, key_primes, scales, top_level
from ...params.bootstrapping import COEFF_TO_SLOT_LEVELS, EVAL_MOD_LEVELS, SLOT_TO_COEFF_LEVELS
from ...params.chain import Levels
from ...params.digits import digit_sizes
from ...params.side_chain import key_level_of
from .eval_mod import DEGREES
from .precision import Moduli, factors, shared_out, worst_error
from .variant import Variant

LEAST_BITS, MOST_BITS = 8, 20

# The message ratio: the base modulus over what EvalMod sees of a unit message. The sine's cubic
# error falls with the square of this ratio, and all other errors grow with it.
_RATIO, _ZERO_MEAN_RATIO, _SLIM_RATIO = 2**13.7, 2**13.4, 2**11.7
_RATIOS, _MESSAGE_SCALES = 2 ** np.arange(6.5, 14.6, 0.2), 2 ** np.arange(26, 60, 0.5)
_MARGIN = 0.75  # of the error that is allowed
_ABOUT = 1.5  # times that error, where nothing is more precise
_LARGE_PRIME = 2**28.5
_DOUBLE_ANGLES = (2, 2, 2), (1, 2, 2), (2, 1, 2)  # the primes of each, from the last


class Path(NamedTuple):
    """From the parameters' level ``start`` to their level ``end``, by way of ``levels``.

    Those are level 0, SlotToCoeff's if it is slim, ``end``, SlotToCoeff's if it is not, EvalMod's
    and CoeffToSlot's.
    """

    start: int
    end: int
    levels: Levels
    slim: bool
    counts: tuple[int, int]

    @property
    def raised(self) -> int:
        """The place in ``levels`` that ModRaise reaches."""
        return len(self.levels) - 1

    @property
    def reduced(self) -> int:
        """Where EvalMod starts."""
        return self.raised - self.counts[0]

    @property
    def last(self) -> int:
        """That of ``end``."""
        return 1 + self.counts[1] * self.slim

    @property
    def matrices(self) -> list[int]:
        """Those of CoeffToSlot's matrices, and then of SlotToCoeff's."""
        first = self.counts[1] + (not self.slim)
        return [*range(self.raised, self.reduced, -1), *range(first, first - self.counts[1], -1)]

    @property
    def moduli(self) -> Moduli:
        def divisors(places: Sequence[int]) -> list[float]:
            return [math.prod(self.levels[i]) / math.prod(self.levels[i - 1]) for i in places]

        forth, back = self.matrices[: self.counts[0]], self.matrices[self.counts[0] :]
        eval_mod = range(self.reduced, self.reduced - EVAL_MOD_LEVELS, -1)
        return Moduli(divisors(forth), divisors(eval_mod), divisors(back))


class Chain(NamedTuple):
    """A path with its scales."""

    path: Path
    degree: int  # of EvalMod's polynomial
    ratio: float
    message_scale: float  # after EvalMod
    back_scales: Sequence[float]  # of SlotToCoeff's matrices
    error: float  # in the worst slot


def highest_level(params: Parameters, slim: bool) -> int:
    return top_level(params) if slim else params.depth


@lru_cache(maxsize=256)
def chain_of(params: Parameters, variant: Variant) -> Chain:
    """The cheapest.

    Raises:
        ParameterError: no chain under these keys gives that many bits.
    """
    whole = _whole(params, variant._replace(merged=False))
    if variant.level is None and variant.bits is None and not variant.merged:
        return whole
    allowed = 2.0 ** -(variant.bits or MOST_BITS)
    if variant.bits and whole.error > _ABOUT * allowed:
        raise ParameterError(
            f"bootstraps with these parameters keep {math.floor(-math.log2(whole.error / _ABOUT))} "
            f"bits, not {variant.bits}. Ask for fewer, or use a larger scale_bits."
        )
    starts = [0]
    if variant.slim:  # where inputs must be does not depend on where results are
        highest = variant._replace(level=whole.path.end)
        starts = [2, 3] if variant == highest else [chain_of(params, highest).path.start]
    end = variant.level or whole.path.end
    tried = []
    for start in starts:
        paths = (x for x in _paths(params, variant, start, end) if _has_keys(params, variant, x))
        ranked = sorted(paths, key=lambda path: _work(params, path))
        for degree, path in itertools.product(DEGREES, ranked):
            tried.append(_best_scales(params, variant, path, degree))
            if tried[-1].error <= max(_MARGIN * allowed, whole.error):
                return tried[-1]
    return min(tried, key=lambda chain: chain.error)


def _whole(params: Parameters, variant: Variant) -> Chain:
    """On the parameters' own levels, at their canonical scales."""
    levels, scale, top, back = params.levels, scales(params), top_level(params), variant.counts[1]
    if variant.slim:
        path = Path(back, top, levels[: back + 1] + levels[top:], True, variant.counts)
        ratio, first = _SLIM_RATIO, scale[back]
        factor = (math.prod(levels[0]) / scale[0] / ratio) ** (1 / back)
        own = [each * factor for each in scale[back:0:-1]]
    else:
        path = Path(0, params.depth, levels[:1] + levels[params.depth :], False, variant.counts)
        ratio, first = _ZERO_MEAN_RATIO if variant.zero_mean else _RATIO, scale[top]
        own = list(scale[top : params.depth : -1])
    error = worst_error(params, variant, path.moduli, DEGREES[-1], ratio, scale[top], own, first)
    return Chain(path, DEGREES[-1], ratio, scale[top], own, float(error))


def _paths(params: Parameters, variant: Variant, start: int, end: int) -> Iterator[Path]:
    levels, (forth, back) = params.levels, variant.counts
    of_keys = variant.key_levels(params)[: forth - 1 : -1]
    if not variant.slim:
        below = [levels[end : end + back + 1]]
        for counts in itertools.product((1, 2), repeat=back):
            below.append(_with_largest(params, levels[end], counts, of_keys))
        below = [levels[:1] + steps for steps in below]
    elif start == SLOT_TO_COEFF_LEVELS:
        below = [(*levels[: start + 1], levels[end])]
    else:
        below = [(*_with_largest(params, levels[0], (1, 1), of_keys), levels[start], levels[end])]
    # Primes that come early in a key keep a level within few digits.
    present = set(levels[-1])
    ordered = [q for q in key_primes(params) if q in present]
    large = [q for q in ordered if q > _LARGE_PRIME]
    for lower, last in itertools.product(below, _DOUBLE_ANGLES):
        middle = _extended(lower, large, last + (2,) * (EVAL_MOD_LEVELS - len(last)))
        for total in range(forth, 3 * COEFF_TO_SLOT_LEVELS + 1) if middle else ():
            even = [len(part) for part in np.array_split(range(total), forth)]
            for counts in {tuple(even), tuple(even[::-1])} if even[0] <= 5 else ():
                if whole := _extended(middle, ordered, counts):
                    yield Path(start, end, whole, variant.slim, variant.counts)


def _with_largest(
    params: Parameters, base: Primes, counts: Sequence[int], key_levels: Sequence[int]
) -> Levels:
    """Levels from ``base`` up, each with so many more of the primes that its keys have."""
    levels = [base]
    for count, level in zip(counts, key_levels, strict=False):
        spare = set(key_primes(params, level)).difference(params.special, levels[-1])
        levels.append(levels[-1] + tuple(sorted(spare, reverse=True)[:count]))
    return tuple(levels)


def _extended(levels: Levels, primes: Sequence[int], counts: Sequence[int]) -> Levels:
    """With a level for each count, which adds so many of the primes. Empty if they run out."""
    spare = tuple(q for q in primes if q not in levels[-1])
    if sum(counts) > len(spare):
        return ()
    return levels + tuple(levels[-1] + spare[:end] for end in itertools.accumulate(counts))


def _work(params: Parameters, path: Path) -> int:
    """The limbs that one key switch at each of its levels transforms."""
    digits = (len(digit_sizes(primes, key_digits(params))) for primes in path.levels)
    limbs = (len(primes) + len(params.special) for primes in path.levels)
    return sum(count * (2 + each) for count, each in zip(limbs, digits, strict=True))


def _has_keys(params: Parameters, variant: Variant, path: Path) -> bool:
    needs = (key_level_of(params, path.levels[place]) for place in path.matrices)
    return all(map(int.__le__, needs, variant.key_levels(params)))


def _best_scales(params: Parameters, variant: Variant, path: Path, degree: int) -> Chain:
    moduli, scale = path.moduli, scales(params)
    ratio, message = np.meshgrid(_RATIOS, [scale[path.end]] if path.slim else _MESSAGE_SCALES)
    first = scale[path.start] if path.slim else message
    last = math.prod(params.levels[0]) / ratio if path.slim else scale[path.end]
    periods = [shape.period for shape in factors(params, variant)[1]]
    own = shared_out(math.prod(moduli.back) * last / first, periods)
    errors = worst_error(params, variant, moduli, degree, ratio, message, own, first)
    best = np.unravel_index(errors.argmin(), errors.shape)
    found = [float(x[best]) for x in (ratio, message, errors, *own)]
    return Chain(path, degree, found[0], found[1], found[3:], found[2])
