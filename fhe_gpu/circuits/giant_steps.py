"""A matrix times a ciphertext, by baby and giant steps with double hoisting.

Each diagonal's offset is a giant step plus a baby step. The baby steps share one set of digits.
Their sums stay extended, and are rotated into one another in Horner's way, so that evenly spaced
giant steps need a single key. One division at the end removes P and rescales.
"""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..backend.protocol import MOST_SUMS
from ..ckks.evaluator import Evaluator
from ..ckks.layout import Layout
from ..cost.ratios import GIANT_STEP
from ..rns import SwitchKey
from ..rns.hoisting import Factors, Rotation
from ..rns.ring import PLANS, planned
from .diagonals import Diagonals, shortest_period

_A_KEY = 0.15  # in hoisted baby steps: the price put on the memory of one more
_ENCODED_AT_ONCE = 4


class Split(NamedTuple):
    babies: list[int]  # ascending
    giants: list[int]  # descending

    @classmethod
    def cheapest(cls, offsets: Collection[int], hoisted: bool) -> "Split":
        def at(width: int) -> Split:
            giants = sorted({d - d % width for d in offsets}, reverse=True)
            return cls(sorted({d % width for d in offsets}), giants)

        splits = [at(1 << bits) for bits in range(max(offsets).bit_length() + 1)]
        return min(splits, key=lambda split: split._cost(hoisted))

    def _cost(self, hoisted: bool) -> float:
        babies, giants = (sum(map(bool, steps)) for steps in self)
        passes = -(-len(self.giants) // MOST_SUMS)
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


class _Routes(NamedTuple):
    hoisted: bool
    babies: list[list[SwitchKey]]  # each from the input if hoisted, else from the one before
    giants: list[list[SwitchKey]]


class MatrixProduct:
    """Takes words at a level to the next one down.

    Args:
        scale: of the plaintexts, where the level has no canonical one.
        few_keys: take the baby steps one after another, with a single key.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        matrix: Diagonals,
        slots: int,
        *,
        scale: float | None = None,
        few_keys: bool = False,
    ) -> None:
        self._evaluator, self._slots, self._scale = evaluator, slots, scale
        self._matrix = shortest_period(matrix)
        self.split = split = Split.cheapest(matrix, hoisted=not few_keys)
        self._order = [(g, b) for g in split.giants for b in split.babies if g + b in matrix]
        index = {pair: i for i, pair in enumerate(self._order)}
        self._picks = [[index.get((g, b), -1) for b in split.babies] for g in split.giants]

    def __getstate__(self) -> dict[str, object]:
        return {name: x for name, x in vars(self).items() if not name.startswith(PLANS)}

    @planned
    def factors(self, level: int) -> Factors:
        """Each diagonal, turned back by its giant step."""
        evaluator, matrix = self._evaluator, self._matrix
        encoder, hoisting = evaluator.encoder, evaluator.hoisting
        scale, period = (
            self._scale or evaluator.params._scales[level],
            len(next(iter(matrix.values()))),
        )
        with evaluator.backend:
            factors = hoisting.empty_factors(level, len(matrix), period)
            count = len(matrix) if evaluator.backend.has_words else 0
            for first in evaluator.progress("diagonals", range(0, count, _ENCODED_AT_ONCE)):
                pairs = self._order[first : first + _ENCODED_AT_ONCE]
                values = np.array([np.roll(matrix[g + b], g) for g, b in pairs], complex)
                coefficients = encoder.encode(values, Layout(len(values), period, True))
                hoisting.set_factors(level, factors, first, encoder.spread(coefficients, scale))
        return factors

    def routes(self, level: int) -> _Routes:
        """Steps without a key of their own are composed, and then cannot share their digits."""

        def to(steps: Iterable[int]) -> list[list[SwitchKey]]:
            return [self._evaluator.keys.route(step, self._slots, level) for step in steps]

        babies = to(self.split.babies)
        hoisted = all(len(route) <= 1 for route in babies)
        return _Routes(
            hoisted,
            babies if hoisted else to(self.split.baby_gaps()),
            to(self.split.giant_gaps()),
        )

    def __call__(self, level: int, x: Array) -> Array:
        evaluator, routes = self._evaluator, self.routes(level)
        hoisting, factors = evaluator.hoisting, self.factors(level)

        def work(out: Array, x: Array) -> None:
            total = self._extended_sum(level, x, factors, routes)
            hoisting.division(level, level - 1).into(out, total)

        alive = MOST_SUMS + (0 if routes.hoisted else len(routes.babies))
        with evaluator.backend:
            out = evaluator.backend.words(len(evaluator.params.levels[level - 1]), x.shape[1], 2)
            evaluator.ring.in_chunks(work, hoisting.scratch_limbs(level, alive), out, x)
            return evaluator.permute(level - 1, out, routes.giants[-1])

    def _extended_sum(self, level: int, x: Array, factors: Factors, routes: _Routes) -> Array:
        hoisting = self._evaluator.hoisting
        digits = (
            hoisting.digits_of(level, x) if routes.hoisted and any(routes.babies) else (None, None)
        )
        babies, total = self._babies(level, x, routes), None
        for first in range(0, len(self._picks), MOST_SUMS):
            sums = hoisting.sums(
                level, digits, babies, factors, self._picks[first : first + MOST_SUMS]
            )
            for i, addend in enumerate(sums, first):
                total = (
                    self._giant_step(level, total, routes.giants[i - 1], addend) if i else addend
                )
        return total

    def _babies(self, level: int, x: Array, routes: _Routes) -> list[Rotation]:
        if routes.hoisted:
            return [
                Rotation(x[:, :, :1], *keys) if keys else Rotation(x, None)
                for keys in routes.babies
            ]
        return [
            Rotation(x := self._evaluator.permute(level, x, keys), None) for keys in routes.babies
        ]

    def _giant_step(
        self, level: int, total: Array, route: Sequence[SwitchKey], addend: Array
    ) -> Array:
        for i, key in enumerate(route, 1):
            plus = addend if i == len(route) else None
            total = self._evaluator.hoisting.rotate_extended(level, total, key, plus)
        return total
