"""Rotations that share one ModUp, and sums that stay modulo QP until one ModDown at the end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..backend.protocol import (
    GEMM_ENGINES,
    GEMM_LEAST_LOG_RUN,
    GEMM_ROTATIONS,
    GEMM_SUMS,
    MOST_ROTATIONS,
    MOST_SUMS,
    position,
)
from ..cost import Blocks
from ..cost.gemm import BabySteps, gemms_are_faster
from ..params import Parameters
from .keyswitch import Hybrid, SwitchKey


class ExtendedPlaintexts(NamedTuple):
    """Plaintexts over a level's extended primes. Each word stands for a run of equal values."""

    words: Array  # (limbs, plaintexts, 1, N >> log_run)
    log_run: int


class Rotation(NamedTuple):
    """``x`` itself, or with a key, the rotation of the ciphertext whose part 0 is ``x``."""

    x: Array
    key: SwitchKey | None


def log_run_of(params: Parameters, period: int) -> int:
    """Slots that repeat after ``period`` transform to runs of 2^log_run equal words."""
    run = params.slots // period
    return run.bit_length() - 1 if run >= 4 else 0


class Hoisting(Hybrid):
    def empty_plaintexts(self, level: int, count: int, period: int) -> ExtendedPlaintexts:
        """Room for plaintexts whose slots repeat after ``period``."""
        log_run = log_run_of(self.params, period)
        shape = len(self.extended(level)), count, 1, self.ring.n >> log_run
        return ExtendedPlaintexts(self.ring.backend.allocate(shape, np.uint32), log_run)

    def set_plaintexts(
        self, level: int, plaintexts: ExtendedPlaintexts, first: int, coefficients: Array
    ) -> None:
        ring = self.ring
        words = ring.from_reals(self.extended(level), coefficients)
        if plaintexts.log_run:
            places = position(np.arange(0, ring.n, 1 << plaintexts.log_run))
            words = words.take(ring.backend.xp.asarray(places), axis=3)
        plaintexts.words[:, first : first + len(coefficients)] = words

    def digits_of(self, level: int, x: Array) -> tuple[Array, Array]:
        """The ModUp of part 1, and that part itself: what every rotation of ``x`` shares."""
        return self._mod_up(level, x[:, :, -1:]), x[:, :, -1:]

    def sums(
        self,
        level: int,
        digits: tuple[Array, Array],
        rotations: Sequence[Rotation],
        plaintexts: ExtendedPlaintexts,
        picks: Sequence[Sequence[int]],
    ) -> list[Array]:
        """For each s, sum over r of rotations[r] * plaintexts[picks[s][r]], modulo QP.

        A pick of -1 leaves its term out.
        """
        items, count = rotations[0].x.shape[1], len(picks)
        out = self.ring.backend.words(len(self.extended(level)), items, 2 * count)
        used = [self._spec(rotations[r], [row[r] for row in picks]) for r in _used(picks)]
        for first in range(0, len(used), MOST_ROTATIONS):
            specs = used[first : first + MOST_ROTATIONS]
            self._run(level, out, out if first else None, digits, specs, plaintexts)
        return [out[:, :, 2 * s : 2 * s + 2] for s in range(count)]

    def gemm_engine(
        self, level: int, items: int, rotations: int, sums: int, plaintexts: ExtendedPlaintexts
    ) -> str | None:
        """The engine for ``gemm_sums`` of that shape, or None if ``sums`` should do the work."""
        if plaintexts.log_run < GEMM_LEAST_LOG_RUN:
            return None
        if self.ring.backend.gemm_engine != "auto":
            return self.ring.backend.gemm_engine
        limbs, factors = plaintexts.words.shape[:2]
        digits = len(self._digits(level).in_key)
        shape = BabySteps(limbs, digits, rotations, sums, factors, plaintexts.log_run)
        blocks = Blocks(self.params.log_n, items)
        return "int8" if gemms_are_faster(blocks, shape, GEMM_SUMS, MOST_SUMS) else None

    def gemm_sums(
        self,
        level: int,
        x: Array,
        raised: Array,
        keys: Sequence[SwitchKey | None],
        plaintexts: ExtendedPlaintexts,
        picks: Sequence[Sequence[int]],
        engine: str,
    ) -> list[Array]:
        """``sums`` of the rotations of one ``x``, as a GEMM for each run of the plaintexts.

        It makes up to ``GEMM_SUMS`` sums from one reading of the keys. The picks of a sum must be
        consecutive plaintexts.
        """
        out = self.ring.backend.words(len(self.extended(level)), x.shape[1], 2 * len(picks))
        basis, in_key = self._product_basis(level), self._digits(level).in_key
        used = _used(picks)
        for first in range(0, len(used), GEMM_ROTATIONS):
            some = used[first : first + GEMM_ROTATIONS]
            steps = [self._key_and_galois(keys[r]) for r in some]
            factors = [[row[r] for r in some] for row in picks]
            operands = out, out if first else None, x, raised, in_key, steps, factors
            self.ring.kernels.rotated_gemm(
                basis, *operands, *plaintexts, GEMM_ENGINES.index(engine)
            )
        return [out[:, :, 2 * s : 2 * s + 2] for s in range(len(picks))]

    def rotate_extended(self, level: int, x: Array, key: SwitchKey, plus: Array) -> Array:
        """rot(x) + plus, all modulo QP. Only part 1 needs a ModDown, before its ModUp."""
        backend, first = self.ring.backend, x[:, :, :1]
        out, own = backend.words(*x.shape[:3]), self.mod_down(level, level)(x[:, :, 1:])
        if backend.fuses:
            plans, in_key = (
                (self._mod_up_plan(level), self._product_basis(level)),
                self._digits(level).in_key,
            )
            scratch = backend.words(self._product_limbs(level), x.shape[1], 1)
            backend.kernels.rotate_extended(
                *plans, out, first, own, plus, key.words, in_key, key.galois_inverse, scratch
            )
        else:
            spec = self._spec(Rotation(first, key), [0])
            self._run(
                level, out, plus, self.digits_of(level, own), [spec], ExtendedPlaintexts(None, 0)
            )
        return out

    def plus_rotations(self, level: int, x: Array, keys: Sequence[SwitchKey]) -> Array:
        """x and its rotation by each key, added modulo QP. ``x`` may be extended or not."""
        out = self.ring.backend.words(len(self.extended(level)), x.shape[1], 2)
        own = self.mod_down(level, level)(x[:, :, 1:]) if len(x) == len(out) else x
        rotations = [Rotation(x, None), *(Rotation(x[:, :, :1], key) for key in keys)]
        specs = [self._spec(rotation, [0]) for rotation in rotations]
        self._run(level, out, None, self.digits_of(level, own), specs, ExtendedPlaintexts(None, 0))
        return out

    def scratch_limbs(self, level: int, sums: int) -> int:
        """For each item, with that many extended sums alive."""
        return 2 * self._product_limbs(level) + (2 * sums + 6) * len(self.extended(level))

    def _spec(
        self, rotation: Rotation, picks: Sequence[int]
    ) -> tuple[Array, Array, int, list[int]]:
        return rotation.x, *self._key_and_galois(rotation.key), list(picks)

    def _key_and_galois(self, key: SwitchKey | None) -> tuple[Array, int]:
        if key is None:
            return None, 1
        return key.words, pow(key.galois_inverse, -1, 2 * self.ring.n)

    def _run(
        self,
        level: int,
        out: Array,
        plus: Array,
        digits: tuple[Array, Array],
        specs: list[tuple[Array, Array, int, list[int]]],
        plaintexts: ExtendedPlaintexts,
    ) -> None:
        basis, in_key = self._product_basis(level), self._digits(level).in_key
        self.ring.kernels.rotated_sums(basis, out, plus, *digits, in_key, specs, *plaintexts)


def _used(picks: Sequence[Sequence[int]]) -> list[int]:
    """The rotations that some sum takes. Even empty sums need one, to be written as zeros."""
    return [r for r, column in enumerate(zip(*picks, strict=True)) if max(column) >= 0] or [0]
