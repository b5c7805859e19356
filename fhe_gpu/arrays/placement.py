"""Where an array's elements lie in the slots of a batch, counted through all its vectors."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..ckks.layout import slots_for

Shape = tuple[int, ...]


@lru_cache(maxsize=2)
def _numbers(count: int) -> Array:
    numbers = np.arange(count)
    numbers.flags.writeable = False
    return numbers


class Placement(NamedTuple):
    """Like NumPy's strides, so that slices and transposes are views. A stride of 0 broadcasts."""

    shape: Shape
    strides: Shape  # 0 for an axis of length 1
    offset: int
    slots: int  # of each vector

    @classmethod
    def of(cls, shape: Shape, strides: Iterable[int], offset: int, slots: int) -> Placement:
        strides = (stride if n > 1 else 0 for n, stride in zip(shape, strides, strict=True))
        return cls(tuple(shape), tuple(strides), offset, slots)

    @classmethod
    def spaced(cls, shape: Shape, room: Shape, capacity: int) -> Placement:
        """In row-major order, as the corner of an array of shape ``room``."""
        strides = (math.prod(room[axis + 1 :]) for axis in range(len(shape)))
        return cls.of(shape, strides, 0, capacity).narrowed()

    @classmethod
    def fresh(cls, shape: Shape, capacity: int) -> Placement:
        """In as few vectors as hold it; aligned, if that takes no more of them."""
        dense = cls.spaced(shape, shape, capacity)
        aligned = cls.spaced(shape, tuple(map(slots_for, shape)), capacity)
        return aligned if aligned.vectors == dense.vectors else dense

    def narrowed(self) -> Placement:
        return self._replace(slots=min(self.slots, slots_for(self.end)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def start(self) -> int:
        return self.offset + sum(min(0, (n - 1) * stride) for n, stride in self._axes())

    @property
    def end(self) -> int:
        return self.offset + sum(max(0, (n - 1) * stride) for n, stride in self._axes()) + 1

    @property
    def vectors(self) -> int:
        return -(-self.end // self.slots)

    @property
    def broadcast_axes(self) -> list[int]:
        return [axis for axis, (n, stride) in enumerate(self._axes()) if n > 1 and not stride]

    @property
    def occupied(self) -> int:
        """The slots that hold an element."""
        return self.first_along(self.broadcast_axes).size

    @property
    def is_full(self) -> bool:
        return self.occupied == self.vectors * self.slots

    @property
    def used_bits(self) -> int | None:
        """Those of a place, if it is *aligned*: the index of each axis has bits of its own."""
        used = self.offset
        for n, stride in self._axes():
            field = (slots_for(n) - 1) * stride
            if stride < 0 or stride & (stride - 1) or used & field:
                return None
            used |= field
        return used

    @property
    def is_regular(self) -> bool:
        """Whether all the runs along an axis meet the ends of the vectors alike."""
        return self.vectors == 1 or self.used_bits is not None

    def run_within_a_vector(self, axis: int) -> int:
        """Of a regular placement."""
        n = self.shape[axis]
        return n if self.vectors == 1 else min(n, max(self.slots // self.strides[axis], 1))

    def _axes(self) -> Iterable[tuple[int, int]]:
        return zip(self.shape, self.strides, strict=True)

    def places(self) -> Array:
        """A view that costs nothing, and of which ``viewed`` can read any further view."""
        numbers = _numbers(slots_for(self.end))
        strides = [stride * numbers.itemsize for stride in self.strides]
        return np.ndarray(
            self.shape, numbers.dtype, numbers, self.offset * numbers.itemsize, strides
        )

    def viewed(self, places: Array, original: Array) -> Placement | None:
        """None if ``places`` is not a view of the ``original`` ones."""
        if places.size > 1 and not np.may_share_memory(places, original):
            return None
        strides = (stride // places.itemsize for stride in places.strides)
        return self.of(places.shape, strides, int(places.flat[0]), self.slots)

    def resized(self, axis: int, n: int) -> Placement:
        return self.of((*self.shape[:axis], n, *self.shape[axis + 1 :]), *self[1:])

    def first_along(self, axes: Iterable[int]) -> Placement:
        for axis in axes:
            self = self.resized(axis, 1)
        return self

    def without(self, axes: Collection[int]) -> Placement:
        """Axes of length 1."""
        kept = [axis for axis in range(len(self.shape)) if axis not in axes]
        return self.of(
            tuple(self.shape[i] for i in kept), (self.strides[i] for i in kept), *self[2:]
        )

    def broadcast_to(self, shape: Shape) -> Placement:
        return self.of(shape, (0,) * (len(shape) - len(self.shape)) + self.strides, *self[2:])

    def spread_out(self, capacity: int) -> Placement:
        """With a place for every element. Broadcast axes take the lowest bits that are free."""
        used, strides = self.used_bits, list(self.strides)
        if not self.broadcast_axes:
            return self
        if used is None:
            return self.fresh(self.shape, capacity)
        for axis in reversed(self.broadcast_axes):
            field, strides[axis] = slots_for(self.shape[axis]) - 1, 1
            while used & field * strides[axis]:
                strides[axis] *= 2
            used |= field * strides[axis]
        spread = self._replace(strides=tuple(strides))
        if self.vectors > 1:
            return spread
        return spread._replace(slots=min(capacity, max(self.slots, slots_for(spread.end))))

    def also_serves(self, other: Placement) -> bool:
        """Whether the same slots hold each element at its place in ``other``.

        A vector repeats to fill more slots, and a lone vector broadcasts over a batch.
        """
        if self.vectors > 1 or self.slots > other.slots:
            return self == other
        pairs = zip((self.offset, *self.strides), (other.offset, *other.strides), strict=True)
        return all((a - b) % self.slots == 0 for a, b in pairs)

    def scattered(self, values: Array) -> Array:
        """The slots that hold these values, and zeros elsewhere."""
        slots = np.zeros(self.vectors * self.slots, np.result_type(values, float))
        strides = [stride * slots.itemsize for stride in self.strides]
        np.ndarray(self.shape, slots.dtype, slots, self.offset * slots.itemsize, strides)[...] = (
            values
        )
        return slots.reshape(-1, self.slots)
