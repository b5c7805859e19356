"""What the layers above read of ``Parameters``, beyond its public members."""

from collections.abc import Callable
from operator import attrgetter

from .digits import Digits
from .parameters import Parameters
from .primes import Primes

# The canonical scale of each level up to `top_level`: scales[l - 1] = scales[l]^2 / divisor(l).
scales: Callable[[Parameters], tuple[float, ...]] = attrgetter("_scales")
# The primes of each digit of key switching.
key_digits: Callable[[Parameters], Digits] = attrgetter("_digits")
# Of (params, level): the special primes that a key switch at that level uses.
special_at: Callable[[Parameters, int], Primes] = Parameters._special_at
# Of (params, level): Q_level / Q_(level - 1), which a rescale divides by.
rescale_divisor: Callable[[Parameters, int], float] = Parameters._divisor
# Of (params, level): a user's level, or ValueError or TypeError if no ciphertext can have it.
checked_level: Callable[[Parameters, int], int] = Parameters._checked_level
# Of (params, parties): the same primes, for a secret that so many share.
shared_by: Callable[[Parameters, int], Parameters] = Parameters._shared_by


def top_level(params: Parameters) -> int:
    """The highest level of a ciphertext. Those above exist only inside a bootstrap."""
    return params._top


def key_level(params: Parameters, level: int) -> int:
    """The lowest of a key that serves ``level``. They differ only on a side chain."""
    return params._key_level(level)


def key_primes(params: Parameters, level: int | None = None) -> Primes:
    """P and then Q, for a key that serves up to ``level``: the first few of a full key's."""
    return params._key_primes if level is None else params._primes_of_key(level)
