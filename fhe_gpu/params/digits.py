"""How key switching cuts the primes into digits."""

import math
from functools import lru_cache

from ..cost import H100, Blocks
from .primes import Primes

Digits = tuple[Primes, ...]

MAX_CONVERTED = 63  # primes that one base conversion starts from
MARGIN = 16  # P over the largest digit: keeps the keys' noise below that of rounding
_SPARE_MARGIN = 2**8  # the same, where P has primes to spare


def split(
    primes: Primes, special: Primes, count: int | None = None, margin: int = MARGIN
) -> Digits | None:
    """Cut into ``count`` digits, or the fewest, that P covers; None if that is impossible.

    The first digits are filled to the brim, so low levels touch few of them.
    """
    limit = math.prod(special) // margin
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


def special_for(primes: Primes, special: Primes, digits: Digits) -> Primes:
    """A level that lies within one digit switches keys with only as much of P as covers it."""
    if len(digit_sizes(primes, digits)) == 1:
        for count in range(1, len(special)):
            if math.prod(special[:count]) >= _SPARE_MARGIN * math.prod(primes):
                return special[:count]
    return special


def digit_sizes(primes: Primes, digits: Digits) -> list[int]:
    """Of those that have primes at a level."""
    present = set(primes)
    return [size for digit in digits if (size := len(present.intersection(digit)))]


def switching_seconds(log_n: int, primes: Primes, special: Primes, digits: Digits) -> float:
    """The modelled time of a rotation. The card is fixed, so that all machines choose alike."""
    removed = len(special_for(primes, special, digits))
    return _seconds(log_n, len(primes), removed, tuple(digit_sizes(primes, digits)))


@lru_cache(maxsize=4096)
def _seconds(log_n: int, limbs: int, removed: int, sizes: tuple[int, ...]) -> float:
    up = [(size, limbs + removed - size) for size in sizes]
    return H100.seconds(typical_batch(log_n).switch_key(up, (removed, limbs), parts=2))


def typical_batch(log_n: int) -> Blocks:
    """The batch that choices are made for: small rings are used many at a time."""
    return Blocks(log_n, 1 << (17 - log_n))
