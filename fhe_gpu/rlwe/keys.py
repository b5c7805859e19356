"""The public keys of one secret, by name."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..errors import MissingKeyError
from ..params import Parameters, Primes
from ..params.access import key_digits, key_primes
from ..rns import SwitchKey
from ..rns.mod_raise import mod_raise_primes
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
    galois_inverse: int  # a rotation by k has the Galois element 5^k mod 2N, and conjugation -1

    @classmethod
    def of(cls, params: Parameters, name: str, level: int) -> "KeyShape":
        if name.endswith("sparse"):
            return cls(mod_raise_primes(params, level), 1, 1)
        primes, order = key_primes(params, level), 4 * params.slots
        digits = (
            1 if name == "encryption" else sum(digit[0] in primes for digit in key_digits(params))
        )
        if name.startswith(ROTATION):
            return cls(primes, digits, pow(5, -int(name.removeprefix(ROTATION)), order))
        return cls(primes, digits, order - 1 if name == "conjugation" else 1)

    @property
    def limbs(self) -> int:
        """Of its first halves, which are what a file holds."""
        return len(self.primes) * self.digits


class PublicKeys:
    """A key set's keys at one moment. Adding keys makes a new one, so readers need no lock.

    Args:
        derived: each gives more rotation keys, by their steps. It is asked at the first rotation.
    """

    def __init__(
        self,
        named: dict[str, SwitchKey],
        derived: Sequence[Callable[[], dict[int, SwitchKey]]] = (),
    ) -> None:
        self.named, self._derived = named, derived
        self.encryption = named["encryption"].words  # an extended encryption of zero
        self.relinearization = named["relinearization"]
        self.conjugation = named["conjugation"]
        self._rotations: dict[int, SwitchKey] | None = None
        self._routes: dict[tuple[int, int], Routes] = {}
        self._routes_by_steps: dict[object, Routes] = {}

    @property
    def rotations(self) -> dict[int, SwitchKey]:
        """For each step, the key that serves the most levels."""
        if self._rotations is None:
            keys = [item for derive in self._derived for item in derive().items()]
            keys += [
                (int(name.removeprefix(ROTATION)), key)
                for name, key in self.named.items()
                if name.startswith(ROTATION)
            ]
            self._rotations = dict(sorted(keys, key=lambda item: item[1].level))
        return self._rotations

    def has_own(self, steps: Mapping[int, int]) -> bool:
        """Whether each step has a key of its own that reaches its level."""
        keys = self.rotations
        return all(step in keys and keys[step].level >= level for step, level in steps.items())

    def can_compose(self, steps: Mapping[int, int], slots: int) -> bool:
        """Whether each step has a route at its level."""
        try:
            for step, level in steps.items():
                self.route(step, slots, level)
        except MissingKeyError:
            return False
        return True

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
