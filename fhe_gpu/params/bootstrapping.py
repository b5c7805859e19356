"""The levels that a bootstrap passes through, above those of its result."""

import itertools
import math

from .chain import Levels, spanned
from .primes import Primes, log2_product, with_mean_size

# From the top of the chain down. SlotToCoeff's levels are ordinary ones, so that either order of
# the stages can use them.
TO_SLOTS_LEVELS = 4
EVAL_MOD_LEVELS = 8
TO_COEFFICIENTS_LEVELS = 3

SPARSE_WEIGHT = 32  # of the ephemeral secret
SPARSE_SPECIAL = 2  # special primes in the keys that switch to and from it
WRAPS = 16  # EvalMod removes up to this many multiples of the base modulus

_EVAL_MOD_BITS = 58


def with_upper_levels(log_n: int, levels: Levels, special: Primes) -> Levels:
    """``levels``, then EvalMod's and CoeffToSlot's. Each of those only adds primes."""
    taken = spanned(levels) + special
    pairs = with_mean_size(log_n, _EVAL_MOD_BITS / 2, 2 * EVAL_MOD_LEVELS, taken)
    steps = [pairs[i : i + 2] for i in range(0, len(pairs), 2)]

    # Keys hold the primes that only lower levels use, so those are free of charge.
    primes = tuple(q for q in spanned(levels) if q not in levels[-1])
    bits = max(_to_slots_bits(log_n, log2_product(levels[0])) - log2_product(primes), 25)
    count = math.ceil(bits / 29.8)
    primes += with_mean_size(log_n, bits / count, count, taken + pairs)
    ends = [-(-len(primes) * i // TO_SLOTS_LEVELS) for i in range(TO_SLOTS_LEVELS + 1)]
    steps += [primes[start:end] for start, end in itertools.pairwise(ends)]
    return (*levels[:-1], *itertools.accumulate([levels[-1], *steps]))


def _to_slots_bits(log_n: int, base_bits: float) -> float:
    """CoeffToSlot divides down to EvalMod's scale, and by the scales of its own plaintexts.

    Rounding a plaintext costs about sqrt(N), less where it is periodic; 35 bits more keep that
    below EvalMod's own error.
    """
    gain = log_n + base_bits + math.log2(WRAPS) - _EVAL_MOD_BITS
    return gain + TO_SLOTS_LEVELS * (35.25 + log_n / 2)
