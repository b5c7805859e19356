"""What a bootstrap needs besides keys: its levels, its encoded matrices and their scales."""

import math
import threading
import weakref
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...backend.base import fresh_seed
from ...backend.graph import unrecorded
from ...ckks.device_ring import DeviceRing
from ...params import Parameters
from ...params.access import rescale_divisor, scales, top_level
from ...params.bootstrapping import COEFF_TO_SLOT_LEVELS, EVAL_MOD_LEVELS, SLOT_TO_COEFF_LEVELS
from ...progress import Progress, silent
from ...rns.mod_raise import ModRaise
from .. import diagonals
from ..bsgs import BsgsPlan, EncodedDiagonals, encode_diagonals
from ..diagonals import Diagonals
from . import dft
from .eval_mod import RADIUS
from .spreading import Spreader

# The message ratio: the base modulus over what EvalMod sees of a unit message. The sine's cubic
# error falls with the square of this ratio, and all other errors grow with it.
_RATIO, _ZERO_MEAN_RATIO, _SLIM_RATIO = 2**13.7, 2**13.4, 2**11.7
# Side by side, plaintexts round worse. With this many times the slots needed, that does not show.
_SPARE = 8


class Variant(NamedTuple):
    """The options of ``Bootstrapper`` that its tables depend on."""

    slots: int
    slim: bool = False
    zero_mean: bool = False
    few_keys: bool = False


class Transforms(NamedTuple):
    """The factors of each, in the order in which they are applied."""

    coeff_to_slot: list[EncodedDiagonals]
    slot_to_coeff: list[EncodedDiagonals]


class BootstrapTables:
    """For every key set of a ring. A bootstrap takes words at level ``start`` to level ``end``.

    ModRaise reaches the level ``raised``, and EvalMod starts at ``reduced``.
    """

    def __init__(
        self, device_ring: DeviceRing, variant: Variant, seed: bytes, progress: Progress = silent
    ) -> None:
        params, slots = device_ring.params, variant.slots
        self.device_ring, self.variant, self.seed = device_ring, variant, seed
        top = top_level(params)
        self.start, self.end = (SLOT_TO_COEFF_LEVELS, top) if variant.slim else (0, params.depth)
        self.raised, self.reduced = len(params.levels) - 1, top + EVAL_MOD_LEVELS
        self.has_real_form = variant.slim or not variant.zero_mean
        self.trace_steps = _trace_steps(params, slots)
        self.spreader: Array = None
        with device_ring.backend, unrecorded():
            self.to_sparse = ModRaise(device_ring.ring, params, 0)
            self.mod_raise = ModRaise(device_ring.ring, params, self.raised)
            matrices = self._slim_slot_to_coeff if variant.slim else self._usual_slot_to_coeff
            self.ratio, slot_to_coeff = matrices()
            first = self.start if variant.slim else top
            work = self._coeff_to_slot(np.ones(1))
            work += [(first - i, matrix, None) for i, matrix in enumerate(slot_to_coeff)]
            has_spare_slots = not variant.slim and slots * _SPARE <= params.slots
            work += self._side_by_side(slot_to_coeff[0]) if has_spare_slots else []
            self.matrices = [self._encoded(*job) for job in progress("bootstrapping tables", work)]
        forth, count = COEFF_TO_SLOT_LEVELS, COEFF_TO_SLOT_LEVELS + SLOT_TO_COEFF_LEVELS
        usual, extra = self.matrices[:count], self.matrices[count:]
        self.transforms = Transforms(usual[:forth], usual[forth:])
        self.side_by_side = (
            Transforms(extra[:forth], extra[forth:] + usual[forth + 1 :]) if extra else None
        )

    @property
    def nbytes(self) -> int:
        return sum(matrix.nbytes for matrix in self.matrices)

    def _encoded(self, level: int, matrix: Diagonals, scale: float | None) -> EncodedDiagonals:
        slots = max(self.variant.slots, *map(len, matrix.values()))
        plan = BsgsPlan.cheapest(matrix, hoisted=not self.variant.few_keys)
        matrix = diagonals.shortest_period(matrix)
        return encode_diagonals(self.device_ring, level, matrix, slots, plan, scale=scale)

    def _slim_slot_to_coeff(self) -> tuple[float, list[Diagonals]]:
        """The message ratio, and a SlotToCoeff that also scales the message to Q_0 / ratio."""
        matrices = dft.slot_to_coeff(self.variant.slots, SLOT_TO_COEFF_LEVELS)
        factor = (_headroom(self.device_ring.params) / _SLIM_RATIO) ** (1 / len(matrices))
        return _SLIM_RATIO, [_times(matrix, factor) for matrix in matrices]

    def _usual_slot_to_coeff(self) -> tuple[float, list[Diagonals]]:
        """The message ratio, and a unitary SlotToCoeff that also divides by the spreader's phases.

        The spreader is ``gain`` times those phases, and scales the message to Q_0 / ratio.
        """
        ring, params, slots = self.device_ring.ring, self.device_ring.params, self.variant.slots
        reach = _headroom(params) * math.sqrt(slots)
        if self.variant.zero_mean:
            gain = round(reach / _ZERO_MEAN_RATIO)
            spreader = Spreader(gain * np.eye(1, ring.n), np.array([gain]))
        else:
            gain = round(reach / _RATIO)
            spreader = Spreader.draw(params.log_n, slots, gain, self.seed)
        self.spreader = ring.from_reals(params.levels[0], ring.backend.keep(spreader.coefficients))
        matrices = dft.slot_to_coeff(slots, SLOT_TO_COEFF_LEVELS)
        factors = [1 / math.sqrt(sum(abs(x[0]) ** 2 for x in m.values())) for m in matrices]
        matrices[-1] = diagonals.product({0: gain / spreader.slots}, matrices[-1], slots)
        return reach / gain, list(map(_times, matrices, factors))

    def _coeff_to_slot(self, turn: Array) -> list[tuple[int, Diagonals, float | None]]:
        """Each matrix with its level and scale. The last also multiplies the slots by ``turn``.

        The trace, the matrices and the added conjugate multiply by N in all, and EvalMod wants
        t / RADIUS at the scale q of its first rescale. So the scales' product is
        (Q_raised / Q_reduced) * q / (RADIUS * N * Q_0). A matrix's share grows with the root of
        its period, as its rounding error does.
        """
        params = self.device_ring.params
        matrices = dft.coeff_to_slot(self.variant.slots, COEFF_TO_SLOT_LEVELS)
        matrices[-1] = {d: diagonals.repeated(x, len(turn)) * turn for d, x in matrices[-1].items()}
        divisor = math.prod(params.levels[self.raised]) / math.prod(params.levels[self.reduced])
        total = (
            divisor
            * rescale_divisor(params, self.reduced)
            / (RADIUS * 2 * params.slots * math.prod(params.levels[0]))
        )
        shares = [math.sqrt(len(matrix[0])) for matrix in matrices]
        unit = (total / math.prod(shares)) ** (1 / len(shares))
        return [
            (self.raised - i, matrix, unit * share)
            for i, (matrix, share) in enumerate(zip(matrices, shares, strict=True))
        ]

    def _side_by_side(self, first_back: Diagonals) -> list[tuple[int, Diagonals, float | None]]:
        """A CoeffToSlot that gives (u, -i u) in twice the slots, whose real part is (Re u, Im u).

        After it comes the first matrix of a SlotToCoeff that multiplies the second half by i.
        The diagonals keep their offsets, and so their keys.
        """
        turn = np.repeat([1, -1j], self.variant.slots)
        back = {
            d: diagonals.repeated(x, len(turn)) * np.roll(turn.conj(), -d)
            for d, x in first_back.items()
        }
        return [*self._coeff_to_slot(turn), (top_level(self.device_ring.params), back, None)]


_live = weakref.WeakSet[BootstrapTables]()
_live_lock = threading.Lock()


def shared_tables(
    device_ring: DeviceRing,
    variant: Variant,
    seed: bytes | None = None,
    progress: Progress = silent,
) -> BootstrapTables:
    """Those that something in this process still holds, or else new ones.

    The ``seed`` of the spreader is no secret. Naming it gives the words of an earlier bootstrapper.
    """
    with _live_lock:
        for tables in _live:
            if (tables.device_ring, tables.variant) == (device_ring, variant) and (
                seed in (None, tables.seed)
            ):
                return tables
    tables = BootstrapTables(device_ring, variant, seed or fresh_seed(), progress)
    with _live_lock:
        _live.add(tables)
    return tables


def bootstrap_steps(
    params: Parameters, slots: int, slim: bool = False, few_keys: bool = False
) -> dict[int, int]:
    """Each rotation step, with the highest level at which it is taken."""
    raised, lower = len(params.levels) - 1, SLOT_TO_COEFF_LEVELS if slim else top_level(params)
    needs = [(raised, step) for step in _trace_steps(params, slots)]
    for first, matrices in [
        (raised, dft.coeff_to_slot(slots, COEFF_TO_SLOT_LEVELS)),
        (lower, dft.slot_to_coeff(slots, SLOT_TO_COEFF_LEVELS)),
    ]:
        for i, matrix in enumerate(matrices):
            needs += [
                (first - i, step)
                for step in BsgsPlan.cheapest(matrix, not few_keys).steps(not few_keys)
            ]
    return {step: level for level, step in sorted(needs)}


def _trace_steps(params: Parameters, slots: int) -> list[int]:
    """SubSum: x += rot(x) for each step clears the coefficients that a sparse message lacks."""
    return [1 << bits for bits in range(slots.bit_length() - 1, params.log_n - 1)]


def _headroom(params: Parameters) -> float:
    return math.prod(params.levels[0]) / scales(params)[0]


def _times(matrix: Diagonals, factor: float) -> Diagonals:
    return {d: x * factor for d, x in matrix.items()}
