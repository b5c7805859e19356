"""How a statistic follows from the numbers that were computed under encryption."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from .fields import Field, pandas


class Labels(NamedTuple):
    """Of a result's rows and columns. With neither, it is a scalar."""

    rows: Any = None
    columns: Any = None
    name: Any = None  # of a Series
    pick: tuple[int, int] | None = None  # the only entry that is wanted

    def shaped(self, matrix: Any) -> Any:
        rows, columns = (0 if labels is None else slice(None) for labels in self[:2])
        return matrix[self.pick or (rows, columns)]

    def applied(self, matrix: Array, fields: Sequence[Field], order: Array) -> Any:
        """``order`` picks the rows."""
        pd = pandas()
        if self.pick:
            return matrix[self.pick]
        columns = [field.series(x[order]) for field, x in zip(fields, matrix.T, strict=True)]
        if self.rows is None and self.columns is None:
            return columns[0].iloc[0]
        if self.rows is None:
            return pd.concat(columns).set_axis(self.columns).rename(self.name)
        if self.columns is None:
            return columns[0].set_axis(self.rows[order]).rename(self.name)
        frame = pd.concat(columns, axis=1).set_axis(self.columns, axis=1)
        return frame.set_axis(self.rows[order])


class Recipe(NamedTuple):
    """All of it is public.

    Attributes:
        roles: indices into the decrypted numbers, which ``known`` follows. "n" counts rows, and
            "x", "xx" and "xy" are sums of entries less their origin, of squares and of products.
            "low" and "high" are order statistics, and "size" counts a group's rows.
        halves: the largest distance of each column from its origin.
    """

    how: str
    roles: dict[str, Array]
    known: Array
    rows: int
    fields: tuple[Field, ...]
    halves: Array
    labels: Labels
    options: dict[str, Any]

    @property
    def origins(self) -> Array:
        return np.array([field.origin for field in self.fields])
