"""Groups of a table's rows. Each is a weight, so no row moves and no group's size shows."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..checks import flag
from . import elementwise, reductions
from .cells import Cells, Weight, both
from .column import MOST_GROUPS, MOST_VALUES, EncryptedColumn, parts_of, require_rows
from .fields import pandas
from .labelled import quoted
from .recipe import Labels
from .reducing import Reducing
from .reductions import Subject
from .statistic import EncryptedStatistic


class Groups(Reducing):
    """What ``table.groupby`` gives. Select columns from it as in pandas."""

    def __init__(self, columns: Mapping[Any, Cells], chosen: Any, of_all: Subject) -> None:
        """``chosen`` is a name, or a list of them."""
        self._columns, self._chosen, self._of_all = columns, chosen, of_all

    def __getitem__(self, names: Any) -> Groups:
        for name in names if isinstance(names, list) else [names]:
            require_column(name, self._columns)
        return Groups(self._columns, names, self._of_all)

    def __getattr__(self, name: str) -> Groups:
        if name not in vars(self).get("_columns", ()):
            raise AttributeError(f"encrypted groups have no column or method {name!r}")
        return self[name]

    def size(self) -> EncryptedStatistic:
        name = None if isinstance(self._chosen, list) else self._chosen
        labels = self._of_all.labels._replace(name=name)
        return reductions.counts(self._of_all._replace(labels=labels))

    def _subject(self, numeric_only: bool = False) -> Subject:
        subject, chosen = self._of_all, self._chosen
        if not isinstance(chosen, list):
            labels = subject.labels._replace(name=chosen)
            return subject._replace(columns=[self._columns[chosen]], labels=labels)
        columns = numeric({name: self._columns[name] for name in chosen}, numeric_only)
        labels = subject.labels._replace(columns=index_of(columns))
        return subject._replace(columns=list(columns.values()), labels=labels)

    def __repr__(self) -> str:
        return (
            f"Groups({len(self._of_all.groups)} by {quoted(list(self._of_all.labels.rows.names))})"
        )


def require_column(name: Any, columns: Mapping[Any, Cells]) -> None:
    if name not in columns:
        raise KeyError(f"the table has no column {quoted(name)}")


def index_of(columns: Mapping[Any, Cells]) -> Any:
    return pandas().Index(list(columns))


def numeric(columns: Mapping[Any, Cells], only: bool) -> Mapping[Any, Cells]:
    if flag("numeric_only", only):
        columns = {name: x for name, x in columns.items() if x.field.kind in ("number", "bool")}
    if not columns:
        raise ValueError("no column is left to take a statistic of")
    return columns


def grouped(
    columns: Mapping[Any, Cells],
    kept: Weight,
    by: Any,
    column_of: Callable[[Any], EncryptedColumn],
    observed: bool,
) -> Groups:
    pd, like = pandas(), next(iter(columns.values()))._replace(present=None)
    rows = len(like.arrays[0])
    is_several = isinstance(by, list) and (
        len(by) != rows or any(not pd.api.types.is_scalar(x) or x in columns for x in by)
    )
    keys = by if is_several else [by]
    is_name = [pd.api.types.is_scalar(key) or isinstance(key, tuple) for key in keys]
    pairs = list(zip(keys, is_name, strict=True))
    levels = [_levels(column_of(key) if named else key, rows) for key, named in pairs]
    if not 0 < (count := math.prod(len(index) for index, _ in levels)) <= MOST_GROUPS or not keys:
        raise ValueError(f"the keys make {count} groups, but the limits are 1 and {MOST_GROUPS}")
    indices, weights = zip(*levels, strict=True)
    index = pd.MultiIndex.from_product(indices) if len(keys) > 1 else indices[0]
    groups = [functools.reduce(both, (*each, kept)) for each in itertools.product(*weights)]
    is_categorical = any(each.dtype == "category" for each in indices)
    subject = Subject([like], groups, Labels(index), observed or not is_categorical)
    names = [key for key, named in pairs if named]
    names += [
        key.name
        for key in keys
        if isinstance(key, EncryptedColumn) and parts_of(key)[0] is columns.get(key.name)
    ]
    return Groups(columns, [name for name in columns if name not in names], subject)


def _levels(key: Any, rows: int) -> tuple[Any, Sequence[Weight]]:
    """The sorted values of a key, and the weight of each one's rows."""
    pd = pandas()
    if isinstance(key, EncryptedColumn):
        require_rows(rows, len(key))
        cells, kept = parts_of(key)
        values, weights = elementwise.indicators(cells, MOST_VALUES)
        index = pd.Index(values, name=key.name)
        order = index.argsort()
        return index[order], [both(weights[i], kept) for i in order]
    require_rows(rows, len(key := pd.Series(key)))
    codes, values = pd.factorize(key, sort=True)
    if key.dtype == "category":
        codes = key.cat.codes.to_numpy()
        values = pd.Categorical(key.cat.categories, dtype=key.dtype)
    if len(values) > MOST_GROUPS:
        raise ValueError(f"the key has {len(values)} values, but the limit is {MOST_GROUPS}")
    return pd.Index(values, name=key.name), [1.0 * (codes == i) for i in np.arange(len(values))]
