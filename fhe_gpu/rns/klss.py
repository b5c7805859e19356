"""KLSS key switching: the key product as exact integers, modulo auxiliary primes T.

It follows Kim, Lee, Seo and Song, "Accelerating HE Operations from Key Decomposition Technique"
(2023).

The key's primes are cut into blocks. Digits and key blocks are centred integers, and T is large
enough that their products' sum does not wrap. Reduced modulo a block's primes, that sum is the
hybrid method's, word for word.
"""

import math
from typing import NamedTuple

from ..backend import Array, ConversionSpec, Limb
from ..backend.graph import unrecorded
from ..backend.protocol import Conversion
from ..cost import H100
from ..errors import ParameterError
from ..params import Parameters, Primes
from ..params.access import key_digits, key_primes
from ..params.digits import MAX_CONVERTED, digit_sizes, switching_seconds, typical_batch
from ..params.primes import descending
from .conversion import conversion
from .keyswitch import KeySwitcher, SwitchKey
from .ring import Ring, planned

_CLEAR_GAIN = 0.7
_FEWEST_DIGITS = 8  # with fewer it cannot gain, and the search is spared


class KlssShape(NamedTuple):
    blocks: list[Primes]
    auxiliary: Primes

    @classmethod
    def of(cls, params: Parameters, block_size: int | None) -> "KlssShape":
        """With blocks of that many primes, or of the size that costs least."""
        primes = key_primes(params)
        if block_size is not None and not 1 <= block_size <= len(primes):
            raise ParameterError(
                f"klss_block must be from 1 to the {len(primes)} primes of a key, not {block_size}"
            )
        sizes = range(1, len(primes) + 1) if block_size is None else [block_size]
        shapes = [cls._sized(params, size) for size in sizes]
        shapes = [shape for shape in shapes if len(shape.auxiliary) <= MAX_CONVERTED]
        if not shapes:
            raise ParameterError(
                f"KLSS would need more than {MAX_CONVERTED} auxiliary primes for digits and blocks "
                'of this size. Use a larger dnum, a smaller klss_block or keyswitch="hybrid".'
            )
        return min(shapes, key=lambda shape: shape._seconds(params))

    @classmethod
    def if_faster(cls, params: Parameters) -> "KlssShape | None":
        """Clearly so at the top level, since its keys take more memory than the hybrid method's."""
        if params.dnum < _FEWEST_DIGITS:
            return None
        try:
            shape = cls.of(params, None)
        except ParameterError:
            return None
        hybrid = switching_seconds(
            params.log_n, params.levels[-1], params.special, key_digits(params)
        )
        return shape if shape._seconds(params) < _CLEAR_GAIN * hybrid else None

    @classmethod
    def _sized(cls, params: Parameters, size: int) -> "KlssShape":
        primes = key_primes(params)
        blocks = [primes[i : i + size] for i in range(0, len(primes), size)]
        # A sum is at most N * sum(D / 2) * D' / 2, and must stay within T / 2. Each of the three
        # conversions may miss the centre by 2^-10 of its modulus; 1/64 covers them all.
        bound = sum(map(math.prod, key_digits(params))) * max(map(math.prod, blocks)) * params.slots
        candidates = descending(params.log_n, taken=primes)
        auxiliary: Primes = ()
        while math.prod(auxiliary) <= bound + bound // 64:
            auxiliary += (next(candidates),)
        return cls(blocks, auxiliary)

    def _seconds(self, params: Parameters) -> float:
        """The modelled time of a rotation at the top level."""
        batch, primes, width = typical_batch(params.log_n), params.levels[-1], len(self.auxiliary)
        digits = digit_sizes(primes, key_digits(params))
        return H100.seconds(
            batch.convert([(size, width) for size in digits])
            + batch.inner_product(width, len(digits), 2 * len(self.blocks))
            + batch.convert([(width, len(block)) for block in self.blocks], 2)
            + batch.word_by_word(3 * len(primes), 2 * len(primes))
            + batch.divide((len(params.special), len(primes)))
        )


class Klss(KeySwitcher):
    def __init__(self, ring: Ring, params: Parameters, shape: KlssShape) -> None:
        super().__init__(ring, params)
        self._blocks, self._auxiliary = shape

    def _auxiliary_limbs(self, part: int) -> dict[int, Limb]:
        return {
            t: Limb(self.ring.index[t], i, part, key_limb=i) for i, t in enumerate(self._auxiliary)
        }

    @planned
    def _product_basis(self) -> object:
        return self.ring.kernels.basis(list(self._auxiliary_limbs(0).values()))

    @planned
    def _key_conversion(self, limbs: int) -> tuple[Conversion, int]:
        """For a key of that many limbs, whose last block may be cut short; and its blocks."""
        index = self.ring.index
        blocks = [
            {q: Limb(index[q], index[q]) for q in block if index[q] < limbs}
            for block in self._blocks
        ]
        specs = [
            conversion(block, self._auxiliary_limbs(2 * i))
            for i, block in enumerate(blocks)
            if block
        ]
        return self.ring.kernels.conversion(specs), len(specs)

    @planned
    def _mod_up_plan(self, level: int) -> Conversion:
        digits = self._digits(level).sources
        return self.ring.kernels.conversion(
            [conversion(digit, self._auxiliary_limbs(d)) for d, digit in enumerate(digits)]
        )

    @planned
    def _recovery(self, level: int) -> tuple[Conversion, bytes]:
        """Back from T for the blocks that have primes at the level, and their parts of a key."""
        place = {q: i for i, q in enumerate(self.extended(level))}
        factors = dict.fromkeys(self.params.levels[level], self._digits(level).unused)
        specs: list[ConversionSpec] = []
        parts: list[int] = []
        for i, block in enumerate(self._blocks):
            if targets := {q: Limb(self.ring.index[q], place[q]) for q in block if q in place}:
                specs.append(conversion(self._auxiliary_limbs(2 * len(specs)), targets, factors))
                parts += [2 * i, 2 * i + 1]
        return self.ring.kernels.conversion(specs), bytes(parts)

    def _product_limbs(self, level: int) -> int:
        recovery, parts = self._recovery(level)
        held = len(self._auxiliary) * (len(self._digits(level).sources) + len(parts))
        return held + self._mod_up_plan(level).scratch_limbs + 2 * recovery.scratch_limbs

    def _mod_up(self, level: int, x: Array) -> Array:
        digits = len(self._digits(level).sources)
        out = self.ring.backend.words(len(self._auxiliary), x.shape[1], digits)
        return self.ring.convert(self._mod_up_plan(level), out, x, 1)

    def _key_product(self, level: int, raised: Array, x: Array, key: SwitchKey) -> Array:
        words = self.ring.backend.words
        if key.blocks is None:
            plan, count = self._key_conversion(len(key.words))
            blocks = words(len(self._auxiliary), key.words.shape[1], 2 * count)
            with unrecorded():
                key.blocks = self.ring.convert(plan, blocks, key.words, 2)
        recovery, parts = self._recovery(level)
        digits = self._digits(level).in_key
        sums = self._inner_product(self._product_basis(), raised, None, key.blocks, digits, parts)
        return self.ring.convert(recovery, words(len(self.extended(level)), x.shape[1], 2), sums, 2)
