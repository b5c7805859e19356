"""Other libraries' parameter shapes, with primes from our own search."""

import itertools
from collections.abc import Iterable
from functools import cache

import fhe_gpu as fhe
from fhe_gpu.params.primes import descending, with_mean_size

WARPDRIVE_BATCH = {"A": 1024, "B": 256, "C": 64}


@cache
def cheddar() -> fhe.Parameters:
    """N = 2^16, 47 + 12 limbs and 4 digits: its bootstrapping chain for a 40-bit scale."""
    top = tuple(itertools.islice(descending(16), 39))
    special, main, upper = top[:12], top[12:35], top[35:]
    terminal = with_mean_size(16, 24.95, 4, ())
    narrow = with_mean_size(16, 29, 16, ())
    levels = []
    for bits in range(50, 691, 40):
        count = next(t for t in (0, 2, 4) if (bits - 25 * t) % 30 == 0)
        levels.append(terminal[:count][::-1] + main[: (bits - 25 * count) // 30])
    for pair in [*zip(narrow[::2], narrow[1::2], strict=True), *zip(terminal, upper, strict=True)]:
        levels.append(levels[-1] + pair)
    return fhe.Parameters.from_primes(16, levels, special, scale_bits=40)


def level_with(params: fhe.Parameters, limbs: int) -> int:
    return next(level for level in range(params.depth + 1) if params.limbs(level) == limbs)


def warpdrive(name: str) -> fhe.Parameters:
    """The sets of its table VI: one special prime, and one digit for each other prime."""
    log_n, limbs = {"A": (12, 3), "B": (13, 7), "C": (14, 15), "D": (15, 25), "E": (16, 35)}[name]
    special = next(descending(log_n))
    return _one_prime_a_level(log_n, descending(log_n, below=special // 16), limbs, (special,), 26)


def uniform(
    log_n: int, limbs: int, bits: float, special: int, special_bits: float
) -> fhe.Parameters:
    """Primes of about those sizes. The digits are the fewest that the special ones cover."""
    extra = with_mean_size(log_n, special_bits, special, ())
    return _one_prime_a_level(
        log_n, with_mean_size(log_n, bits, limbs, extra), limbs, extra, round(bits)
    )


def _one_prime_a_level(
    log_n: int, source: Iterable[int], limbs: int, special: tuple[int, ...], scale_bits: int
) -> fhe.Parameters:
    primes = tuple(itertools.islice(source, limbs))
    levels = [primes[: count + 1] for count in range(limbs)]
    return fhe.Parameters.from_primes(log_n, levels, special, scale_bits=scale_bits, security=None)


@cache
def bootstrapping(log_qp: int, digits: int) -> fhe.Parameters:
    """At N = 2^16, with the depth that comes nearest to that total modulus."""
    sets = (
        fhe.Parameters(depth, bootstrap=True, log_n=16, dnum=digits, security=None)
        for depth in range(1, 16)
    )
    return min(sets, key=lambda params: abs(params.log_qp - log_qp))


def neo(digits: int = 9) -> fhe.Parameters:
    """Like its set C: N = 2^16 and 1,296 bits, in 45 limbs instead of 36 wider ones."""
    return fhe.Parameters(depth=21, scale_bits=58, log_n=16, dnum=digits)
