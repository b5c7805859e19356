"""Many inner products of long arrays, packed into one.

Products are relinearized lazily, once for many vectors, and all sums share their rotations.
"""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from ...ckks.layout import slots_for
from ..circuit import Constant, Wire, concatenated, sum_of_products
from ..interval import Interval
from ..placement import Placement
from ..ranges import InnerProducts
from .moving import placed, window_sum
from .packed import Packed
from .sums import _batch_sum

_MOST_TERMS = 42  # of one sum of products
_WIDEST = 512  # sums in a vector, each of which takes a mask


class _Operand:
    def __init__(self, data: Wire) -> None:
        self._data = data

    @cached_property
    def chunks(self) -> list[list[Wire]]:
        """Runs of equal length, and then any vectors that are left over."""
        x, run = self._data, -(-len(self._data) // _MOST_TERMS)
        whole = len(x) // run * run
        return [
            [x[i : i + run] for i in range(0, whole, run)],
            *([[x[whole:]]] if whole < len(x) else []),
        ]

    @cached_property
    def total(self) -> Wire:
        """It takes a level as a product does, so that long operands are lowered only once."""
        return _batch_sum(self._data, 1) * 0.5 * 2


# Several statistics of one table share this work.
_prepared = WeakKeyDictionary[Packed, _Operand]()


def _operand(x: Packed, place: Placement) -> _Operand:
    if (x := placed(x, place)) not in _prepared:
        _prepared[x] = _Operand(x.cleaned().ready())
    return _prepared[x]


def _totals(terms: Sequence[Sequence[_Operand]]) -> Wire:
    """A vector for each term, whose slots are still to be added up."""
    batches = [term[0].total for term in terms if len(term) == 1]
    if pairs := [term for term in terms if len(term) == 2]:
        runs = []
        for k, (first, *_) in enumerate(pairs[0][0].chunks):
            products = concatenated([sum_of_products(a.chunks[k], b.chunks[k]) for a, b in pairs])
            runs += [products[i :: len(first)] for i in range(len(first))]
        batches.append(sum(runs[1:], runs[0]))
    order = np.argsort(list(map(len, terms)), kind="stable")
    return concatenated(batches).take(np.argsort(order))


def inner_products(operands: Sequence[Packed], detail: InnerProducts) -> Packed:
    deepest = max(operands, key=lambda x: x.data.depth)
    place = deepest.placement.spread_out(deepest.capacity)
    prepared = [_operand(x, place) for x in operands]
    terms = [[prepared[i] for i in term] for term in detail]
    width, packed = min(slots_for(len(terms)), deepest.capacity, _WIDEST), []
    for first in range(0, len(terms), width):
        batch = _totals(terms[first : first + width])
        sums = window_sum(batch, place.slots, 1).resized(1).resized(width)
        diagonal = Placement.of((len(batch),), (width + 1,), 0, width)
        packed.append(_batch_sum(sums * Constant(diagonal, np.array(detail.gain)), 1))
    result = Placement.of((len(terms),), (1,), 0, width)
    return Packed(concatenated(packed), result, True, Interval())
