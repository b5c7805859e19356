"""KLSS key switching: the key product as exact integers, modulo auxiliary primes T.

It follows Kim, Lee, Seo and Song, "Accelerating HE Operations from Key Decomposition Technique"
(2023).

The key's primes are cut into blocks. Digits and key blocks are centred integers, and T is large
enough that their products' sum does not wrap. Reduced modulo a block's primes, that sum is the
hybrid method's, word for word.

The way back from T gives coefficients, and ModDown starts from coefficients. So the fused kernels
join the two conversions, and transform only their result.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..backend import Array, ConversionSpec, Limb
from ..backend.graph import unrecorded
from ..backend.protocol import Basis, Conversion
from ..cost import H100
from ..errors import ParameterError
from ..params import Parameters, Primes
from ..params.access import key_digits, key_primes
from ..params.digits import MAX_CONVERTED, digit_sizes, switching_seconds, typical_batch
from ..params.primes import descending
from .conversion import conversion
from .keyswitch import KeySwitcher, SwitchKey
from .ring import Ring, planned

_CLEAR_GAIN = 0.62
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
        primes, special, width = params.levels[-1], params.special, len(self.auxiliary)
        up = [(size, width) for size in digit_sizes(primes, key_digits(params))]
        blocks = tuple(self.blocks)
        recovery = [(width, size) for size in digit_sizes(special, blocks)]
        recovery += [(width + 1 + len(special), size) for size in digit_sizes(primes, blocks)]
        batch = typical_batch(params.log_n)
        return H100.seconds(batch.switch_key_klss(up, recovery, 2 * len(blocks), parts=2))


class _Fused(NamedTuple):
    plans: tuple[Conversion, Basis, Conversion, Conversion]  # as `switch_key_klss` takes them
    digits: bytes
    parts: bytes
    scratch_limbs: int


class Klss(KeySwitcher):
    def __init__(self, ring: Ring, params: Parameters, shape: KlssShape) -> None:
        super().__init__(ring, params)
        self._blocks, self._auxiliary = shape

    def switch(
        self, level: int, result_level: int, a: Array, b: Array, key: SwitchKey, multiplier: int = 1
    ) -> Array:
        backend, fused = self.ring.backend, self._fused(level, result_level, multiplier)
        if not fused:
            return super().switch(level, result_level, a, b, key, multiplier)
        plans, digits, parts, scratch_limbs = fused
        key_operands = self._key_blocks(key), digits, parts, key.galois_inverse

        def work(out: Array, a: Array, b: Array) -> None:
            fp64 = backend.prefers_tensor_product(out.shape[1], len(digits), len(parts))
            scratch = backend.words(scratch_limbs, out.shape[1], 1)
            backend.kernels.switch_key_klss(*plans, out, a, b, *key_operands, fp64, scratch)

        return self.ring.in_chunks(work, scratch_limbs, self._result(result_level, a, b), a, b)

    @planned
    def _fused(self, level: int, result_level: int, multiplier: int) -> _Fused | Literal[False]:
        down, width = self.mod_down(level, result_level, multiplier), len(self._auxiliary)
        if not self.ring.backend.fuses_klss(width, len(down.spec.sources)):
            return False
        up, digits = self._mod_up_plan(level), self._digits(level).in_key
        recovery, parts = self._recovery_into(level, down.spec), self._key_parts(level)
        limbs = width * (len(digits) + len(parts)) + up.scratch_limbs + 2 * down.scratch_limbs
        return _Fused((up, self._product_basis(), recovery, down.plan), digits, parts, limbs)

    def _recovery_into(self, level: int, down: ConversionSpec) -> Conversion:
        """The recovery of each sum s, joined with ModDown's conversion.

        A removed prime gets its y_i, which is s times its factor. A prime that remains gets
        ModDown's conversion of the y_i, minus s times its factor.
        """
        primes, blocks = self.ring.backend.primes, list(self._blocks_at(level).values())
        block_of = {q: i for i, block in enumerate(blocks) for q in block}

        def jobs(limbs: list[Limb], sign: int) -> Iterator[ConversionSpec]:
            for i in range(len(blocks)):
                targets, factors = {}, self._recovery_factors(level)
                for place, limb in enumerate(limbs):
                    # A prime that the rescale adds has the factor 0, so any block will do.
                    if block_of.get(q := primes[limb.prime], len(blocks) - 1) == i:
                        targets[q] = Limb(limb.prime, place)
                        factors[q] = factors.get(q, 1) * sign * limb.factor
                if targets:
                    yield conversion(self._auxiliary_limbs(2 * i), targets, factors)

        def joined(job: ConversionSpec) -> ConversionSpec:
            matrix, first, second = [], len(job.sources) + 1, len(down.sources) + 1
            for i, target in enumerate(job.targets):
                matrix += job.matrix[i * first : (i + 1) * first]
                matrix += down.matrix[target.limb * second : (target.limb + 1) * second]
            sources = [*job.sources, job.sources[0], *down.sources]  # one stands for the first v
            return ConversionSpec(sources, job.targets, matrix)

        # In this order, the two jobs in the middle tend to share their block's inverse passes.
        removed = list(jobs(down.sources, 1))[::-1]
        return self.ring.kernels.conversion([*removed, *map(joined, jobs(down.targets, -1))])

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

    def _blocks_at(self, level: int) -> dict[int, Primes]:
        """The blocks that have primes at the level, by their index in a key, and those primes."""
        present = set(self.extended(level))
        blocks = (tuple(q for q in block if q in present) for block in self._blocks)
        return {i: block for i, block in enumerate(blocks) if block}

    @planned
    def _key_parts(self, level: int) -> bytes:
        return bytes(2 * i + part for i in self._blocks_at(level) for part in range(2))

    def _recovery_factors(self, level: int) -> dict[int, int]:
        return dict.fromkeys(self.params.levels[level], self._digits(level).unused)

    @planned
    def _recovery(self, level: int) -> Conversion:
        """Back from T, to an extended polynomial."""
        limbs = {q: Limb(self.ring.index[q], i) for i, q in enumerate(self.extended(level))}
        factors = self._recovery_factors(level)
        return self.ring.kernels.conversion(
            [
                conversion(self._auxiliary_limbs(2 * i), {q: limbs[q] for q in block}, factors)
                for i, block in enumerate(self._blocks_at(level).values())
            ]
        )

    def _product_limbs(self, level: int) -> int:
        parts = len(self._digits(level).sources) + len(self._key_parts(level))
        scratch = self._mod_up_plan(level).scratch_limbs + 2 * self._recovery(level).scratch_limbs
        return len(self._auxiliary) * parts + scratch

    def _mod_up(self, level: int, x: Array) -> Array:
        digits = len(self._digits(level).sources)
        out = self.ring.backend.words(len(self._auxiliary), x.shape[1], digits)
        return self.ring.convert(self._mod_up_plan(level), out, x, 1)

    def _key_blocks(self, key: SwitchKey) -> Array:
        if key.blocks is None:
            plan, count = self._key_conversion(len(key.words))
            blocks = self.ring.backend.words(len(self._auxiliary), key.words.shape[1], 2 * count)
            with unrecorded():
                key.blocks = self.ring.convert(plan, blocks, key.words, 2)
        return key.blocks

    def _key_product(self, level: int, raised: Array, x: Array, key: SwitchKey) -> Array:
        key_operands = self._key_blocks(key), self._digits(level).in_key, self._key_parts(level)
        sums = self._inner_product(self._product_basis(), raised, None, *key_operands)
        out = self.ring.backend.words(len(self.extended(level)), x.shape[1], 2)
        return self.ring.convert(self._recovery(level), out, sums, 2)
