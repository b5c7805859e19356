"""A circuit with its bootstraps in place, and the level of every step."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import DepthError
from .bootstraps import bound_of, groups_with, level_before, levels_of
from .circuit import Bootstrap, Builder, Circuit, Constant, Kind, Step, Wire, concatenated

# These leave their operand at whatever level it has.
KEEPING_LEVELS = "expect", "resize", "take", "watch"

_LARGE = 64  # a tensor has at least the largest one's elements over this


class Schedule(NamedTuple):
    """It has no checkpoints."""

    circuit: Circuit
    levels: list[int]  # at which each step takes its operands; an input's own

    @property
    def input_levels(self) -> list[int]:
        return [self.levels[i] for i in self.circuit.inputs]

    @property
    def bootstraps(self) -> list[Step]:
        return [step for step in self.circuit.steps if step.op == "bootstrap"]


def with_bootstraps(
    circuit: Circuit, chosen: Collection[int], one_size: bool, start: int = 0, few_slots: int = 0
) -> Circuit:
    """Each at the highest level and the most bits.

    Args:
        one_size: gives all the same slots, which saves keys and tables.
        start: the level at which they start, which is above 0 if they are slim.
        few_slots: a second size, for the vectors that it holds.
    """
    steps, builder, wires = circuit.steps, Builder(0), list[Wire]()
    widest, pending = max((steps[i].slots for i in chosen), default=0), list[int]()
    largest = max((_elements(steps[i]) for i in chosen), default=0)
    chosen, following = set(chosen), dict(zip(sorted(chosen), sorted(chosen)[1:], strict=False))
    for i, step in enumerate(steps):
        operands, builder.layer = [wires[j] for j in step.sources], step.layer
        if step.op == "input":
            wires.append(builder.input(step.vectors, step.slots, step.is_complex))
        elif step.op != "checkpoint":
            wires.append(builder.add(step.op, operands, step.detail))
        else:
            wires.append(operands[0])
            pending += [i] * (i in chosen)
        if pending[-1:] == [i] and not (
            len(pending) == 1 and i in following and groups_with(steps, i, following[i])
        ):
            is_large = all(_LARGE * _elements(steps[j]) >= largest for j in pending)
            slots = few_slots if step.slots <= few_slots else widest if one_size else step.slots
            bare = Bootstrap(1, start, Kind(slots, start > 0), is_large)
            fresh = _bootstrapped([wires[j] for j in pending], [steps[j] for j in pending], bare)
            for j, wire in zip(pending, fresh, strict=True):
                wires[j] = wire
            pending = []
    builder.steep = circuit.steep
    return builder.finish([wires[i] for i in circuit.outputs])


def _elements(checkpoint: Step) -> int:
    placement = checkpoint.detail.placement
    return int(placement.size if placement else checkpoint.vectors * checkpoint.slots)


def _bootstrapped(
    wires: Sequence[Wire], checkpoints: Sequence[Step], bare: Bootstrap
) -> list[Wire]:
    bound, level = bound_of(checkpoints[0]), level_before(checkpoints[0]) or 0
    batches, masked = [], checkpoints[0].detail.masked
    for x, step in zip(wires, checkpoints, strict=True):
        placement = step.detail.placement
        # One level both clears the other slots and divides.
        batches.append(
            x * Constant(placement, np.array(1 / bound), x.slots // placement.slots)
            if masked
            else x
        )
    detail = bare if masked else bare._replace(bound=bound, level=bare.level + level)
    fresh, parts, start = concatenated(batches).then("bootstrap", detail), [], 0
    for x in wires:
        parts.append(fresh[start : (start := start + len(x))] * (bound if masked else 1))
    return parts


def highest_levels(circuit: Circuit, inputs: Sequence[int], depth: int) -> list[int]:
    """Of each result of a circuit whose bootstraps are in place."""
    fresh = {i: depth for i, step in enumerate(circuit.steps) if step.op == "bootstrap"}
    return levels_of(circuit, inputs, fresh)


def scheduled(circuit: Circuit, outputs: Sequence[int], depth: int) -> Schedule:
    """Each step at the lowest level that leaves the outputs theirs, where it is fastest.

    Raises:
        DepthError: that is above the depth.
    """
    wanted, levels = [0] * len(circuit.steps), [0] * len(circuit.steps)
    for i, level in zip(circuit.outputs, outputs, strict=True):
        wanted[i] = max(wanted[i], level)
    for i, step in reversed(list(enumerate(circuit.steps))):
        levels[i] = step.detail.level if step.op == "bootstrap" else wanted[i] + step.levels
        if step.op in ("input", "bootstrap") and wanted[i] > depth:
            raise DepthError(
                f"the program needs {wanted[i]} levels at {step.layer!r}, but the parameters have "
                f"{depth}. Use a larger depth."
            )
        for j in step.sources:
            wanted[j] = max(wanted[j], levels[i])
    return Schedule(circuit, levels)
