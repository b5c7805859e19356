"""One pass through SlotToCoeff, ModRaise, CoeffToSlot and EvalMod, in either order."""

import math

import numpy as np

from ...backend import Array
from ...ckks.evaluator import Evaluator
from ...params import Parameters
from ...params.bootstrapping import EVAL_MOD_LEVELS, TO_COEFFICIENTS_LEVELS, TO_SLOTS_LEVELS
from ...rns import SwitchKey
from ...rns.raising import BaseSwitch
from .. import diagonals
from ..giant_steps import MatrixProduct, Split
from ..series import Scaled
from . import dft
from .eval_mod import RADIUS, SHIFT, eval_mod
from .spreading import Spreader

# The base modulus over what EvalMod sees of a unit message. The sine's cubic error falls with the
# square of this ratio, and all other errors grow with it.
_RATIO, _ZERO_MEAN_RATIO, _SLIM_RATIO = 2**13.7, 2**13.4, 2**11.7
# Side by side, plaintexts round worse. With this many times the slots needed, that does not show.
_SPARE = 8

_Chain = dict[int, MatrixProduct]  # by the level at which each is applied


class Stages:
    """Takes words at ``start`` to words at ``end``. Use it inside ``with backend:``."""

    def __init__(
        self,
        evaluator: Evaluator,
        slots: int,
        seed: bytes,
        slim: bool,
        zero_mean: bool,
        few_keys: bool,
    ) -> None:
        params = evaluator.params
        self._evaluator, self._slots, self._slim, self._few_keys = evaluator, slots, slim, few_keys
        self.start, self.end = (TO_COEFFICIENTS_LEVELS, params._top) if slim else (0, params.depth)
        self.has_real_form = slim or not zero_mean
        self._raised, self._reduced = len(params.levels) - 1, params._top + EVAL_MOD_LEVELS
        self._to_sparse = BaseSwitch(evaluator.ring, params, 0)
        self._raise = BaseSwitch(evaluator.ring, params, self._raised)
        self._traces = _trace_steps(params, slots)
        self._to_slots = self._plan_to_slots(np.ones(1))

        headroom = math.prod(params.levels[0]) / params._scales[0]
        matrices = dft.stages(slots, TO_COEFFICIENTS_LEVELS)
        if slim:
            self._ratio = _SLIM_RATIO
            factors = [(headroom / self._ratio) ** (1 / len(matrices))] * len(matrices)
        else:
            gain = round(headroom * math.sqrt(slots) / (_ZERO_MEAN_RATIO if zero_mean else _RATIO))
            self._ratio = headroom * math.sqrt(slots) / gain
            factors = [1 / math.sqrt(sum(abs(x[0]) ** 2 for x in m.values())) for m in matrices]
            matrices[-1] = diagonals.product(
                self._plan_spreading(gain, None if zero_mean else seed), matrices[-1], slots
            )
        first = self.start if slim else params._top
        matrices = [
            {d: x * factor for d, x in matrix.items()}
            for matrix, factor in zip(matrices, factors, strict=True)
        ]
        self._to_coefficients = {first - i: self._product(m) for i, m in enumerate(matrices)}
        self._side_by_side = (
            None if slim or slots * _SPARE > params.slots else self._plan_side_by_side(matrices[0])
        )
        for level, product in evaluator.progress("bootstrapping tables", self._products()):
            product.factors(level)

    def _product(self, matrix: diagonals.Diagonals, scale: float | None = None) -> MatrixProduct:
        slots = max(self._slots, *map(len, matrix.values()))
        return MatrixProduct(self._evaluator, matrix, slots, scale=scale, few_keys=self._few_keys)

    def _products(self) -> list[tuple[int, MatrixProduct]]:
        chains = self._to_slots, self._to_coefficients, *(self._side_by_side or ())
        return [pair for chain in chains for pair in chain.items()]

    def _plan_side_by_side(self, matrix: diagonals.Diagonals) -> tuple[_Chain, _Chain]:
        """With slots to spare, the imaginary parts lie beside the real ones, for a single EvalMod.

        The matrix before it turns a second copy of the slots by -i, and ``matrix`` turns that back.
        Their diagonals keep their offsets, and so their keys.
        """
        turn = np.repeat([1, -1j], self._slots)
        back = {
            d: diagonals.repeated(x, len(turn)) * np.roll(turn.conj(), -d)
            for d, x in matrix.items()
        }
        return self._plan_to_slots(turn), self._to_coefficients | {
            self._evaluator.params._top: self._product(back)
        }

    def _plan_to_slots(self, turn: Array) -> _Chain:
        """The trace, the matrices and the added conjugate multiply by N in all.

        The plaintexts' scales take up what the rescales leave, more where rounding costs more.
        """
        params, slots = self._evaluator.params, self._slots
        matrices = dft.inverse_stages(slots, TO_SLOTS_LEVELS)
        matrices[-1] = {d: diagonals.repeated(x, len(turn)) * turn for d, x in matrices[-1].items()}
        divisor = math.prod(params.levels[self._raised]) / math.prod(params.levels[self._reduced])
        total = (
            divisor
            * params._divisor(self._reduced)
            / (RADIUS * 2 * params.slots * math.prod(params.levels[0]))
        )
        shares = [math.sqrt(len(matrix[0])) for matrix in matrices]
        unit = (total / math.prod(shares)) ** (1 / len(shares))
        return {
            self._raised - i: self._product(matrix, unit * share)
            for i, (matrix, share) in enumerate(zip(matrices, shares, strict=True))
        }

    def _plan_spreading(self, gain: int, seed: bytes | None) -> diagonals.Diagonals:
        """Prepares the factor that the input meets, and returns the matrix that undoes it."""
        ring, params = self._evaluator.ring, self._evaluator.params
        if seed is None:
            spreader = Spreader(gain * np.eye(1, ring.n), np.array([gain]))
        else:
            spreader = Spreader.draw(params.log_n, self._slots, gain, seed)
        self._spreader = ring.from_reals(params.levels[0], ring.backend.keep(spreader.coefficients))
        return {0: gain / spreader.slots}

    def rotation_steps(self) -> dict[int, int]:
        return bootstrap_steps(self._evaluator.params, self._slots, self._slim, self._few_keys)

    def require_keys(self) -> None:
        self._trace_routes()
        for level, product in self._products():
            product.routes(level)

    def __call__(self, x: Array, real: bool, gain: float) -> Array:
        """The values of ``x`` times ``gain``. If they are ``real``, EvalMod has half the work."""
        evaluator, params = self._evaluator, self._evaluator.params
        if self._slim:
            x = _apply(self._to_coefficients, x)
        else:
            x = evaluator.multiply_plain(0, x, self._spreader)
        keys = evaluator.keys.named
        x = self._raise(self._to_sparse(x, keys["to_sparse"]), keys["from_sparse"])
        for route in self._trace_routes():
            x = evaluator.add(self._raised, x, evaluator.permute(self._raised, x, route))
        packed = None if real else self._side_by_side
        to_slots, to_coefficients = packed or (self._to_slots, self._to_coefficients)
        x = _apply(to_slots, x)

        scale = params._divisor(self._reduced)
        x = separate(
            evaluator, self._reduced, x, real or bool(packed), -round(SHIFT / RADIUS * scale)
        )
        result_scale = params._scales[params._top] * gain * self._ratio / (2 * math.pi)
        x = eval_mod(evaluator, Scaled(x, self._reduced, scale), result_scale)
        if not real and not packed:
            x = join(evaluator, params._top, x)
        if self._slim:
            return x
        x = _apply(to_coefficients, x)
        if packed:
            x = evaluator.add(self.end, x, evaluator.permute(self.end, x, self._trace_routes()[0]))
        return separate(evaluator, self.end, x, real) if real else x

    def _trace_routes(self) -> list[list[SwitchKey]]:
        """Summing these rotations clears the coefficients that a sparse message does not use."""
        keys, slots = self._evaluator.keys, self._evaluator.params.slots
        return [keys.route(step, slots, self._raised) for step in self._traces]


def bootstrap_steps(
    params: Parameters, slots: int, slim: bool = False, few_keys: bool = False
) -> dict[int, int]:
    """Each rotation step, with the highest level at which it is taken."""
    raised, lower = len(params.levels) - 1, TO_COEFFICIENTS_LEVELS if slim else params._top
    needs = [(raised, step) for step in _trace_steps(params, slots)]
    for first, matrices in [
        (raised, dft.inverse_stages(slots, TO_SLOTS_LEVELS)),
        (lower, dft.stages(slots, TO_COEFFICIENTS_LEVELS)),
    ]:
        for i, matrix in enumerate(matrices):
            needs += [
                (first - i, step)
                for step in Split.cheapest(matrix, not few_keys).steps(not few_keys)
            ]
    return {step: level for level, step in sorted(needs)}


def _trace_steps(params: Parameters, slots: int) -> list[int]:
    return [1 << bits for bits in range(slots.bit_length() - 1, params.log_n - 1)]


def _apply(products: _Chain, x: Array) -> Array:
    for level, product in products.items():
        x = product(level, x)
    return x


def separate(evaluator: Evaluator, level: int, x: Array, real_only: bool, offset: int = 0) -> Array:
    """One batch of twice the real parts and then twice the imaginary parts, plus ``offset``."""
    primes, items = evaluator.params.levels[level], x.shape[1]
    conjugate = evaluator.permute(level, x, [evaluator.keys.conjugation])
    factors = [((1, 0), (1, 0)), ((0, -1), (0, 1))][: 1 if real_only else 2]
    out = evaluator.backend.words(len(primes), items * len(factors), 2)
    for i, (a, b) in enumerate(factors):
        half = out[:, i * items : (i + 1) * items]
        evaluator.ring.combine(primes, [(x, a), (conjugate, b)], (), (offset, 0), half)
    return out


def join(evaluator: Evaluator, level: int, x: Array) -> Array:
    """The first half of a batch plus i times the second."""
    half = x.shape[1] // 2
    terms = [(x[:, :half], (1, 0)), (x[:, half:], (0, 1))]
    return evaluator.ring.combine(evaluator.params.levels[level], terms)
