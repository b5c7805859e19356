"""The moduli that a bootstrap passes through: the fewest primes that give its level and its bits.

Every stage costs in proportion to its primes, or more. A result at a lower level needs fewer below
EvalMod, and a coarser one needs fewer for its matrices and for the last double angles, and a
polynomial of lower degree.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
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
_AS_GOOD = 1.05  # times the errors on the parameters' own levels
_AMPLE = 2.0**120
_LARGE_PRIME = 2**28.5
_DOUBLE_ANGLES = (2, 2, 2), (1, 2, 2), (2, 1, 2)  # the primes of each, from the last

_Errors = tuple[Array, Array]  # in the worst slot, and its floor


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
    floor: float  # of that error, which small inputs keep after decryption


def highest_level(params: Parameters, slim: bool) -> int:
    return top_level(params) if slim else params.depth


@lru_cache(maxsize=256)
def chain_of(params: Parameters, variant: Variant) -> Chain:
    """The cheapest.

    The usual bootstrap, and any of few slots that names no bits, also keeps the floor of the error
    on the parameters' own levels. With few slots, that is far below the error itself.

    Raises:
        ParameterError: no chain under these keys gives that many bits.
    """
    whole = _whole(params, variant.earlier[-1])
    is_usual = variant.level is None and variant.bits is None
    if is_usual and variant == variant.earlier[-1]:
        return whole
    asked = 2.0 ** -(variant.bits or MOST_BITS)
    if variant.bits and whole.error > _ABOUT * asked:
        raise ParameterError(
            f"bootstraps with these parameters keep {math.floor(-math.log2(whole.error / _ABOUT))} "
            f"bits, not {variant.bits}. Ask for fewer, or use a larger scale_bits."
        )
    allowed = max(_MARGIN * asked, whole.error), math.inf
    if is_usual or (variant.merged and not variant.bits):
        allowed = _AS_GOOD * whole.error, _AS_GOOD * whole.floor
    starts = [whole.path.start]
    if variant.slim and not is_usual:  # where inputs must be does not depend on where results are
        highest = variant._replace(level=whole.path.end, aggregated=0)
        starts = [2, 3] if variant == highest else [chain_of(params, highest).path.start]
    end, tried = variant.level or whole.path.end, []
    degrees = [x for x in DEGREES[:-1] if _may_do(params, variant, x, allowed)] + [DEGREES[-1]]
    for start in starts:
        ranked = sorted(
            dict.fromkeys(_paths(params, variant, start, end)), key=lambda path: _work(params, path)
        )
        for degree, path in itertools.product(degrees, ranked):
            if _has_keys(params, variant, path):
                tried.append(_best_scales(params, variant, path, degree, allowed))
                if tried[-1][0] <= 1:
                    return tried[-1][1]
    return min(tried, key=lambda pair: pair[0])[1]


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
    errors = _errors(params, variant, path.moduli, DEGREES[-1], ratio, scale[top], own, first)
    return Chain(path, DEGREES[-1], ratio, scale[top], own, *map(float, errors))


def _paths(params: Parameters, variant: Variant, start: int, end: int) -> Iterator[Path]:
    levels, (forth, back) = params.levels, variant.counts
    of_keys = variant.key_levels(params)[: forth - 1 : -1]
    if not variant.slim:
        below = [levels[end : end + back + 1]]
        for counts in itertools.product((1, 2), repeat=back):
            below.append(_with_largest(params, levels[end], counts, of_keys))
            below.append(_with_largest(params, levels[end], counts, of_keys, small_pairs=True))
        below = [levels[:1] + steps for steps in dict.fromkeys(below)]
    elif start == SLOT_TO_COEFF_LEVELS:
        below = [(*levels[: start + 1], levels[end])]
    else:
        below = [(*_with_largest(params, levels[0], (1, 1), of_keys), levels[start], levels[end])]
    # Primes that come early in a key keep a level within few digits.
    present = set(levels[-1])
    ordered = [q for q in key_primes(params) if q in present]
    large = [q for q in ordered if q > _LARGE_PRIME]
    small = [q for q in ordered if q < _LARGE_PRIME]
    options = [(last, 0) for last in _DOUBLE_ANGLES] + [(_DOUBLE_ANGLES[0], 2)]
    for lower, (last, smalls) in itertools.product(below, options):
        primes = [q for q in small if q not in lower[-1]][:smalls] + large
        middle = _extended(lower, primes, last + (2,) * (EVAL_MOD_LEVELS - len(last)))
        for total in range(forth, 3 * COEFF_TO_SLOT_LEVELS + 1) if middle else ():
            even = [len(part) for part in np.array_split(range(total), forth)]
            for counts in {tuple(even), tuple(even[::-1])} if even[0] <= 5 else ():
                if whole := _extended(middle, ordered, counts):
                    yield Path(start, end, whole, variant.slim, variant.counts)


def _with_largest(
    params: Parameters,
    base: Primes,
    counts: Sequence[int],
    key_levels: Sequence[int],
    small_pairs: bool = False,
) -> Levels:
    """Levels from ``base`` up, each with so many more of the primes that its keys have.

    Where a level takes two, the smallest may do, which leaves more bits to the stages above.
    """
    levels = [base]
    for count, level in zip(counts, key_levels, strict=False):
        spare = set(key_primes(params, level)).difference(params.special, levels[-1])
        ranked = sorted(spare, reverse=not (small_pairs and count == 2))
        levels.append(levels[-1] + tuple(ranked[:count]))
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


def _may_do(params: Parameters, variant: Variant, degree: int, allowed: _Errors) -> bool:
    """Whether the polynomial is precise enough, if all rescales are large."""
    moduli = Moduli(
        *([_AMPLE] * count for count in (variant.counts[0], EVAL_MOD_LEVELS, variant.counts[1]))
    )
    operands = params, variant, moduli, degree, _RATIOS, _AMPLE, moduli.back, _AMPLE
    return bool(_excess(_errors(*operands), allowed).min() <= 1)


def _best_scales(
    params: Parameters, variant: Variant, path: Path, degree: int, allowed: _Errors
) -> tuple[float, Chain]:
    """And by what factor the errors then exceed those that are allowed."""
    moduli, scale = path.moduli, scales(params)
    ratio, message = np.meshgrid(_RATIOS, [scale[path.end]] if path.slim else _MESSAGE_SCALES)
    first = scale[path.start] if path.slim else message
    last = math.prod(params.levels[0]) / ratio if path.slim else scale[path.end]
    periods = [shape.period for shape in factors(params, variant)[1]]
    own = shared_out(math.prod(moduli.back) * last / first, periods)
    errors = _errors(params, variant, moduli, degree, ratio, message, own, first)
    excess = _excess(errors, allowed)
    best = np.unravel_index(excess.argmin(), excess.shape)
    least, *found = (float(x[best]) for x in (excess, ratio, message, *errors, *own))
    return least, Chain(path, degree, found[0], found[1], found[4:], found[2], found[3])


def _errors(*operands: Any) -> _Errors:
    error, floor = (worst_error(floor, *operands) for floor in (False, True))
    return error, floor


def _excess(errors: _Errors, allowed: _Errors) -> Array:
    return np.maximum(errors[0] / allowed[0], errors[1] / allowed[1])
