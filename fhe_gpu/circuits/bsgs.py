"""A plain matrix times a ciphertext, by baby-step giant-step (BSGS) with double hoisting.

It follows Bossuat, Mouchet, Troncoso-Pastoriza and Hubaux, "Efficient Bootstrapping for
Approximate Homomorphic Encryption with Non-Sparse Keys" (2021):

    M x = sum over g of rot_g(sum over b of rot_-g(diagonal[g + b]) * rot_b(x))

The baby steps b share one ModUp. The inner sums stay modulo QP, and are rotated into one another
in Horner's way, so that evenly spaced giant steps g need a single key. One ModDown at the end
also rescales.

Diagonals of a short period transform to long runs of equal words. The inner sums are then a small
GEMM for each run, which makes four times as many of them from one reading of the baby steps' keys.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..backend.graph import unrecorded
from ..backend.protocol import GEMM_LEAST_LOG_RUN, GEMM_SUMS, MOST_SUMS
from ..ckks import Ciphertext
from ..ckks.access import layout_of, owner_of, words_at
from ..ckks.device_ring import DeviceRing
from ..ckks.evaluator import Evaluator
from ..ckks.layout import Layout
from ..cost.ratios import GIANT_STEP
from ..errors import KeyMismatchError
from ..params import Parameters
from ..params.access import key_level, scales, special_at
from ..progress import Progress, silent
from ..rns import SwitchKey
from ..rns.hoisting import ExtendedPlaintexts, Rotation, log_run_of

_A_KEY = 0.15  # in hoisted baby steps: the price put on the memory of one more
# Encoding takes two whole polynomials for each diagonal of a chunk, however short its period.
_LEAST_AT_ONCE, _MOST_AT_ONCE, _LEAST_CHUNKS = 4, 32, 32


class BsgsPlan(NamedTuple):
    """Every diagonal's offset is one of the giant steps plus one of the baby steps."""

    babies: list[int]  # ascending
    giants: list[int]  # descending

    @classmethod
    def cheapest(
        cls,
        offsets: Collection[int],
        hoisted: bool,
        period: int | None = None,
        ring_slots: int = 1 << 15,
    ) -> "BsgsPlan":
        """Baby steps that are not ``hoisted`` follow one another, and can share a single key.

        If the diagonals' ``period`` is short beside ``ring_slots``, the plan counts on GEMMs, and
        needs fewer keys.
        """
        as_gemm = hoisted and period is not None and period << GEMM_LEAST_LOG_RUN <= ring_slots

        def at(width: int) -> BsgsPlan:
            giants = sorted({d - d % width for d in offsets}, reverse=True)
            return cls(sorted({d % width for d in offsets}), giants)

        plans = [at(1 << bits) for bits in range(max(offsets).bit_length() + 1)]
        return min(plans, key=lambda plan: plan._cost(hoisted, GEMM_SUMS if as_gemm else MOST_SUMS))

    def _cost(self, hoisted: bool, sums_at_once: int) -> float:
        babies, giants = (sum(map(bool, steps)) for steps in self)
        passes = -(-len(self.giants) // sums_at_once)
        # Every pass repeats the baby steps' key products, and reads no more than they do.
        return (
            babies * (passes + _A_KEY if hoisted else GIANT_STEP + passes / 4) + giants * GIANT_STEP
        )

    def steps(self, hoisted: bool) -> set[int]:
        """Those that should have keys."""
        return {*(self.babies if hoisted else self.baby_gaps()), *self.giant_gaps()} - {0}

    def baby_gaps(self) -> list[int]:
        return [b - a for a, b in itertools.pairwise([0, *self.babies])]

    def giant_gaps(self) -> list[int]:
        return [a - b for a, b in itertools.pairwise([*self.giants, 0])]


@dataclass(frozen=True, eq=False)
class EncodedDiagonals:
    """A matrix, ready for the ciphertexts of every key set of a ring, at one level."""

    device_ring: DeviceRing
    level: int
    slots: int
    plan: BsgsPlan
    is_complex: bool
    plaintexts: ExtendedPlaintexts  # rot_-g(diagonal[g + b])
    picks: list[list[int]]  # for each g and b, the place of its plaintext, or -1

    @property
    def nbytes(self) -> int:
        return int(self.plaintexts.words.nbytes)


def encoded_bytes(params: Parameters, level: int, count: int, period: int) -> int:
    """The ``nbytes`` that so many diagonals of that period will have."""
    limbs = len(params.levels[level]) + len(special_at(params, level))
    return 4 * limbs * count * (2 * params.slots >> log_run_of(params, period))


def encode_diagonals(
    device_ring: DeviceRing,
    level: int,
    diagonals: Mapping[int, Array],
    slots: int,
    plan: BsgsPlan | None = None,
    *,
    scale: float | None = None,
    progress: Progress = silent,
    among: int = 0,
) -> EncodedDiagonals:
    """For vectors of ``slots`` slots at ``level``.

    Args:
        diagonals: vectors of one length, their period, on the host or the device. They are read
            a few at a time, so the mapping may make them as it is asked.
        plan: by default, the cheapest with hoisting.
        scale: of the plaintexts. By default the level's, which gives the next level's result.
        among: the diagonals of a whole map that these are a block of. Scratch is a share of those.
    """
    backend, encoder, hoisting = device_ring.backend, device_ring.encoder, device_ring.hoisting
    offsets, scale = set(diagonals), scale or scales(device_ring.params)[level]
    plan = plan or BsgsPlan.cheapest(offsets, hoisted=True)
    order = [(g, b) for g in plan.giants for b in plan.babies if g + b in offsets]
    if sorted(g + b for g, b in order) != sorted(offsets):
        raise ValueError("the plan's steps must add up to each diagonal's offset exactly once")
    place = {pair: i for i, pair in enumerate(order)}
    picks = [[place.get((g, b), -1) for b in plan.babies] for g in plan.giants]
    with backend, unrecorded():
        sample = diagonals[min(offsets)]
        period, is_complex = len(sample), sample.dtype.kind == "c"
        plaintexts = hoisting.empty_plaintexts(level, len(order), period)
        count = len(order) if backend.has_words else 0
        at_once = max(_LEAST_AT_ONCE, min(max(count, among) // _LEAST_CHUNKS, _MOST_AT_ONCE))
        for first in progress("diagonals", range(0, count, at_once)):
            pairs = order[first : first + at_once]
            values = np.concatenate(
                [
                    np.roll(np.stack([diagonals[g + b] for _, b in same]), g, axis=1)
                    for g, same in itertools.groupby(pairs, key=lambda pair: pair[0])
                ]
            )
            is_complex |= values.dtype.kind == "c"
            coefficients = encoder.encode(values.astype(complex), Layout(len(pairs), period, True))
            hoisting.set_plaintexts(level, plaintexts, first, encoder.spread(coefficients, scale))
    return EncodedDiagonals(device_ring, level, slots, plan, is_complex, plaintexts, picks)


class KeyRoutes(NamedTuple):
    """The keys that make up each step of a plan."""

    hoisted: bool
    babies: list[list[SwitchKey]]  # each from the input if hoisted, else from the one before
    giants: list[list[SwitchKey]]


def key_routes(evaluator: Evaluator, plan: BsgsPlan, slots: int, level: int) -> KeyRoutes:
    """Baby steps without a key of their own are composed, and then cannot be hoisted.

    Raises:
        MissingKeyError: the evaluator's keys cannot make a step.
    """
    keys, level = evaluator.keys, key_level(evaluator.params, level)

    def to(steps: Iterable[int]) -> list[list[SwitchKey]]:
        return [keys.route(step, slots, level) for step in steps]

    babies = to(plan.babies)
    hoisted = all(len(route) <= 1 for route in babies)
    return KeyRoutes(hoisted, babies if hoisted else to(plan.baby_gaps()), to(plan.giant_gaps()))


def multiply(matrix: EncodedDiagonals, x: Ciphertext) -> Ciphertext:
    """``matrix @ x`` with the keys of ``x``, one level below the matrix's."""
    evaluator, layout = owner_of(x), layout_of(x)
    evaluator.require_levels("this matrix", matrix.level, x.level)
    words = multiply_words(evaluator, matrix, words_at(x, matrix.level))
    layout = layout._replace(is_complex=layout.is_complex or matrix.is_complex)
    return Ciphertext(evaluator, words, matrix.level - 1, layout)


def multiply_words(evaluator: Evaluator, matrix: EncodedDiagonals, x: Array) -> Array:
    """From words at the matrix's level to the next one down."""
    if matrix.device_ring is not evaluator.device_ring:
        raise KeyMismatchError("the matrix was encoded for other parameters, devices or engines")
    hoisting, level = evaluator.hoisting, matrix.level
    routes = key_routes(evaluator, matrix.plan, matrix.slots, level)
    engine, alive = None, MOST_SUMS + (0 if routes.hoisted else len(routes.babies))
    if routes.hoisted and any(routes.babies):
        shape = x.shape[1], len(routes.babies), len(routes.giants)
        if engine := hoisting.gemm_engine(level, *shape, matrix.plaintexts):
            alive = min(len(routes.giants), 2 * GEMM_SUMS)  # a pass, and the one before it

    def work(out: Array, x: Array) -> None:
        sums = _inner_sums(evaluator, matrix, routes, x, engine)
        total = next(sums)
        for route, addend in zip(routes.giants, sums, strict=False):
            total = _giant_step(evaluator, level, total, route, addend)
        hoisting.mod_down(level, level - 1).into(out, total)

    with evaluator.backend:
        out = evaluator.backend.words(len(evaluator.params.levels[level - 1]), x.shape[1], 2)
        evaluator.ring.in_chunks(work, hoisting.scratch_limbs(level, alive), out, x)
        return evaluator.permute(level - 1, out, routes.giants[-1])


def _inner_sums(
    evaluator: Evaluator, matrix: EncodedDiagonals, routes: KeyRoutes, x: Array, engine: str | None
) -> Iterator[Array]:
    """For each giant step, the sum over the baby steps modulo QP. With an engine, by GEMMs."""
    hoisting, level, plaintexts = evaluator.hoisting, matrix.level, matrix.plaintexts
    digits = hoisting.digits_of(level, x) if routes.hoisted and any(routes.babies) else (None, None)
    babies, at_once = _baby_steps(evaluator, level, routes, x), GEMM_SUMS if engine else MOST_SUMS
    for first in range(0, len(matrix.picks), at_once):
        picks = matrix.picks[first : first + at_once]
        if engine:
            keys = [baby.key for baby in babies]
            yield from hoisting.gemm_sums(level, x, digits[0], keys, plaintexts, picks, engine)
        else:
            yield from hoisting.sums(level, digits, babies, plaintexts, picks)


def _baby_steps(evaluator: Evaluator, level: int, routes: KeyRoutes, x: Array) -> list[Rotation]:
    if routes.hoisted:
        return [
            Rotation(x[:, :, :1], *keys) if keys else Rotation(x, None) for keys in routes.babies
        ]
    return [Rotation(x := evaluator.permute(level, x, keys), None) for keys in routes.babies]


def _giant_step(
    evaluator: Evaluator, level: int, total: Array, route: Sequence[SwitchKey], addend: Array
) -> Array:
    """rot(total) + addend, modulo QP."""
    for i, key in enumerate(route, 1):
        plus = addend if i == len(route) else None
        total = evaluator.hoisting.rotate_extended(level, total, key, plus)
    return total
