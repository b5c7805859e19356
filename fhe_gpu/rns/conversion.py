"""Base conversion, and ModDown and the rescale, which are built on it.

Conversion from the primes q_i of M computes sum(y_i * M / q_i) - v * M, the centred value itself,
for y_i = x * (M / q_i)^-1 mod q_i and v = round(sum(y_i / q_i)).

Rescales may add primes as well as drop them, and merge with ModDown, as in Choi, Kim and Ahn,
"Cheddar: A Swift Fully Homomorphic Encryption Library Designed for GPU Architectures".

An *extended* polynomial x has limbs for a level's primes and then for the special primes, whose
product is P. The first hold x / P and the others x, so a ciphertext adds to the first as it is.
"""

import math
from collections.abc import Mapping

from ..backend import Array, ConversionSpec, Limb
from ..params import Primes
from .ring import Ring


def conversion(
    sources: Mapping[int, Limb],
    targets: Mapping[int, Limb],
    factors: Mapping[int, int] | None = None,
) -> ConversionSpec:
    """Between limbs given by their primes. A target with a factor gets the value times that."""
    modulus = math.prod(sources)
    cofactors = [modulus // q for q in sources]
    scaled = [
        limb._replace(factor=limb.factor * pow(cofactor, -1, q) % q)
        for (q, limb), cofactor in zip(sources.items(), cofactors, strict=True)
    ]
    matrix = []
    for t in targets:
        factor = (factors or {}).get(t, 1)
        matrix += [entry * factor % t for entry in (*cofactors, -modulus)]
    return ConversionSpec(scaled, list(targets.values()), matrix)


class ModDown:
    """Takes x to round(x * multiplier * added / (P * dropped)), modulo the primes ``after``.

    With nothing dropped this is ModDown, round(x / P). With no special primes it is a rescale.
    With both, it is the two with a single rounding.

    Args:
        before: the level's primes. Those in neither ``after`` nor ``dropped`` are ignored.
        special: the primes of P, if x is extended.
        owners: the digit of each prime, for the fused key switch.
    """

    def __init__(
        self,
        ring: Ring,
        before: Primes,
        after: Primes,
        dropped: Primes,
        *,
        special: Primes = (),
        multiplier: int = 1,
        owners: Mapping[int, int] | None = None,
    ) -> None:
        self._ring = ring
        self._limbs = len(after)
        origin = {q: i for i, q in enumerate(before + special)}
        numerator = multiplier * math.prod(q for q in after if q not in origin)
        p, divisor = math.prod(special), math.prod(dropped)

        def limb(q: int, place: int, factor: int) -> Limb:
            index, owner = ring.index[q], (owners or {}).get(q, -1)
            return Limb(index, place, 0, factor % q, origin.get(q, -1), owner, index)

        sources = {q: limb(q, origin[q], numerator * p) for q in dropped}
        sources |= {q: limb(q, origin[q], numerator) for q in special}
        targets = {q: limb(q, i, numerator * pow(divisor, -1, q)) for i, q in enumerate(after)}
        inverses = {q: pow(p * divisor, -1, q) for q in after}
        self.spec = conversion(sources, targets, inverses)
        self.plan = ring.kernels.conversion([self.spec])
        self.scratch_limbs = self.plan.scratch_limbs + len(after)
        self._shortcut = ring.backend.shortcuts.divide(self.plan, self.scratch_limbs)

    def __call__(self, x: Array) -> Array:
        if (out := self._shortcut(x, self._ring.backend.scratch_bytes)) is not None:
            return out
        parts = x.shape[2]
        out = self._ring.backend.words(self._limbs, x.shape[1], parts)
        return self._ring.in_chunks(self.into, parts * self.scratch_limbs, out, x)

    def into(self, out: Array, x: Array, galois_inverse: int = 1) -> None:
        """The result also goes through X -> X^g, if the inverse of g is given."""
        scratch = self._ring.backend.words(self.scratch_limbs, *out.shape[1:3])
        self._ring.kernels.divide(self.plan, out, x, galois_inverse, scratch)


def missing_from(after: Primes, before: Primes) -> Primes:
    return tuple(q for q in before if q not in after)
