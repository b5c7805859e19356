"""Plain sums and broadcasts within a network's linear layers, by log2(n) rotations each.

As diagonals they would take about sqrt(n). The rest of the contraction keeps its one level.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..circuit import Wire, concatenated
from ..contraction import Contraction, axes_of, grid
from ..placement import Placement
from .moving import MANY_DIAGONALS, mapped, window_sum
from .packed import Packed

_LEAST = 16  # elements of an axis


def parts(x: Packed, terms: Sequence[Contraction], result: Placement) -> Iterator[Packed]:
    """They add up to the sum of the terms."""
    plain = []
    for term in terms:
        summed, copied = _summed_axes(x, term), _copied_axes(term, result)
        if not summed and not copied:
            plain.append(term)
            continue
        source, targets = replace(x, data=x.ready()), [result]
        for loop, axis in summed.items():
            source, term = _summed(source, axis), _at_zero(term, loop, axis)
        for axis in copied:
            targets.append(_first_along(targets[-1], axis))
            term = _at_zero(term, axis, None)
        y = mapped(source, [term], targets.pop(), MANY_DIAGONALS, ready=False)
        for axis in reversed(copied):
            y = _copied(y, axis, targets.pop())
        yield y
    if plain:
        yield mapped(x, plain, result, MANY_DIAGONALS)


def _weighted(term: Contraction) -> set[int]:
    return axes_of(*term.valid, *(i for w in term.weights for i in w.index))


def _summed_axes(x: Packed, term: Contraction) -> dict[int, int]:
    """For each loop that adds up a whole axis of the source, that axis."""
    found, loops = dict[int, int](), grid(term.loops)
    for loop in range(len(term.shape), len(loops)) if x.placement.fields else ():
        owners, n = [a for a, i in enumerate(term.index) if loop in axes_of(i)], term.loops[loop]
        if (
            n >= _LEAST
            and len(owners) == 1
            and loop not in _weighted(term)
            and n == term.source_shape[owners[0]]
            and np.array_equal(term.index[owners[0]], loops[loop])
            and (x.clean or not n & (n - 1))
        ):
            found[loop] = owners[0]
    return found


def _copied_axes(term: Contraction, result: Placement) -> list[int]:
    read = _weighted(term) | axes_of(*term.index)
    return [
        axis
        for axis, field in enumerate(result.fields or ())
        if term.shape[axis] >= _LEAST
        and axis not in read
        and (
            not term.shape[axis] % (1 << len(bits := _bits(field % result.slots)))
            or bits[-1] == bits[0] << len(bits) - 1
        )
    ]


def _at_zero(term: Contraction, loop: int, source_axis: int | None) -> Contraction:
    """With that loop, and the axis of the source that it runs along, of length 1."""
    loops, source, ndim = list(term.loops), list(term.source_shape), len(term.shape)
    loops[loop] = 1
    if source_axis is not None:
        source[source_axis] = 1
    return Contraction(
        tuple(source),
        tuple(loops[:ndim]),
        tuple(loops[ndim:]),
        tuple(i.take([0], loop) for i in term.index),
        term.valid,
        term.weights,
        term.gain,
    )


def _bits(field: int) -> list[int]:
    return [1 << bit for bit in range(field.bit_length()) if field >> bit & 1]


def _without(number: int, bits: int) -> int:
    """The other bits close up."""
    for bit in reversed(_bits(bits)):
        number = number >> 1 & -bit | number & bit - 1
    return number


def _first_along(placement: Placement, axis: int) -> Placement:
    """With no gaps between its vectors."""
    fields = placement.fields or []
    across = fields[axis] & -placement.slots
    shape = placement.resized(axis, 1).shape
    return Placement.of_fields(shape, (_without(f, across) for f in fields), placement.slots)


def _summed(x: Packed, axis: int) -> Packed:
    placement, field = x.placement, (x.placement.fields or [])[axis]
    result, across = _first_along(placement, axis), field // placement.slots
    numbers = np.arange(len(x.data))
    runs = [numbers[numbers & across == own] for own in np.unique(numbers & across)]
    # Only the first run is sure to be whole. A vector that another lacks holds no element.
    data = functools.reduce(
        operator.add, (_padded(x.data.take(run[: result.vectors]), result.vectors) for run in runs)
    )
    for bit in _bits(field % placement.slots):
        data += data.rotate(bit)
    return Packed(data, result, False, x.interval)


def _padded(x: Wire, vectors: int) -> Wire:
    return x if len(x) == vectors else concatenated([x, x.take([0] * (vectors - len(x))) * 0])


def _copied(x: Packed, axis: int, result: Placement) -> Packed:
    field, n, slots = (result.fields or [])[axis], result.shape[axis], result.slots
    bits = _bits(field % slots)
    runs, rest = divmod(n, 1 << len(bits))
    whole = functools.reduce(lambda data, bit: data + data.rotate(-bit), bits, x.data)
    batches = [whole] * bool(runs) + ([window_sum(x.data, rest, -bits[0])] if rest else [])
    picks = np.full(result.vectors, len(batches) * len(x.data))
    for vector in range(result.vectors):
        run = _without(vector, ~(field // slots) & (1 << vector.bit_length()) - 1)
        if (own := _without(vector, field // slots)) < len(x.data) and run < runs + bool(rest):
            picks[vector] = own + len(x.data) * (run == runs > 0)
    data = concatenated(batches)
    data = _padded(data, max(picks.max() + 1, len(data)))
    return Packed(data.take(picks), result, True, x.interval)
