"""Which primes each level has, and the scale that follows from them.

Scales up to 50 bits use the 25-30 prime system of Choi, Kim and Ahn, "Cheddar: A Swift Fully
Homomorphic Encryption Library Designed for GPU Architectures".
"""

import itertools
import math
from collections.abc import Iterator

from ..errors import ParameterError
from .primes import Primes, descending, log2_product, with_mean_size

Levels = tuple[Primes, ...]

HEADROOM_BITS = 20  # of level 0, over the scale
_MAIN_BITS = 30
_RATIONAL_SCALES = (30, 35, 40, 45, 50)
_DOUBLE_SCALES = range(51, 61)
FLOODING_SCALES = (75, 90, 105, 120)  # finer than doubles, to leave room below the values


def check_scale_bits(scale_bits: int) -> None:
    if scale_bits not in (*_RATIONAL_SCALES, *_DOUBLE_SCALES, *FLOODING_SCALES):
        raise ParameterError(
            "scale_bits must be 30, 35, 40, 45 or from 50 to 60, or for several parties 75, 90, "
            f"105 or 120, not {scale_bits}"
        )


def terminal_sizes(scale_bits: int) -> tuple[int, ...]:
    """The systems to try, best first.

    Keys span every level's primes, which costs up to 100 bits with 25-bit terminal primes and 40
    with 20-bit ones. Those are too few to keep the scale as steady, so they only save a ring size.
    """
    return (25, 20) if scale_bits in (30, 40, 50) else (25,)


def build_levels(
    log_n: int, depth: int, scale_bits: int, terminal_bits: int, taken: Primes, capped: bool
) -> Levels:
    """If ``capped``, no level uses a main prime that the top one lacks, which keeps digits few."""
    if scale_bits not in _RATIONAL_SCALES:
        return _whole_prime_levels(log_n, depth, scale_bits, taken)
    counts = next(_rational_counts(depth, scale_bits, terminal_bits))
    if capped:  # six 25-bit primes stand in for five main ones
        counts = [(t + 6, m - 5) if m > counts[-1][1] and m >= 5 else (t, m) for t, m in counts]
    most_terminal, most_main = map(max, zip(*counts, strict=True))
    main = tuple(itertools.islice(descending(log_n, taken=taken), most_main))
    # Main primes fall short of 2^30; terminal ones fall short in proportion.
    fill = log2_product(main) / (_MAIN_BITS * len(main)) if main else 1
    terminal = with_mean_size(log_n, terminal_bits * fill, most_terminal, taken + main)
    # Terminal primes come first and inverted, so every level is a run of one list.
    return tuple(terminal[:t][::-1] + main[:m] for t, m in counts)


def _rational_counts(
    depth: int, scale_bits: int, terminal_bits: int
) -> Iterator[list[tuple[int, int]]]:
    """Terminal and main primes for each level, for ever larger bases."""
    for base in itertools.count(scale_bits + HEADROOM_BITS, 5):
        counts = [
            (t, (bits - t * terminal_bits) // _MAIN_BITS)
            for bits in range(base, base + depth * scale_bits + 1, scale_bits)
            for t in range(_MAIN_BITS // math.gcd(_MAIN_BITS, terminal_bits))
            if bits >= t * terminal_bits and (bits - t * terminal_bits) % _MAIN_BITS == 0
        ]
        if len(counts) == depth + 1:
            yield counts


def _whole_prime_levels(log_n: int, depth: int, scale_bits: int, taken: Primes) -> Levels:
    first, each = (math.ceil(b / _MAIN_BITS) for b in (scale_bits + HEADROOM_BITS, scale_bits))
    base = with_mean_size(log_n, (scale_bits + HEADROOM_BITS) / first, first, taken)
    rest = with_mean_size(log_n, scale_bits / each, each * depth, taken + base)
    return tuple(base + rest[: each * level] for level in range(depth + 1))


def canonical_scales(levels: Levels, lowest: float) -> tuple[float, ...]:
    """S(l - 1) = S(l)^2 / R(l), solved upwards, where errors shrink instead of doubling."""
    scales = [lowest]
    for below, above in itertools.pairwise(levels):
        scales.append(math.sqrt(scales[-1] * (math.prod(above) / math.prod(below))))
    return tuple(scales)


def spanned(levels: Levels) -> Primes:
    """Every prime that a level uses, in order of first use."""
    return tuple(dict.fromkeys(itertools.chain.from_iterable(levels)))
