"""The encrypted entries of one column.

A *weight* has 1 for each row that counts and 0 for the others. It is an encrypted array, a plain
one, or None if all rows count.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import value_of
from ..backend import Array
from .fields import Field

Weight = Any


class Cells(NamedTuple):
    """Missing rows hold something within the interval; for Booleans and categories, zero."""

    field: Field
    arrays: tuple[Any, ...]  # one, or one for each category
    present: Weight = None
    zeroed: bool = True  # missing rows hold zero

    @classmethod
    def centred(cls, field: Field, entries: EncryptedArray, present: Weight) -> Cells:
        low, high = hull(entries)
        origin = centre(low, high, field.whole)
        return cls(replace(field, origin=origin), (entries - origin,), present, present is None)

    @classmethod
    def assembled(cls, public: Any, arrays: Iterator[Any]) -> Cells:
        field, has_present, zeroed = public
        count = 1 if field.categories is None else len(field.categories)
        own = tuple([next(arrays) for _ in range(count)])
        return cls(field, own, next(arrays) if has_present else None, zeroed)

    @property
    def public(self) -> Any:
        return self.field, self.present is not None, self.zeroed

    @property
    def children(self) -> list[Any]:
        return [*self.arrays, *([] if self.present is None else [self.present])]

    @property
    def stored(self) -> Any:
        """The entries less the origin."""
        if self.field.kind == "category":
            raise TypeError(
                "a column of categories has no numbers to compute with. Leave it out, as "
                "numeric_only=True does, or group by it."
            )
        return self.arrays[0]

    @property
    def entries(self) -> Any:
        return self.stored + self.field.origin if self.field.origin else self.stored

    @property
    def ends(self) -> tuple[float, float]:
        low, high = hull(self.stored)
        return low + self.field.origin, high + self.field.origin

    def decrypted(self) -> Any:
        """Once its arrays are plain."""
        if self.field.kind == "category":
            values = np.argmax(self.arrays, 0).astype(float)
        else:
            values = self.entries
        missing = False if self.present is None else self.present < 0.5
        return self.field.series(np.where(missing, np.nan, values))


def hull(x: EncryptedArray) -> tuple[float, float]:
    return value_of(x).range.hull[:2]


def centre(low: float, high: float, whole: bool) -> float:
    return float(np.round((low + high) / 2)) if whole else (low + high) / 2


def is_same(a: Weight, b: Weight) -> bool:
    if isinstance(a, EncryptedArray) and isinstance(b, EncryptedArray):
        return value_of(a) is value_of(b)
    return a is b


def both(a: Weight, b: Weight) -> Weight:
    return b if a is None else a if b is None or is_same(a, b) else a * b


def all_of(weights: Sequence[Weight]) -> Weight:
    """By a balanced tree, which takes the fewest levels."""
    left = [
        w for i, w in enumerate(weights) if not any(is_same(w, v) for v in (None, *weights[:i]))
    ]
    while len(left) > 1:
        left = [*left[2:], both(*left[:2])]
    return left[0] if left else None


def weighted(x: Any, weight: Weight) -> Any:
    return x if weight is None else x * weight


def constant(like: EncryptedArray, values: Array) -> EncryptedArray:
    """Public numbers, as an array. It costs no level."""
    return like * 0 + values  # type: ignore[no-any-return]
