"""The options of a bootstrap, and the rotation keys that follow from them."""

from functools import lru_cache
from typing import NamedTuple

from ...params import Parameters
from ...params.access import top_level
from ...params.bootstrapping import COEFF_TO_SLOT_LEVELS, SLOT_TO_COEFF_LEVELS
from ..bsgs import BsgsPlan
from . import dft

# Side by side, plaintexts round worse. With this many times the slots needed, that does not show.
_SPARE = 8
_LAYERS_FORTH, _LAYERS_BACK = 4, 5  # of butterflies, in one merged matrix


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
        return variant._replace(merged=passes == 1 and variant.has_spare_slots(params))

    def has_spare_slots(self, params: Parameters) -> bool:
        return not self.slim and self.slots * _SPARE <= params.slots

    @property
    def counts(self) -> tuple[int, int]:
        """The matrices of CoeffToSlot and of SlotToCoeff."""
        if not self.merged:
            return COEFF_TO_SLOT_LEVELS, SLOT_TO_COEFF_LEVELS
        layers = max(self.slots.bit_length() - 1, 1)
        return -(-layers // _LAYERS_FORTH), -(-layers // _LAYERS_BACK)

    def key_levels(self, params: Parameters) -> list[int]:
        """Of the keys for each matrix of CoeffToSlot, and then of SlotToCoeff."""
        forth, back = self.counts
        raised = len(params.levels) - 1
        lower = SLOT_TO_COEFF_LEVELS if self.slim else top_level(params)
        return [*range(raised, raised - forth, -1), *range(lower, lower - back, -1)]

    def trace_steps(self, params: Parameters) -> list[int]:
        """SubSum: x += rot(x) for each step clears the coefficients that a sparse message lacks."""
        return [1 << bits for bits in range(self.slots.bit_length() - 1, params.log_n - 1)]

    def trace_shortcuts(self, params: Parameters) -> list[int]:
        """With a key for the sum of two steps as well, they share a ModUp."""
        steps = self.trace_steps(params) if self.merged and not self.few_keys else []
        return [3 * step for step in steps[:-1:2]]

    def rotation_steps(self, params: Parameters) -> dict[int, int]:
        """Each, with the highest level at which it is taken."""
        return dict(_steps(params, self._replace(level=None, bits=None)))


@lru_cache(maxsize=128)
def _steps(params: Parameters, variant: Variant) -> dict[int, int]:
    (forth, back), hoisted = variant.counts, not variant.few_keys
    matrices = *dft.coeff_to_slot(variant.slots, forth), *dft.slot_to_coeff(variant.slots, back)
    trace = variant.trace_steps(params) + variant.trace_shortcuts(params)
    needs = [(len(params.levels) - 1, step) for step in trace]
    for level, matrix in zip(variant.key_levels(params), matrices, strict=True):
        needs += [(level, step) for step in BsgsPlan.cheapest(matrix, hoisted).steps(hoisted)]
    return {step: level for level, step in sorted(needs)}
