"""One column of an encrypted table."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import value_of
from ..backend import Array
from ..checks import between, one_of
from ..tables import Table, printable
from . import elementwise, reductions
from .cells import Cells, Weight, all_of, both, is_same
from .fields import TIMES, Field, pandas
from .labelled import Labelled
from .recipe import Labels
from .reducing import Reducing, checked_ddof
from .reductions import Subject
from .statistic import EncryptedStatistic, recipe_of

MOST_GROUPS = 256
MOST_VALUES = 64  # of whole numbers to group by, each of which takes a comparison

_UFUNCS: dict[Any, str] = {
    **{np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "truediv"},
    **{np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor"},
    **{np.logical_and: "and", np.logical_or: "or", np.logical_xor: "xor"},
}
_MIRRORED = {
    **{np.less: ("lt", "gt"), np.less_equal: ("le", "ge"), np.equal: ("eq", "eq")},
    **{np.greater: ("gt", "lt"), np.greater_equal: ("ge", "le"), np.not_equal: ("ne", "ne")},
}
_FUNCTIONS = np.exp, np.log, np.sqrt, np.tanh, np.sin, np.cos, np.reciprocal, np.square, np.absolute


def _binary(function: Callable[[Cells, Any], Cells], swapped: bool = False) -> Any:
    def method(self: EncryptedColumn, other: Any) -> Any:
        return self._combined(lambda a, b: function(b, a) if swapped else function(a, b), other)

    return method


def _comparison(compare: Callable[[Any, Any], Any]) -> Any:
    def method(self: EncryptedColumn, other: Any) -> Any:
        if self._cells.field.kind == "category" and not isinstance(other, Labelled):
            return self._having(elementwise.compared(self._cells, other, compare))
        return self._combined(lambda a, b: elementwise.compared(a, b, compare), other)

    return method


def _difference(a: Cells, b: Cells) -> Cells:
    return elementwise.added(a, b, "-")


class EncryptedColumn(Labelled, Reducing):
    """What ``table[name]`` gives, with the operators and statistics of a pandas Series.

    The other operand is a scalar, a column, a statistic, or plain entries, which go by position.
    """

    _tag = "column"
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, cells: Cells, kept: Weight, name: Any) -> None:
        self._cells, self._filter, self._title = cells, kept, name

    @property
    def name(self) -> Any:
        return self._title

    @property
    def interval(self) -> tuple[Any, Any]:
        """Where its entries are known to lie. It is public."""
        low, high = self._cells.field.continuous.series(np.array(self._cells.ends))
        return low, high

    def __len__(self) -> int:
        """With the rows that a filter has left out, since which those are is secret."""
        return len(self._cells.arrays[0])

    def __iter__(self) -> Any:
        raise TypeError("an encrypted column has no entries to iterate over. Decrypt it first.")

    __add__, __radd__ = _binary(elementwise.added), _binary(elementwise.added, True)
    __sub__, __rsub__ = _binary(_difference), _binary(_difference, True)
    __mul__ = __rmul__ = _binary(elementwise.multiplied)
    __truediv__, __rtruediv__ = _binary(elementwise.divided), _binary(elementwise.divided, True)
    __and__ = __rand__ = _binary(elementwise.conjunction)
    __or__ = __ror__ = _binary(elementwise.either)
    __xor__ = __rxor__ = _binary(elementwise.differing)
    __lt__, __le__, __eq__ = map(_comparison, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_comparison, (operator.gt, operator.ge, operator.ne))

    def __neg__(self) -> EncryptedColumn:
        return ~self if self._cells.field.kind == "bool" else self * -1

    def __invert__(self) -> EncryptedColumn:
        return self._having(elementwise.negated(self._cells))

    def __pow__(self, exponent: float) -> EncryptedColumn:
        cells = elementwise.mapped(lambda x: x**exponent, self._cells, isinstance(exponent, int))
        # In pandas, even a missing entry to the power 0 is 1.
        return self._having(cells if exponent else cells._replace(present=None, zeroed=True))

    def __abs__(self) -> EncryptedColumn:
        return self._having(elementwise.mapped(abs, self._cells))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        is_first, other = inputs[0] is self, inputs[inputs[0] is self and len(inputs) > 1]
        other = other[()] if isinstance(other, np.ndarray) else other
        if method == "__call__" and not kwargs:
            if ufunc in _FUNCTIONS:
                return self._having(elementwise.mapped(ufunc, self._cells))
            if ufunc in _UFUNCS:
                return getattr(self, f"__{'' if is_first else 'r'}{_UFUNCS[ufunc]}__")(other)
            if ufunc in _MIRRORED:
                return getattr(self, f"__{_MIRRORED[ufunc][not is_first]}__")(other)
        raise TypeError(f"an encrypted column does not support numpy.{ufunc.__name__} in this way")

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        if function is not np.histogram:
            raise TypeError(
                f"an encrypted column does not support numpy.{function.__name__}. Use its method "
                "of that name, or to_array()."
            )
        return EncryptedColumn.histogram(*args, **kwargs)

    def __getitem__(self, condition: Any) -> EncryptedColumn:
        return EncryptedColumn(self._cells, filtered(self, condition), self._title)

    def within(self, low: Any, high: Any) -> EncryptedColumn:
        """The same column, with your word that its entries lie in this interval."""
        ends = map(self._cells.field.scalar, (low, high))
        return self._having(elementwise.narrowed(self._cells, self._filter, *ends))

    def between(self, left: Any, right: Any, inclusive: str = "both") -> EncryptedColumn:
        one_of("inclusive", inclusive, ("both", "left", "right", "neither"))
        above = self >= left if inclusive in ("both", "left") else self > left
        return above & (self <= right if inclusive in ("both", "right") else self < right)  # type: ignore[no-any-return]

    def isin(self, values: Iterable[Any]) -> EncryptedColumn:
        return self._having(elementwise.contained(self._cells, pandas().Series(list(values))))

    def notna(self) -> EncryptedColumn:
        return self._having(elementwise.presence(self._cells))

    def isna(self) -> EncryptedColumn:
        return ~self.notna()

    def dropna(self) -> EncryptedColumn:
        return self[self.notna()]

    def fillna(self, value: Any) -> EncryptedColumn:
        """With a plain scalar."""
        return self._having(elementwise.filled(self._cells, value))

    def cov(self, other: EncryptedColumn, *, ddof: int = 1) -> EncryptedStatistic:
        return reductions.pairs("cov", self._pair(other), checked_ddof(ddof), 1)

    def corr(self, other: EncryptedColumn) -> EncryptedStatistic:
        """Pearson's."""
        return reductions.pairs("corr", self._pair(other), 0, 1)

    def histogram(self, bins: Any = 10, range: Any = None) -> tuple[EncryptedStatistic, Array]:
        """The counts and the public edges, as ``np.histogram`` gives them, which calls this.

        A number of bins spans the column's interval, unless ``range`` is given.
        """
        field = self._cells.field
        if np.ndim(bins):
            edges = np.array(list(map(field.scalar, bins)))
        else:
            low, high = self._cells.ends if range is None else map(field.scalar, range)
            edges = np.linspace(low, high, between("bins", bins, 1, MOST_GROUPS) + 1)
        if not (2 <= len(edges) <= MOST_GROUPS + 1 and (np.diff(edges) > 0).all()):
            raise ValueError(f"the edges must increase, and make from 1 to {MOST_GROUPS} bins")
        counts = reductions.histogram(self._cells, self._filter, edges)
        return counts, field.continuous.series(edges).to_numpy()

    def value_counts(self, *, sort: bool = True) -> EncryptedStatistic:
        """Of categories, Booleans, or up to 64 whole numbers."""
        values, weights = elementwise.indicators(self._cells, MOST_VALUES)
        labels = Labels(pandas().Index(values, name=self._title), name="count")
        groups, observed = [both(w, self._filter) for w in weights], values.dtype != "category"
        rows = self._cells._replace(present=None)
        return reductions.counts(
            Subject([rows], groups, labels, observed), sort, rows.field.is_nullable
        )

    def to_array(self) -> EncryptedArray:
        """Its entries. Times count in days from 1970, and a category has a column of 0 and 1.

        Raises:
            ValueError: entries may be missing or filtered out, which no array can show.
        """
        if self._cells.present is not None or self._filter is not None:
            raise ValueError(
                "an array has no missing or filtered rows. Use fillna before any filter, or "
                "encrypt the column with complete=True."
            )
        cells = self._cells
        return np.stack(cells.arrays, 1) if cells.field.kind == "category" else cells.entries  # type: ignore[return-value]

    def _having(self, cells: Cells) -> EncryptedColumn:
        return EncryptedColumn(cells, self._filter, self._title)

    def _combined(self, function: Callable[[Cells, Cells], Cells], other: Any) -> Any:
        if isinstance(other, EncryptedColumn):
            (a, b), kept = aligned(self, other)
            name = self._title if self._title == other._title else None
            return EncryptedColumn(function(a, b), kept, name)
        if isinstance(other, Labelled) and not isinstance(other, EncryptedStatistic):
            return NotImplemented
        result = self._having(function(self._cells, operand_cells(other, self._cells)))
        if isinstance(other, pandas().Series) and other.name != self._title:
            result._title = None
        return result

    def _pair(self, other: EncryptedColumn) -> Subject:
        if not isinstance(other, EncryptedColumn):
            raise TypeError(f"other must be an encrypted column, not {type(other).__name__}")
        require_rows(len(self), len(other))
        labels = Labels(columns=pandas().Index([self._title, other._title]), pick=(0, 1))
        return Subject([self._cells, other._cells], [both(self._filter, other._filter)], labels)

    def _subject(self, numeric_only: bool = False) -> Subject:
        return Subject([self._cells], [self._filter], Labels(name=self._title))

    def _children(self) -> list[Any]:
        return [*self._cells.children, *([] if self._filter is None else [self._filter])]

    def _public(self) -> Any:
        return self._title, self._cells.public

    @classmethod
    def _assembled(cls, public: Any, arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        return cls(Cells.assembled(public[1], rest), next(rest, None), public[0])

    def _decrypted(self, values: Sequence[Array]) -> Any:
        own = self._assembled(self._public(), values)
        entries = own._cells.decrypted().rename(self._title)
        return entries if own._filter is None else entries[own._filter > 0.5]

    def _overview(self) -> Table:
        facts = f"name={self._title!r}, rows={len(self)}, dtype={self._cells.field.dtype}"
        return Table(printable(f"EncryptedColumn({facts}, {extent(self._cells)})"))


def parts_of(column: EncryptedColumn) -> tuple[Cells, Weight]:
    return column._cells, column._filter


def extent(cells: Cells) -> str:
    if cells.field.kind == "category":
        return f"{list(cells.field.categories)!r:.60}"
    if cells.field.kind in TIMES:
        return "{} to {}".format(*cells.field.series(np.array(cells.ends)))
    return "{:.6g} to {:.6g}".format(*cells.ends)


def require_rows(rows: int, other: int) -> None:
    if rows != other:
        raise ValueError(f"columns of {rows} and of {other} rows do not go together")


def aligned(a: EncryptedColumn, b: EncryptedColumn) -> tuple[list[Cells], Weight]:
    """As pandas aligns them: a row that only one has kept is missing in the other."""
    require_rows(len(a), len(b))
    if is_same(a._filter, b._filter):
        return [a._cells, b._cells], a._filter
    either = None if a._filter is None or b._filter is None else a._filter | b._filter
    return [restricted(x._cells, x._filter) for x in (a, b)], either


def restricted(x: Cells, kept: Weight) -> Cells:
    """With the other rows missing."""
    if kept is None:
        return x
    if x.field.kind in ("bool", "category"):
        return Cells(x.field, tuple(each * kept for each in x.arrays), both(x.present, kept))
    return Cells(x.field, x.arrays, both(x.present, kept), False)


def operand_cells(other: Any, like: Cells) -> Cells:
    """Of anything but a column."""
    field = Field.number(False, False)
    if isinstance(other, EncryptedStatistic):
        other, field = other.to_array(), statistic_fields(other)[0]
    if not isinstance(other, EncryptedArray):
        return elementwise.plain_cells(other, like)
    return array_cells(other, field, len(like.arrays[0]))


def statistic_fields(statistic: EncryptedStatistic) -> list[Field]:
    recipe = recipe_of(statistic)
    fields = [x.difference if recipe.how == "std" and x.kind in TIMES else x for x in recipe.fields]
    return [replace(x.continuous, origin=0.0) for x in fields]


def array_cells(x: EncryptedArray, field: Field, rows: int) -> Cells:
    if x.shape not in ((), (rows,)) or x.dtype.kind == "c":
        raise ValueError(f"a column goes with one real value or {rows}, not the shape {x.shape}")
    if not value_of(x).range.hull.is_finite:
        raise ValueError("the array has no interval. State one with x.within(low, high).")
    return Cells.centred(field, np.broadcast_to(x, (rows,)), None)  # type: ignore[arg-type]


def filtered(column: EncryptedColumn, condition: Any) -> Weight:
    """The rows of the column that also meet the condition."""
    if isinstance(condition, EncryptedColumn):
        require_rows(len(column), len(condition))
        weights = column._filter, condition._filter, elementwise.truth(condition._cells)
        return all_of(weights)
    mask = np.asarray(condition)
    if mask.dtype != bool or mask.shape != (len(column),):
        raise TypeError(f"rows are chosen by a column of Booleans, or by {len(column)} plain ones")
    if column._filter is None:
        return column._cells.arrays[0] * 0 + 1 * mask
    return column._filter * mask
