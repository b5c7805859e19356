"""The public keys of one secret, and how they are made."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from ..backend import Array
from ..backend.base import fresh_seed
from ..errors import MissingKeyError
from ..params import Parameters, Primes
from ..params.bootstrapping import SPARSE_WEIGHT
from ..rns import Ring, SwitchKey
from ..rns.raising import BaseSwitch
from .rotations import Routes

Steps = Mapping[int, int]  # rotation steps, and the highest level at which each is needed


@dataclass(frozen=True, eq=False)
class KeySet:
    """Adding rotations makes a new set, so readers need no lock."""

    encryption: Array  # an extended encryption of zero, (key primes, 1, 2, N)
    relinearization: SwitchKey
    conjugation: SwitchKey
    rotations: dict[int, SwitchKey]  # by step, from 1 to N/2 - 1
    to_sparse: Array = None  # for bootstrapping: the keys of the two BaseSwitches
    from_sparse: Array = None
    _routes: dict[tuple[int, int], Routes] = field(default_factory=dict, init=False)
    _routes_by_steps: dict[object, Routes] = field(default_factory=dict, init=False)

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


def mask(ring: Ring, primes: Primes, secret: Array, payload: Array) -> Array:
    """The pairs (payload - a * secret, a), for a fresh uniform a."""
    out = ring.backend.words(len(primes), payload.shape[1], 2)
    ring.kernels.uniform(ring.basis(primes), out[:, :, 1:], fresh_seed())
    negated = ring.affine(primes, secret, (-1, 0))
    ring.multiply(primes, out[:, :, 1:], negated, plus=payload, out=out[:, :, :1])
    return out


def extended_noise(ring: Ring, primes: Primes, special: Primes, items: int, parts: int) -> Array:
    """Errors over ``primes``, which include ``special``, in the extended form."""
    noise, p = ring.noise(primes, items, parts), math.prod(special)
    ring.scale_limbs(primes, noise, [1 if q in special else pow(p, -1, q) for q in primes])
    return noise


class KeyMaker:
    """Lives only as long as one call that is given the secret."""

    def __init__(self, ring: Ring, params: Parameters, coefficients: Array) -> None:
        self._ring, self._params, self._coefficients = ring, params, coefficients
        self._primes = params._key_primes
        self._secret = ring.from_reals(self._primes, coefficients)

    def key_set(self, steps: Iterable[tuple[int, int]]) -> KeySet:
        ring, secret, top = self._ring, self._secret, len(self._params.levels) - 1
        square = ring.multiply(self._primes, secret, secret)
        return KeySet(
            mask(ring, self._primes, secret, self._noise(self._primes, 1)),
            SwitchKey(self._switching(square, secret), top),
            self._automorphism(2 * ring.n - 1, top),
            self.rotations(steps),
            *(self._encapsulation(top) if self._params.bootstrap else ()),
        )

    def rotations(self, steps: Iterable[tuple[int, int]]) -> dict[int, SwitchKey]:
        """For pairs of a step and a level."""
        order = 2 * self._ring.n
        return {step: self._automorphism(pow(5, step, order), level) for step, level in steps}

    def _automorphism(self, exponent: int, level: int) -> SwitchKey:
        """Switches to the secret that X -> X^exponent then turns back into ours.

        Permuting last leaves the digits the same for every rotation, so they can be shared.
        """
        ring, n = self._ring, self._ring.n
        xp = ring.backend.xp
        source = xp.arange(n) * exponent % (2 * n)
        signed = xp.concatenate([self._coefficients, -self._coefficients], axis=1)
        other = ring.from_reals(self._params._primes_of_key(level), signed.take(source, axis=1))
        return SwitchKey(self._switching(self._secret, other), level, pow(exponent, -1, 2 * n))

    def _switching(self, old: Array, new: Array) -> Array:
        """Over as many primes as ``new`` has."""
        ring, primes, first = self._ring, self._primes[: len(new)], len(self._params.special)
        owners = [d for d, digit in enumerate(self._params._digits) for q in digit if q in primes]
        limbs, digits = ring.backend.xp.arange(first, len(primes)), owners[-1] + 1
        payload = ring.backend.words(len(primes), digits, 1)
        payload.fill(0)
        payload[limbs, ring.backend.xp.asarray(owners)] = old[first : len(primes), 0]
        ring.add(primes, payload, self._noise(primes, digits), out=payload)
        return mask(ring, primes, new, payload)

    def _noise(self, primes: Primes, items: int) -> Array:
        return extended_noise(self._ring, primes, self._params.special, items, 1)

    def _encapsulation(self, top: int) -> Iterator[Array]:
        """The sparse secret masks a key only at level 0, where it is secure, and is not kept."""
        ring, dense = self._ring, self._coefficients
        sparse = ring.sparse_ternary(SPARSE_WEIGHT)
        for level, old, new in [(0, dense, sparse), (top, sparse, dense)]:
            switch = BaseSwitch(ring, self._params, level)
            payload = extended_noise(ring, switch.primes, switch.special, 1, 1)
            low = payload[: len(switch.result)]
            ring.add(switch.result, low, ring.from_reals(switch.result, old), out=low)
            yield mask(ring, switch.primes, ring.from_reals(switch.primes, new), payload)
