"""Finds the ring and the primes for a depth."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ..errors import ParameterError
from . import bootstrapping, chain
from .digits import MAX_CONVERTED, Digits, split, switching_seconds
from .primes import MAX_PRIMES, Primes, descending, log2_product
from .security import RING_SIZES, max_log_qp

MOST_DROPPED = 5  # by one rescale, which shares its base conversion with the special primes
_SCALE_TOLERANCE_BITS = 1.0


class Shape(NamedTuple):
    log_n: int
    levels: chain.Levels
    special: Primes
    digits: Digits
    scales: tuple[float, ...]  # of the levels that ciphertexts can have


@lru_cache(maxsize=64)
def find_shape(
    depth: int,
    scale_bits: int,
    bootstrap: bool,
    security: int | None,
    log_n: int | None,
    dnum: int | None,
) -> Shape:
    """The smallest ring that holds the depth, with the digits that switch keys fastest in it."""
    for size in RING_SIZES if log_n is None else [log_n]:
        budget = max_log_qp(size, security)
        if depth >= MAX_PRIMES or depth * scale_bits > budget:
            continue
        for terminal_bits in chain.terminal_sizes(scale_bits)[: 1 if bootstrap else None]:
            shapes = _shapes(size, depth, scale_bits, bootstrap, terminal_bits, budget, dnum)
            best = min(shapes, key=_cost, default=None)
            if best:
                return best
    digits = "" if dnum is None else f" with exactly {dnum} digits"
    digits += ", with the levels that bootstrapping needs," * bootstrap
    ring = "any ring up to 2^17" if log_n is None else f"a ring of 2^{log_n}"
    limit = f"the limit of {MAX_PRIMES} primes"
    if security is not None:
        limit = f"the {max_log_qp(log_n or RING_SIZES[-1], security)} bits of modulus"
        limit += f" that {security}-bit security allows"
    cures = ["lower the depth or scale_bits"]
    cures += ["leave out log_n"] * (log_n is not None)
    cures += ["leave out dnum, which can be at most the number of primes"] * (dnum is not None)
    raise ParameterError(
        f"depth {depth} at a {scale_bits}-bit scale{digits} does not fit {ring} within {limit}. "
        f"To make it fit, {', or '.join(cures)}."
    )


def _cost(shape: Shape) -> float:
    levels, top = shape.levels, len(shape.scales)
    if len(levels) > top:  # a bootstrap's matrices switch keys about ten times a level
        levels += 9 * (
            levels[top - bootstrapping.SLOT_TO_COEFF_LEVELS : top]
            + levels[-bootstrapping.COEFF_TO_SLOT_LEVELS :]
        )
    return sum(
        count * switching_seconds(shape.log_n, primes, shape.special, shape.digits)
        for primes, count in Counter(levels).items()
    )


def _shapes(
    log_n: int,
    depth: int,
    scale_bits: int,
    bootstrap: bool,
    terminal_bits: int,
    budget: float,
    dnum: int | None,
) -> Iterator[Shape]:
    """A shape for each count of special primes that fits, until more would be of no use."""
    top = depth + bootstrapping.SLOT_TO_COEFF_LEVELS * bootstrap
    for count in range(
        bootstrapping.SPARSE_SPECIAL if bootstrap else 1, MAX_CONVERTED - MOST_DROPPED + 1
    ):
        special = tuple(itertools.islice(descending(log_n), count))
        levels = chain.build_levels(log_n, top, scale_bits, terminal_bits, special, bootstrap)
        if bootstrap:
            levels = bootstrapping.with_upper_levels(log_n, levels, special)
        primes = chain.spanned(levels)
        room = budget - log2_product(primes)
        last = log2_product(special) > room
        if last:
            special = tuple(itertools.islice(descending(log_n, 2 ** (room / count), primes), count))
        if len(special) < count or len(primes) + count > MAX_PRIMES:
            return
        lowest = min(2.0**scale_bits, math.prod(levels[0]) / 2**chain.HEADROOM_BITS)
        scales = chain.canonical_scales(levels[: top + 1], lowest)
        steady = all(abs(math.log2(s) - scale_bits) < _SCALE_TOLERANCE_BITS for s in scales)
        digits = split(primes, special, dnum)
        if steady and digits:
            yield Shape(log_n, levels, special, digits, scales)
        if last or (steady and digits and len(digits) == (dnum or 1)):
            return
