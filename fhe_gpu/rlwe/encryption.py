"""Encryption under the secret or the public key, and the phase.

A ciphertext of m is a pair (b, a) whose phase b + a * s is m + e, for a small error e.
"""

import math

from ..backend import Array, Limb
from ..backend.base import fresh_seed
from ..params import Parameters, Primes
from ..rns import Ring
from ..rns.conversion import ModDown
from ..rns.ring import planned


def mask(
    ring: Ring, primes: Primes, secret: Array, payload: Array, seed: bytes | None = None
) -> tuple[Array, bytes]:
    """The pairs (payload - a * secret, a) for a uniform a, and its public seed: by default new."""
    seed = seed or fresh_seed()
    out = ring.seeded(primes, payload.shape[1], seed)
    negated = ring.affine(primes, secret, (-1, 0))
    ring.multiply(primes, out[:, :, 1:], negated, plus=payload, out=out[:, :, :1])
    return out, seed


def extended_noise(ring: Ring, primes: Primes, special: Primes, items: int, parts: int) -> Array:
    """Errors over ``primes``, which include ``special``, in the extended form."""
    noise, p = ring.noise(primes, items, parts), math.prod(special)
    ring.scale_limbs(primes, noise, [1 if q in special else pow(p, -1, q) for q in primes])
    return noise


class Secret:
    """The ternary polynomial s. Use it inside ``with backend:``."""

    def __init__(self, ring: Ring, coefficients: Array) -> None:
        self._ring = ring
        self.coefficients = coefficients  # (1, N), as reals

    @planned
    def polynomial(self, primes: Primes) -> Array:
        return self._ring.from_reals(primes, self.coefficients)

    def encrypt(self, primes: Primes, message: Array) -> tuple[Array, bytes]:
        """(m + e - a * s, a), and the seed of a."""
        payload = self._ring.noise(primes, message.shape[1], 1)
        self._ring.add(primes, payload, message, out=payload)
        return mask(self._ring, primes, self.polynomial(primes), payload)

    def phase(self, primes: Primes, x: Array) -> Array:
        """b + a * s, modulo ``primes``, which are those of the first limbs of ``x``."""
        x = x[: len(primes)]
        return self._ring.multiply(primes, x[:, :, 1:], self.polynomial(primes), x[:, :, :1])


class Encryptor:
    """Encrypts under any public key of a ring."""

    def __init__(self, ring: Ring, params: Parameters) -> None:
        self._ring, self._params = ring, params

    def __call__(self, key: Array, level: int, message: Array) -> Array:
        """round((v * key + (e0, e1)) / P) + (m, 0), for a ternary v and a key modulo QP.

        The ModDown leaves only the noise of its own rounding.
        """
        ring, primes, special = self._ring, self._params.levels[level], self._params.special
        extended, (basis, mod_down) = primes + special, self._plan(level)

        def work(out: Array, message: Array) -> None:
            items = out.shape[1]
            blind = ring.from_reals(extended, ring.ternary(items))
            zero = ring.backend.words(len(extended), items, 2)
            first, both = bytes([0]), bytes([0, 1])
            ring.kernels.inner_product(basis, zero, blind, None, key, first, both, False)
            noise = extended_noise(ring, extended, special, items, 2)
            ring.add(extended, zero, noise, out=zero)
            mod_down.into(out, zero)
            ring.add(primes, out, message, out=out)

        with ring.backend:
            out = ring.backend.words(len(primes), message.shape[1], 2)
            return ring.in_chunks(work, 10 * len(extended), out, message)

    @planned
    def _plan(self, level: int) -> tuple[object, ModDown]:
        primes, special = self._params.levels[level], self._params.special
        indices = [self._ring.index[q] for q in primes + special]
        basis = self._ring.kernels.basis([Limb(k, i, key_limb=k) for i, k in enumerate(indices)])
        return basis, ModDown(self._ring, primes, primes, (), special=special)
