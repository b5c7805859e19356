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
    the noise is 2^-50 of the base modulus. The key is one extended pair over ``primes``.
    """

    def __init__(self, ring: Ring, params: Parameters, level: int) -> None:
        self._ring = ring
        self.result = params.levels[level]
        self.primes = mod_raise_primes(params, level)

        def limbs(primes: Primes) -> dict[int, Limb]:
            return {q: Limb(ring.index[q], i) for i, q in enumerate(primes)}

        self._up = ring.kernels.conversion(
            [conversion(limbs(params.levels[0]), limbs(self.primes))]
        )
        self._down = ModDown(
            ring, self.result, self.result, (), special=self.primes[-SPARSE_SPECIAL:]
        )

    def __call__(self, x: Array, key: SwitchKey) -> Array:
        ring = self._ring
        lifted = ring.convert(self._up, ring.backend.words(len(self.primes), x.shape[1], 2), x, 2)
        product = ring.multiply(self.primes, key.words, lifted[:, :, 1:])
        low = product[: len(self.result), :, :1]
        ring.add(self.result, low, lifted[:, :, :1], out=low)
        return self._down(product)
