"""From the graph to a circuit: each node becomes operations on vectors."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..accuracy import Trail
from ..circuit import Builder, Circuit, Claim
from ..graph import Node, walk
from ..placement import Placement
from ..ports import Port
from . import algebra, calls, moving, multiplexing, products, ramps, sorting, sums
from .inner_products import inner_products
from .packed import Packed

_READ_MASKS = "affine", "polynomial", "multiply", "within", "calibrated", "approximation", "view"
_NAMES = {"times": "multiply", "plus": "add", "within": "bootstraps and alarms"}


class Lowered(NamedTuple):
    circuit: Circuit
    inputs: list[Port]
    outputs: list[Port]
    trail: Trail = Trail({}, {}, {})


class Lowering:
    """Of one graph, whose inputs are declared first.

    Args:
        what: names an eager operation. Without it the circuit is for a program.
        method: for products of two encrypted matrices.
        may_widen: whether the keys will serve a bootstrap of all the slots.
    """

    def __init__(
        self,
        capacity: int,
        what: str = "",
        method: str = products.METHODS[0],
        may_widen: Callable[[], bool] = lambda: True,
    ) -> None:
        self.builder, self._what, self._method = Builder(capacity), what, method
        self._may_widen = may_widen
        self.values: dict[Node, Any] = {}
        self._ports: list[Port] = []
        self._slots, self._levels, self._owners = (
            dict[Node, int](),
            dict[Node, int](),
            dict[int, Node](),
        )

    def input(self, node: Node, placement: Placement, clean: bool, depth: int = 0) -> Packed:
        """``depth`` tells which operands have fewer levels left than others."""
        data = self.builder.input(placement.vectors, placement.slots, node.is_complex, depth)
        x = self.values[node] = Packed(data, placement, clean, node.interval)
        self._ports.append(Port(placement, node.is_complex, x.clean))
        self._slots[node] = placement.slots
        return x

    def run(self, outputs: Sequence[Node]) -> list[Packed]:
        for node in walk(outputs):
            if node not in self.values:
                self.builder.layer = node.layer or self._what or _NAMES.get(node.op, node.op)
                first = len(self.builder.steps)
                y = self.values[node] = self._lowered(node)
                steps = self.builder.steps[first:]
                self._owners |= {id(s.detail): node for s in steps if s.op == "checkpoint"}
                self._levels[node] = sum(step.levels for step in steps)
                own = y.placement.slots if isinstance(y, Packed) else 1
                self._slots[node] = max([own, *(step.slots for step in steps)])
        return [self.values[node] for node in outputs]

    def finish(self, outputs: Sequence[Packed]) -> Lowered:
        ports = [Port(y.placement, y.data.step.is_complex, y.clean) for y in outputs]
        circuit = self.builder.finish([y.data for y in outputs])
        steps = ((i, self._owners.get(id(step.detail))) for i, step in enumerate(circuit.steps))
        trail = Trail(self._slots, self._levels, {i: node for i, node in steps if node})
        return Lowered(circuit, self._ports, ports, trail)

    def _lowered(self, node: Node) -> Any:
        operands = [self.values[x] for x in node.operands]
        if node.op == "result":
            return operands[0][node.detail]
        if node.op not in _READ_MASKS:
            operands = [_strided(x) for x in operands]
        if node.op == "call":
            return calls.inlined(operands, node.detail)
        y = self._result(node, *operands)
        if y.interval != node.interval:
            y = replace(y, interval=node.interval)
        if node.op == "within":
            y.ready()  # a stated interval makes a bootstrap precise
        if node.op in ("within", "watch") and node.detail.what and not node.is_complex:
            y.watch(node.detail.what, node.detail.range.low, node.detail.range.high)
        return y

    def _result(self, node: Node, x: Packed, *others: Packed) -> Packed:
        detail, shape = node.detail, node.shape
        match node.op:
            case "add":
                return algebra.add(x, *others)
            case "multiply" if ramps.fits(node, x, others[0]):
                return ramps.times_sign(x, others[0])
            case "multiply":
                return algebra.multiply(x, others[0], detail or 1)
            case "plus":
                return algebra.beside_plain(x, detail).plus_plain(detail)
            case "times":
                return algebra.beside_plain(x, detail).times_plain(detail)
            case "rearrange" | "reshape":
                return moving.rearranged(x, detail, shape)
            case "sum":
                return sums.summed(x, *detail)
            case "product":
                return algebra.product(x, detail)
            case "variance":
                return algebra.variance(x, *detail)
            case "concatenate":
                return algebra.concatenate([x, *others], detail[1], detail[0], shape)
            case "matmul" if others:
                return products.times_encrypted(x, others[0], shape, self._method)
            case "matmul":
                return products.times_plain(x, detail[0], detail[1], shape, not self._what)
            case "affine":
                return multiplexing.affine([x, *others], detail, shape)
            case "polynomial":
                return x.composed(detail)
            case "inner products":
                return inner_products([x, *others], detail)
            case "sort":
                return sorting.sort(x, detail[0], detail[1], self._may_widen)
            case "within" | "watch":
                return replace(x, interval=node.interval)
            case "calibrated":
                return replace(x, data=x.data.then("expect", Claim(node.layer, x.placement)))
            case "view":
                data = x.data if detail.picks is None else x.data.take(detail.picks)
                return Packed(data, detail.placement, x.clean and detail.clean, x.interval, x.tame)
            case "shifted products":
                return products.shifted(x, others[0], detail)
            case "copy":
                return x.cleaned()
            case "conjugate":
                return replace(x, data=x.data.then("conjugate"))
            case "real":
                return replace(x, data=x.ready().then("real"))
            case "approximation":
                return x
        raise AssertionError(node.op)


def _strided(x: Packed) -> Packed:
    if not x.placement.masks:
        return x
    return moving.placed(x, Placement.fresh(x.placement.shape, x.capacity))


def lower(
    inputs: Mapping[Node, Placement],
    outputs: Sequence[Node],
    capacity: int,
    method: str = products.METHODS[0],
    clean: bool = True,
    laid_out: Collection[Node] = (),
) -> Lowered:
    """For a program. The inputs that are ``laid_out`` by the client are always clean."""
    lowering = Lowering(capacity, method=method)
    for node, placement in inputs.items():
        x = lowering.input(node, placement, clean or node in laid_out)
        x.tame = node.interval.radius <= 1 and node in laid_out
    return lowering.finish(lowering.run(outputs))
