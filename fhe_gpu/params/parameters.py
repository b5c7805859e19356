"""The validated description of a scheme."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from ..checks import between, flag, integer
from ..errors import ParameterError
from . import chain
from .bootstrapping import SLOT_TO_COEFF_LEVELS
from .digits import MARGIN, MAX_CONVERTED, Digits, special_for, split
from .primes import MAX_PRIMES, Primes, log2_product, prime_list
from .search import Shape, find_shape
from .security import max_log_qp

LARGEST_VALUE = 2.0**128  # at any level; it lets decryption read a dozen limbs at most
MOST_PARTIES = 1000


@dataclass(frozen=True, init=False, repr=False)
class Parameters:
    """The ring and primes for ``depth`` multiplications in a row.

    Args:
        depth: the multiplications that a fresh, or freshly bootstrapped, ciphertext can take.
        scale_bits: 30, 35, 40, 45, or from 50 to 60. Results keep about 17 bits fewer after the
            binary point. Several parties can also have 75, 90, 105 or 120, as room for flooding.
        bootstrap: add the levels and keys that ``Bootstrapper`` needs.
        security: 128, 192 or 256 bits. ``None`` allows insecure sets, for experiments.
        log_n: log2 of the ring degree, from 12 to 17. By default, the smallest that is secure.
        dnum: the digits of key switching. By default, the count that is fastest in that ring.
        parties: how many share the secret, for ``fhe.multiparty``. Noise grows with its root.

    Raises:
        ParameterError: no such set exists; the message says what to change.
    """

    log_n: int
    scale_bits: int
    security: int | None
    levels: chain.Levels
    special: Primes
    _digits: Digits
    _scales: tuple[float, ...]
    parties: int = 1

    def __init__(
        self,
        depth: int,
        *,
        scale_bits: int = 40,
        bootstrap: bool = False,
        security: int | None = 128,
        log_n: int | None = None,
        dnum: int | None = None,
        parties: int = 1,
    ) -> None:
        depth, scale_bits = integer("depth", depth), integer("scale_bits", scale_bits)
        security = _optional("security", security)
        log_n, dnum = _optional("log_n", log_n), _optional("dnum", dnum)
        if depth < 0:
            raise ParameterError(f"depth must be 0 or more, not {depth}")
        if dnum is not None and dnum < 1:
            raise ParameterError(f"dnum must be 1 or more, not {dnum}")
        chain.check_scale_bits(scale_bits)
        parties = checked_parties(parties, scale_bits, flag("bootstrap", bootstrap))
        if bootstrap:
            _check_bootstrapping(depth, security)
        shape = find_shape(depth, scale_bits, bool(bootstrap), security, log_n, dnum)
        self._adopt(shape, scale_bits, security)
        vars(self).update(parties=parties)

    @classmethod
    def from_primes(
        cls,
        log_n: int,
        levels: Iterable[Iterable[int]],
        special: Iterable[int],
        *,
        scale_bits: int,
        security: int | None = 128,
    ) -> Parameters:
        """An explicit chain: ``levels[l]`` lists the primes of level l.

        Primes lie between 2^19 and 2^30 and are 1 modulo max(2N, 2^16). Level 0 has the scale
        2^scale_bits, and each step up must add from ``scale_bits - 2`` to 60 bits. The digits are
        the fewest that are each at most a sixteenth of the product of ``special``.

        Raises:
            ParameterError: the chain breaks one of these rules or the security table.
        """
        log_n, scale_bits = integer("log_n", log_n), integer("scale_bits", scale_bits)
        security = _optional("security", security)
        budget = max_log_qp(log_n, security)
        chain_levels = tuple(
            prime_list(f"levels[{i}]", primes, log_n)
            for i, primes in enumerate(itertools.islice(levels, MAX_PRIMES + 1))
        )
        extra = prime_list("special", special, log_n)
        _check_chain(chain_levels, extra, scale_bits)
        primes = chain.spanned(chain_levels)
        if (bits := log2_product(primes + extra)) > budget:
            raise ParameterError(
                f"the primes that keys use have {bits:.1f} bits, but {security}-bit security "
                f"allows {budget} in a ring of 2^{log_n}. Use a larger ring or fewer primes."
            )
        digits = split(primes, extra)
        if digits is None:
            raise ParameterError(
                f"the special primes must multiply to at least {MARGIN} times the largest other "
                f"prime, {max(primes)}. Add a special prime."
            )
        scales = chain.canonical_scales(chain_levels, 2.0**scale_bits)
        self = object.__new__(cls)
        self._adopt(Shape(log_n, chain_levels, extra, digits, scales), scale_bits, security)
        return self

    def _adopt(self, shape: Shape, scale_bits: int, security: int | None) -> None:
        vars(self).update(
            log_n=shape.log_n,
            scale_bits=scale_bits,
            security=security,
            levels=shape.levels,
            special=shape.special,
            _digits=shape.digits,
            _scales=shape.scales,
        )

    def _shared_by(self, parties: int) -> Parameters:
        shared = copy.copy(self)
        vars(shared).update(parties=checked_parties(parties, self.scale_bits, self.bootstrap))
        return shared

    @property
    def depth(self) -> int:
        return self._top - SLOT_TO_COEFF_LEVELS * self.bootstrap

    @property
    def bootstrap(self) -> bool:
        return len(self.levels) > len(self._scales)

    @property
    def _top(self) -> int:
        """The highest level of a ciphertext. A slim bootstrap returns one above the depth."""
        return len(self._scales) - 1

    @property
    def slots(self) -> int:
        """The most values that one ciphertext holds."""
        return 1 << (self.log_n - 1)

    @property
    def dnum(self) -> int:
        return len(self._digits)

    @property
    def log_qp(self) -> float:
        """The bits of all the primes that keys use, which is what security depends on."""
        return log2_product(self._key_primes)

    @property
    def _key_primes(self) -> Primes:
        return self._primes_of_key(len(self.levels) - 1)

    def _primes_of_key(self, level: int) -> Primes:
        """Of one that serves up to ``level``: the first few of a full key's."""
        return self.special + chain.spanned(self.levels[: level + 1])

    def _key_level(self, level: int) -> int:
        return level

    def _special_at(self, level: int) -> Primes:
        return special_for(self.levels[level], self.special, self._digits)

    def _divisor(self, level: int) -> float:
        """What a rescale from ``level`` divides by."""
        return math.prod(self.levels[level]) / math.prod(self.levels[level - 1])

    def limbs(self, level: int) -> int:
        """The primes of a ciphertext at ``level``."""
        return len(self.levels[self._checked_level(level)])

    def max_value(self, level: int) -> float:
        """The largest magnitude that a slot can hold at ``level``."""
        level = self._checked_level(level)
        modulus = min(math.prod(self.levels[level]), 1 << 192)  # the most that can be encoded
        return min(modulus / (4 * self._scales[level]), LARGEST_VALUE)

    def _checked_level(self, level: int) -> int:
        level = integer("level", level)
        if not 0 <= level <= self._top:
            raise ValueError(f"level must be from 0 to {self._top}, not {level}")
        return level

    def __repr__(self) -> str:
        return (
            f"Parameters(depth={self.depth}, scale_bits={self.scale_bits}, "
            f"{'bootstrap=True, ' * self.bootstrap}"
            f"security={self.security}, log_n={self.log_n}, dnum={self.dnum}"
            f"{f', parties={self.parties}' * (self.parties > 1)})"
        )


def checked_parties(parties: int, scale_bits: int, bootstrap: bool) -> int:
    parties = between("parties", parties, 1, MOST_PARTIES)
    if bootstrap and (parties > 1 or scale_bits > 60):
        raise ParameterError(
            "several parties, and scales above 60 bits, cannot bootstrap. Leave out bootstrap, and "
            "use fhe.multiparty.Refresh."
        )
    return parties


def _optional(name: str, value: object) -> int | None:
    return None if value is None else integer(name, value)


def _check_bootstrapping(depth: int, security: int | None) -> None:
    if depth < 1:
        raise ParameterError(
            "a bootstrap at depth 0 would gain no level. Use a depth of 1 or more."
        )
    if security in (192, 256):
        raise ParameterError(
            f"bootstrapping uses a sparse secret that is rated for 128 bits, not {security}. "
            "Use security=128, or leave out bootstrap."
        )


def _check_chain(levels: chain.Levels, special: Primes, scale_bits: int) -> None:
    primes = chain.spanned(levels)
    if not 20 <= scale_bits <= 60 and scale_bits not in chain.FLOODING_SCALES:
        raise ParameterError(f"scale_bits must be from 20 to 60, not {scale_bits}")
    most = max(scale_bits, 60)
    if not 0 < len(levels) <= MAX_PRIMES or len(primes + special) > MAX_PRIMES:
        raise ParameterError(
            f"a chain has from 1 to {MAX_PRIMES} levels and at most as many primes"
        )
    if shared := set(primes) & set(special):
        raise ParameterError(f"the special prime {min(shared)} is also in a level. Use another.")
    if log2_product(levels[0]) < scale_bits - 1:
        raise ParameterError("level 0 is smaller than the scale. Add a prime to it.")
    most_dropped = 0
    for level, (below, above) in enumerate(itertools.pairwise(levels), 1):
        step = log2_product(above) - log2_product(below)
        if not scale_bits - 2 <= step <= most + 0.5:
            raise ParameterError(
                f"level {level} has {step:.1f} bits more than level {level - 1}, but a rescale "
                f"must remove from {scale_bits - 2} to {most} bits"
            )
        most_dropped = max(most_dropped, len(set(above) - set(below)))
    if len(special) + most_dropped > MAX_CONVERTED:
        raise ParameterError(
            f"the special primes and those that one rescale drops can be {MAX_CONVERTED} at most, "
            f"not {len(special) + most_dropped}. Use fewer special primes."
        )
