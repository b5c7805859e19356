"""Sums along axes: by rotations where the elements are evenly spaced, and else by a linear map."""

import math
from dataclasses import replace

import numpy as np

from ...ckks.layout import slots_for
from ..circuit import Wire, concatenated
from ..contraction import Contraction, collapsed
from ..placement import Placement
from .moving import mapped, window_sum
from .packed import SMALL_FACTOR, Packed


def summed(x: Packed, axes: tuple[int, ...], factor: float = 1.0) -> Packed:
    """The sum times a factor. The axes stay, with length 1."""
    placement = x.placement
    is_total = placement.size > 1 and placement.first_along(axes).size == 1
    if is_total and (x.clean or not placement.is_regular):
        total = window_sum(_batch_sum(x.cleaned().data, 1), placement.slots, 1)
        total = total.resized(1) * (placement.size // placement.occupied)
        result = Placement.of((1,) * len(placement.shape), placement.strides, 0, 1)
        return Packed(total, result, True, x.interval.scaled(placement.size)).times_precisely(
            factor
        )
    for axis in sorted(axes, key=lambda axis: -abs(placement.strides[axis])):
        n, interval = x.placement.shape[axis], x.interval.scaled(x.placement.shape[axis])
        if not x.placement.strides[axis]:
            x = replace(x, data=x.data * n, placement=x.placement.resized(axis, 1))
        elif x.placement.is_regular:
            x = _sum_regular(x, axis)
        else:
            gain = factor if factor >= SMALL_FACTOR else math.sqrt(factor)
            x, interval, factor = (
                _sum_straddling(x, axis, gain),
                interval.scaled(gain),
                factor / gain,
            )
        x = replace(x, interval=interval, tame=False)
    return x.times_precisely(factor)


def _batch_sum(x: Wire, kept: int) -> Wire:
    """Adds up the runs of ``kept`` vectors."""
    runs = len(x) // kept
    if runs == 1:
        return x
    half = runs // 2 * kept
    total = _batch_sum(x[:half] + x[half : 2 * half], kept)
    return total + x[2 * half :] if runs % 2 else total


def _sum_regular(x: Packed, axis: int) -> Packed:
    placement, result = x.placement, x.placement.resized(axis, 1)
    n, stride = placement.shape[axis], placement.strides[axis]
    run, is_aligned = placement.run_within_a_vector(axis), placement.used_bits is not None
    if n % run:
        x = x.cleaned()
    data, picks = x.data, np.arange(result.vectors)
    if run < n:
        # Only the vectors that hold a sum are made. Those between them repeat a neighbour.
        held = np.unique(result.places() // placement.slots)
        starts = np.arange(0, n, run) * stride // placement.slots
        data = _batch_sum(data.take(np.add.outer(starts, held).ravel()), len(held))
        picks = np.searchsorted(held, picks)
    if x.clean and is_aligned:
        run = slots_for(run)  # the zeros do no harm, and save rotations
    data = window_sum(data, run, stride).take(picks)
    if run * stride >= placement.slots and is_aligned and result.vectors == 1:
        slots = min(stride, placement.slots)  # the sums repeat
        return Packed(data.resized(slots), result._replace(slots=slots), x.clean, x.interval)
    return Packed(data, result, False, x.interval)


def _sum_straddling(x: Packed, axis: int, gain: float) -> Packed:
    """Short runs within a vector are added by rotations; those and the rest are then gathered."""
    placement, data = x.placement, x.ready()
    n, stride, slots = placement.shape[axis], placement.strides[axis], placement.slots
    width = slots_for(math.isqrt(min(n, slots // abs(stride))) or 1)
    result = placement.resized(axis, 1)
    distinct, span = result.first_along(result.broadcast_axes), placement.vectors * slots

    def terms() -> list[Contraction]:
        starts, i = distinct.places()[..., None], np.arange(n)
        heads = starts + (i - i % width) * stride
        whole = heads // slots == (heads + (width - 1) * stride) // slots
        whole &= i - i % width + width <= n
        sources, picked = starts + i * stride + whole * span, collapsed(~whole | (i % width == 0))
        return [Contraction((2 * span,), distinct.shape, (n,), (sources,), (picked,), (), gain)]

    both = concatenated([data, window_sum(data, width, stride)])
    interval = x.interval.scaled(width).union(x.interval)
    flat = Packed(both, Placement((2 * span,), (1,), 0, slots), True, interval)
    total = mapped(flat, terms, distinct, entries=placement.size, ready=False)
    return replace(total, placement=result)
