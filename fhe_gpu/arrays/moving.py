"""Takes elements to other places, and adds them up."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..backend import Array
from ..circuits.diagonals import Diagonals
from ..ckks.layout import slots_for
from .interval import Interval
from .machine import Machine, Vectors
from .packed import Packed
from .placement import Placement

_DIAGONALS_AT_ONCE = 128


def take(x: Vectors, indices: Array) -> Vectors:
    if len(indices) == len(x) and (indices == np.arange(len(x))).all():
        return x
    is_run = (np.diff(indices) == 1).all()
    return x[indices[0] : indices[-1] + 1] if is_run else x[indices]


def window_sum(x: Vectors, count: int, step: int) -> Vectors:
    """The sum of ``x.rotate(i * step)`` for i below ``count``."""
    total = None
    for bit in range(count.bit_length()):
        if count >> bit & 1:
            total = x if total is None else x + total.rotate(step << bit)
        if count >> bit > 1:
            x = x + x.rotate(step << bit)
    return total


def _batch_sum(x: Vectors, kept: int) -> Vectors:
    """Adds up the runs of ``kept`` vectors."""
    runs = len(x) // kept
    if runs == 1:
        return x
    half = runs // 2 * kept
    total = _batch_sum(x[:half] + x[half : 2 * half], kept)
    return total + x[2 * half :] if runs % 2 else total


def gather(
    machine: Machine, x: Vectors, sources: Array, targets: Array, weights: Array, result: Placement
) -> Vectors:
    """Any linear map, in one level: each target is the sum of its sources times their weights."""
    slots, widest = x.shape[1], max(x.shape[1], result.slots)
    sums: dict[int, Vectors] = {}
    for source, target, matrix in blocks(
        sources, targets, weights, slots, result.slots, _DIAGONALS_AT_ONCE
    ):
        term = machine.linear(matrix, machine.with_slots(x[source : source + 1], widest))
        sums[target] = sums[target] + term if target in sums else term
    zero = next(iter(sums.values())) * 0 if len(sums) < result.vectors else None
    total = machine.concatenate([sums.get(i, zero) for i in range(result.vectors)])
    return machine.with_slots(window_sum(total, widest // result.slots, result.slots), result.slots)


def blocks(
    sources: Array,
    targets: Array,
    weights: Array,
    slots: int,
    result_slots: int,
    most: int = 1 << 30,
) -> Iterator[tuple[int, int, Diagonals]]:
    """Up to ``most`` diagonals at a time, from one source vector to one target vector.

    A wide matrix leaves partial sums, as in ``LinearTransform``.
    """
    sources, targets, weights = (a.ravel() for a in np.broadcast_arrays(sources, targets, weights))
    (source, column), (target, row) = np.divmod(sources, slots), np.divmod(targets, result_slots)
    offset, widest = (column - row) % min(slots, result_slots), max(slots, result_slots)
    place = row if result_slots >= slots else (column - offset) % slots
    block = target * (source.max() + 1) + source
    order = np.argsort(block, kind="stable")
    for entries in np.split(order, np.flatnonzero(np.diff(block[order])) + 1):
        present = np.bincount(offset[entries]) > 0
        offsets, rank = np.flatnonzero(present), (np.cumsum(present) - 1)[offset[entries]]
        for first in range(0, len(offsets), most):
            chosen, now = (
                offsets[first : first + most].tolist(),
                (first <= rank) & (rank < first + most),
            )
            values = np.zeros(len(chosen) * widest, np.result_type(weights, np.float32))
            np.add.at(
                values, (rank[now] - first) * widest + place[entries[now]], weights[entries[now]]
            )
            yield (
                int(source[entries[0]]),
                int(target[entries[0]]),
                dict(zip(chosen, values.reshape(-1, widest), strict=True)),
            )


def mapped(
    x: Packed, sources: Array, result: Placement, targets: Array, weights: Array = 1.0
) -> Packed:
    """``gather`` for arrays. The interval is right only for a rearrangement."""
    data = gather(x.machine, x.ready(1).data, sources, targets, weights, result)
    return Packed(x.machine, data, result, True, x.interval)


def rearranged(x: Packed, how: Callable[[Array], Array]) -> Packed:
    """``how`` only picks and orders elements. It is free wherever NumPy would give a view."""
    old = x.placement.places()
    places = np.asarray(how(old))
    if not places.size:
        raise ValueError(
            f"the result would have the shape {places.shape}, but encrypted arrays are never empty"
        )
    view = x.placement.viewed(places, old)
    if view is None:
        keeps = places.shape == old.shape and not x.placement.broadcast_axes
        result = x.placement if keeps else Placement.fresh(places.shape, x.machine.capacity)
        return mapped(x, places, result, result.places())
    first = view.start // view.slots
    data = take(x.data, np.arange(first, view.vectors))
    clean = x.clean and view.occupied == x.placement.occupied
    return Packed(
        x.machine, data, view._replace(offset=view.offset - first * view.slots), clean, x.interval
    )


def placed(x: Packed, target: Placement) -> Packed:
    """Broadcast and moved to a placement that has a place for every element."""
    source, machine = x.placement.broadcast_to(target.shape), x.machine
    if source.also_serves(target):
        copies = target.vectors * target.slots // (source.vectors * source.slots)
        data = machine.with_slots(
            take(x.data, np.arange(target.vectors) % source.vectors), target.slots
        )
        return Packed(
            machine, data, target, x.clean and copies * source.occupied == target.size, x.interval
        )
    axes = source.broadcast_axes
    if not axes or not target.is_regular:
        return mapped(x, source.places(), target, target.places())

    first = placed(
        replace(x, placement=source.first_along(axes)), target.first_along(axes)
    ).cleaned()
    data, copied, clean = first.data, 0, True
    for axis in axes:
        n, stride, run = target.shape[axis], target.strides[axis], target.run_within_a_vector(axis)
        data = window_sum(data, run, -stride)
        if run < n:
            copied |= (slots_for(n) - 1) * stride // target.slots
            clean = clean and n == slots_for(n)
    picks = np.arange(target.vectors) & ~copied  # any that lie beyond the data hold no element
    clean = clean and bool(picks.max() < len(data))
    return Packed(machine, take(data, picks % len(data)), target, clean, x.interval)


def spread_out(x: Packed, shape: tuple[int, ...] | None = None) -> Packed:
    """Broadcast, with a place for every element."""
    view = x.placement if shape is None else x.placement.broadcast_to(shape)
    return (
        placed(x, view.spread_out(x.machine.capacity))
        if view.broadcast_axes
        else replace(x, placement=view)
    )


def summed(x: Packed, axes: tuple[int, ...]) -> Packed:
    """The axes stay, with length 1."""
    placement = x.placement
    if (
        placement.size > 1
        and placement.first_along(axes).size == 1
        and (x.clean or not placement.is_regular)
    ):
        total = window_sum(_batch_sum(x.cleaned().data, 1), placement.slots, 1)
        total = x.machine.with_slots(total, 1) * (placement.size // placement.occupied)
        result = Placement.of((1,) * len(placement.shape), placement.strides, 0, 1)
        return Packed(x.machine, total, result, True, x.interval.scaled(placement.size))
    for axis in sorted(axes, key=lambda axis: -abs(placement.strides[axis])):
        n, interval = x.placement.shape[axis], x.interval.scaled(x.placement.shape[axis])
        if not x.placement.strides[axis]:
            x = replace(x, data=x.data * n, placement=x.placement.resized(axis, 1))
        else:
            x = _sum_regular(x, axis) if x.placement.is_regular else _sum_straddling(x, axis)
        x = replace(x, interval=interval)
    return x


def _sum_regular(x: Packed, axis: int) -> Packed:
    placement, result = x.placement, x.placement.resized(axis, 1)
    n, stride, run = (
        placement.shape[axis],
        placement.strides[axis],
        placement.run_within_a_vector(axis),
    )
    if n % run:
        x = x.cleaned()
    data = x.data
    if run < n:
        starts = np.arange(0, n, run) * stride // placement.slots
        data = _batch_sum(
            take(data, (starts[:, None] + np.arange(result.vectors)).ravel()), result.vectors
        )
    if x.clean and placement.used_bits is not None:
        run = slots_for(run)  # the zeros do no harm, and save rotations
    data = window_sum(data, run, stride)
    if run * stride >= placement.slots and placement.used_bits is not None and result.vectors == 1:
        slots = min(stride, placement.slots)  # the sums repeat
        return Packed(
            x.machine,
            x.machine.with_slots(data, slots),
            result._replace(slots=slots),
            x.clean,
            x.interval,
        )
    return Packed(x.machine, data, result, False, x.interval)


def _sum_straddling(x: Packed, axis: int) -> Packed:
    """Short runs within a vector are added by rotations; those and the rest are then gathered."""
    x, placement = x.ready(1), x.placement
    n, stride, slots = placement.shape[axis], placement.strides[axis], placement.slots
    width = slots_for(math.isqrt(min(n, slots // abs(stride))) or 1)
    result = placement.resized(axis, 1)
    starts = result.first_along(result.broadcast_axes).places().reshape(-1, 1)
    i = np.arange(n)
    places, heads = starts + i * stride, starts + (i - i % width) * stride
    whole = (i - i % width + width <= n) & (
        heads // slots == (heads + (width - 1) * stride) // slots
    )
    picked = ~whole | (i % width == 0)
    sources = (places + whole * placement.vectors * slots)[picked]
    both = x.machine.concatenate([x.data, window_sum(x.data, width, stride)])
    data = gather(
        x.machine, both, sources, np.broadcast_to(starts, places.shape)[picked], 1.0, result
    )
    return Packed(x.machine, data, result, True, Interval())
