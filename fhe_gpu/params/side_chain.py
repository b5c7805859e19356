"""Other levels under the same keys.

A key is one for every modulus that divides its own. So a circuit can pass through products of the
keys' primes that no ciphertext of a user has, with rescales of whatever size suits it.
"""

from __future__ import annotations

from .chain import Levels
from .parameters import Parameters
from .primes import Primes


class SideChain(Parameters):
    """Its levels have no canonical scales: whoever uses them keeps track of the scale."""

    _main: Parameters

    def __init__(self, main: Parameters, levels: Levels) -> None:
        vars(self).update(vars(main), levels=levels, _scales=(), _main=main)

    @property
    def _key_primes(self) -> Primes:
        return self._main._key_primes

    def _key_level(self, level: int) -> int:
        return key_level_of(self._main, self.levels[level])


def key_level_of(params: Parameters, primes: Primes) -> int:
    """The lowest level whose keys have all these primes."""
    missing = set(primes)
    for level, present in enumerate(params.levels):
        missing.difference_update(present)
        if not missing:
            return level
    raise ValueError(f"no level has the prime {min(missing)}")
