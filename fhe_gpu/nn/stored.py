"""A program in a file, and back with every check."""

import math
from typing import Any

import numpy as np

from ..backend.libraries import import_optional
from ..checks import between
from ..circuits.approximation import MOST_DEGREE
from ..ckks.stored import MOST_KEYS, saving
from ..errors import FormatError
from ..files import File, Reader, Tensor
from ..files.container import damaged
from ..params import Parameters
from .interface import Interface
from .packing import diagonal_values
from .program import Program, Shape, Step, plane_of
from .schedule import Bootstraps

NETWORK_KIND = "network"

_MOST_STEPS, _MOST_SIZE, _MOST_ENTRIES = 1 << 14, 1 << 24, 1 << 31
_MOST_VALUES, _VALUES_PER_WEIGHT = 1 << 29, 16  # of all diagonals
_OPERANDS = {"input": 0, "polynomial": 1, "product": 2}


def save_network(
    file: File, program: Program, interface: Interface, bootstraps: Bootstraps
) -> None:
    check_diagonals(program, interface.parameters, interface.pack)
    steps = [
        [
            s.kind,
            s.layer,
            s.size,
            s.sources,
            [m.nnz for m in s.matrices],
            0 if s.numbers is None else len(s.numbers),
        ]
        for s in program.steps
    ]
    details = (
        interface._details() | {"steps": steps} | ({"bootstraps": bootstraps} if bootstraps else {})
    )
    with saving(file, NETWORK_KIND, interface.parameters, None, _tensors(steps), details) as writer:
        for step in program.steps:
            for matrix in step.matrices:
                writer.write(matrix.indptr.astype(np.uint32))
                writer.write(matrix.indices.astype(np.uint32))
                writer.write(matrix.data.astype(np.float32))
            if step.numbers is not None:
                writer.write(step.numbers.astype(np.float64))


def _tensors(steps: list[Any]) -> list[Tensor]:
    tensors = []
    for i, (_, _, size, _, entries, numbers) in enumerate(steps):
        for j, count in enumerate(entries):
            parts = [
                ("starts", "U32", size + 1),
                ("columns", "U32", count),
                ("weights", "F32", count),
            ]
            tensors += [
                Tensor(f"{i}.{j}.{name}", dtype, (length,)) for name, dtype, length in parts
            ]
        tensors += [Tensor(f"{i}.numbers", "F64", (numbers,))] * bool(numbers)
    return tensors


def shapes_and_pack(described: dict[str, Any], params: Parameters) -> tuple[Shape, Shape, int]:
    def shape(name: str) -> Shape:
        lengths = tuple(between(name, n, 1, _MOST_SIZE) for n in described[name])
        between(f"the axes of {name}", len(lengths), 0, 16)
        between(f"the size of {name}", math.prod(lengths), 1, _MOST_SIZE)
        return lengths

    pack = between("pack", described["pack"], 1, params.slots)
    if pack & (pack - 1):
        raise ValueError("pack is no power of two")
    return shape("input_shape"), shape("output_shape"), pack


def stored_interface(reader: Reader, params: Parameters) -> Interface:
    described = reader.description
    between("the number of keys", len(described["keys"]), 0, MOST_KEYS)
    steps = {
        between("a step", step, 1, params.slots): between(
            "a level", level, 0, len(params.levels) - 1
        )
        for step, level in described["keys"]
    }
    reader.expect([])
    return Interface(
        params,
        *shapes_and_pack(described, params),
        between("the level", described["level"], 0, params.depth),
        steps,
    )


def check_program(reader: Reader, input_shape: Shape, output_shape: Shape) -> None:
    steps = reader.description["steps"]
    between("the number of steps", len(steps), 2, _MOST_STEPS)
    for i, (kind, layer, size, sources, entries, numbers) in enumerate(steps):
        between("a size", size, 1, _MOST_SIZE)
        sizes = [steps[between("a source", source, 0, i - 1)][2] for source in sources]
        for count in entries:
            between("a matrix's entries", count, 1, _MOST_ENTRIES)
        if kind == "linear":
            fits = len(entries) == len(sources) > 0 and numbers == size
        else:
            fits = sizes == [size] * _OPERANDS.get(kind, -1) and kind in _OPERANDS and not entries
            between(
                "a degree", numbers, *((1, MOST_DEGREE + 1) if kind == "polynomial" else (0, 0))
            )
        if not fits or not isinstance(layer, str) or (kind == "input") != (i == 0):
            raise ValueError(f"step {i} is malformed")
    if (steps[0][2], steps[-1][2]) != (_span(input_shape), math.prod(output_shape)):
        raise ValueError("the steps do not fit the shapes")
    reader.expect(_tensors(steps))


def _span(shape: Shape) -> int:
    """One more than the last of an input's places."""
    if len(shape) not in (2, 3):
        return math.prod(shape)
    (rows, columns), (height, width) = plane_of(shape), (1, *shape[1:])[-2:]
    return ((shape[0] - 1) * rows + height - 1) * columns + width


def check_diagonals(program: Program, params: Parameters, pack: int) -> None:
    """One weight can take a whole diagonal, so the length of a file does not bound them."""
    weights = sum(matrix.nnz for step in program.steps for matrix in step.matrices)
    most = _MOST_VALUES + _VALUES_PER_WEIGHT * weights
    if (values := diagonal_values(program, params.slots, pack)) > most:
        raise FormatError(
            f"the network's {weights:,} weights spread to {values:,} values on their diagonals, "
            f"but a file's limit is {most:,}. Use smaller layers or a smaller pack."
        )


def stored_bootstraps(reader: Reader, params: Parameters) -> Bootstraps:
    """They are stored, since a client's keys would not fit another version's choice."""
    steps, listed = reader.description["steps"], reader.description.get("bootstraps", [])
    between("the number of bootstraps", len(listed), 0, _MOST_STEPS * params.bootstrap)
    pairs = tuple(
        (between("a step", i, 1, len(steps) - 1), between("an operand", j, 1, i - 1))
        for i, j in listed
    )
    if not {(i, j) for i, step in enumerate(steps) for j in step[3]}.issuperset(pairs):
        raise ValueError("a bootstrap is misplaced")
    return pairs


def read_steps(reader: Reader) -> list[Step]:
    def finite(count: int, dtype: str) -> Any:
        if not np.isfinite(values := reader.read(count, dtype)).all():
            raise damaged("a weight is not finite")
        return values

    import_optional("scipy")
    from scipy import sparse

    steps: list[Step] = []
    for kind, layer, size, sources, entries, numbers in reader.description["steps"]:
        matrices = []
        for source, count in zip(sources, entries, strict=False):
            starts, columns = (reader.read(n, "U32").astype(np.int64) for n in (size + 1, count))
            if (
                (starts[0], starts[-1]) != (0, count)
                or (np.diff(starts) < 0).any()
                or columns.max() >= steps[source].size
            ):
                raise damaged("a matrix is malformed")
            matrices.append(
                sparse.csr_array(
                    (finite(count, "F32"), columns, starts), (size, steps[source].size)
                )
            )
        steps.append(
            Step(
                kind,
                layer,
                size,
                tuple(sources),
                tuple(matrices),
                finite(numbers, "F64") if numbers else None,
            )
        )
    return steps
