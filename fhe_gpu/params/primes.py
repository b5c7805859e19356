"""The primes that the kernels can work with."""

import bisect
import itertools
import math
import operator
from collections.abc import Collection, Iterable, Iterator
from functools import cache

from sympy import isprime

from ..checks import integer
from ..errors import ParameterError

Primes = tuple[int, ...]

SMALLEST = 1 << 19  # the FP64 reduction's bound
LARGEST = 1 << 30  # lazy butterflies need two spare bits
MAX_PRIMES = 128  # in a key


def spacing(log_n: int) -> int:
    """Primes are 1 modulo this: 2N for the transform, and 2^16 for the INT8 reduction."""
    return max(2 << log_n, 1 << 16)


def is_usable(q: int, log_n: int) -> bool:
    return SMALLEST < q < LARGEST and q % spacing(log_n) == 1 and bool(isprime(q))


def prime_list(name: str, values: Iterable[int], log_n: int) -> Primes:
    """Checks primes that come from outside."""
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list of primes, not {type(values).__name__}")
    primes = tuple(integer(f"each of {name}", q) for q in itertools.islice(values, MAX_PRIMES + 1))
    if not 0 < len(set(primes)) == len(primes) <= MAX_PRIMES:
        raise ParameterError(f"{name} must hold from 1 to {MAX_PRIMES} primes, none of them twice")
    for q in primes:
        if not is_usable(q, log_n):
            raise ParameterError(
                f"{q} in {name} must be a prime between 2^19 and 2^30 that is 1 modulo "
                f"{spacing(log_n)}"
            )
    return primes


@cache
def usable_primes(log_n: int) -> Primes:
    """All of them, largest first."""
    step = spacing(log_n)
    return tuple(q for q in range(LARGEST - step + 1, SMALLEST, -step) if isprime(q))


def descending(log_n: int, below: float = LARGEST, taken: Collection[int] = ()) -> Iterator[int]:
    return (q for q in usable_primes(log_n) if q < below and q not in taken)


def with_mean_size(log_n: int, bits: float, count: int, taken: Collection[int]) -> Primes:
    """Primes whose first k always multiply to about 2^(k * bits)."""
    primes, reach = usable_primes(log_n), 2 * count + len(taken)
    middle = bisect.bisect(primes, -(2.0**bits), key=operator.neg)
    near = (q for q in primes[max(middle - reach, 0) : middle + reach] if q not in taken)
    pool = sorted(near, key=lambda q: abs(math.log2(q) - bits))
    del pool[2 * count :]
    chosen: list[int] = []
    for k in range(1, count + 1):
        wanted = k * bits - log2_product(chosen)
        chosen.append(min(pool, key=lambda q: abs(math.log2(q) - wanted)))
        pool.remove(chosen[-1])
    return tuple(chosen)


def log2_product(primes: Collection[int]) -> float:
    return math.log2(math.prod(primes))


def root_of_unity(q: int, order: int) -> int:
    """The primitive root of that order that comes from the least quadratic non-residue."""
    base = next(g for g in itertools.count(2) if pow(g, q // 2, q) != 1)
    return pow(base, q // order, q)
