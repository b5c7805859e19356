"""Where an array's elements lie in the slots of a batch, counted through all its vectors."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..ckks.layout import slots_for

Shape = tuple[int, ...]


class Placement(NamedTuple):
    """Like NumPy's strides, so that slices and transposes are views. A stride of 0 broadcasts."""

    shape: Shape
    strides: Shape  # 0 for an axis of length 1
    offset: int
    slots: int  # of each vector
    # Multiplexed packing: an axis with a mask has a stride of 0, and its index fills those bits.
    masks: Shape = ()

    @classmethod
    def of(
        cls, shape: Shape, strides: Iterable[int], offset: int, slots: int, masks: Shape = ()
    ) -> Placement:
        strides = (stride if n > 1 else 0 for n, stride in zip(shape, strides, strict=True))
        return cls(tuple(shape), tuple(strides), offset, slots, masks if any(masks) else ())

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
        lasts = (max(0, self.along(axis, n - 1)) for axis, n in enumerate(self.shape))
        return int(self.offset + sum(lasts) + 1)

    @property
    def vectors(self) -> int:
        return -(-self.end // self.slots)

    @property
    def broadcast_axes(self) -> list[int]:
        return [axis for axis, n in enumerate(self.shape) if n > 1 and not self.along(axis, 1)]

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
    def fields(self) -> list[int] | None:
        """The bits of a place that each axis takes, if each has its own, multiplexed or not."""
        fields = [
            (self.masks and self.masks[axis]) or (slots_for(n) - 1) * stride
            for axis, (n, stride) in enumerate(self._axes())
        ]
        is_aligned = not self.offset and not any(s < 0 or s & (s - 1) for s in self.strides)
        disjoint = sum(fields) == functools.reduce(operator.or_, fields, 0)
        return fields if is_aligned and disjoint and not self.broadcast_axes else None

    @classmethod
    def of_fields(cls, shape: Shape, fields: Iterable[int], slots: int) -> Placement:
        strides, masks = [], []
        for n, field in zip(shape, fields, strict=True):
            bits = [1 << bit for bit in range(field.bit_length()) if field >> bit & 1]
            mask = sum(bits[: (n - 1).bit_length()])
            is_one_run = mask == (slots_for(n) - 1) * (mask & -mask)
            strides.append(mask & -mask if is_one_run else 0)
            masks.append(0 if is_one_run else mask)
        return cls.of(shape, strides, 0, slots, tuple(masks))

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

    def along(self, axis: int, index: Array) -> Array:
        """How far from the offset these indices of one axis lead."""
        if not self.masks or not (mask := self.masks[axis]):
            return index * self.strides[axis]
        bits = (bit for bit in range(mask.bit_length()) if mask >> bit & 1)
        return sum((index >> i & 1) << bit for i, bit in enumerate(bits))

    def places(self) -> Array:
        indices = np.indices(self.shape, sparse=True)
        return sum(map(self.along, range(len(indices)), indices), np.asarray(self.offset))

    def viewed(self, how: Callable[[Array], Array]) -> Placement | None:
        """The placement of ``how(array)``, if NumPy makes that a view."""
        if self.masks:
            return None
        memory = np.zeros(self.end, np.uint8)  # a view touches none of its pages
        view = how(np.ndarray(self.shape, np.uint8, memory, self.offset, self.strides))
        if not isinstance(view, np.ndarray) or not np.may_share_memory(view, memory):
            return None
        return self.of(view.shape, view.strides, view.ctypes.data - memory.ctypes.data, self.slots)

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
        if shape == self.shape:
            return self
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
        if self.vectors > 1 or self.slots > other.slots or self.masks or other.masks:
            return self == other
        pairs = zip((self.offset, *self.strides), (other.offset, *other.strides), strict=True)
        return all((a - b) % self.slots == 0 for a, b in pairs)

    def scattered(self, values: Array) -> Array:
        """The slots that hold these values, and zeros elsewhere."""
        slots = np.zeros(self.vectors * self.slots, np.result_type(values, float))
        if self.masks:
            slots[self.places()] = values
        else:
            offset, *strides = (n * slots.itemsize for n in (self.offset, *self.strides))
            np.ndarray(self.shape, slots.dtype, slots, offset, strides)[...] = values
        return slots.reshape(-1, self.slots)
