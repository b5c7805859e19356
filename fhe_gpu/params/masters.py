"""The primes of master keys, which switch other keys as those switch ciphertexts.

A key for level l lies modulo P * Q_l. A master key needs special primes of its own, of product P',
and P * Q_l * P' must be within the security table. Low levels leave room for that. The highest
leave it only if P is made smaller.
"""

import copy
import itertools
import math
from collections.abc import Iterator
from functools import lru_cache

from ..errors import ParameterError
from . import chain
from .bootstrapping import SPARSE_SPECIAL
from .digits import MARGIN, MAX_CONVERTED, Digits, split
from .parameters import Parameters
from .primes import MAX_PRIMES, Primes, descending, log2_product
from .search import MOST_DROPPED, Shape
from .security import max_log_qp

_ERROR_VARIANCE = 3.19**2
_WIDE_MARGIN = 2**11  # P over the largest digit: enough for keys that took 128 hops to derive


@lru_cache(maxsize=256)
def master_parameters(params: Parameters, level: int, special: Primes) -> Parameters:
    """Those under which a key for a level up to ``level`` is a ciphertext of that level.

    Raises:
        ParameterError: the special primes do not serve, or pass the security table.
    """
    levels = tuple(params._primes_of_key(each) for each in range(level + 1))
    primes, budget = levels[-1], max_log_qp(params.log_n, params.security)
    if (bits := log2_product(primes + special)) > budget:
        raise ParameterError(
            f"the master keys' primes have {bits:.1f} bits, but {params.security}-bit security "
            f"allows {budget} in a ring of 2^{params.log_n}"
        )
    digits = split(primes, special)
    if (
        digits is None
        or not set(special).isdisjoint(primes)
        or len(special) > MAX_CONVERTED
        or len(primes + special) > MAX_PRIMES
    ):
        raise ParameterError("the master keys' special primes do not fit the others")
    return _reshaped(params, levels, special, digits, (1.0,) * len(levels))


@lru_cache(maxsize=1024)
def master_special(params: Parameters, level: int) -> Primes | None:
    """The special primes that make master keys smallest, or None if the table has no room."""
    primes = params._primes_of_key(level)
    sizes = {
        special: len(digits) * len(primes + special)
        for special in _specials(params, primes)
        if (digits := split(primes, special))
    }
    return min(sizes, key=sizes.__getitem__, default=None)


def most_hops(params: Parameters, level: int, special: Primes) -> int:
    """How many master keys in a row may go into a key for that level.

    Each adds the noise of a key switch to the key's error. The key's share of a rotation's noise
    must stay below that of the rounding, at every level that the key serves.
    """
    masters, rounding = master_parameters(params, level, special), (1 + 4 * params.slots / 3) / 12
    hop = rounding + _ERROR_VARIANCE * _gain(masters, level)
    return int(rounding / (hop * _gain(params, level)))


@lru_cache(maxsize=4096)
def _gain(params: Parameters, level: int) -> float:
    """Of a key's variance in a key switch, N * sum of (digit / P)^2 / 12, at the worst level."""
    present, p = set(params.levels[level]), math.prod(params._special_at(level))
    shares = (math.prod(present.intersection(digit)) / p for digit in params._digits)
    gain = 2 * params.slots * sum(share**2 for share in shares) / 12
    return max(gain, _gain(params, level - 1)) if level else gain


def with_other_special_primes(params: Parameters) -> Iterator[Parameters]:
    """The same levels and scales, and so the same programs, with keys of other sizes.

    Fewer special primes leave more of the table to master keys. Digits that are not filled to the
    brim bear the larger error of derived keys.
    """
    primes, seen = chain.spanned(params.levels), {params}
    for special in (params.special, *_specials(params, primes)):
        for margin in (MARGIN, _WIDE_MARGIN):
            digits = split(primes, special, margin=margin)
            if digits and len(special) >= SPARSE_SPECIAL * params.bootstrap:
                other = _reshaped(params, params.levels, special, digits, params._scales)
                if other not in seen:
                    seen.add(other)
                    yield other


def _specials(params: Parameters, primes: Primes) -> Iterator[Primes]:
    """Ever more primes besides these, until the table is full or one digit would do."""
    room = max_log_qp(params.log_n, params.security) - log2_product(primes)
    for count in range(1, min(MAX_CONVERTED - MOST_DROPPED, MAX_PRIMES - len(primes)) + 1):
        below = 2 ** min(room / count, 30)
        special = tuple(itertools.islice(descending(params.log_n, below, primes), count))
        if len(special) < count:
            return
        yield special
        if below < 2**30 or math.prod(special) > _WIDE_MARGIN * math.prod(primes):
            return


def _reshaped(
    params: Parameters,
    levels: chain.Levels,
    special: Primes,
    digits: Digits,
    scales: tuple[float, ...],
) -> Parameters:
    other, shape = copy.copy(params), Shape(params.log_n, levels, special, digits, scales)
    other._adopt(shape, params.scale_bits, params.security)
    return other
