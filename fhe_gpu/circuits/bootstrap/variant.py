"""The options of a bootstrap, and the rotation keys that follow from them."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from ...params import Parameters
from ...params.access import top_level
from ...params.bootstrapping import COEFF_TO_SLOT_LEVELS, SLOT_TO_COEFF_LEVELS
from ..bsgs import BsgsPlan
from ..diagonals import Diagonals
from . import dft

# Side by side, plaintexts round worse. With this many times the slots needed, that does not show.
_SPARE = 8
_LAYERS_FORTH, _LAYERS_BACK = 4, 5  # of butterflies, in one merged matrix
_MOST_AGGREGATED = 5


class Variant(NamedTuple):
    """The options of ``Bootstrapper`` that its tables depend on.

    ``level`` and ``bits`` do not change its keys.
    """

    slots: int
    slim: bool = False
    zero_mean: bool = False
    few_keys: bool = False
    level: int | None = None
    bits: int | None = None
    merged: bool = False  # its transforms have only as many matrices as so few slots need
    aggregated: int = 0  # the layers, of CoeffToSlot and then of the trace, that ModRaise takes

    @classmethod
    def fastest(
        cls,
        params: Parameters,
        passes: int,
        slots: int,
        flags: tuple[bool, bool, bool] = (False, False, False),
        level: int | None = None,
        bits: int | None = None,
    ) -> "Variant":
        """A second pass needs the whole of the parameters' own chain."""
        variant = cls(slots, *flags, level, bits)
        if passes > 1:
            return variant
        layers = 0 if variant.few_keys else min(_MOST_AGGREGATED, params.log_n // 3)
        return variant._replace(merged=variant.has_spare_slots(params), aggregated=layers)

    @property
    def earlier(self) -> list["Variant"]:
        """Slower forms, for which a stored key set may have been made."""
        return [self._replace(aggregated=0), self._replace(aggregated=0, merged=False)]

    def for_keys(
        self, params: Parameters, serve: Callable[[dict[int, int]], bool]
    ) -> "Variant | None":
        """The fastest form, of this and the earlier ones, whose steps the keys serve."""
        return next((x for x in (self, *self.earlier) if serve(x.rotation_steps(params))), None)

    def has_spare_slots(self, params: Parameters) -> bool:
        return not self.slim and self.slots * _SPARE <= params.slots

    @property
    def counts(self) -> tuple[int, int]:
        """The matrices of CoeffToSlot and of SlotToCoeff."""
        if not self.merged:
            return COEFF_TO_SLOT_LEVELS, SLOT_TO_COEFF_LEVELS
        layers = max(self.slots.bit_length() - 1, 1)
        forth = -(-layers // _LAYERS_FORTH)
        if self.aggregated:  # side by side, a lone matrix must also take a step of the trace
            forth = (
                1 + -(-(layers - self.aggregated) // _LAYERS_FORTH) + (layers == self.aggregated)
            )
        return max(forth, 1), -(-layers // _LAYERS_BACK)

    def coeff_to_slot(self) -> list[Diagonals]:
        return dft.coeff_to_slot(self.slots, self.counts[0], self.aggregated)

    def with_trace(self, params: Parameters, matrix: Diagonals) -> Diagonals:
        """The first matrix, times the steps of the trace that it has room for."""
        starts = range(0, self._span(params), self.slots)
        return {start + d: diagonal for start in starts for d, diagonal in matrix.items()}

    def _span(self, params: Parameters) -> int:
        return max(min(1 << self.aggregated, params.slots), self.slots)

    def key_levels(self, params: Parameters) -> list[int]:
        """Of the keys for each matrix of CoeffToSlot, and then of SlotToCoeff."""
        forth, back = self.counts
        raised = len(params.levels) - 1
        lower = SLOT_TO_COEFF_LEVELS if self.slim else top_level(params)
        return [*range(raised, raised - forth, -1), *range(lower, lower - back, -1)]

    def trace_steps(self, params: Parameters) -> list[int]:
        """SubSum: x += rot(x) for each step clears the coefficients that a sparse message lacks."""
        first = self._span(params)
        return [1 << bits for bits in range(first.bit_length() - 1, params.log_n - 1)]

    def highest_steps(self, params: Parameters) -> list[int]:
        """Those that make up the aggregated matrix's offsets, and the trace's."""
        first = max(self.slots >> self.aggregated, 1)
        return [1 << bits for bits in range(first.bit_length() - 1, params.log_n - 1)]

    def trace_shortcuts(self, params: Parameters) -> list[int]:
        """With a key for the sum of two steps as well, they share a ModUp."""
        steps = self.trace_steps(params) if self.merged and not self.few_keys else []
        return [3 * step for step in steps[:-1:2]]

    def rotation_steps(self, params: Parameters) -> dict[int, int]:
        """Each, with the highest level at which it is taken."""
        return dict(_steps(params, self._replace(level=None, bits=None)))


@lru_cache(maxsize=128)
def _steps(params: Parameters, variant: Variant) -> dict[int, int]:
    matrices = *variant.coeff_to_slot(), *dft.slot_to_coeff(variant.slots, variant.counts[1])
    leveled, hoisted = (
        list(zip(variant.key_levels(params), matrices, strict=True)),
        not variant.few_keys,
    )
    highest = variant.highest_steps(params) + variant.trace_shortcuts(params)
    needs = [(len(params.levels) - 1, step) for step in highest]
    for level, matrix in leveled[bool(variant.aggregated) :]:
        needs += [(level, step) for step in BsgsPlan.cheapest(matrix, hoisted).steps(hoisted)]
    return {step: level for level, step in sorted(needs)}
