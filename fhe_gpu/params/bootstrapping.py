"""The levels that a bootstrap passes through, above those of its result."""

import itertools
import math
from collections.abc import Sequence

from ..errors import ParameterError
from .chain import Levels, spanned
from .primes import Primes, log2_product, prime_list, with_mean_size

# From the top of the chain down. SlotToCoeff's levels are ordinary ones, so that either order of
# the stages can use them.
COEFF_TO_SLOT_LEVELS = 4
EVAL_MOD_LEVELS = 8
SLOT_TO_COEFF_LEVELS = 3

SPARSE_WEIGHT = 32  # of the ephemeral secret
SPARSE_SPECIAL = 2  # special primes in the keys that switch to and from it
WRAPS = 16  # EvalMod removes up to this many multiples of the base modulus

_EVAL_MOD_BITS = 58
_MOST_BASE_BITS = 90  # with two special primes, within what the sparse secret protects


def with_upper_levels(log_n: int, levels: Levels, special: Primes) -> Levels:
    """``levels``, then EvalMod's and CoeffToSlot's. Each of those only adds primes."""
    taken = spanned(levels) + special
    pairs = with_mean_size(log_n, _EVAL_MOD_BITS / 2, 2 * EVAL_MOD_LEVELS, taken)
    steps = [pairs[i : i + 2] for i in range(0, len(pairs), 2)]

    # Keys hold the primes that only lower levels use, so those are free of charge.
    primes = tuple(q for q in spanned(levels) if q not in levels[-1])
    bits = max(_coeff_to_slot_bits(log_n, log2_product(levels[0])) - log2_product(primes), 25)
    count = math.ceil(bits / 29.8)
    primes += with_mean_size(log_n, bits / count, count, taken + pairs)
    ends = [-(-len(primes) * i // COEFF_TO_SLOT_LEVELS) for i in range(COEFF_TO_SLOT_LEVELS + 1)]
    steps += [primes[start:end] for start, end in itertools.pairwise(ends)]
    return (*levels[:-1], *itertools.accumulate([levels[-1], *steps]))


def checked_upper_levels(
    log_n: int, levels: Levels, special: Primes, upper: Sequence[Sequence[int]]
) -> Levels:
    """Stored ones, which are either absent or much like those of ``with_upper_levels``."""
    if not upper:
        return ()
    if len(upper) == EVAL_MOD_LEVELS + COEFF_TO_SLOT_LEVELS:
        path = (levels[-1], *(prime_list("a level", primes, log_n) for primes in upper))
        bits, base_bits = [log2_product(primes) for primes in path], log2_product(levels[0])
        if (
            len(levels) > SLOT_TO_COEFF_LEVELS + 1
            and len(special) >= SPARSE_SPECIAL
            and base_bits <= _MOST_BASE_BITS
            and set(special).isdisjoint(path[-1])
            and all(
                b[: len(a)] == a and 0 < len(b) - len(a) <= 5 for a, b in itertools.pairwise(path)
            )
            and all(
                abs(b - a - _EVAL_MOD_BITS) < 1
                for a, b in itertools.pairwise(bits[: EVAL_MOD_LEVELS + 1])
            )
            and bits[-1] - bits[EVAL_MOD_LEVELS] > _coeff_to_slot_bits(log_n, base_bits) - 4
        ):
            return path[1:]
    raise ParameterError("the levels cannot bootstrap")


def _coeff_to_slot_bits(log_n: int, base_bits: float) -> float:
    """CoeffToSlot divides down to EvalMod's scale, and by the scales of its own plaintexts.

    Rounding a plaintext costs about sqrt(N), less where it is periodic; 35 bits more keep that
    below EvalMod's own error.
    """
    gain = log_n + base_bits + math.log2(WRAPS) - _EVAL_MOD_BITS
    return gain + COEFF_TO_SLOT_LEVELS * (35.25 + log_n / 2)
