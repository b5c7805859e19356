"""The layout of a sequence model: a row for each token, with features in the lowest bits.

A weight matrix then has periodic diagonals, which are stored short and multiplied as GEMMs, and a
rotation by whole rows is a cyclic shift of the tokens. Features that a row cannot hold go on in
further vectors. The items of a pack lie between the features and the tokens.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from ...ckks.layout import slots_for
from ..lowering.multiplexing import filled
from ..placement import Placement, Shape


class Rows(NamedTuple):
    lengths: Collection[int]  # of the sequences
    tokens: int  # the rows of a vector, a power of two
    items: int
    width: int  # the features in one

    @classmethod
    def fitting(cls, lengths: Collection[int], items: int, features: int, slots: int) -> Rows:
        tokens = slots_for(max(lengths))
        if tokens * items > slots:
            raise ValueError(
                f"{items} packed sequences of {max(lengths)} tokens do not fit {slots} slots. "
                "Use shorter sequences or a smaller pack."
            )
        return cls(lengths, tokens, items, min(slots // (tokens * items), slots_for(features)))

    @property
    def stride(self) -> int:
        """Of the tokens."""
        return self.items * self.width

    @property
    def slots(self) -> int:
        return self.tokens * self.stride

    def token_axis(self, shape: Shape) -> int | None:
        """A guess from its length. A wrong one only costs time."""
        ndim = len(shape)
        axes = [ndim - 2, *range(1, ndim)] if ndim > 2 else []
        return next((axis for axis in axes if shape[axis] in self.lengths), None)

    def count(self, shape: Shape) -> int:
        """The rows of a tensor, or 0 if it has no tokens."""
        axis = self.token_axis(shape)
        return 0 if axis is None else shape[axis] * (self.items if shape[0] == self.items else 1)

    def placement(self, shape: Shape, axis: int | None = None) -> Placement | None:
        if (axis := self.token_axis(shape) if axis is None else axis) is None:
            return None
        room, strides = list(shape), [0] * len(shape)
        room[axis], strides[axis] = self.tokens, self.stride
        if shape[0] == self.items > 1 and axis:
            strides[0] = self.width
        placement = filled(tuple(room), strides, self.slots, False)
        return placement and placement._replace(slots=self.slots).resized(axis, shape[axis])

    def blocks(self, shape: Shape, columns: int) -> Placement:
        """Of a tensor (..., tokens, items, heads, columns) whose other axes count vectors."""
        outer = [math.prod(shape[a + 1 : -4]) * self.slots for a in range(len(shape) - 4)]
        return Placement.of(shape, (*outer, self.stride, self.width, columns, 1), 0, self.slots)
