"""ModRaise, and the switches to and from the sparse secret around it.

It follows Bossuat, Troncoso-Pastoriza and Hubaux, "Bootstrapping for Approximate Homomorphic
Encryption with Negligible Failure-Probability by Using Sparse-Secret Encapsulation" (2022).
"""

from ..backend import Array, Limb
from ..params import Parameters, Primes
from ..params.bootstrapping import SPARSE_SPECIAL
from .conversion import ModDown, conversion
from .keyswitch import SwitchKey
from .ring import Ring


def mod_raise_primes(params: Parameters, level: int) -> Primes:
    return params.levels[level] + params.special[:SPARSE_SPECIAL]


class ModRaise:
    """Lifts a ciphertext from level 0 to ``level``, and switches its secret on the way.

    The phase m mod Q_0 becomes m + Q_0 * I, for a polynomial I of about the old secret's norm. With
    ``level=0`` it only switches.

    The input is so small that it is a single digit, which two special primes divide well enough:
    the noise is 2^-50 of the base modulus. The key is one extended pair over the level's primes.

    Args:
        only: to lift it to just these of the level's primes.
    """

    def __init__(self, ring: Ring, params: Parameters, level: int, only: Primes = ()) -> None:
        self._ring = ring
        self.result = only or params.levels[level]
        self.primes = self.result + params.special[:SPARSE_SPECIAL]

        def limbs(primes: Primes) -> dict[int, Limb]:
            return {q: Limb(ring.index[q], i) for i, q in enumerate(primes)}

        own, in_key = limbs(self.primes), limbs(mod_raise_primes(params, level))
        self._up = ring.kernels.conversion([conversion(limbs(params.levels[0]), own)])
        self._product = ring.kernels.basis(
            [limb._replace(key_limb=in_key[q].limb) for q, limb in own.items()]
        )
        self._down = ModDown(
            ring, self.result, self.result, (), special=self.primes[-SPARSE_SPECIAL:]
        )

    def __call__(self, x: Array, key: SwitchKey) -> Array:
        lifted = self._ring.backend.words(len(self.primes), x.shape[1], 2)
        self._ring.convert(self._up, lifted, x, 2)
        return self.switched(lifted[:, :, :1], lifted[:, :, 1:], key)

    def switched(self, b: Array, a: Array, key: SwitchKey) -> Array:
        """The ciphertext (b, a), for a small a that has all of ``primes``. None is 0."""
        ring, digit, both = self._ring, bytes([0]), bytes([0, 1])
        product = ring.backend.words(len(self.primes), a.shape[1], 2)
        ring.kernels.inner_product(self._product, product, a, None, key.words, digit, both, False)
        if b is not None:
            low = product[: len(self.result), :, :1]
            ring.add(self.result, low, b, out=low)
        return self._down(product)
