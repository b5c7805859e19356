"""Runs the graph of one operation on arrays as they are: their places and levels are given."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..circuits.approximation import require_precision_for_signs
from ..compiler.accuracy import Accuracy, Error, ranges_of, reach
from ..compiler.bootstraps import Prices, cheapest, levels_of
from ..compiler.circuit import Circuit
from ..compiler.costs import bootstrap_variant
from ..compiler.fitting import fitted
from ..compiler.flooding import with_noise
from ..compiler.graph import Node, walk
from ..compiler.lowering import Lowering
from ..compiler.ports import Port
from ..compiler.ranges import Range
from ..compiler.scaling import Scaled, scaled
from ..compiler.schedule import Schedule, highest_levels, scheduled, with_bootstraps
from ..params import Parameters
from .held import UNBOUNDED, Held, alarms_of

_SMALL = 1 << 18  # elements
_MANY_BOOTSTRAPS = 8


class Result(NamedTuple):
    port: Port
    private: Range | None
    size: float  # that its level must hold, or 0 if an operand's had to hold as much


class Operation(NamedTuple):
    """Compiled for arrays with certain facts and levels."""

    what: str
    schedule: Schedule  # its outputs are the results, and then the operands if it bootstraps
    results: Sequence[Result]
    from_refreshed: bool

    def __call__(self, inputs: Sequence[Held]) -> list[Held]:
        machine = inputs[0].machine
        found, new = machine.run(self.schedule, _data(inputs, self.from_refreshed), self.what)
        for x, fresh in zip(inputs, found[len(self.results) :], strict=False):
            x.refreshed = fresh if fresh.level > x.data.level else x.refreshed
        alarms, arrays = alarms_of(inputs, new), []
        for y, (port, private, size) in zip(found, self.results, strict=False):
            machine.require_room(self.what, size, y.level)
            arrays.append(Held(machine, y, port, alarms, private))
        return arrays

    @property
    def is_small(self) -> bool:
        """Whether it is worth its memory to keep it."""
        maps = (step.detail for step in self.schedule.circuit.steps if step.op == "linear")
        return all(max(each.source.size, each.target.size) <= _SMALL for each in maps)


def _data(inputs: Iterable[Held], refreshed: bool) -> list[Any]:
    return [x.refreshed if refreshed and x.refreshed is not None else x.data for x in inputs]


def compiled(what: str, inputs: Mapping[Held, Node], outputs: Sequence[Node]) -> Operation:
    machine = next(iter(inputs)).machine
    params = machine.params
    lowering = Lowering(machine.capacity, what, may_widen=machine.bootstraps_all_slots)
    stored = {x: x.port.stored_input() for x in inputs}
    for x, node in stored.items():
        lowering.input(node, x.placement, x.port.clean, -x.data.level)
    operands = {inputs[x]: Scaled(node, *x.port.scale) for x, node in stored.items()}
    results = scaled(operands, outputs, machine.setting.generous)
    nodes = [y.node for y in results]
    circuit, _, ports, trail = lowering.finish(lowering.run(nodes))
    schedule, chosen, from_refreshed = _scheduled(what, circuit, list(inputs))

    private = {node: x.private for x, node in stored.items() if x.private}
    errors: Mapping[Node, Error | None] = {}
    if params:
        given = {node: x.port.error for x, node in stored.items()}
        if from_refreshed:
            given |= {stored[x]: _after_a_bootstrap(x) for x in inputs if x.refreshed is not None}
        accuracy = Accuracy(params, nodes, trail, given, private, chosen)
        errors, ranges = accuracy.errors, accuracy.ranges
        ports = with_noise(params, circuit, [x.port for x in inputs], ports)
    else:
        ranges = ranges_of(nodes, private)
    described = []
    for i, port, y, value in zip(schedule.circuit.outputs, ports, results, outputs, strict=False):
        known, step = ranges[y.node], schedule.circuit.steps[i]
        error, size = errors.get(y.node), reach(known) if known.hull.is_finite else 0.0
        if (
            params
            and step.op != "bootstrap"
            and size > params.max_value(schedule.levels[i] - step.levels)
        ):
            error = Error(math.inf)
        port = port.reading(value.range, y.scale, y.size, error)
        is_new = any(node.op not in ("input", "rearrange", "within") for node in walk([y.node]))
        described.append(Result(port, known if private else None, size * is_new))
    return Operation(what, schedule, described, from_refreshed)


def _after_a_bootstrap(x: Held) -> Error | None:
    error, more = x.port.error, x.machine.setting.noise * max(x.port.interval.radius, 1)
    return error and error._replace(bias=error.bias + more)


def _scheduled(
    what: str, circuit: Circuit, inputs: Sequence[Held]
) -> tuple[Schedule, tuple[int, ...], bool]:
    """Where arrays can bootstrap, results keep a level for the next bootstrap's own use."""
    machine, depths = inputs[0].machine, circuit.depths()
    params = machine.params
    if circuit.steep:
        require_precision_for_signs(circuit.steep, params)
    depth = params.depth if params else UNBOUNDED
    wanted = [int(bool(params and params.bootstrap and depths[i])) for i in circuit.outputs]
    is_short = not _suffice(circuit, [x.data.level for x in inputs], wanted)
    levels, chosen = [x.level for x in _data(inputs, is_short)], tuple[int, ...]()
    if is_short and not (params and params.bootstrap):
        needs = scheduled(with_bootstraps(circuit, (), False), wanted, UNBOUNDED).input_levels
        for needed, level in zip(needs, levels, strict=True):
            machine.require_levels(what, needed, level)
    elif params and is_short and not _suffice(circuit, levels, wanted):
        chosen = cheapest(circuit, levels, wanted, depth, Prices.modelled(params), True).checkpoints
        circuit = circuit._replace(outputs=(*circuit.outputs, *_latest(circuit, chosen, inputs)))
    circuit = with_bootstraps(circuit, chosen, one_size=False)
    highest = highest_levels(circuit, levels, depth)
    outputs = [highest[i] for i in circuit.outputs]
    schedule = scheduled(circuit, outputs, max(depth, *levels))
    if params and _are_worth_fitting(schedule, params):
        schedule = fitted(schedule, params, dict(zip(circuit.outputs, outputs, strict=True)), None)
    return schedule, chosen, is_short


def _are_worth_fitting(schedule: Schedule, params: Parameters) -> bool:
    """A context keeps each kind's tables, so only many bootstraps of few slots get their own."""
    sizes = [step.detail.kind.slots for step in schedule.bootstraps]
    return len(sizes) >= _MANY_BOOTSTRAPS and bootstrap_variant(params, max(sizes)).merged


def _suffice(circuit: Circuit, inputs: Sequence[int], wanted: Sequence[int]) -> bool:
    levels = levels_of(circuit, inputs, {})
    return all(levels[i] >= level for i, level in zip(circuit.outputs, wanted, strict=True))


def _latest(circuit: Circuit, chosen: Sequence[int], inputs: Iterable[Held]) -> list[int]:
    """For each input, its last bootstrap that rests on no more than was known of it before."""
    steps, latest = circuit.steps, circuit.inputs
    known = [(x.port.interval, x.placement) for x in inputs]
    for i in chosen:
        origin = i
        while steps[origin].op == "checkpoint":
            (origin,) = steps[origin].sources
        if steps[origin].op == "input" and steps[i].detail[:2] == known[steps[origin].detail]:
            latest[steps[origin].detail] = i
    return latest
