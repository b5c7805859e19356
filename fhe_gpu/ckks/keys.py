"""The public keys of one secret, by name."""

from collections.abc import Callable
from typing import NamedTuple

from ..backend import Array
from ..errors import MissingKeyError
from ..params import Parameters, Primes
from ..rns import Ring, SwitchKey
from ..rns.raising import base_switch_primes
from .rotations import Routes

ROTATION = "rotation."  # and the step, from 1 to N/2 - 1


def required_levels(params: Parameters) -> dict[str, int]:
    """The keys that every key set has."""
    top = len(params.levels) - 1
    levels = dict.fromkeys(["encryption", "relinearization", "conjugation"], top)
    return levels | ({"to_sparse": 0, "from_sparse": top} if params.bootstrap else {})


class KeyShape(NamedTuple):
    primes: Primes
    digits: int
    move: int  # as in SwitchKey

    @classmethod
    def of(cls, params: Parameters, name: str, level: int) -> "KeyShape":
        if name.endswith("sparse"):
            return cls(base_switch_primes(params, level), 1, 1)
        primes, order = params._primes_of_key(level), 4 * params.slots
        digits = 1 if name == "encryption" else sum(digit[0] in primes for digit in params._digits)
        if name.startswith(ROTATION):
            return cls(primes, digits, pow(5, -int(name.removeprefix(ROTATION)), order))
        return cls(primes, digits, order - 1 if name == "conjugation" else 1)

    def keep(self, ring: Ring, words: Array, level: int, seed: bytes) -> SwitchKey:
        kept = ring.copy(self.primes, words, ring.backend.key_words(len(self.primes), self.digits))
        return SwitchKey(kept, level, self.move, seed)


def restore_key(
    ring: Ring,
    params: Parameters,
    name: str,
    level: int,
    seed: bytes,
    fill: Callable[[Primes, Array], None],
) -> SwitchKey:
    """``fill`` writes the first halves."""
    shape = KeyShape.of(params, name, level)
    with ring.backend:
        words = ring.seeded(shape.primes, shape.digits, seed)
        fill(shape.primes, words[:, :, :1])
        return shape.keep(ring, words, level, seed)


class KeySet:
    """Adding keys makes a new set, so readers need no lock."""

    def __init__(self, named: dict[str, SwitchKey]) -> None:
        self.named = named
        self.encryption = named["encryption"].words  # an extended encryption of zero
        self.relinearization = named["relinearization"]
        self.conjugation = named["conjugation"]
        self.rotations = {
            int(name.removeprefix(ROTATION)): key
            for name, key in named.items()
            if name.startswith(ROTATION)
        }
        self._routes: dict[tuple[int, int], Routes] = {}
        self._routes_by_steps: dict[object, Routes] = {}

    def route(self, steps: int, slots: int, level: int) -> list[SwitchKey]:
        """The fewest keys that together rotate ``slots`` slots by ``steps`` at ``level``."""
        if (slots, level) not in self._routes:
            usable = frozenset(step for step, key in self.rotations.items() if key.level >= level)
            if (slots, usable) not in self._routes_by_steps:
                self._routes_by_steps[slots, usable] = Routes(usable, slots)
            self._routes[slots, level] = self._routes_by_steps[slots, usable]
        route = self._routes[slots, level].to(steps)
        if route is None:
            raise MissingKeyError(
                f"no rotation keys of this context add up to a step of {steps} at level {level}. "
                f"Call ctx.add_keys(secret, rotations=[{steps}])."
            )
        return [self.rotations[step] for step in route]
