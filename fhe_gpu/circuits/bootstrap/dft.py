"""The matrices of SlotToCoeff and CoeffToSlot: the encoder's DFT, as a few sparse factors.

With u_k = m_k + i m_(k + n) in bit-reversed order, the slots are log2(n) layers of butterflies
applied to u. Its adjoint, over n, is its inverse. EvalMod does not mind the order of u.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ..diagonals import Diagonals, adjoint, product, summed


class Shape(NamedTuple):
    """Of one factor."""

    width: int  # the entries in a row
    period: int  # of its diagonals


def shapes(slots: int, count: int, widest: int = 0) -> list[Shape]:
    """Of the factors of ``slot_to_coeff``."""
    groups = _groups(slots, count, widest)
    return [Shape(1 << len(group), int(max(group, default=1))) for group in groups]


@lru_cache(maxsize=2)
def slot_to_coeff(slots: int, count: int, widest: int = 0) -> Sequence[Diagonals]:
    """In the order in which they are applied. Every entry has magnitude 1 or 0.

    The last has the widest butterflies, whose diagonals coincide in pairs, so it gets the most
    layers: ``widest`` of them, if that is given.
    """
    identity: Diagonals = {0: np.ones(1)}
    return [
        reduce(lambda done, width: product(_layer(int(width), slots), done, slots), group, identity)
        for group in _groups(slots, count, widest)
    ]


def coeff_to_slot(slots: int, count: int, widest: int = 0) -> list[Diagonals]:
    """Their product is n times the inverse."""
    return [adjoint(matrix, slots) for matrix in reversed(slot_to_coeff(slots, count, widest))]


def slot_roots(slots: int, count: int) -> Array:
    """The points at which the first ``count`` slots evaluate a polynomial of degree 2 * slots."""
    exponents = np.array([pow(5, j, 4 * slots) for j in range(count)])
    return np.exp(0.5j * np.pi * exponents / slots)


def _groups(slots: int, count: int, widest: int) -> list[Array]:
    """The widths of the butterflies in each factor."""
    widths = [2 << bits for bits in range(slots.bit_length() - 1)]
    if widest and count > 1:
        return [*_groups(max(slots >> widest, 1), count - 1, 0), np.array(widths[-widest:])]
    return [group[::-1] for group in np.array_split(widths[::-1], count)[::-1]]


def _layer(width: int, slots: int) -> Diagonals:
    """(a, b) becomes (a + wb, a - wb), for slots half a width apart."""
    half = width // 2
    w, one, zero = slot_roots(width, half), np.ones(half), np.zeros(half)
    return summed([(0, np.r_[one, -w]), (half, np.r_[w, zero]), (-half, np.r_[zero, one])], slots)
