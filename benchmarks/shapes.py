"""Other libraries' parameter shapes, with primes from our own search."""

import itertools
from functools import cache

import fhe_gpu as fhe
from fhe_gpu.params.primes import descending, with_mean_size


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
    """Sets A, B and C of its table VI: one special prime, and one digit for each other prime."""
    log_n, limbs = {"A": (12, 3), "B": (13, 7), "C": (14, 15)}[name]
    special = next(descending(log_n))
    primes = tuple(itertools.islice(descending(log_n, below=special // 16), limbs))
    levels = [primes[: count + 1] for count in range(limbs)]
    # Set A has 108 bits, two more than the security table allows.
    security = None if name == "A" else 128
    return fhe.Parameters.from_primes(log_n, levels, [special], scale_bits=26, security=security)


def neo(digits: int = 9) -> fhe.Parameters:
    """Like its set C: N = 2^16 and 1,296 bits, in 45 limbs instead of 36 wider ones."""
    return fhe.Parameters(depth=21, scale_bits=58, log_n=16, dnum=digits)
