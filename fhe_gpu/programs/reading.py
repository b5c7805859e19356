"""A program or its interface from a file, trusting nothing in it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..arrays.stored import read_interval, read_placement, read_port, read_shape
from ..backend import Array
from ..checks import between, flag, integer
from ..circuits.approximation import MOST_DEGREE
from ..circuits.bootstrap.chain import LEAST_BITS, MOST_BITS
from ..circuits.bsgs import BsgsPlan
from ..ckks.stored import MOST_ITEMS, MOST_KEYS
from ..ckks.stored_keys import with_masters
from ..compiler.bootstraps import level_before
from ..compiler.circuit import (
    Builder,
    Checkpoint,
    Circuit,
    Claim,
    Combination,
    Constant,
    Watch,
    Wire,
    step_of,
)
from ..compiler.compiled import Compiled, may_be_slim
from ..compiler.contraction import MOST_AXES, Contraction, Weight
from ..compiler.lowering import Lowered
from ..compiler.lowering.moving import MANY_DIAGONALS
from ..compiler.placement import Placement, Shape
from ..compiler.ports import Port
from ..compiler.slot_map import SlotMap
from ..errors import FormatError
from ..files.pools import ReadPools
from ..frames.forms import read_forms
from ..frames.stored import read_labelled
from ..params import Parameters
from ..params.access import top_level
from ..tables import printable
from .interface import Argument, Interface, Signature, signature_of
from .preparation import Preparation
from .program import Network, Plan, Program
from .saving import Output

MOST_PRODUCTS = 1 << 36  # of one contraction

_MOST_ARGUMENTS = 1 << 12
_MOST_VALUES, _VALUES_PER_WEIGHT = 1 << 29, 16  # of all diagonals


def read_keys(listed: Any, params: Parameters) -> dict[int, int]:
    between("the number of keys", len(listed), 0, MOST_KEYS)
    top = len(params.levels) - 1
    return {between("a step", s, 1, params.slots): between("a level", n, 0, top) for s, n in listed}


def read_pack(pack: Any, params: Parameters) -> int:
    if between("pack", pack, 1, params.slots) & (pack - 1):
        raise ValueError("pack is no power of two")
    return int(pack)


def read_interface(described: dict[str, Any], params: Parameters, pools: ReadPools) -> Interface:
    between("the number of arguments", len(described["arguments"]), 1, _MOST_ARGUMENTS)
    arguments = [
        Argument(
            _text(name),
            read_port(port, params, pools),
            between("a level", level, 0, top_level(params)),
            None if ends is None else (pools.get(ends[0], "f"), pools.get(ends[1], "f")),
        )
        for name, port, level, ends in described["arguments"]
    ]
    signature = Signature(
        arguments,
        [read_shape(shape, MOST_ITEMS * params.slots) for shape in described["output_shapes"]],
        flag("batched", described["batched"]),
        read_pack(described["pack"], params),
        flag("by_name", described["by_name"]),
        read_forms(described.get("forms", ["tuple"]), len(arguments)),
        Preparation.read(described["preparation"], pools) if "preparation" in described else None,
    )
    shapes = [*(x.port.placement.shape for x in arguments), *signature.output_shapes]
    firsts, prepared = {shape[:1] for shape in shapes}, signature.preparation
    if (
        (firsts not in ({(1,)}, {(signature.pack,)}) if signature.batched else signature.pack > 1)
        or any(x.port.placement.slots * signature.turns > params.slots for x in arguments)
        or len({x.name for x in arguments}) < len(arguments)
        or (prepared and [x.shape for x in prepared.results] != shapes[: len(arguments)])
    ):
        raise ValueError("the arguments are malformed")
    keys = with_masters(read_keys(described["keys"], params), described, params)
    return Interface(params, keys, signature)


def check_diagonals(maps: Sequence[SlotMap]) -> None:
    """Of sparse matrices. One weight can take a whole diagonal, so no file's length bounds them."""
    weights = sum(each.terms[0].products for each in maps)
    values = sum(each.diagonal_count * each.widest * each.pack for each in maps)
    if values > (most := _MOST_VALUES + _VALUES_PER_WEIGHT * weights):
        raise FormatError(
            f"the network's {weights:,} weights spread to {values:,} values on their diagonals, "
            f"but a file's limit is {most:,}. Use smaller layers or a smaller pack."
        )


def read_program(described: dict[str, Any], interface: Interface, pools: ReadPools) -> Program:
    params, signature = interface.parameters, signature_of(interface)
    inputs = [argument.port for argument in signature.arguments]
    builder, wires, details = Builder(params.slots), list[Wire](), _Details(params, pools)
    for port in inputs:
        slots = port.placement.slots * signature.turns
        wires.append(builder.input(port.placement.vectors, slots, port.is_complex))
    for op, sources, layer, detail in described["steps"][len(inputs) :]:
        builder.layer = _text(layer)
        operands = [wires[between("a source", i, 0, len(wires) - 1)] for i in sources]
        between("the number of sources", len(operands), 1, MOST_ITEMS)
        wires.append(builder.add(op, operands, details.of(op, detail, operands[0])))
        between("a batch", len(wires[-1]), 1, MOST_ITEMS)
        between("the slots", wires[-1].slots, 1, params.slots)

    large = [s.detail for s in builder.steps if s.op == "linear" and s.detail.most > MANY_DIAGONALS]
    if any(len(each.terms) > 1 or each.terms[0].rows is None for each in large):
        raise ValueError(f"a block has more than {MANY_DIAGONALS} diagonals")
    check_diagonals(large)

    ends, ports, levels = [], list[Port](), []
    for (step, port, level), shape in zip(
        described["outputs"], signature.output_shapes, strict=True
    ):
        ends.append(between("an output", step, 0, len(wires) - 1))
        ports.append(read_port(port, params, pools))
        levels.append(between("a level", level, 0, params.depth))
        placement, wire = ports[-1].placement, wires[step]
        if (placement.shape, placement.vectors, placement.slots * signature.turns) != (
            shape,
            len(wire),
            wire.slots,
        ):
            raise ValueError("an output does not fit its step")
    chosen = [between("a bootstrap", i, 0, len(wires) - 1) for i in described["bootstraps"]]
    for step in (builder.steps[i] for i in chosen):
        if not params.bootstrap or step.op != "checkpoint" or level_before(step) is None:
            raise ValueError("a bootstrap is misplaced")
    circuit = Circuit(builder.steps, tuple(ends), _text(described["steep"]))
    slim, bits = flag("slim", described.get("slim", False)), described.get("bits")
    widest = max((circuit.steps[i].slots for i in chosen), default=0)
    if (few := between("few_slots", described.get("few_slots", 0), 0, widest)) & (few - 1):
        raise ValueError("few_slots is no power of two")
    if slim and not (chosen and may_be_slim(params, few or widest)):
        raise ValueError("the bootstraps cannot be slim")
    bits = None if bits is None else between("bits", bits, LEAST_BITS, MOST_BITS)
    compiled = Compiled(Lowered(circuit, inputs, ports), params, chosen, levels, slim, bits, few)
    if any(
        level > x.level
        for level, x in zip(compiled.schedule.input_levels, signature.arguments, strict=True)
    ):
        raise ValueError("an input's level is too low")
    structure = _structure(described["results"], signature.output_shapes)
    return (Network if signature.batched else Plan)(compiled, interface, structure)


class _Details:
    def __init__(self, params: Parameters, pools: ReadPools) -> None:
        self._params, self._pools = params, pools

    def of(self, op: str, detail: Any, operand: Wire) -> Any:
        params, get = self._params, self._pools.get
        match op:
            case "plus" | "times" if isinstance(detail, dict):
                placement, values = self._placement(detail["placement"]), get(detail["values"])
                np.broadcast_to(values, placement.shape)
                return Constant(placement, values, read_pack(detail["pack"], params))
            case "plus" | "times":
                return _number(detail)
            case "rotate" | "resize":
                return integer("a step", detail)
            case "take":
                return get(detail, "i").ravel()
            case "linear":
                return self._slot_map(detail)
            case "combine":
                return Combination(get(detail[0]), between("a batch", detail[1], 1, MOST_ITEMS))
            case "polynomial":
                coefficients = get(detail[1])
                between("a degree", len(coefficients), 1, 8 * (MOST_DEGREE + 1))
                return (Chebyshev if flag("a basis", detail[0]) else Polynomial)(coefficients)
            case "expect":
                layer, placement = detail
                return Claim(_text(layer), self._placement(placement, operand))
            case "watch":
                name, squarings, factor, shift = detail
                mapping = [] if factor is shift is None else [factor, shift]
                constants = [self.of("plus", dict(each), operand) for each in mapping]
                for constant in constants:
                    step_of("plus", [operand.step], constant)
                return Watch(
                    printable(_text(name)), between("squarings", squarings, 0, 16), *constants
                )
            case "checkpoint":
                interval, placement, masked = detail
                if flag("a mask", masked) or placement is not None:
                    placement = self._placement(placement, operand)
                return Checkpoint(read_interval(interval), placement, masked)
            case "bootstrap":
                raise ValueError("a bootstrap is misplaced")
        return None

    def _placement(self, described: Any, of: Wire | None = None) -> Placement:
        placement = read_placement(described, self._params)
        if of and (of.slots % placement.slots or len(of) % placement.vectors):
            raise ValueError("a placement does not fit its step")
        return placement

    def _slot_map(self, described: dict[str, Any]) -> SlotMap:
        source, target = (self._placement(described[name]) for name in ("source", "target"))
        between("the number of terms", len(described["terms"]), 1, _MOST_ARGUMENTS)
        slot_map = SlotMap(
            [self._contraction(term, source.shape, target.shape) for term in described["terms"]],
            source,
            target,
            flag("clean", described["clean"]),
            between("a block's diagonals", described["most"], 1, self._params.slots),
            pack=read_pack(described["pack"], self._params),
        )
        slot_map.plans = [
            BsgsPlan(*(self._pools.get(steps, "i").ravel().tolist() for steps in plan))
            for plan in described["plans"]
        ]
        return slot_map

    def _contraction(self, described: dict[str, Any], source: Shape, target: Shape) -> Contraction:
        get, (source_shape, shape, summed) = self._pools.get, map(tuple, described["shapes"])
        term = Contraction(
            source,
            target,
            read_shape(summed, MOST_PRODUCTS),
            tuple(get(i, "i") for i in described["index"]),
            tuple(get(mask, "b") for mask in described["valid"]),
            tuple(
                Weight(get(tensor), tuple(get(i, "i") for i in index))
                for tensor, index in described["weights"]
            ),
            _number(described["gain"]),
            None if described["rows"] is None else get(described["rows"], "i").ravel(),
        )
        between("a layer's loops", len(term.loops), 0, MOST_AXES + 4)
        between("a layer's products", term.products, 1, MOST_PRODUCTS)
        indexed = [(term.index, source), *((w.index, w.tensor.shape) for w in term.weights)]
        indexed += [(term.targets, target)] if term.rows is not None else []
        arrays = [*term.valid, *(i for index, _ in indexed for i in index)]
        if (
            (source_shape, shape) != (source, target)
            or not all(_within(index, lengths) for index, lengths in indexed)
            or not all(
                n in (1, m) for a in arrays for n, m in zip(a.shape, term.loops, strict=True)
            )
        ):
            raise ValueError("a layer is malformed")
        return term


def _within(index: Sequence[Array], shape: Shape) -> bool:
    return all(0 <= i.min() <= i.max() < n for i, n in zip(index, shape, strict=True))


def _number(described: Any) -> complex:
    number: complex = complex(*described) if isinstance(described, list) else described
    if not math.isfinite(abs(number)):
        raise ValueError("a number is not finite")
    return number


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("a name is not text")
    return value


def _structure(described: Any, outputs: Sequence[Shape]) -> Any:
    kind, content = described
    if kind == "output":
        return Output(between("an output", content, 0, len(outputs) - 1))
    if kind == "table":
        arrays = [_structure(["output", number], outputs) for number in content[1]]
        return read_labelled(content[0], arrays, [outputs[y.number] for y in arrays])
    if kind == "dict":
        return {_structure(key, ()): _structure(entry, outputs) for key, entry in content}
    if kind == "value":
        return content
    return {"list": list, "tuple": tuple}[kind](_structure(entry, outputs) for entry in content)
