"""Runs the graph of one operation on arrays as they are: their places and levels are given."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ..circuits.approximation import require_precision_for_signs
from ..compiler import graph
from ..compiler.bootstraps import Prices, cheapest, levels_of
from ..compiler.circuit import Circuit
from ..compiler.graph import Node, Port
from ..compiler.interval import Interval
from ..compiler.lowering import Lowering
from ..compiler.placement import Placement, Shape
from ..compiler.schedule import Schedule, highest_levels, scheduled, with_bootstraps
from ..params import Parameters

UNBOUNDED = 10**6  # the level of an array that has no parameters yet

_SMALL = 1 << 18  # elements


class Host(Protocol):
    """A context's machine, or a rehearsal that only notes what one would need."""

    capacity: int  # the most slots of a vector
    device: str
    operations: dict[Hashable, Any]  # that were compiled lately

    @property
    def params(self) -> Parameters | None: ...

    def require_levels(self, what: str, needed: int, level: int) -> None: ...

    def run(self, schedule: Schedule, inputs: Sequence[Any], what: str) -> list[Any]: ...


@dataclass(eq=False)
class Held:
    """An array's ciphertexts, with what is publicly known of them."""

    machine: Host
    data: Any
    placement: Placement
    clean: bool
    interval: Interval
    refreshed: Any = field(default=None, init=False)  # the same, after an operation's bootstrap

    def __post_init__(self) -> None:
        self.clean = self.clean or self.placement.is_full

    @property
    def shape(self) -> Shape:
        return self.placement.shape

    @property
    def is_complex(self) -> bool:
        return bool(self.data.dtype.kind == "c")

    @property
    def facts(self) -> Hashable:
        """All that compiling an operation depends on."""
        levels = self.data.level, None if self.refreshed is None else self.refreshed.level
        return self.placement, self.clean, self.interval, self.is_complex, levels

    def node(self) -> Node:
        return graph.input_of(self.shape, self.is_complex, self.interval)


class Operation(NamedTuple):
    """Compiled for arrays with certain facts and levels."""

    what: str
    schedule: Schedule  # its outputs are the results, and then the operands if it bootstraps
    results: Sequence[Port]
    from_refreshed: bool

    def __call__(self, inputs: Sequence[Held]) -> list[Held]:
        machine = inputs[0].machine
        found = machine.run(self.schedule, _data(inputs, self.from_refreshed), self.what)
        for x, fresh in zip(inputs, found[len(self.results) :], strict=False):
            x.refreshed = fresh if fresh.level > x.data.level else x.refreshed
        return [
            Held(machine, y, port.placement, port.clean, port.interval)
            for y, port in zip(found, self.results, strict=False)
        ]

    @property
    def is_small(self) -> bool:
        """Whether it is worth its memory to keep it."""
        maps = (step.detail for step in self.schedule.circuit.steps if step.op == "linear")
        return all(max(each.source.size, each.target.size) <= _SMALL for each in maps)


def _data(inputs: Iterable[Held], refreshed: bool) -> list[Any]:
    return [x.refreshed if refreshed and x.refreshed is not None else x.data for x in inputs]


def compiled(what: str, inputs: Mapping[Held, Node], outputs: Sequence[Node]) -> Operation:
    """Where arrays can bootstrap, results keep a level for the next bootstrap's own use."""
    machine = next(iter(inputs)).machine
    params, lowering = machine.params, Lowering(machine.capacity, what)
    for x, node in inputs.items():
        lowering.input(node, x.placement, x.clean, -x.data.level)
    circuit, _, ports = lowering.finish(lowering.run(outputs))
    if circuit.steep:
        require_precision_for_signs(circuit.steep, params)
    depth, depths = params.depth if params else UNBOUNDED, circuit.depths()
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
    schedule = scheduled(circuit, [highest[i] for i in circuit.outputs], max(depth, *levels))
    return Operation(what, schedule, ports, is_short)


def _suffice(circuit: Circuit, inputs: Sequence[int], wanted: Sequence[int]) -> bool:
    levels = levels_of(circuit, inputs, {})
    return all(levels[i] >= level for i, level in zip(circuit.outputs, wanted, strict=True))


def _latest(circuit: Circuit, chosen: Sequence[int], inputs: Iterable[Held]) -> list[int]:
    """For each input, its last bootstrap that rests on no more than was known of it before."""
    steps, latest = circuit.steps, circuit.inputs
    known = [(x.interval, x.placement) for x in inputs]
    for i in chosen:
        origin = i
        while steps[origin].op in ("checkpoint", "expect"):
            (origin,) = steps[origin].sources
        if steps[origin].op == "input" and steps[i].detail[:2] == known[steps[origin].detail]:
            latest[steps[origin].detail] = i
    return latest
