"""The table that users see."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import EncryptedArray
from ..backend import Array
from ..checks import between, flag
from ..tables import Table
from . import reductions
from .cells import Cells, Weight, all_of, constant, is_same
from .column import (
    EncryptedColumn,
    array_cells,
    extent,
    filtered,
    operand_cells,
    parts_of,
    require_rows,
    restricted,
    statistic_fields,
)
from .fields import pandas
from .grouping import Groups, grouped, index_of, numeric, require_column
from .labelled import Labelled
from .recipe import Labels
from .reducing import Reducing, checked_ddof
from .reductions import Subject
from .statistic import EncryptedStatistic, recipe_of


def _by_column(function: Callable[[Any, Any], Any], swapped: bool = False) -> Any:
    def method(self: EncryptedTable, other: Any) -> EncryptedTable:
        pairs = zip(map(self.__getitem__, self), self._operands(other), strict=True)
        columns = [function(b, a) if swapped else function(a, b) for a, b in pairs]
        cells = (parts_of(column)[0] for column in columns)
        return EncryptedTable(dict(zip(self, cells, strict=True)), parts_of(columns[0])[1])

    return method


class EncryptedTable(Labelled, Reducing):
    """Made by ``fhe.table``. Members without a description mean what a pandas DataFrame's do.

    ``table[name]`` is a column, ``table[names]`` a table, and ``table[condition]`` the rows that
    meet it. A filter only gives the others a weight of zero, so they stay in it and in its file.
    """

    _tag = "table"
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    _columns: dict[Any, Cells]
    _filter: Weight

    def __init__(self, columns: Mapping[Any, Cells], kept: Weight = None) -> None:
        if not columns:
            raise ValueError("an encrypted table needs at least one column")
        vars(self).update(_columns=dict(columns), _filter=kept)

    @property
    def columns(self) -> Any:
        return index_of(self._columns)

    @property
    def shape(self) -> tuple[int, int]:
        """With the rows that a filter has left out, since which those are is secret."""
        return len(self), len(self._columns)

    def __len__(self) -> int:
        return len(self._first)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._columns)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            raise TypeError("rows are chosen by a condition, or by plain Booleans, not by a slice")
        if pandas().api.types.is_hashable(key):
            require_column(key, self._columns)
            return EncryptedColumn(self._columns[key], self._filter, key)
        if isinstance(key, EncryptedColumn) or pandas().Series(key).dtype == bool:
            return EncryptedTable(self._columns, filtered(self._first, key))
        return EncryptedTable({name: parts_of(self[name])[0] for name in key}, self._filter)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_columns", ()):
            raise AttributeError(f"an encrypted table has no column or method {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"set a column with table[{name!r}] = ..., or with assign")

    def __setitem__(self, name: Any, entries: Any) -> None:
        if isinstance(entries, EncryptedColumn):
            require_rows(len(self), len(entries))
            cells, kept = parts_of(entries)
            cells = cells if is_same(kept, self._filter) else restricted(cells, kept)
        else:
            like = parts_of(self._first)[0]
            cells = operand_cells(entries, like)
            if not isinstance(cells.stored, EncryptedArray):
                cells = Cells.centred(cells.field, constant(like.arrays[0], cells.entries), None)
        self._columns[name] = cells

    __add__, __radd__ = _by_column(operator.add), _by_column(operator.add, True)
    __sub__, __rsub__ = _by_column(operator.sub), _by_column(operator.sub, True)
    __mul__ = __rmul__ = _by_column(operator.mul)
    __truediv__, __rtruediv__ = _by_column(operator.truediv), _by_column(operator.truediv, True)
    __lt__, __le__, __eq__ = map(_by_column, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_by_column, (operator.gt, operator.ge, operator.ne))

    def assign(self, **columns: Any) -> EncryptedTable:
        result = EncryptedTable(self._columns, self._filter)
        for name, entries in columns.items():
            result[name] = entries(result) if callable(entries) else entries
        return result

    def drop(self, *, columns: Any) -> EncryptedTable:
        names = columns if isinstance(columns, list) else [columns]
        for name in names:
            require_column(name, self._columns)
        return self[[name for name in self if name not in names]]  # type: ignore[no-any-return]

    def notna(self) -> EncryptedTable:
        return EncryptedTable(
            {name: parts_of(self[name].notna())[0] for name in self}, self._filter
        )

    def isna(self) -> EncryptedTable:
        return EncryptedTable({name: parts_of(self[name].isna())[0] for name in self}, self._filter)

    def dropna(self, *, subset: Sequence[Any] | None = None) -> EncryptedTable:
        names = list(self if subset is None else [subset] if isinstance(subset, str) else subset)
        weights = [self._filter, *(parts_of(self[name])[0].present for name in names)]
        return EncryptedTable(self._columns, all_of(weights))

    def fillna(self, value: Any) -> EncryptedTable:
        """With a plain scalar, or a dict that has one for some columns."""
        result = self.assign()
        for name, own in (value if hasattr(value, "items") else dict.fromkeys(self, value)).items():
            result[name] = self[name].fillna(own)
        return result

    def groupby(self, by: Any, *, observed: bool = True) -> Groups:
        """Up to 256 groups, whose statistics are those of a table, and ``size``.

        Args:
            by: a column's name, an encrypted column, plain entries for the rows by position, or a
                list of these. An encrypted key has categories, Booleans or up to 64 whole numbers.
        """
        columns, observed = dict(self._columns), flag("observed", observed)
        return grouped(columns, self._filter, by, self.__getitem__, observed)

    def cov(
        self, *, min_periods: int = 1, ddof: int = 1, numeric_only: bool = False
    ) -> EncryptedStatistic:
        return self._pairs("cov", checked_ddof(ddof), min_periods, numeric_only)

    def corr(self, *, min_periods: int = 1, numeric_only: bool = False) -> EncryptedStatistic:
        """Pearson's."""
        return self._pairs("corr", 0, min_periods, numeric_only)

    def to_array(self) -> EncryptedArray:
        """The columns side by side, each as its own ``to_array`` gives it."""
        parts = [self[name].to_array().reshape(len(self), -1).T for name in self]
        return np.concatenate(parts).T  # type: ignore[return-value]

    @property
    def _first(self) -> EncryptedColumn:
        return self[next(iter(self._columns))]  # type: ignore[no-any-return]

    def _operands(self, other: Any) -> list[Any]:
        """One for each column."""
        is_statistic = isinstance(other, EncryptedStatistic)
        labels = recipe_of(other).labels if is_statistic else Labels()
        if labels.rows is not None or isinstance(other, EncryptedColumn):
            raise TypeError("a table goes with a scalar, a table, or one value for each column")
        if labels.columns is not None:
            values, fields = other.to_array(), statistic_fields(other)
            other = {
                name: EncryptedColumn(
                    array_cells(values[i], fields[i], len(self)), self._filter, name
                )
                for i, name in enumerate(labels.columns)
            }
        if isinstance(other, EncryptedTable | dict | pandas().Series | pandas().DataFrame):
            names = other if isinstance(other, EncryptedTable) else other.keys()
            if set(names) != set(self):
                raise ValueError("the operands must have the same columns. Select them first.")
            return [other[name] for name in self]
        if isinstance(other, EncryptedArray | np.ndarray | list) and np.shape(other):
            if np.shape(other) != self.shape[1:]:
                raise ValueError(f"the table takes {self.shape[1]} values, one for each column")
            return list(other)
        return [other] * len(self._columns)

    def _pairs(self, how: str, ddof: int, least: int, numeric_only: bool) -> EncryptedStatistic:
        subject, least = self._subject(numeric_only), between("min_periods", least, 0, 1 << 40)
        labels = subject.labels._replace(rows=subject.labels.columns)
        return reductions.pairs(how, subject._replace(labels=labels), ddof, least)

    def _subject(self, numeric_only: bool = False) -> Subject:
        columns = numeric(self._columns, numeric_only)
        return Subject(list(columns.values()), [self._filter], Labels(columns=index_of(columns)))

    def _children(self) -> list[Any]:
        own = [x for cells in self._columns.values() for x in cells.children]
        return own if self._filter is None else [*own, self._filter]

    def _public(self) -> Any:
        return [(name, cells.public) for name, cells in self._columns.items()]

    @classmethod
    def _assembled(cls, public: Any, arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        return cls({name: Cells.assembled(own, rest) for name, own in public}, next(rest, None))

    def _decrypted(self, values: Sequence[Array]) -> Any:
        own = self._assembled(self._public(), values)
        frame = pandas().DataFrame({name: x.decrypted() for name, x in own._columns.items()})
        return frame if own._filter is None else frame[own._filter > 0.5]

    def _overview(self) -> Table:
        rows = [
            (str(name), [x.field.dtype, extent(x), "no" if x.present is None else "hidden"])
            for name, x in self._columns.items()
        ]
        filtered = "" if self._filter is None else " before its filter"
        note = f"EncryptedTable of {len(self):,} rows{filtered}, {self.nbytes / 2**20:,.1f} MiB"
        return Table.of(["dtype", "interval", "missing"], rows, note)


def contents_of(table: EncryptedTable) -> tuple[Mapping[Any, Cells], Weight]:
    return table._columns, table._filter
