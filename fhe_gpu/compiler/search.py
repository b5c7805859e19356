"""Chooses layouts and parameters, by modelled time and by the bytes of keys and messages."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..errors import DepthError, ParameterError
from ..params import Parameters
from ..params.security import RING_SIZES
from ..progress import shown
from . import costs
from .compiled import Compiled, may_be_slim
from .graph import Node, walk
from .keys import Demand, key_bytes
from .layout import candidates, item_placement
from .lowering import Lowered, lower
from .lowering.products import METHODS
from .placement import Placement
from .slot_map import SlotMap

LARGEST_RING = 16  # that is chosen unasked, and the one that bootstraps

_MOST_EFFORT = 1 << 21  # diagonals listed, over all the layouts that are tried
NETWORK_DEPTHS, _FINALISTS = range(9, 17), 3
_MOST_DIGITS = 16  # beyond which bootstraps may be faster, though the depth fits
# In seconds. Keys are sent once, and messages each time.
_A_KEY_BYTE, _A_MESSAGE_BYTE = 0.4e-3 / 2**30, 1 / 25e9


class Found(NamedTuple):
    compiled: Compiled
    keys: dict[int, int]
    price: float


def fitting(depth: int, scale_bits: int, log_n: int) -> Parameters | None:
    with suppress(ParameterError):
        return Parameters(depth, scale_bits=scale_bits, log_n=log_n)
    return None


def level_holding(params: Parameters, magnitude: float) -> int:
    """The lowest, or the highest if none does."""
    levels = range(params.depth + 1)
    return next((level for level in levels if magnitude <= params.max_value(level)), params.depth)


def least_depth(
    inputs: Sequence[Node], outputs: Sequence[Node], capacity: int, levels: Sequence[int]
) -> int:
    """In the layout of ``fhe.array``, with outputs at those levels."""
    circuit = lower(
        {x: Placement.fresh(x.shape, capacity) for x in inputs}, outputs, capacity
    ).circuit
    depths = circuit.depths()
    return max(
        (depths[i] + level for i, level in zip(circuit.outputs, levels, strict=True)), default=0
    )


def best_layout(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    params: Parameters,
    levels: Sequence[int],
    guest: Demand,
) -> Found:
    """For a function of arrays.

    Args:
        levels: of the outputs.
        guest: other work that the keys must serve.

    Raises:
        DepthError: no layout fits the parameters.
    """
    has_products = any(
        x.op == "matmul" and len(x.operands) == 2 and min(x.shape[-2:]) > 1 for x in walk(outputs)
    )
    choices = itertools.product(
        candidates(inputs, outputs, params.slots), METHODS[: 1 + 2 * has_products]
    )
    options = [lower(layout, outputs, params.slots, method) for layout, method in choices]
    ranked = sorted(((_floor(x, params), i) for i, x in enumerate(options)))
    best, failure, effort = None, None, 0
    # A layout whose maps take long to list is only tried when no other fits.
    for floor, i in [*ranked, (0, 0)]:
        lowered = options[i]
        if best and (not floor or floor >= best.price or effort > _MOST_EFFORT):
            break
        if not params.bootstrap and lowered.circuit.depth > params.depth:
            continue
        for slot_map in _maps(lowered) if floor else ():
            if not slot_map.is_quick or (best and floor >= best.price):
                break
            floor += costs.least_for_diagonals(params, slot_map)
            effort += slot_map.diagonal_count
        else:
            try:
                if best is None or floor < best.price:
                    found = _priced(Compiled.cheapest(lowered, params, levels), guest)
                    best = found if best is None or found.price < best.price else best
            except DepthError as error:
                failure = failure or error
    if best is None:
        raise failure or AssertionError
    slim = best.compiled.or_slim()
    return min(best, _priced(slim, guest), key=lambda x: x.price) if slim.slim else best


def _maps(lowered: Lowered) -> list[SlotMap]:
    return [step.detail for step in lowered.circuit.steps if step.op == "linear"]


def _floor(lowered: Lowered, params: Parameters) -> float:
    """Below its price, even without its linear maps."""
    vectors = sum(port.placement.vectors for port in (*lowered.inputs, *lowered.outputs))
    messages = _A_MESSAGE_BYTE * (vectors * params.limbs(0) * 8 << params.log_n)
    others = (step for step in lowered.circuit.steps if step.op != "linear")
    return messages + sum(float(costs.step_seconds(params, step).min()) for step in others)


def _priced(compiled: Compiled, guest: Demand) -> Found:
    params = compiled.params
    demand = Demand(params).add(compiled.schedule)
    keys = demand.few_keys(guest)
    seconds = compiled.estimate + sum(
        count * costs.rotation_seconds(params, level) for count, level in demand.detours(keys)
    )
    size = _A_KEY_BYTE * key_bytes(params, keys) + _A_MESSAGE_BYTE * compiled.message_bytes
    return Found(compiled, keys, seconds + size)


def best_parameters(
    inputs: Sequence[Node],
    laid_out: Mapping[Node, Placement],
    outputs: Sequence[Node],
    magnitudes: Sequence[float],
    pack: int,
    params: Parameters | None,
    scale_bits: int = 40,
) -> Compiled:
    """For a network: the smallest ring that holds its tensors whole and has the depth, if one does.

    Args:
        laid_out: the placements of those inputs that have one already.
        magnitudes: of the outputs.
        pack: the items that take turns slot by slot.
        params: to use instead.
    """
    capacity = (params.slots if params else 1 << (LARGEST_RING - 1)) // pack
    layout = {x: laid_out.get(x) or item_placement(x.shape, capacity) for x in inputs}
    lowered = lower(layout, outputs, capacity, clean=False, laid_out=laid_out)
    lowered = lowered._replace(circuit=lowered.circuit.packed(pack))

    def compiled(params: Parameters) -> Compiled:
        levels = [level_holding(params, peak) for peak in magnitudes]
        return Compiled.cheapest(lowered, params, levels)

    if params:
        return _with_a_spare_level(lowered, compiled(params).or_slim())
    depth = lowered.circuit.depth + level_holding(Parameters(3), max(magnitudes))
    least = max(max(step.slots for step in lowered.circuit.steps).bit_length(), RING_SIZES[0])
    rings = (fitting(depth, scale_bits, log_n) for log_n in range(least, LARGEST_RING + 1))
    found = []
    if params := next(filter(None, rings), None):
        # A sign is far coarser than a bootstrap, so its network loses nothing by having some.
        if not lowered.circuit.steep or params.dnum <= _MOST_DIGITS:
            return compiled(params)
        found.append(compiled(params))
    for depth in shown("placing bootstraps", NETWORK_DEPTHS):
        try:
            found.append(compiled(Parameters(depth, bootstrap=True, log_n=LARGEST_RING)))
        except DepthError:
            if depth == NETWORK_DEPTHS[-1] and not found:
                raise
    finalists = sorted(found, key=lambda each: each.estimate)[:_FINALISTS]
    finalists = [each.or_slim() for each in finalists]
    return _with_a_spare_level(lowered, min(finalists, key=_with_traced_bootstraps))


def refitted(compiled: Compiled, scale_bits: int | None) -> Compiled:
    """The same network, with its inputs as high as its bootstraps end, which may save the first.

    Args:
        scale_bits: a smaller scale, whose shorter chain may also have room for another level.
    """
    own, lowered, levels = compiled.params, compiled.lowered, compiled.output_levels
    choices = [own]
    if scale_bits:
        choices = [
            Parameters(depth, scale_bits=scale_bits, bootstrap=True, log_n=own.log_n)
            for depth in range(own.depth, min(own.depth + 1, NETWORK_DEPTHS[-1]) + 1)
        ]
    found = [compiled]
    for params in choices:
        with suppress(DepthError):
            found.append(Compiled.cheapest(lowered, params, levels, compiled.slim, True))
    return min(found, key=lambda each: each.estimate)


def with_a_second_size(compiled: Compiled) -> Compiled:
    """Short vectors get bootstraps of fewer slots, if that is worth their keys."""
    params, widest = compiled.params, compiled.bootstrap_slots
    least = 1
    while compiled.slim and not may_be_slim(params, least):
        least *= 2
    sizes = {max(compiled.circuit.steps[i].slots, least) for i in compiled.checkpoints} - {widest}
    others = [compiled.with_bootstraps_of(compiled.bits, slots) for slots in sorted(sizes)]

    def price(each: Compiled) -> float:
        keys = Demand(params).add(each.schedule).all_keys()
        return each.estimate + _A_KEY_BYTE * key_bytes(params, keys)

    return min(compiled, *others, key=price) if others else compiled


def _with_traced_bootstraps(compiled: Compiled) -> float:
    """Depths are often closer in time than the estimate of a bootstrap is to its model."""
    params, steps = compiled.params, compiled.schedule.bootstraps
    seconds = sum(costs.estimated_seconds(params, step, 0) for step in steps)
    error = costs.estimate_error(params, compiled.bootstrap_slots) if steps else 0
    return compiled.estimate + seconds * error


def _with_a_spare_level(lowered: Lowered, compiled: Compiled) -> Compiled:
    """So that whatever follows can bootstrap the outputs, unless that takes a bootstrap itself."""
    levels = [max(level, 1) for level in compiled.output_levels]
    with suppress(DepthError):
        if compiled.params.bootstrap:
            other = Compiled.cheapest(lowered, compiled.params, levels, compiled.slim)
            return other if len(other.checkpoints) <= len(compiled.checkpoints) else compiled
    return compiled
