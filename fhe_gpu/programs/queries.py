"""What a server needs of a program, besides calling it."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import nests
from ..arrays import EncryptedArray
from ..arrays.chunks import held_of
from ..circuits.bootstrap.aggregated import aggregated_key_bytes
from ..circuits.bootstrap.variant import Variant
from ..ckks import Context
from ..ckks.access import evaluator_of
from ..compiler.accuracy import bootstrap_passes
from ..compiler.search import level_holding
from ..runtime.machine import machine_of
from .interface import signature_of
from .program import Program

_HEADER_BYTES = 1 << 16  # of an array's file; far more than any has
_PLAIN_BYTES = 32  # for each element: its ends, factor and offset


def build_tables(program: Program, ctx: Context) -> None:
    """Those of its bootstraps. They then last as long as ``ctx``, which needs no keys."""
    machine = machine_of(evaluator_of(ctx))
    for step in program._compiled.schedule.bootstraps:
        machine.bootstrapper(step.detail.kind)


def resident_key_bytes(program: Program) -> int:
    """Those of a key set that has run it: its keys, and what its bootstraps derive from them."""
    params, total = program.parameters, program.key_bytes
    for slots, slim, level, bits in {x.detail.kind for x in program._compiled.schedule.bootstraps}:
        options = bootstrap_passes(params), slots, (slim, False, False), level, bits
        total += aggregated_key_bytes(params, Variant.fastest(params, *options))
    return total


def query_bytes(program: Program, items: int | None) -> int:
    """The most that the files of its arguments take, whichever key encrypted them."""
    signature, params, size = signature_of(program.interface), program.parameters, 0
    for argument in signature.arguments:
        vectors = signature.placement(argument.port, items).vectors
        size += vectors * params.limbs(argument.level) * 8 << params.log_n
        size += _HEADER_BYTES + _PLAIN_BYTES * argument.port.placement.size
    return size


def answer(program: Program, query: Any, most_items: int | None) -> Any:
    """Its outputs, at the lowest levels that hold them.

    A call would also move other arrays into place, at a cost that they alone decide. This takes
    only what ``encrypt`` makes.

    Raises:
        TypeError, ValueError: the query is anything else.
    """
    signature = signature_of(program.interface)
    arrays = signature.bound(query if type(query) is tuple else [query], {})
    if not all(isinstance(x, EncryptedArray) for x in arrays):
        raise TypeError("each argument must be an encrypted array")
    items = signature.items([x.shape for x in arrays])
    if items and most_items and items > most_items:
        raise ValueError(f"a query has at most {most_items} items, not {items}. Split the batch.")
    for x, argument in zip(map(held_of, arrays), signature.arguments, strict=True):
        port = signature.port(argument.port, items)
        own = x.placement, x.is_complex, x.port.scale.key, x.data.level, x.alarms
        wanted = port.placement, port.is_complex, port.scale.key, argument.level, ()
        if own != wanted or x.port.clean < port.clean:
            raise ValueError(
                f"the argument {argument.name!r} is not laid out for this program. Make it with "
                "the encrypt of the server's interface."
            )
    outputs = program(*arrays)
    return nests.replaced(EncryptedArray, lambda y: _lowest(y, program, signature.batched), outputs)


def _lowest(y: EncryptedArray, program: Program, is_calibrated: bool) -> EncryptedArray:
    """A program that bootstraps leaves a level for whatever follows, which an answer can spare."""
    held, params = held_of(y), program.parameters
    size = held.port.interval.radius
    if is_calibrated and not np.isfinite(size):
        size = 0 if held.data.level == 1 and params.bootstrap else size  # it is stored near 1
    level = level_holding(params, size)
    if level >= held.data.level:
        return y
    return EncryptedArray(replace(held, data=held.data.at_level(level)))
