"""Takes elements to other places."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...ckks.layout import slots_for
from ..circuit import Wire
from ..contraction import Contraction, broadcast
from ..graph import Rearrangement
from ..placement import Placement, Shape
from ..slot_map import SlotMap
from .packed import Packed

# In a block. Eager code drops each block's plaintexts before it encodes the next.
FEW_DIAGONALS, MANY_DIAGONALS = 128, 2048


def window_sum(x: Wire, count: int, step: int) -> Wire:
    """The sum of ``x.rotate(i * step)`` for i below ``count``."""
    total = x
    for bit in range(count.bit_length()):
        if count >> bit & 1:
            total = x + total.rotate(step << bit) if count % (1 << bit) else x
        if count >> bit > 1:
            x = x + x.rotate(step << bit)
    return total


def mapped(
    x: Packed,
    terms: Sequence[Contraction] | Callable[[], Sequence[Contraction]],
    result: Placement,
    most: int = FEW_DIAGONALS,
    entries: int = 0,
    ready: bool = True,
) -> Packed:
    """Any linear map, in one level. The interval is right only for a rearrangement."""
    slot_map = SlotMap(terms, x.placement, result, x.clean, most, entries=entries)
    data = x.ready() if ready else x.data
    return Packed(data.then("linear", slot_map), result, True, x.interval)


def rearranged(x: Packed, change: Rearrangement, shape: Shape) -> Packed:
    """It is free wherever NumPy would give a view."""
    old = x.placement
    view = old.viewed(change.how)
    if view is None and math.prod(shape) == 1:
        index = change.contraction.index
        place = old.offset + sum(old.along(axis, i.item()) for axis, i in enumerate(index))
        view = Placement.of(shape, shape, place, old.slots)
    if view is None:
        keeps = shape == old.shape and not old.broadcast_axes
        result = old if keeps else Placement.fresh(shape, x.capacity)
        return mapped(x, lambda: [change.contraction], result, entries=result.size)
    return viewed(x, view)


def viewed(x: Packed, view: Placement) -> Packed:
    first = view.start // view.slots
    clean = x.clean and view.occupied == x.placement.occupied
    placement = view._replace(offset=view.offset - first * view.slots)
    return Packed(x.data[first : view.vectors], placement, clean, x.interval, x.tame)


def placed(x: Packed, target: Placement) -> Packed:
    """Broadcast and moved to a placement that has a place for every element."""
    source = x.placement.broadcast_to(target.shape)
    if source == target:
        return x if x.placement == target else replace(x, placement=target)
    if source.also_serves(target):
        copies = target.vectors * target.slots // (source.vectors * source.slots)
        data = x.data.take(np.arange(target.vectors) % source.vectors).resized(target.slots)
        return Packed(data, target, x.clean and copies * source.occupied == target.size, x.interval)
    axes = source.broadcast_axes
    if not axes or not target.is_regular or target.masks:
        return mapped(x, [broadcast(x.placement.shape, target.shape)], target)

    first = placed(replace(x, placement=source.first_along(axes)), target.first_along(axes))
    data, copied, clean = first.cleaned().data, 0, True
    for axis in axes:
        n, stride, run = target.shape[axis], target.strides[axis], target.run_within_a_vector(axis)
        data = window_sum(data, run, -stride)
        if run < n:
            copied |= (slots_for(n) - 1) * stride // target.slots
            clean = clean and n == slots_for(n)
    picks = np.arange(target.vectors) & ~copied  # any that lie beyond the data hold no element
    clean = clean and bool(picks.max() < len(data))
    return Packed(data.take(picks % len(data)), target, clean, x.interval)


def spread_out(x: Packed, shape: Shape | None = None) -> Packed:
    """Broadcast, with a place for every element."""
    view = x.placement if shape is None else x.placement.broadcast_to(shape)
    return placed(x, view.spread_out(x.capacity))
