"""One bootstrap, as its stages: scale down, ModRaise, CoeffToSlot, EvalMod, SlotToCoeff.

It follows Cheon, Han, Kim, Kim and Song, "Bootstrapping for Approximate Homomorphic Encryption"
(2018). The slim order is that of Chen and Han (2018).
"""

import math
from collections.abc import Sequence

from ...backend import Array
from ...ckks.evaluator import Evaluator
from ...params.bootstrapping import EVAL_MOD_LEVELS
from ..bsgs import EncodedDiagonals, key_routes, multiply_words
from ..series import Scaled
from .eval_mod import RADIUS, SHIFT, eval_mod, input_scale
from .tables import BootstrapTables, Transforms
from .trace import trace, trace_routes


def bootstrap(
    evaluator: Evaluator, tables: BootstrapTables, x: Array, real: bool, gain: float
) -> Array:
    """``gain`` times the values of ``x``, from the start of ``tables.path`` to its end.

    Use it inside ``with backend:``.
    """
    evaluator = _on_side_chain(evaluator, tables)
    if real:
        stages: _Stages = _RealStages(evaluator, tables, tables.transforms, gain)
    elif tables.side_by_side:
        stages = _SideBySideStages(evaluator, tables, tables.side_by_side, gain)
    else:
        stages = _ComplexStages(evaluator, tables, tables.transforms, gain)

    usual = (
        stages.scale_down,
        stages.mod_raise,
        stages.coeff_to_slot,
        stages.eval_mod,
        stages.slot_to_coeff,
    )
    slim = stages.scale_down_to_coeff, stages.mod_raise, stages.coeff_to_slot, stages.eval_mod
    for stage in slim if tables.variant.slim else usual:
        x = stage(x)
    return x


def require_keys(evaluator: Evaluator, tables: BootstrapTables) -> None:
    evaluator = _on_side_chain(evaluator, tables)
    trace_routes(evaluator, tables.path.raised, tables.trace_steps)
    if tables.transforms.first:
        tables.transforms.first.routes(evaluator)
    for matrix in tables.matrices:
        key_routes(evaluator, matrix.plan, matrix.slots, matrix.level)


def _on_side_chain(evaluator: Evaluator, tables: BootstrapTables) -> Evaluator:
    return Evaluator(tables.side_ring, evaluator.key_set, evaluator.options)


class _Stages:
    """The message m has the coefficients u = (lower half) + i (upper half).

    As it stands, EvalMod sees Re u alone. Each subclass accounts for Im u in its own way.
    """

    real_only = True

    def __init__(
        self, evaluator: Evaluator, tables: BootstrapTables, transforms: Transforms, gain: float
    ) -> None:
        self.evaluator, self.tables, self.transforms = evaluator, tables, transforms
        self.gain, self.path = gain, tables.path
        self.input_scale = input_scale(self.path.moduli.eval_mod)

    def scale_down(self, x: Array) -> Array:
        """The coefficients become m * Q_0 / ratio, by a product with the spreader at level 0."""
        return self.evaluator.multiply_plain(0, x, self.tables.spreader)

    def scale_down_to_coeff(self, x: Array) -> Array:
        """SlotToCoeff comes first, down to level 0, and its matrices also scale down."""
        return self._through(self.transforms.slot_to_coeff, x)

    def mod_raise(self, x: Array) -> Array:
        """The coefficients become Q_0 * t, for t = m / ratio + I, under the largest modulus.

        The integers I are small, because the secret is sparse while the modulus is raised: that is
        sparse-secret encapsulation. If slots are spare, the trace (SubSum) follows. An
        aggregated first matrix of CoeffToSlot, which commutes with the trace, is part of this.
        """
        evaluator, tables, keys = self.evaluator, self.tables, self.evaluator.keys.named
        first, level = self.transforms.first, self.path.raised
        x = tables.to_sparse(x, keys["to_sparse"])
        x = first(evaluator, x) if first else tables.mod_raise(x, keys["from_sparse"])
        return trace(evaluator, level, level - bool(first), x, tables.trace_steps)

    def coeff_to_slot(self, x: Array) -> Array:
        """The slots become the real numbers (t - SHIFT) / RADIUS."""
        offset = -round(SHIFT / RADIUS * self.input_scale)
        x = self._through(self.transforms.coeff_to_slot, x)
        return separate(self.evaluator, self.path.reduced, x, self.real_only, offset)

    def eval_mod(self, x: Array) -> Array:
        """The slots become gain * ratio * sin(2 pi t) / (2 pi), which is close to gain * m."""
        scale = self.tables.chain.message_scale * self.gain * self.tables.ratio / (2 * math.pi)
        reals = Scaled(x, self.path.reduced, self.input_scale)
        return eval_mod(self.evaluator, reals, scale, self.tables.chain.degree)

    def slot_to_coeff(self, x: Array) -> Array:
        """The coefficients become gain * m, and so the slots gain times the input's."""
        return self._through(self.transforms.slot_to_coeff, x)

    def _through(self, matrices: Sequence[EncodedDiagonals], x: Array) -> Array:
        for matrix in matrices:
            x = multiply_words(self.evaluator, matrix, x)
        return x


class _ComplexStages(_Stages):
    """Re u and Im u pass through EvalMod as a batch of two."""

    real_only = False

    def eval_mod(self, x: Array) -> Array:
        return join(self.evaluator, self.path.reduced - EVAL_MOD_LEVELS, super().eval_mod(x))


class _RealStages(_Stages):
    """Real slots make Im u a mirror image of Re u, which adding the conjugate restores."""

    def slot_to_coeff(self, x: Array) -> Array:
        return separate(self.evaluator, self.path.last, super().slot_to_coeff(x), real_only=True)


class _SideBySideStages(_Stages):
    """With slots to spare, Im u lies beside Re u in one vector, and a rotation adds the two."""

    def slot_to_coeff(self, x: Array) -> Array:
        evaluator, level, x = self.evaluator, self.path.last, super().slot_to_coeff(x)
        (by_half,) = trace_routes(evaluator, self.path.raised, [self.tables.variant.slots])
        return evaluator.add(level, x, evaluator.permute(level, x, by_half))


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
