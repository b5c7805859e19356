"""A compiled circuit within another."""

from collections.abc import Sequence

import numpy as np

from ...ckks.layout import slots_for
from ..circuit import Wire
from ..contraction import rearrangement
from ..graph import Call
from ..placement import Placement
from .moving import mapped, placed
from .packed import Packed


class TooFewSlots(ValueError):
    pass


def batch_placement(one: Placement, items: int | None, pack: int) -> Placement:
    """Packed items take turns slot by slot, unless ``one`` has a place for each of them already.
    Otherwise each has vectors of its own.
    """
    if items is None:
        return one
    if one.shape[0] > 1:
        return one.resized(0, items)
    strides = [1 if pack > 1 else one.vectors * one.slots, *(s * pack for s in one.strides[1:])]
    masks = tuple(mask * pack for mask in one.masks)
    return Placement.of((items, *one.shape[1:]), strides, 0, slots_for(one.slots) * pack, masks)


def transposed(x: Wire, rows: int) -> Wire:
    """The batch as a matrix of vectors."""
    return x.take(np.arange(len(x)).reshape(rows, -1).T.ravel())


def inlined(operands: Sequence[Packed], call: Call) -> list[Packed]:
    circuit, inputs, outputs, pack, items = call
    builder, copies = operands[0].data.builder, items if items and pack == 1 else 1
    if (slots := max(step.slots for step in circuit.steps)) > builder.capacity:
        raise TooFewSlots(
            f"the program needs {slots} slots, but the ciphertexts have {builder.capacity}. "
            "Use Context(program.parameters)."
        )
    wires = []
    for x, port in zip(operands, inputs, strict=True):
        if items and 1 < pack != items:
            # Spare places repeat real items, since zeros might leave the calibrated ranges.
            filled = rearrangement(x.placement.shape, lambda a: a[np.arange(pack) % len(a)])
            x = mapped(x, [filled], batch_placement(port.placement, pack, pack))
        else:
            x = placed(x, batch_placement(port.placement, items, pack))
        wires.append(transposed((x.cleaned() if port.clean else x).data, copies))
    results = []
    for y, port in zip(builder.inline(circuit, wires, copies), outputs, strict=True):
        placement, clean = batch_placement(port.placement, items, pack), port.clean and pack == 1
        results.append(Packed(transposed(y, len(y) // copies), placement, clean, port.interval))
    return results
