"""ModRaise and a matrix in one step, with keys that have the matrix's diagonals in them.

This is the aggregated key switching of Yan, Zeng, Song and Wang, "Faster Bootstrapping for CKKS
with Less Modulus Consumption" (ePrint 2025/1403), but its keys are derived from public ones.

A ciphertext (b, a) of level 0, under the sparse secret s', is small under any larger modulus. With
r_d the automorphism of diagonal p_d, and K_d an encryption of p_d * r_d(s') under the usual secret,

    sum of p_d * r_d(b + a * s') = phase of (sum of p_d * r_d(b), 0) + sum of r_d(a) * K_d

apart from the sum of r_d(a) times K_d's noise. So it takes no digits and no ModDown.
"""

import math
from collections.abc import Callable, Sequence

from ..backend import Array, Limb
from ..backend.protocol import MOST_ROTATIONS, Conversion
from ..params import Primes
from .conversion import conversion
from .keyswitch import SwitchKey
from .mod_raise import ModRaise
from .ring import Ring

_Spec = tuple[Array, Array, int, list[int]]


class AggregatedRaise:
    """From level 0 to the result of ``mod_raise``, times a matrix, and not rescaled.

    Args:
        base: the primes of level 0.
        steps: the offset of each diagonal.
        coefficients: of the diagonals, as reals of up to ``bound``.
    """

    def __init__(
        self,
        ring: Ring,
        mod_raise: ModRaise,
        base: Primes,
        steps: Sequence[int],
        coefficients: Array,
        bound: float,
    ) -> None:
        self._ring, self._mod_raise, self.steps = ring, mod_raise, steps
        self.primes = primes = mod_raise.result
        self._galois = [pow(5, step, 2 * ring.n) for step in steps]
        # The sum of p_d * r_d(b) is a small whole polynomial, which a few primes hold exactly.
        most = len(steps) * ring.n * bound * math.prod(base)
        count = next(i for i in range(len(primes)) if math.prod(primes[:i]) > most)
        self._few = few = primes[:count]
        self.plaintexts = ring.from_reals(few, coefficients)

        def limbs(primes: Primes) -> dict[int, Limb]:
            return {q: Limb(ring.index[q], i, key_limb=i) for i, q in enumerate(primes)}

        def lift(sources: Primes, targets: Primes) -> Conversion:
            return ring.kernels.conversion([conversion(limbs(sources), limbs(targets))])

        self._lifts = {
            pair: lift(*pair)
            for pair in [(base, few), (base, primes), (few, primes), (few, mod_raise.primes)]
        }
        self._base = base
        self._bases = {x: ring.kernels.basis(list(limbs(x).values())) for x in (few, primes)}

    def key(self, i: int, from_sparse: SwitchKey, rotate: Callable[[Array], Array]) -> Array:
        """K_d for diagonal i, less the automorphism r_d, which ``__call__`` takes last.

        ``rotate`` is the rotation of a ciphertext by that diagonal's offset.
        """
        back = pow(self._galois[i], -1, 2 * self._ring.n)
        plain = self._sum(self._few, [(self.plaintexts[:, i : i + 1], None, back, [0])])
        plain = self._lifted(self._few, self._mod_raise.primes, plain[:, :, :1])
        key = rotate(self._mod_raise.switched(None, plain, from_sparse))
        return self._sum(self.primes, [(key, None, back, [0])])

    def __call__(self, x: Array, keys: Sequence[Array]) -> Array:
        few, primes = self._few, self.primes
        b = self._lifted(self._base, few, x[:, :, :1])
        b = self._sum(few, [(b, None, g, [i]) for i, g in enumerate(self._galois)], plain=True)
        b, a = self._lifted(few, primes, b[:, :, :1]), self._lifted(self._base, primes, x[:, :, 1:])
        pairs = zip(keys, self._galois, strict=True)
        # b joins the main diagonal, whose automorphism moves nothing.
        return self._sum(primes, [(b if g == 1 else None, key, g, [0]) for key, g in pairs], a)

    def _lifted(self, sources: Primes, targets: Primes, x: Array) -> Array:
        out = self._ring.backend.words(len(targets), x.shape[1], 1)
        return self._ring.convert(self._lifts[sources, targets], out, x, 1)

    def _sum(
        self, primes: Primes, specs: list[_Spec], a: Array = None, plain: bool = False
    ) -> Array:
        out = self._ring.backend.words(len(primes), (specs[0][0] if a is None else a).shape[1], 2)
        digits, factors = bytes(a is not None), self.plaintexts if plain else None
        for first in range(0, len(specs), MOST_ROTATIONS):
            some, plus = specs[first : first + MOST_ROTATIONS], out if first else None
            self._ring.kernels.rotated_sums(
                self._bases[primes], out, plus, a, None, digits, some, factors, 0
            )
        return out
