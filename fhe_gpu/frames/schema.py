"""From a data frame to a table: what is public of its columns, and their entries as arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import nests
from ..arrays import array
from ..arrays.encrypting import checked_owner
from ..backend import Array
from ..ckks import Context, SecretKey
from ..errors import warn
from . import labels
from .cells import centre, hull
from .fields import TIMES, Field, pandas
from .labelled import assembled, quoted
from .tabular import EncryptedTable, contents_of

MOST_CATEGORIES = 256

_BITS_BELOW_THE_SCALE = 20  # that a square must keep


class Entry(NamedTuple):
    """Of one column. Its ends have the origin taken off."""

    name: Any
    field: Field
    masked: bool  # an array says which entries are present
    low: float = 0.0
    high: float = 1.0


def table(
    ctx: Context | SecretKey,
    frame: Any,
    intervals: Mapping[Any, Any] | None = None,
    *,
    complete: bool | Collection[Any] = False,
) -> EncryptedTable:
    """Encrypt a pandas DataFrame. Its index stays behind, and the rows are numbered from 0.

    The number of rows is public, and so are the columns' names, types, intervals and categories,
    and whether a column of times has only whole days. Which entries are missing is not.

    Args:
        ctx: a context, or a secret key to encrypt under.
        intervals: by name, public bounds ``(low, high)`` for each column of numbers or times, and
            the list of categories for each column of text. They are never taken from the entries.
        complete: the columns that are publicly known to have no missing entry, or True for all.
            They take half the memory, and their statistics less time.

    Raises:
        ValueError: a column has no interval, or an entry lies outside it.
    """
    schema, scale_bits = Schema.of(frame, intervals, complete), checked_owner(ctx).params.scale_bits
    values = schema.flattened(frame)
    schema.judge(frame, scale_bits)
    arrays = (array(ctx, x, interval=ends) for x, ends in zip(values, schema.ends, strict=True))
    return schema.gathered(list(arrays))


@dataclass(frozen=True, eq=False)
class Schema:
    entries: Sequence[Entry]

    @classmethod
    def of(
        cls,
        frame: Any,
        intervals: Mapping[Any, Any] | None,
        complete: bool | Collection[Any],
        infer: Callable[[Array], Any] | None = None,
    ) -> Schema:
        """``infer`` gives an interval to samples that have none."""
        _require_frame(frame)
        if not hasattr(intervals := {} if intervals is None else intervals, "keys"):
            raise TypeError("intervals must be a dict, with (low, high) for each column's name")
        listed = frame.columns if complete is True else complete or ()
        listed = [listed] if isinstance(listed, str) else list(listed)
        if unknown := [name for name in [*intervals.keys(), *listed] if name not in frame]:
            raise ValueError(f"the frame has no column {quoted(unknown[0])}")
        return cls(
            [_entry(x, intervals.get(name), name in listed, infer) for name, x in frame.items()]
        )

    @classmethod
    def like(cls, encrypted: EncryptedTable) -> Schema:
        columns, kept = contents_of(encrypted)
        if kept is not None or not all(x.zeroed for x in columns.values()):
            raise ValueError(
                "a plan takes a table as fhe.table makes it. Filter it and compute its new columns "
                "within the planned function."
            )
        return cls(
            [
                Entry(name, x.field, x.present is not None, *hull(x.arrays[0]))
                for name, x in columns.items()
            ]
        )

    @property
    def ends(self) -> list[tuple[float, float]]:
        """Of each array."""
        return [ends for _, ends, _ in self.parts]

    @property
    def parts(self) -> list[tuple[str, tuple[float, float], bool]]:
        """Each array's name and ends, and whether it is whole."""
        parts = []
        for name, field, masked, low, high in self.entries:
            own = [""] if field.categories is None else [f"={x!r}" for x in field.categories]
            parts += [(f"[{name!r}]{suffix}", (low, high), field.whole) for suffix in own]
            parts += [(f"[{name!r}] is present", (0.0, 1.0), True)] * masked
        return parts

    def flattened(self, frame: Any) -> list[Any]:
        """The arrays of a frame, or of a table that was made with this schema."""
        names = [entry.name for entry in self.entries]
        if not isinstance(frame, EncryptedTable):
            _require_frame(frame)
        if lacking := [name for name in names if name not in frame.columns]:
            raise ValueError(f"the table has no column {quoted(lacking[0])}")
        if not isinstance(frame, EncryptedTable):
            return [x for entry in self.entries for x in _arrays(entry, frame[entry.name])]
        for own, other in zip(self.entries, Schema.like(frame[names]).entries, strict=True):
            if labels.described(own) != labels.described(other):
                raise ValueError(
                    f"the column {quoted(own.name)} has another type, interval or completeness "
                    "than was planned for. Make the table with plan.encrypt."
                )
        return list(nests.leaves(frame[names]))

    def gathered(self, arrays: Sequence[Any]) -> EncryptedTable:
        public = [(name, (field, masked, True)) for name, field, masked, *_ in self.entries]
        return assembled(EncryptedTable, public, arrays)  # type: ignore[no-any-return]

    def judge(self, frame: Any, scale_bits: int) -> None:
        """Only the entries' owner can see that an interval is far too wide."""
        for name, field, _, low, high in self.entries:
            if field.kind not in ("bool", "category") and frame[name].notna().any():
                values = field.numbers(frame[name])
                share = (np.nanmax(values) - np.nanmin(values)) / (high - low)
                if 0 < share < 2.0 ** ((_BITS_BELOW_THE_SCALE - scale_bits) / 2 - 1):
                    warn(
                        f"the column {quoted(name)} spans only {share:.2g} of its interval, so its "
                        "statistics lose their digits. State a narrower one."
                    )


def _require_frame(frame: Any) -> None:
    if not isinstance(frame, pandas().DataFrame):
        raise TypeError(f"a table is made of a pandas DataFrame, not {type(frame).__name__}")
    if frame.empty:
        raise ValueError(f"a frame of shape {frame.shape} is empty. Pass at least one entry.")
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"two columns are called {quoted(name)}. Rename one.")


def _entry(column: Any, stated: Any, is_complete: bool, infer: Any) -> Entry:
    pd, field, what = pandas(), Field.of(column.dtype), f"the column {quoted(column.name)}"
    masked = not is_complete and not (field.whole and isinstance(column.dtype, np.dtype))
    if column.dtype.kind == "c":
        raise TypeError(f"{what} is complex. Make a column of each part.")
    if field.kind == "bool":
        return Entry(column.name, field, masked)
    if field.kind == "category":
        categories = field.categories if stated is None else pd.Index(list(stated))
        if categories is None:
            raise ValueError(
                f"{what} has the type {field.dtype}, whose values would have to be public. Leave "
                'it out, list its categories in intervals, or convert it with astype("category").'
            )
        if not 0 < len(categories) <= MOST_CATEGORIES or not categories.is_unique:
            raise ValueError(f"{what} must have from 1 to {MOST_CATEGORIES} distinct categories")
        return Entry(column.name, replace(field, whole=True, categories=categories), masked)
    values = field.numbers(column)
    values = values[np.isfinite(values)]
    if stated is None and not (infer and len(values)):
        raise ValueError(
            f"{what} needs public bounds. Pass intervals={{{quoted(column.name)}: (low, high)}}."
        )
    if stated is not None and np.shape(np.array(stated, object)) != (2,):
        raise TypeError(f"the interval of {what} must be (low, high), not {stated!r:.40}")
    low, high = map(float, infer(values)) if stated is None else map(field.scalar, stated)
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"the interval of {what} must be finite, with its lower end first")
    if field.kind in TIMES:
        field = replace(field, whole=not (values % 1).any())
    low, high = (float(math.ceil(low)), float(math.floor(high))) if field.whole else (low, high)
    high = high if high > low else low + max(abs(low), 1)
    origin = centre(low, high, field.whole)
    return Entry(column.name, replace(field, origin=origin), masked, low - origin, high - origin)


def _arrays(entry: Entry, column: Any) -> list[Array]:
    (name, field, masked, low, high), present = entry, column.notna().to_numpy()

    def require(fits: Array, problem: str) -> None:
        if not np.all(fits):
            row = int(np.argmin(fits))
            raise ValueError(
                f"the column {quoted(name)} has {column.iloc[row]} in row {row}, {problem}"
            )

    require(present | masked, "but was stated to be complete. Fill it, or do not state that.")
    if field.kind == "category":
        codes = field.categories.get_indexer(column)
        require((codes >= 0) | ~present, "which is not among its categories. List it too.")
        arrays = [codes == i for i in range(len(field.categories))]
    else:
        if (kind := Field.of(column.dtype).kind) != field.kind:
            raise TypeError(f"the column {quoted(name)} must hold a {field.kind}, not a {kind}")
        values = np.where(present, field.numbers(column) - field.origin, 0)
        require((low <= values) & (values <= high), "beyond its interval. State one that holds it.")
        require((values % 1 == 0) | (not field.whole), "but must be whole, as its samples were.")
        arrays = [values.astype(int) if field.whole else values]
    return [*arrays, present] if masked else arrays
