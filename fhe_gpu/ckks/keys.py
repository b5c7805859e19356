"""The public keys of one secret, and how they are made."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ..backend import Array
from ..errors import MissingKeyError
from ..params import Parameters, Primes
from ..rns import Ring, SwitchKey
from ..rns.ring import fresh_seed
from .rotations import Routes


@dataclass(frozen=True, eq=False)
class KeySet:
    """Adding rotations makes a new set, so readers need no lock."""

    encryption: Array  # an extended encryption of zero, (key primes, 1, 2, N)
    relinearization: SwitchKey
    conjugation: SwitchKey
    rotations: dict[int, SwitchKey]  # by step, from 1 to N/2 - 1
    _routes: dict[int, Routes] = field(default_factory=dict, init=False)

    def route(self, steps: int, slots: int) -> list[SwitchKey]:
        """The fewest keys that together rotate ``slots`` slots by ``steps``."""
        if slots not in self._routes:
            self._routes[slots] = Routes(self.rotations, slots)
        route = self._routes[slots].to(steps)
        if route is None:
            raise MissingKeyError(
                f"no rotation keys of this context add up to a step of {steps}. "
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
    """Errors over ``primes``, which end in ``special``, in the extended form."""
    noise, p = ring.noise(primes, items, parts), math.prod(special)
    ring.scale_limbs(primes, noise, [1 if q in special else pow(p, -1, q) for q in primes])
    return noise


class KeyMaker:
    """Lives only as long as one call that is given the secret."""

    def __init__(self, ring: Ring, params: Parameters, coefficients: Array) -> None:
        self._ring, self._params, self._coefficients = ring, params, coefficients
        self._primes = params._key_primes
        self._secret = ring.from_reals(self._primes, coefficients)

    def key_set(self, steps: Iterable[int]) -> KeySet:
        ring, secret = self._ring, self._secret
        square = ring.multiply(self._primes, secret, secret)
        return KeySet(
            encryption=mask(ring, self._primes, secret, self._noise(1)),
            relinearization=SwitchKey(self._switching(square, secret)),
            conjugation=self._automorphism(2 * ring.n - 1),
            rotations=self.rotations(steps),
        )

    def rotations(self, steps: Iterable[int]) -> dict[int, SwitchKey]:
        return {step: self._automorphism(pow(5, step, 2 * self._ring.n)) for step in steps}

    def _automorphism(self, exponent: int) -> SwitchKey:
        """Switches to the secret that X -> X^exponent then turns back into ours.

        Permuting last leaves the digits the same for every rotation, so they can be shared.
        """
        ring, n = self._ring, self._ring.n
        xp = ring.backend.xp
        source = xp.arange(n) * exponent % (2 * n)
        signed = xp.concatenate([self._coefficients, -self._coefficients], axis=1)
        other = ring.from_reals(self._primes, signed.take(source, axis=1))
        return SwitchKey(self._switching(self._secret, other), pow(exponent, -1, 2 * n))

    def _switching(self, old: Array, new: Array) -> Array:
        ring, digits = self._ring, self._params._digits
        owners = ring.backend.xp.asarray(np.repeat(range(len(digits)), list(map(len, digits))))
        limbs = ring.backend.xp.arange(len(owners))
        payload = ring.backend.words(len(self._primes), len(digits), 1)
        payload.fill(0)
        payload[limbs, owners] = old[: len(owners), 0]
        ring.add(self._primes, payload, self._noise(len(digits)), out=payload)
        return mask(ring, self._primes, new, payload)

    def _noise(self, items: int) -> Array:
        return extended_noise(self._ring, self._primes, self._params.special, items, 1)
