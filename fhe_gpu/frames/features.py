"""From the rows that an estimator takes to the numbers that its program takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import plain
from ..backend import Array
from ..backend.libraries import is_instance
from .labelled import quoted


class Feature(NamedTuple):
    """One column, as a number, or as a 0 or 1 for each of its categories."""

    column: int
    categories: tuple[Any, ...] | None = None
    strict: bool = False  # any other category, or any number that is not whole, is refused

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


class Features(NamedTuple):
    names: tuple[Any, ...] | None  # of the columns, if they have any
    columns: int
    features: tuple[Feature, ...]
    clipped: tuple[Array, Array] | None = None  # between ends, where that changes no result

    @property
    def parts(self) -> Sequence[object]:
        return [self]

    def flattened(self, rows: Any) -> list[Any]:
        return [rows if isinstance(rows, EncryptedArray) else self.matrix(rows)]

    def gathered(self, arrays: Sequence[Any]) -> Any:
        return arrays[0]

    def matrix(self, rows: Any) -> Array:
        columns, parts = self.split(rows), []
        for feature in self.features:
            name = quoted(self.names[feature.column] if self.names else feature.column)
            parts.append(_numbers(feature, columns[feature.column], f"the column {name}"))
        matrix = np.column_stack(parts)
        return matrix if self.clipped is None else matrix.clip(*self.clipped)

    def split(self, rows: Any) -> list[Array]:
        """A frame's columns are found by name, in any order."""
        if is_instance(rows, "pandas", "DataFrame"):
            if self.names:
                if lacking := [name for name in self.names if name not in rows]:
                    raise ValueError(f"the frame has no column {quoted(lacking[0])}")
                rows = rows[list(self.names)]
            columns = [column.to_numpy() for _, column in rows.items()]
        else:
            is_mixed = any(feature.categories for feature in self.features)
            rows = np.asarray(rows, object) if is_mixed else plain(rows)
            columns = list(rows.T) if rows.ndim == 2 else []
        if len(columns) != self.columns or not len(rows):
            raise ValueError(f"the rows must have the shape (n, {self.columns}), not {rows.shape}")
        return columns


def _is_missing(entry: Any) -> bool:
    return is_instance(entry, "pandas.api.typing", "NAType") or entry != entry


def _numbers(feature: Feature, entries: Array, what: str) -> Array:
    if feature.categories is not None:
        places = {(np.nan if _is_missing(x) else x): i for i, x in enumerate(feature.categories)}
        codes = np.array([places.get(np.nan if _is_missing(x) else x, -1) for x in entries])
        if feature.strict and (codes < 0).any():
            raise ValueError(f"{what} has the unknown category {quoted(entries[codes.argmin()])}")
        return 1.0 * (codes[:, None] == np.arange(feature.width))
    try:
        values = plain(entries)
    except (TypeError, ValueError) as error:
        raise type(error)(f"in {what}, {error}. Impute missing entries beforehand.") from None
    if np.iscomplexobj(values):
        raise ValueError(f"{what} must be real, not complex")
    if feature.strict and (values % 1).any():
        raise ValueError(
            f"{what} must hold whole numbers, as its samples did. Compile with samples of "
            "floating point."
        )
    return values
