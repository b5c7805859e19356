"""What a bootstrap needs besides keys: its levels, its encoded matrices and their scales."""

import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...backend.base import fresh_seed
from ...backend.graph import unrecorded
from ...ckks.device_ring import DeviceRing
from ...params.access import scales
from ...progress import Progress, silent
from ...rns.mod_raise import ModRaise
from .. import diagonals
from ..bsgs import BsgsPlan, EncodedDiagonals, encode_diagonals
from ..diagonals import Diagonals
from . import dft
from .aggregated import AggregatedMatrix
from .chain import chain_of
from .precision import factors, forth_product, shared_out
from .spreading import Spreader
from .variant import Variant

_Job = tuple[int, Diagonals, float]  # a matrix, with its level and its scale


class Transforms(NamedTuple):
    """The factors of each, in the order in which they are applied."""

    first: AggregatedMatrix | None  # of CoeffToSlot, if ModRaise takes it
    coeff_to_slot: list[EncodedDiagonals]
    slot_to_coeff: list[EncodedDiagonals]

    @classmethod
    def of(cls, matrices: Sequence[Any], forth: int) -> "Transforms":
        first = matrices[0] if isinstance(matrices[0], AggregatedMatrix) else None
        return cls(first, list(matrices[bool(first) : forth]), list(matrices[forth:]))


class BootstrapTables:
    """For every key set of a ring. The levels of its matrices are those of ``side_ring``."""

    def __init__(
        self, device_ring: DeviceRing, variant: Variant, seed: bytes, progress: Progress = silent
    ) -> None:
        params = device_ring.params
        self.device_ring, self.variant, self.seed = device_ring, variant, seed
        self.chain = chain_of(params, variant)
        self.path, self.ratio = self.chain.path, self.chain.ratio
        self.side_ring = device_ring.side_chain(self.path.levels)
        self.has_real_form = variant.slim or not variant.zero_mean
        self.trace_steps = variant.trace_steps(params)
        self.spreader: Array = None
        forth, count = variant.counts
        with device_ring.backend, unrecorded():
            self.to_sparse = ModRaise(device_ring.ring, params, 0)
            raised = self.path.levels[-1]
            self.mod_raise = ModRaise(device_ring.ring, params, len(params.levels) - 1, raised)
            matrices = dft.slot_to_coeff(variant.slots, count)
            matrices = matrices if variant.slim else self._with_spreader(matrices)
            back = zip(self.path.matrices[forth:], matrices, self.chain.back_scales, strict=True)
            work = [*self._coeff_to_slot(), *back]
            if variant.has_spare_slots(params):
                work += self._side_by_side(work[forth - 1], work[forth])
            encoded = [self._encoded(*job) for job in progress("bootstrapping tables", work)]
        usual, extra = encoded[: len(self.path.matrices)], encoded[len(self.path.matrices) :]
        self.matrices = [x for x in encoded if isinstance(x, EncodedDiagonals)]
        self.nbytes = sum(matrix.nbytes for matrix in encoded)
        self.transforms, self.side_by_side = Transforms.of(usual, forth), None
        if extra:
            self.side_by_side = Transforms.of(
                usual[: forth - 1] + extra + usual[forth + 1 :], forth
            )

    def _encoded(
        self, level: int, matrix: Diagonals, scale: float
    ) -> EncodedDiagonals | AggregatedMatrix:
        if self.variant.aggregated and level == self.path.raised:
            matrix = self.variant.with_trace(self.device_ring.params, matrix)
            return AggregatedMatrix(self.side_ring, self.mod_raise, matrix, scale)
        slots = max(self.variant.slots, *map(len, matrix.values()))
        plan = BsgsPlan.cheapest(matrix, hoisted=not self.variant.few_keys)
        matrix = diagonals.shortest_period(matrix)
        return encode_diagonals(self.side_ring, level, matrix, slots, plan, scale=scale)

    def _with_spreader(self, matrices: Sequence[Diagonals]) -> list[Diagonals]:
        """Draws it, and makes SlotToCoeff unitary and a division by its phases.

        The spreader is a whole ``gain`` times those phases, and scales the message to Q_0 / ratio.
        """
        ring, params, slots = self.device_ring.ring, self.device_ring.params, self.variant.slots
        reach = math.prod(params.levels[0]) / scales(params)[0] * math.sqrt(slots)
        gain = round(reach / self.chain.ratio)
        self.ratio = reach / gain
        if self.variant.zero_mean:
            spreader = Spreader(gain * np.eye(1, ring.n), np.array([gain]))
        else:
            spreader = Spreader.draw(params.log_n, slots, gain, self.seed)
        self.spreader = ring.from_reals(params.levels[0], ring.backend.keep(spreader.coefficients))
        norms = [1 / math.sqrt(sum(abs(x[0]) ** 2 for x in m.values())) for m in matrices]
        last = diagonals.product({0: gain / spreader.slots}, matrices[-1], slots)
        return list(map(_times, [*matrices[:-1], last], norms))

    def _coeff_to_slot(self) -> list[_Job]:
        params = self.device_ring.params
        periods = [shape.period for shape in factors(params, self.variant)[0]]
        own = shared_out(forth_product(params, self.path.moduli), periods)
        return list(zip(self.path.matrices, self.variant.coeff_to_slot(), own, strict=False))

    def _side_by_side(self, last_forth: _Job, first_back: _Job) -> list[_Job]:
        """The two matrices around EvalMod, for twice the slots.

        The first gives (u, -i u), whose real part is (Re u, Im u), and the other multiplies the
        second half by i. The diagonals keep their offsets, and so their keys.
        """
        turn = np.repeat([1, -1j], self.variant.slots)
        forth = {d: diagonals.repeated(x, len(turn)) * turn for d, x in last_forth[1].items()}
        back = {
            d: diagonals.repeated(x, len(turn)) * np.roll(turn.conj(), -d)
            for d, x in first_back[1].items()
        }
        return [(last_forth[0], forth, last_forth[2]), (first_back[0], back, first_back[2])]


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


def _times(matrix: Diagonals, factor: float) -> Diagonals:
    return {d: x * factor for d, x in matrix.items()}
