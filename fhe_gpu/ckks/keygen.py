"""Makes public keys from a secret."""

import math
from functools import cached_property

from ..backend import Array
from ..backend.base import fresh_seed
from ..params import Parameters, Primes
from ..params.bootstrapping import SPARSE_SPECIAL, SPARSE_WEIGHT
from ..rns import Ring, SwitchKey
from .keys import KeyShape


def mask(ring: Ring, primes: Primes, secret: Array, payload: Array) -> tuple[Array, bytes]:
    """The pairs (payload - a * secret, a) for a fresh uniform a, and the public seed of a."""
    seed = fresh_seed()
    out = ring.seeded(primes, payload.shape[1], seed)
    negated = ring.affine(primes, secret, (-1, 0))
    ring.multiply(primes, out[:, :, 1:], negated, plus=payload, out=out[:, :, :1])
    return out, seed


def extended_noise(ring: Ring, primes: Primes, special: Primes, items: int, parts: int) -> Array:
    """Errors over ``primes``, which include ``special``, in the extended form."""
    noise, p = ring.noise(primes, items, parts), math.prod(special)
    ring.scale_limbs(primes, noise, [1 if q in special else pow(p, -1, q) for q in primes])
    return noise


class KeyMaker:
    """Lives only as long as one call that is given the secret."""

    def __init__(self, ring: Ring, params: Parameters, coefficients: Array) -> None:
        self._ring, self._params, self._dense = ring, params, coefficients
        self._secret = ring.from_reals(params._key_primes, coefficients)

    def make(self, name: str, level: int) -> SwitchKey:
        ring, shape = self._ring, KeyShape.of(self._params, name, level)
        primes, secret = shape.primes, self._secret[: len(shape.primes)]
        if name.endswith("sparse"):
            payload, secret = self._encapsulating(primes, name == "to_sparse")
        else:
            payload = extended_noise(ring, primes, self._params.special, shape.digits, 1)
            if name == "relinearization":
                self._add_by_digits(primes, payload, ring.multiply(primes, secret, secret))
            elif name != "encryption":
                self._add_by_digits(primes, payload, secret)
                secret = self._moved(primes, shape.move)
        words, seed = mask(ring, primes, secret, payload)
        return shape.keep(ring, words, level, seed)

    def _add_by_digits(self, primes: Primes, payload: Array, old: Array) -> None:
        """Adds the old secret on each digit's own primes."""
        ring, xp, first = self._ring, self._ring.backend.xp, len(self._params.special)
        owners = [d for d, digit in enumerate(self._params._digits) for q in digit if q in primes]
        spread = ring.backend.words(*payload.shape[:3])
        spread.fill(0)
        spread[xp.arange(first, len(primes)), xp.asarray(owners)] = old[first:, 0]
        ring.add(primes, payload, spread, out=payload)

    def _moved(self, primes: Primes, move: int) -> Array:
        """The secret that X -> X^(1 / move) turns back into ours.

        Permuting last leaves the digits the same for every rotation, so they can be shared.
        """
        xp, n = self._ring.backend.xp, self._ring.n
        source = xp.arange(n) * pow(move, -1, 2 * n) % (2 * n)
        signed = xp.concatenate([self._dense, -self._dense], axis=1)
        return self._ring.from_reals(primes, signed.take(source, axis=1))

    @cached_property
    def _sparse(self) -> Array:
        """It masks a key only at level 0, where it is secure, and is not kept."""
        return self._ring.sparse_ternary(SPARSE_WEIGHT)

    def _encapsulating(self, primes: Primes, to_sparse: bool) -> tuple[Array, Array]:
        """The payload and the new secret of a BaseSwitch's key."""
        ring, ordinary = self._ring, primes[:-SPARSE_SPECIAL]
        old, new = (self._dense, self._sparse) if to_sparse else (self._sparse, self._dense)
        payload = extended_noise(ring, primes, primes[-SPARSE_SPECIAL:], 1, 1)
        low = payload[: len(ordinary)]
        ring.add(ordinary, low, ring.from_reals(ordinary, old), out=low)
        return payload, ring.from_reals(primes, new)
