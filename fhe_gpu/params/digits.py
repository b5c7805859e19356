"""How key switching cuts the primes into digits."""

import math

from .chain import Levels
from .primes import Primes

Digits = tuple[Primes, ...]

MAX_CONVERTED = 63  # primes that one base conversion starts from
MARGIN = 16  # P over the largest digit: keeps the keys' noise below that of rounding


def split(primes: Primes, special: Primes, count: int | None = None) -> Digits | None:
    """Cut into ``count`` digits, or the fewest, that P covers; None if that is impossible.

    The first digits are filled to the brim, so low levels touch few of them.
    """
    limit = math.prod(special) // MARGIN
    digits: list[Primes] = []
    for i, q in enumerate(primes):
        if q > limit:
            return None
        needed_alone = count is not None and len(primes) - i <= count - len(digits)
        fits = bool(digits) and len(digits[-1]) < MAX_CONVERTED
        if fits and not needed_alone and math.prod(digits[-1]) * q <= limit:
            digits[-1] += (q,)
        else:
            digits.append((q,))
    return tuple(digits) if count in (None, len(digits)) else None


def switching_cost(levels: Levels, special: Primes, digits: Digits) -> float:
    """One key switch at every level, roughly, in transforms of one limb."""
    total = 0.0
    for primes in map(set, levels):
        active = sum(not primes.isdisjoint(digit) for digit in digits)
        extended = len(primes) + len(special)
        products = len(primes) * (extended + 2 * len(special))
        total += (1.8 * active + 2) * extended + products / 50
    return total
