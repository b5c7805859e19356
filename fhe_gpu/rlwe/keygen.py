"""Makes public keys from a secret."""

from functools import cached_property

from ..backend import Array
from ..params import Parameters, Primes
from ..params.access import key_digits, key_primes
from ..params.bootstrapping import SPARSE_SPECIAL, SPARSE_WEIGHT
from ..rns import Ring
from .encryption import extended_noise, mask
from .keys import KeyShape


class KeyMaker:
    """Lives only as long as one call that is given the secret."""

    def __init__(self, ring: Ring, params: Parameters, coefficients: Array) -> None:
        self._ring, self._params, self._dense = ring, params, coefficients
        self._secret = ring.from_reals(key_primes(params), coefficients)

    def make(self, name: str, level: int, seed: bytes | None = None) -> tuple[Array, bytes]:
        """The key's words, and the seed of their uniform halves."""
        ring, shape = self._ring, KeyShape.of(self._params, name, level)
        primes, secret = shape.primes, self._secret[: len(shape.primes)]
        if name.endswith("sparse"):
            payload, secret = self._encapsulating(primes, name == "to_sparse")
        else:
            payload = extended_noise(ring, primes, self._params.special, shape.digits, 1)
            if name == "relinearization":
                self.add_by_digits(primes, payload, ring.multiply(primes, secret, secret))
            elif name != "encryption":
                self.add_by_digits(primes, payload, secret)
                secret = self._permuted(primes, shape.galois_inverse)
        return mask(ring, primes, secret, payload, seed)

    def add_by_digits(self, primes: Primes, payload: Array, old: Array) -> None:
        """Adds the old secret on each digit's own primes."""
        ring, xp, first = self._ring, self._ring.backend.xp, len(self._params.special)
        owners = [
            d for d, digit in enumerate(key_digits(self._params)) for q in digit if q in primes
        ]
        spread = ring.backend.words(*payload.shape[:3])
        spread.fill(0)
        spread[xp.arange(first, len(primes)), xp.asarray(owners)] = old[first:, 0]
        ring.add(primes, payload, spread, out=payload)

    def _permuted(self, primes: Primes, galois_inverse: int) -> Array:
        """s(X^(1/g)), for the Galois element g.

        A rotation switches from s to this and then applies X -> X^g, which gives s again. With the
        automorphism last, all rotations of a ciphertext have the same digits: that is hoisting.
        """
        xp, n = self._ring.backend.xp, self._ring.n
        source = xp.arange(n) * pow(galois_inverse, -1, 2 * n) % (2 * n)
        signed = xp.concatenate([self._dense, -self._dense], axis=1)
        return self._ring.from_reals(primes, signed.take(source, axis=1))

    @cached_property
    def _sparse(self) -> Array:
        """It masks a key only at level 0, where it is secure, and is not kept."""
        return self._ring.sparse_ternary(SPARSE_WEIGHT)

    def _encapsulating(self, primes: Primes, to_sparse: bool) -> tuple[Array, Array]:
        """The payload and the new secret of a ModRaise's key."""
        ring, ordinary = self._ring, primes[:-SPARSE_SPECIAL]
        old, new = (self._dense, self._sparse) if to_sparse else (self._sparse, self._dense)
        payload = extended_noise(ring, primes, primes[-SPARSE_SPECIAL:], 1, 1)
        low = payload[: len(ordinary)]
        ring.add(ordinary, low, ring.from_reals(ordinary, old), out=low)
        return payload, ring.from_reals(primes, new)
