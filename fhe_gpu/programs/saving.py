"""A program as a file. docs/format.md has the fields."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .. import nests
from ..arrays.stored import described_port
from ..compiler.circuit import Checkpoint, Claim, Combination, Constant, Watch
from ..compiler.compiled import Compiled
from ..compiler.contraction import Contraction
from ..compiler.slot_map import SlotMap
from ..files import File
from ..files.pools import Pools
from .interface import Interface, described_interface, write_file

PROGRAM_KIND = "program"


@dataclass(frozen=True)
class Output:
    """Stands for an encrypted array in the nest of a program's results."""

    number: int


def save_program(
    file: File,
    compiled: Compiled,
    interface: Interface,
    structure: Any,
) -> None:
    pools, (steps, outputs, steep) = Pools(), compiled.circuit
    details = described_interface(interface, pools) | {
        "steps": [[s.op, s.sources, s.layer, _detail(s.detail, pools)] for s in steps],
        "outputs": [
            [step, described_port(port, pools), level]
            for step, port, level in zip(
                outputs, compiled.outputs, compiled.output_levels, strict=True
            )
        ],
        "results": _structure(structure),
        "bootstraps": compiled.checkpoints,
        "slim": compiled.slim,
        "bits": compiled.bits,
        "few_slots": compiled.few_slots,
        "steep": steep,
    }
    write_file(file, PROGRAM_KIND, compiled.params, details, pools)


def _detail(detail: Any, pools: Pools) -> Any:
    match detail:
        case Constant(placement, values, pack):
            return {"placement": placement, "values": pools.add(values), "pack": pack}
        case SlotMap():
            return {
                "terms": [_contraction(term, pools) for term in detail.terms],
                "plans": [list(map(pools.add, plan)) for plan in detail.plans],
                **{
                    name: getattr(detail, name)
                    for name in ("source", "target", "clean", "most", "pack")
                },
            }
        case Combination(matrix, inner):
            return [pools.add(matrix), inner]
        case Claim():
            return list(detail)
        case Watch(name, squarings, factor, shift):
            return [name, squarings, _detail(factor, pools), _detail(shift, pools)]
        case Checkpoint(interval, placement, masked):
            return [interval.described(), placement, masked]
        case Polynomial() | Chebyshev():
            return [isinstance(detail, Chebyshev), pools.add(detail.coef)]
        case np.ndarray():
            return pools.add(detail)
        case complex():
            return [detail.real, detail.imag]
    return detail.item() if isinstance(detail, np.generic) else detail


def _contraction(term: Contraction, pools: Pools) -> dict[str, Any]:
    return {
        "shapes": [term.source_shape, term.shape, term.summed],
        "index": list(map(pools.add, term.index)),
        "valid": list(map(pools.add, term.valid)),
        "weights": [[pools.add(w.tensor), list(map(pools.add, w.index))] for w in term.weights],
        "gain": _detail(term.gain, pools),
        "rows": None if term.rows is None else pools.add(term.rows),
    }


def _structure(x: Any) -> Any:
    if isinstance(x, Output):
        return ["output", x.number]
    if type(x) is dict:
        return ["dict", [[_structure(part) for part in item] for item in x.items()]]
    if isinstance(x, nests.Branch):
        return ["table", [nests.description_of(x), [y.number for y in nests.leaves(x)]]]
    if nests.is_nest(x):
        return ["list" if type(x) is list else "tuple", [_structure(entry) for entry in x]]
    if x is None or type(x) in (bool, int, float, str):
        return ["value", x]
    raise TypeError(
        f"the program returns a {type(x).__name__}, which a file cannot hold. Return encrypted "
        "arrays, alone or in tuples, lists and dicts."
    )
