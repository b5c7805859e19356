"""Networks and interfaces of format 1, as programs that need the same keys.

Such a network is a list of steps on flat vectors, whose linear steps are sparse matrices.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev

from ..backend import Array
from ..checks import between
from ..circuits.approximation import MOST_DEGREE
from ..circuits.bsgs import BsgsPlan
from ..compiler.circuit import Builder, Checkpoint, Circuit, Claim, Constant, Wire
from ..compiler.compiled import Compiled
from ..compiler.contraction import Contraction, Weight
from ..compiler.interval import UNIT
from ..compiler.keys import Demand
from ..compiler.layout import item_placement
from ..compiler.lowering import Lowered
from ..compiler.placement import Placement, Shape
from ..compiler.ports import Port
from ..compiler.slot_map import SlotMap
from ..files import Reader, Tensor
from ..files.container import damaged
from ..params import Parameters
from .interface import Argument, Interface, Signature
from .program import Network
from .reading import check_diagonals, read_keys, read_pack
from .saving import Output

NETWORK_KIND, NETWORK_INTERFACE_KIND = "network", "network interface"

_MOST_STEPS, _MOST_SIZE, _MOST_ENTRIES = 1 << 14, 1 << 24, 1 << 31
_OPERANDS = {"input": 0, "polynomial": 1, "product": 2}
# The prices by which the format chose its baby and giant steps, and so its keys.
_GIANT_STEP, _A_KEY, _SUMS_OF_A_PASS = 4.244631649274045, 0.15, 4


def old_interface(described: dict[str, Any], params: Parameters) -> Interface:
    level = between("the level", described["level"], 0, params.depth)
    return Interface(
        params, read_keys(described["keys"], params), _signature(described, params, level)
    )


def _signature(described: dict[str, Any], params: Parameters, level: int) -> Signature:
    def shape(name: str) -> Shape:
        lengths = tuple(between(name, n, 1, _MOST_SIZE) for n in described[name])
        between(f"the axes of {name}", len(lengths), 0, 16)
        between(f"the size of {name}", math.prod(lengths), 1, _MOST_SIZE)
        return 1, *lengths

    pack = read_pack(described["pack"], params)
    port = Port(item_placement(shape("input_shape"), params.slots // pack), False, False)
    return Signature([Argument("input", port, level)], [shape("output_shape")], True, pack)


def old_network(reader: Reader, params: Parameters) -> tuple[Signature, Callable[[], Network]]:
    signature = _signature(reader.description, params, 0)
    _check_steps(reader, signature)
    bootstraps = _bootstraps(reader.description, params)

    def read() -> Network:
        (argument,), (shape,), _, pack, *_ = signature
        circuit, chosen = _circuit(reader, params.slots // pack, pack, bootstraps)
        output = Port(Placement.spaced(shape, shape, params.slots // pack), False, False)
        compiled = Compiled(Lowered(circuit, [argument.port], [output]), params, chosen, [0])
        arguments = [argument._replace(level=compiled.schedule.input_levels[0])]
        keys = Demand(params).add(compiled.schedule).all_keys()
        return Network(
            compiled, Interface(params, keys, signature._replace(arguments=arguments)), Output(0)
        )

    return signature, read


def _check_steps(reader: Reader, signature: Signature) -> None:
    steps, tensors = reader.description["steps"], []
    between("the number of steps", len(steps), 2, _MOST_STEPS)
    for i, (kind, layer, size, sources, entries, numbers) in enumerate(steps):
        between("a size", size, 1, _MOST_SIZE)
        sizes = [steps[between("a source", source, 0, i - 1)][2] for source in sources]
        for j, count in enumerate(entries):
            between("a matrix's entries", count, 1, _MOST_ENTRIES)
            parts = [
                ("starts", "U32", size + 1),
                ("columns", "U32", count),
                ("weights", "F32", count),
            ]
            tensors += [Tensor(f"{i}.{j}.{name}", dtype, (n,)) for name, dtype, n in parts]
        if kind == "linear":
            fits = len(entries) == len(sources) > 0 and numbers == size
        else:
            fits = sizes == [size] * _OPERANDS.get(kind, -1) and kind in _OPERANDS and not entries
            between(
                "a degree", numbers, *((1, MOST_DEGREE + 1) if kind == "polynomial" else (0, 0))
            )
        if not fits or not isinstance(layer, str) or (kind == "input") != (i == 0):
            raise ValueError(f"step {i} is malformed")
        tensors += [Tensor(f"{i}.numbers", "F64", (numbers,))] * bool(numbers)
    spans = signature.arguments[0].port.placement.end, math.prod(signature.output_shapes[0])
    if (steps[0][2], steps[-1][2]) != spans:
        raise ValueError("the steps do not fit the shapes")
    reader.expect(tensors)


def _bootstraps(described: dict[str, Any], params: Parameters) -> set[tuple[int, int]]:
    """Each is a step and one of its operands, which is refreshed for it and for all later steps."""
    steps, listed = described["steps"], described.get("bootstraps", [])
    between("the number of bootstraps", len(listed), 0, _MOST_STEPS * params.bootstrap)
    pairs = {
        (between("a step", i, 1, len(steps) - 1), between("an operand", j, 1, i - 1))
        for i, j in listed
    }
    if not pairs <= {(i, j) for i, step in enumerate(steps) for j in step[3]}:
        raise ValueError("a bootstrap is misplaced")
    return pairs


def _circuit(
    reader: Reader, capacity: int, pack: int, bootstraps: set[tuple[int, int]]
) -> tuple[Circuit, list[int]]:
    steps, builder = reader.description["steps"], Builder(capacity * pack)
    flat = [Placement.spaced((size,), (size,), capacity) for _, _, size, *_ in steps]
    wires, chosen, maps = [builder.input(flat[0].vectors, flat[0].slots * pack, False)], [], []
    for i, (kind, builder.layer, _, sources, entries, count) in enumerate(steps[1:], 1):
        for j in sorted(set(sources) - {0}):
            wires[j] = wires[j].then("checkpoint", Checkpoint(UNIT))
            chosen += [wires[j].index] * ((i, j) in bootstraps)
        terms = list[Wire]()
        for j, n in zip(sources, entries, strict=False):
            matrix = _sparse(reader, flat[j].size, flat[i].size, n)
            maps.append(SlotMap([matrix], flat[j], flat[i], False, capacity, pack=pack))
            terms.append(wires[j].then("linear", maps[-1]))
        numbers = _finite(reader, count, "F64")
        if kind == "linear":
            result = reduce(add, terms) + Constant(flat[i], numbers, pack)
            claim = Claim(builder.layer, flat[i])
            wires.append(result.then("expect", claim) if i < len(steps) - 1 else result)
        elif kind == "polynomial":
            wires.append(wires[sources[0]].polynomial(Chebyshev(numbers)))
        else:
            wires.append(wires[sources[0]] * wires[sources[1]])
    check_diagonals(maps)
    for slot_map in maps:
        slot_map.plans = [_plan(block.offsets) for block in slot_map.blocks]
    return Circuit(builder.steps, (wires[-1].index,)), chosen


def _finite(reader: Reader, count: int, dtype: str) -> Array:
    if not np.isfinite(values := reader.read(count, dtype)).all():
        raise damaged("a weight is not finite")
    return values


def _sparse(reader: Reader, width: int, height: int, count: int) -> Contraction:
    starts, columns = (reader.read(n, "U32").astype(np.int64) for n in (height + 1, count))
    if (
        (starts[0], starts[-1]) != (0, count)
        or (np.diff(starts) < 0).any()
        or columns.max() >= width
    ):
        raise damaged("a matrix is malformed")
    weight = Weight(_finite(reader, count, "F32"), (np.arange(count),))
    rows = np.arange(height).repeat(np.diff(starts))
    return Contraction((width,), (height,), (), (columns,), (), (weight,), rows=rows)


def _plan(offsets: Sequence[int]) -> BsgsPlan:
    def at(width: int) -> BsgsPlan:
        giants = sorted({d - d % width for d in offsets}, reverse=True)
        return BsgsPlan(sorted({d % width for d in offsets}), giants)

    def price(plan: BsgsPlan) -> float:
        babies, giants = (sum(map(bool, steps)) for steps in plan)
        return babies * (-(-len(plan.giants) // _SUMS_OF_A_PASS) + _A_KEY) + giants * _GIANT_STEP

    return min((at(1 << bits) for bits in range(max(offsets).bit_length() + 1)), key=price)
