"""The compiler's result, and its price."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from ..circuits.approximation import require_precision_for_signs
from ..circuits.bootstrap.chain import chain_of, highest_level
from ..circuits.bootstrap.variant import Variant
from ..errors import DepthError
from ..params import Parameters
from . import costs
from .accuracy import Trail, bootstrap_passes
from .bootstraps import Prices, cheapest
from .costs import bootstrap_variant
from .fitting import fitted
from .lowering import Lowered
from .schedule import Schedule, scheduled, with_bootstraps


class Compiled:
    """A circuit with its parameters, the checkpoints that bootstrap, and its outputs' levels.

    Args:
        slim: the order of all its bootstraps.
        bits: that bootstraps of large tensors keep. By default, all that they can.
        few_slots: vectors with no more get bootstraps of this size, and not of the largest.

    Raises:
        DepthError: they do not fit together.
    """

    def __init__(
        self,
        lowered: Lowered,
        params: Parameters,
        checkpoints: Sequence[int],
        output_levels: Sequence[int],
        slim: bool = False,
        bits: int | None = None,
        few_slots: int = 0,
    ) -> None:
        self.circuit, self.inputs, self.outputs, self.trail = lowered
        self.params, self.checkpoints, self.output_levels = params, checkpoints, output_levels
        self.slim, self.bits, self.few_slots = slim, bits, few_slots
        if self.circuit.steep:
            require_precision_for_signs(self.circuit.steep, params)
        start, end = _span(params, slim)
        circuit = with_bootstraps(self.circuit, checkpoints, True, start, few_slots)
        schedule = scheduled(circuit, output_levels, end)
        outputs = dict(zip(circuit.outputs, output_levels, strict=True))
        self.schedule: Schedule = fitted(schedule, params, outputs, bits)

    def __getstate__(self) -> dict[str, Any]:
        """The trail refers to the graph, which only the compiler needs."""
        return self.__dict__ | {"trail": Trail({}, {}, {})}

    @property
    def lowered(self) -> Lowered:
        return Lowered(self.circuit, self.inputs, self.outputs, self.trail)

    @property
    def bootstrap_slots(self) -> int:
        return max((self.circuit.steps[i].slots for i in self.checkpoints), default=0)

    @classmethod
    def cheapest(
        cls,
        lowered: Lowered,
        params: Parameters,
        levels: Sequence[int],
        slim: bool = False,
        from_the_top: bool = False,
    ) -> "Compiled":
        """With bootstraps where they give the least time, if the parameters have any.

        Args:
            from_the_top: inputs may start as high as a slim bootstrap ends, above the depth.
        """
        if not params.bootstrap:
            return cls(lowered, params, (), levels)
        shares = costs.bootstrap_shares(params, slim) if bootstrap_passes(params) == 1 else None
        start, end = _span(params, slim)
        inputs = [end if from_the_top else params.depth] * len(lowered.inputs)
        prices = Prices.modelled(params, shares)
        choice = cheapest(lowered.circuit, inputs, levels, end, prices, start=start)
        found = cls(lowered, params, choice.checkpoints, levels, slim and bool(choice.checkpoints))
        if found.slim and not may_be_slim(params, found.bootstrap_slots):
            return cls.cheapest(lowered, params, levels)
        return found

    def or_slim(self) -> "Compiled":
        """Slim bootstraps are faster, but the work between them is at higher levels."""
        if self.checkpoints and may_be_slim(self.params, self.bootstrap_slots):
            with suppress(DepthError):
                other = self.cheapest(self.lowered, self.params, self.output_levels, True)
                return min(self, other, key=lambda each: each.estimate)
        return self

    def can_spare(self, bits: int) -> bool:
        """Whether it has bootstraps that keep more than so many, and could keep fewer."""
        if not self.checkpoints:
            return False
        return chain_of(self.params, Variant(self.bootstrap_slots, self.slim)).error < 2.0**-bits

    def with_bootstraps_of(self, bits: int | None, few_slots: int) -> "Compiled":
        placed = self.params, self.checkpoints, self.output_levels, self.slim
        return Compiled(self.lowered, *placed, bits, few_slots)

    @cached_property
    def estimate(self) -> float:
        """Of its seconds."""
        steps = zip(self.schedule.circuit.steps, self.schedule.levels, strict=True)
        return sum(costs.estimated_seconds(self.params, *step) for step in steps)

    @property
    def message_bytes(self) -> int:
        """Of its inputs and outputs."""
        circuit, params = self.schedule.circuit, self.params
        steps, ends = circuit.steps, (*circuit.inputs, *circuit.outputs)
        levels = zip(ends, (*self.schedule.input_levels, *self.output_levels), strict=True)
        return sum(
            steps[i].vectors * params.limbs(level) * 8 << params.log_n for i, level in levels
        )


def may_be_slim(params: Parameters, slots: int) -> bool:
    """With the keys of the usual order."""
    return bootstrap_passes(params) == 1 and not bootstrap_variant(params, slots).merged


def _span(params: Parameters, slim: bool) -> tuple[int, int]:
    """The level at which a bootstrap starts, and the highest at which it can end."""
    end = highest_level(params, slim)
    start = chain_of(params, Variant(params.slots, slim, level=end)).path.start if slim else 0
    return start, end
