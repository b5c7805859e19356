"""The public type of a column, and how its entries become numbers and come back."""

from __future__ import annotations

import datetime
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..backend import Array
from ..backend.libraries import import_optional

KINDS = "number", "bool", "date", "duration", "category"
TIMES = "date", "duration"  # which count in days

_SECONDS_A_DAY = 86_400


def pandas() -> Any:
    return import_optional("pandas")


@dataclass(frozen=True, eq=False)
class Field:
    """An entry is ``origin`` plus what is encrypted, which is thus centred on zero.

    Attributes:
        dtype: pandas' name for it.
        whole: its numbers or days are whole.
        categories: each has an array of its own, which is 1 in the rows that have it.
    """

    kind: str
    dtype: str
    origin: float = 0.0
    whole: bool = False
    categories: Any = None
    ordered: bool = False

    @classmethod
    def of(cls, dtype: Any) -> Field:
        """Whatever is not a number, a Boolean or a time is a category."""
        if isinstance(dtype, pandas().CategoricalDtype):
            return cls("category", "category", 0.0, True, dtype.categories, bool(dtype.ordered))
        kinds = {"b": "bool", "M": "date", "m": "duration"} | dict.fromkeys("iuf", "number")
        return cls(kinds.get(dtype.kind, "category"), str(dtype), whole=dtype.kind in "biu")

    @classmethod
    def number(cls, whole: bool, nullable: bool) -> Field:
        dtype = "int64" if whole else "float64"
        return cls("number", dtype.capitalize() if nullable else dtype, whole=whole)

    @classmethod
    def boolean(cls, nullable: bool) -> Field:
        return cls("bool", "boolean" if nullable else "bool", whole=True)

    @property
    def is_nullable(self) -> bool:
        """Its missing entries are ``pd.NA``, which a comparison passes on."""
        dtype = pandas().api.types.pandas_dtype(self.dtype)
        return getattr(dtype, "na_value", None) is pandas().NA

    @property
    def continuous(self) -> Field:
        """Of a mean."""
        if self.kind in TIMES:
            return replace(self, whole=False)
        return replace(Field.number(False, self.is_nullable), origin=self.origin)

    @property
    def difference(self) -> Field:
        """Of two times."""
        return Field("duration", f"timedelta64[{self._unit}]", whole=self.whole)

    @property
    def _unit(self) -> str:
        return self.dtype.partition("[")[2].partition(",")[0].rstrip("]")

    @property
    def _zone(self) -> Any:
        return getattr(pandas().api.types.pandas_dtype(self.dtype), "tz", None)

    def numbers(self, entries: Any) -> Array:
        """Of a Series, with NaN where it is missing and without the origin taken off."""
        pd = pandas()
        if self.kind == "date":
            if (entries.dt.tz is None) != (self._zone is None):
                raise TypeError("dates with a time zone and dates with none cannot be mixed")
            entries = entries - pd.Timestamp(0, unit="s", tz=entries.dt.tz)
        entries = entries / pd.Timedelta(days=1) if self.kind in TIMES else entries
        return entries.to_numpy(float, na_value=np.nan)

    def scalar(self, value: Any) -> float:
        """An end of an interval, or what the column is compared with."""
        pd = pandas()
        if self.kind not in TIMES and isinstance(value, numbers.Real | np.bool_):
            return float(value)
        if self.kind == "date" and isinstance(value, str | datetime.date | np.datetime64):
            date = pd.Timestamp(value)
            date = date.tz_localize(self._zone) if date.tz is None else date
            return float(self.numbers(pd.Series([date]))[0])
        if self.kind == "duration" and isinstance(value, str | datetime.timedelta | np.timedelta64):
            return float(pd.Timedelta(value) / pd.Timedelta(days=1))
        raise TypeError(f"{value!r:.40} is not a {self.kind}, as the column's entries are")

    def series(self, values: Array) -> Any:
        """From numbers, or a category's codes. NaN is missing."""
        pd, values = pandas(), values.round() + 0.0 if self.whole else values
        if self.kind == "category":
            codes = np.nan_to_num(values, nan=-1).astype(int)
            entries = pd.Series(pd.Categorical.from_codes(codes, self.categories, self.ordered))
        elif self.kind in TIMES:
            entries = pd.to_timedelta(pd.Series(values * _SECONDS_A_DAY).round(), unit="s")
            if self.kind == "date":
                entries = entries.dt.as_unit("s") + pd.Timestamp(0, unit="s", tz=self._zone)
        else:
            entries = pd.Series(values)
            if self.whole and not self.is_nullable and np.isnan(values).any():
                return entries
        return entries.astype(self.dtype)
