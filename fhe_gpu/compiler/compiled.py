"""The compiler's result, and its price."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ..circuits.approximation import require_precision_for_signs
from ..params import Parameters
from . import costs
from .accuracy import Trail
from .bootstraps import Prices, cheapest
from .lowering import Lowered
from .schedule import Schedule, scheduled, with_bootstraps


class Compiled:
    """A circuit with its parameters, the checkpoints that bootstrap, and its outputs' levels.

    Raises:
        DepthError: they do not fit together.
    """

    def __init__(
        self,
        lowered: Lowered,
        params: Parameters,
        checkpoints: Sequence[int],
        output_levels: Sequence[int],
    ) -> None:
        self.circuit, self.inputs, self.outputs, self.trail = lowered
        self.params, self.checkpoints, self.output_levels = params, checkpoints, output_levels
        if self.circuit.steep:
            require_precision_for_signs(self.circuit.steep, params)
        circuit = with_bootstraps(self.circuit, checkpoints, one_size=True)
        self.schedule: Schedule = scheduled(circuit, output_levels, params.depth)

    def __getstate__(self) -> dict[str, Any]:
        """The trail refers to the graph, which only the compiler needs."""
        return self.__dict__ | {"trail": Trail({}, {}, {})}

    @classmethod
    def cheapest(cls, lowered: Lowered, params: Parameters, levels: Sequence[int]) -> "Compiled":
        """With bootstraps where they give the least time, if the parameters have any."""
        if not params.bootstrap:
            return cls(lowered, params, (), levels)
        inputs = [params.depth] * len(lowered.inputs)
        choice = cheapest(lowered.circuit, inputs, levels, params.depth, Prices.modelled(params))
        return cls(lowered, params, choice.checkpoints, levels)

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
