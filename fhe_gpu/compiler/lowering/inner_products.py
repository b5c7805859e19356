"""Many inner products of long arrays, packed into one.

Products are relinearized lazily, once for many vectors, and all sums share their rotations.
"""

from collections.abc import Sequence

import numpy as np

from ...ckks.layout import slots_for
from ..circuit import Constant, Wire, concatenated, sum_of_products
from ..interval import Interval
from ..placement import Placement
from .moving import placed, window_sum
from .packed import Packed
from .sums import _batch_sum

_MOST_TERMS = 64  # of one sum of products
_WIDEST = 512  # sums in a vector, each of which takes a mask


def inner_products(operands: Sequence[Packed], terms: Sequence[Sequence[int]]) -> Packed:
    """Each term numbers one operand to be summed, or two to be multiplied first."""
    deepest = max(operands, key=lambda x: x.data.depth)
    place = deepest.placement.spread_out(deepest.capacity)
    wires = [placed(x, place).cleaned().ready() for x in operands]
    run = -(-place.vectors // _MOST_TERMS)
    whole = place.vectors // run * run
    chunks = [[x[i : i + run] for i in range(0, whole, run)] for x in wires]
    rests = [[x[whole:]] for x in wires] if whole < place.vectors else []

    def total(term: Sequence[int]) -> Wire:
        if len(term) == 1:
            return _batch_sum(wires[term[0]], 1)
        parts = [sum_of_products(*(each[i] for i in term)) for each in (chunks, rests) if each]
        return _batch_sum(concatenated(parts), 1)

    width, packed = min(slots_for(len(terms)), deepest.capacity, _WIDEST), []
    for first in range(0, len(terms), width):
        batch = concatenated([total(term) for term in terms[first : first + width]])
        sums = window_sum(batch, place.slots, 1).resized(1).resized(width)
        diagonal = Placement.of((len(batch),), (width + 1,), 0, width)
        packed.append(_batch_sum(sums * Constant(diagonal, np.array(1.0)), 1))
    return Packed(
        concatenated(packed), Placement.of((len(terms),), (1,), 0, width), True, Interval()
    )
