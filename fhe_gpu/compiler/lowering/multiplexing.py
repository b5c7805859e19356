"""Where the result of a network's linear layers goes.

A pixel stays near its place in the source, so that a convolution has few diagonals, and channels
fill the gaps that strides leave. That is the multiplexed packing of Lee et al., "Low-Complexity
Deep Convolutional Neural Networks on Fully Homomorphic Encryption" (2022), for any contraction.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...ckks.layout import slots_for
from ..circuit import Claim
from ..contraction import Contraction
from ..graph import Affine
from ..interval import UNIT, Interval
from ..placement import Placement, Shape
from ..slot_map import SlotMap
from .algebra import add
from .folding import parts
from .moving import MANY_DIAGONALS
from .packed import Packed

# In rotations.
_AN_ACTIVATION, _AN_OUTPUT, _A_DIAGONAL = 60, 2, 0.03


def affine(operands: Sequence[Packed], detail: Affine, shape: Shape) -> Packed:
    pairs = [(x, terms) for x, terms in zip(operands, detail.terms, strict=True) if terms]
    result = detail.placement if detail.terms[-1] else operands[-1].placement
    result = result or _cheapest(pairs, shape, detail)
    total = functools.reduce(add, (y for x, terms in pairs for y in parts(x, terms, result)))
    data = total.plus_plain(detail.bias).data
    if not detail.calibrated:
        return Packed(data, result, True, Interval())
    claim = Claim(data.builder.layer, result)
    return Packed(data.then("expect", claim), result, True, UNIT, tame=True)


def _cheapest(
    pairs: Sequence[tuple[Packed, Sequence[Contraction]]], shape: Shape, detail: Affine
) -> Placement:
    capacity = pairs[0][0].capacity
    candidates = dict.fromkeys(
        [
            *(
                placement
                for x, terms in pairs
                for placement in _near_the_source(x.placement, terms[0], capacity, detail.strided)
            ),
            Placement.spaced(shape, shape, capacity),
        ]
    )

    def rotations(result: Placement) -> float:
        total: float = result.vectors * (_AN_ACTIVATION if detail.calibrated else _AN_OUTPUT)
        for x, terms in pairs:
            slot_map = SlotMap(terms, x.placement, result, x.clean, MANY_DIAGONALS)
            if not slot_map.is_quick:
                return math.inf
            counts = slot_map.diagonal_counts
            total += (np.sqrt(counts) + _A_DIAGONAL * counts).sum() * len(slot_map.repeats.sources)
            total += len(slot_map.folds) * result.vectors
        # Short vectors leave the next layer fewer diagonals, and bootstrap faster.
        return total + math.log2(result.slots)

    return min(candidates, key=rotations) if len(candidates) > 1 else next(iter(candidates))


def _near_the_source(
    source: Placement, term: Contraction, capacity: int, strided: bool
) -> Iterator[Placement]:
    strides = [_stride_of(source, term, axis) for axis in range(len(term.shape))]
    channel = next((axis for axis, n in enumerate(term.shape) if n > 1), 0)
    for kept in (strides, [0 if axis == channel else s for axis, s in enumerate(strides)]):
        if placement := filled(term.shape, kept, capacity, strided):
            yield placement


def _stride_of(source: Placement, term: Contraction, axis: int) -> int:
    """How far apart neighbours along an axis of the result find their sources, or 0 if unevenly."""
    places = np.zeros(term.shape[axis], int)
    for own, i in enumerate(term.index):
        line = tuple(slice(None) if each == axis else n // 2 for each, n in enumerate(i.shape))
        places = places + source.along(own, i[line])
    gaps = np.diff(places)
    usual = int(np.sort(gaps)[len(gaps) // 2]) if len(gaps) else 0
    return usual if usual > 0 and 4 * np.count_nonzero(gaps == usual) > 2 * len(gaps) else 0


def filled(shape: Shape, strides: Sequence[int], capacity: int, strided: bool) -> Placement | None:
    """The axes with no stride take the bits that the others leave free, the last one first."""
    used, strides, masks = 0, list(strides), [0] * len(shape)
    for n, stride in zip(shape, strides, strict=True):
        field = slots_for((n - 1) * stride + 1) - (stride & -stride) if stride else 0
        if used & field:
            return None
        used |= field
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1 or strides[axis]:
            continue
        field, width = slots_for(shape[axis]) - 1, (shape[axis] - 1).bit_length()
        if strided:
            mask = next(field << bit for bit in range(64) if not used & field << bit)
        else:
            mask = sum([1 << bit for bit in range(64) if not used >> bit & 1][:width])
        lowest, used = mask & -mask, used | mask
        strides[axis], masks[axis] = (lowest, 0) if mask == field * lowest else (0, mask)
    return Placement.of(shape, strides, 0, capacity, tuple(masks)).narrowed()
