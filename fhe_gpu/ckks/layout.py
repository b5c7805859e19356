"""The shape and type of the values in a plaintext or ciphertext."""

from typing import Any, NamedTuple

import numpy as np


def slots_for(length: int) -> int:
    return 1 << (length - 1).bit_length()


class Layout(NamedTuple):
    batch: int | None  # None for a single vector
    length: int
    is_complex: bool

    @property
    def slots(self) -> int:
        return slots_for(self.length)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length,) if self.batch is None else (self.batch, self.length)

    def merged(self, other: "Layout") -> "Layout":
        """The layout of a slot-by-slot result."""
        if self == other:
            return self
        batches = {self.batch, other.batch} - {None}
        if self.length != other.length:
            raise ValueError(
                f"operands of shapes {self.shape} and {other.shape} differ in length. "
                "Give both the same length, for instance with slots=."
            )
        if len(batches - {1}) > 1:
            raise ValueError(
                f"operands of shapes {self.shape} and {other.shape} differ in batch size. "
                "Batches must be equal, or one operand a single vector."
            )
        batch = max(self.batch or 0, other.batch or 0) or None
        return Layout(batch, self.length, self.is_complex or other.is_complex)


class Shaped:
    """Shows a layout as NumPy would."""

    __slots__ = ("_layout",)
    _layout: Layout

    # NumPy, CuPy and pandas then leave `array * x` to x.
    __array_ufunc__ = None
    __pandas_priority__ = 10_000

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.complex128 if self._layout.is_complex else np.float64)

    @property
    def slots(self) -> int:
        """The power of two that each vector is packed in."""
        return self._layout.slots
