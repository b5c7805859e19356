"""Arithmetic, comparisons and logic on columns, row by row, with pandas' rules for missing entries.

The second operand is another column's cells, or plain: a scalar, or a Series by position.
"""

from __future__ import annotations

import datetime
import math
import numbers
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import operation, plain, traced
from ..arrays.notes import known
from ..arrays.ordering import exceeds
from ..compiler.accuracy import setting
from .cells import Cells, Weight, both, centre, constant, hull, weighted
from .fields import TIMES, Field, pandas

BITS = 16  # of the largest difference, that a comparison resolves

_SUMS = {
    ("date", "+", "duration"): "date",
    ("duration", "+", "date"): "date",
    ("date", "-", "duration"): "date",
    ("date", "-", "date"): "duration",
    **{(kind, sign, kind): kind for kind in ("number", "duration") for sign in "+-"},
}


def plain_cells(other: Any, like: Cells) -> Cells:
    """A scalar is all origin."""
    pd, rows = pandas(), len(like.arrays[0])
    if isinstance(other, np.timedelta64 | datetime.timedelta):
        field = Field("duration", "timedelta64[us]")
    elif isinstance(other, str | np.datetime64 | datetime.date):
        field = like.field
    elif isinstance(other, numbers.Real | np.bool_):
        field = Field.of(np.asarray(other).dtype)
    else:
        if np.shape(other) != (rows,):
            raise ValueError(
                f"a column of {rows} rows goes with a scalar or with {rows} entries, not with "
                f"{type(other).__name__} of shape {np.shape(other)}"
            )
        field = Field.of((entries := pd.Series(other)).dtype)
        if field.kind == "category":
            raise TypeError(f"plain entries must be numbers or times, not {field.dtype}")
        values = plain(field.numbers(entries))
        whole = field.whole or (field.kind in TIMES and not (values % 1).any())
        return Cells(replace(field, whole=whole), (values,))
    number = float(plain(field.scalar(other)))
    whole = number.is_integer() if field.kind in TIMES else field.whole
    return Cells(replace(field, origin=number, whole=whole), (0.0,))


def _kind(x: Cells) -> str:
    return "number" if x.field.kind == "bool" else x.field.kind


def _refused(a: Cells, sign: str, b: Cells) -> TypeError:
    return TypeError(f"a {a.field.kind} {sign} a {b.field.kind} has no meaning")


def _number(whole: bool, *operands: Cells) -> Field:
    return Field.number(whole, any(x.field.is_nullable for x in operands))


def _is_scalar(x: Cells) -> bool:
    return isinstance(x.stored, float)


@operation("a sum of columns")
def added(a: Cells, b: Cells, sign: str = "+") -> Cells:
    if (kind := _SUMS.get((_kind(a), sign, _kind(b)))) is None:
        raise _refused(a, sign, b)
    if a.field.kind == b.field.kind == "bool":
        if sign == "-":
            raise _refused(a, sign, b)
        return either(a, b)  # as in NumPy
    whole, function = a.field.whole and b.field.whole, operator.add if sign == "+" else operator.sub
    dates = [x.field for x in (a, b) if x.field.kind == "date"]
    field = _number(whole, a, b) if kind == "number" else (dates or [a.field])[0]
    field = replace(field.difference if kind == "duration" else field, whole=whole)
    origin, present = function(a.field.origin, b.field.origin), both(a.present, b.present)
    if _is_scalar(a) or _is_scalar(b):
        own = a.stored if _is_scalar(b) else b.stored if sign == "+" else -b.stored
        return Cells(replace(field, origin=origin), (own,), present, a.zeroed and b.zeroed)
    total = Cells.centred(field, function(a.stored, b.stored), present)
    return total._replace(field=replace(field, origin=total.field.origin + origin))


@operation("a product of columns")
def multiplied(a: Cells, b: Cells) -> Cells:
    if {_kind(a), _kind(b)} not in ({"number"}, {"number", "duration"}):
        raise _refused(a, "times", b)
    if a.field.kind == b.field.kind == "bool":
        return conjunction(a, b)
    whole, (a, b) = a.field.whole and b.field.whole, (b, a) if _is_scalar(a) else (a, b)
    field = next((x.field for x in (a, b) if _kind(x) == "duration"), _number(whole, a, b))
    field = replace(field, whole=whole, origin=a.field.origin * b.field.origin)
    if _is_scalar(b):
        return Cells(field, (a.stored * b.field.origin,), a.present, a.zeroed)
    x = a.entries
    return Cells.centred(field, x * (x if a is b else b.entries), both(a.present, b.present))


@operation("a quotient of columns")
def divided(a: Cells, b: Cells) -> Cells:
    if _kind(b) == "duration" and _kind(a) == "duration":
        a, b = (x._replace(field=replace(x.field, kind="number", dtype="float64")) for x in (a, b))
    if _kind(b) != "number":
        raise _refused(a, "over", b)
    if isinstance(b.stored, EncryptedArray):
        return multiplied(a, mapped(np.reciprocal, b))
    if not np.all(b.entries):
        raise ZeroDivisionError("an encrypted column cannot be divided by zero")
    field = replace(b.field.continuous, origin=1 / b.entries if _is_scalar(b) else 0.0)
    return multiplied(a, Cells(field, (0.0 if _is_scalar(b) else 1 / b.entries,)))


@operation("a function of a column")
def mapped(function: Callable[[Any], Any], x: Cells, whole: bool = False) -> Cells:
    if _kind(x) != "number":
        raise TypeError(f"this function takes numbers, not a {x.field.kind}")
    return Cells.centred(_number(whole and x.field.whole, x), function(x.entries), x.present)


@operation("within")
def narrowed(x: Cells, kept: Weight, low: float, high: float) -> Cells:
    """Rows that are missing or filtered out need not lie there, so they move to the middle."""
    origin = centre(low, high, x.field.whole)
    stored = weighted(x.stored + (x.field.origin - origin), both(x.present, kept))
    stated = stored.within(low - origin, high - origin)
    return Cells(replace(x.field, origin=origin), (stated,), x.present)


@operation("fillna")
def filled(x: Cells, value: Any) -> Cells:
    if x.present is None:
        return x
    if x.field.kind == "category":
        i, arrays = position(x.field, value), list(x.arrays)
        arrays[i] = known(arrays[i] + 1 - x.present, 0, 1)
        return Cells(x.field, tuple(arrays))
    shift, (low, high) = x.field.scalar(value) - x.field.origin, hull(x.stored)
    stored = (x.stored if x.zeroed else x.stored * x.present) + (1 - x.present) * shift
    field = x.field if shift.is_integer() else x.field.continuous
    return Cells(field, (known(stored, min(low, shift), max(high, shift)),))


def position(field: Field, category: Any) -> int:
    if category not in field.categories:
        raise TypeError(f"{category!r:.40} is not one of the column's categories")
    return int(field.categories.get_loc(category))


def among(x: Cells, chosen: Any) -> Any:
    """1 in the rows whose category is a chosen one."""
    arrays = [each for each, is_in in zip(x.arrays, chosen, strict=True) if is_in]
    return known(sum(arrays, x.arrays[0] * 0), 0, 1, grid=1.0)


def at_least(x: Any, thresholds: Any, strictly: Any, whole: bool) -> Any:
    """``x > thresholds`` where it is to be strict, and else ``>=``, for plain thresholds."""
    low, high = hull(x)
    if whole:
        thresholds, strictly = np.where(strictly, np.floor(thresholds) + 1, np.ceil(thresholds)), 0
    room = 1 if whole else (high - low) / 16
    return finely_exceeds(x, np.clip(thresholds, low - room, high + room), bool(strictly))


def finely_exceeds(a: Any, b: Any, strictly: bool) -> Any:
    """A count adds up every doubtful row, so tables always take the levels for a narrow gap."""
    return traced(setting.get()._replace(generous=True), exceeds, a, b, strictly, BITS)


@operation("a comparison")
def compared(a: Cells, b: Any, compare: Callable[[Any, Any], Any]) -> Cells:
    """``b`` is cells, or a category."""
    equal = operator.eq if compare is operator.ne else compare
    others = [b] if isinstance(b, Cells) else []
    present = both(a.present, others[0].present if others else None)
    if a.field.kind == "category":
        true = _categories_compared(a, b, equal)
    elif _kind(a) != _kind(b):
        raise _refused(a, "compared with", b)
    else:
        true = weighted(_numbers_compared(a, b, equal), present)
    nullable = any(x.field.is_nullable for x in (a, *others))
    result = Cells(Field.boolean(nullable), (true,), present if nullable else None)
    return negated(result) if compare is operator.ne else result


def _categories_compared(a: Cells, b: Any, compare: Callable[[Any, Any], Any]) -> Any:
    categories, codes = a.field.categories, np.arange(len(a.arrays))
    if compare is not operator.eq and not a.field.ordered:
        raise TypeError("unordered categories can only be compared with == and !=")
    if not isinstance(b, Cells):
        is_foreign = compare is operator.eq and b not in categories
        return among(a, compare(codes, -1 if is_foreign else position(a.field, b)))
    if not categories.equals(b.field.categories):
        raise TypeError("columns of categories can only be compared if their categories are equal")
    products = [x * among(b, compare(i, codes)) for i, x in enumerate(a.arrays)]
    return known(sum(products[1:], products[0]), 0, 1)


def _numbers_compared(a: Cells, b: Cells, compare: Callable[[Any, Any], Any]) -> Any:
    shift = b.field.origin - a.field.origin
    if isinstance(b.stored, EncryptedArray):
        x, threshold, whole = a.stored - b.stored, shift, a.field.whole and b.field.whole
    else:
        x, threshold, whole = a.stored, b.stored + shift, a.field.whole
    if a.field.kind == "bool" and not isinstance(b.stored, EncryptedArray):
        false, true = (1 * compare(value, threshold) for value in (0, 1))
        return known(x * (true - false) + false, 0, 1)
    if compare is operator.eq:
        ends = (at_least(x, threshold, strictly, whole) for strictly in (False, True))
        return known(operator.sub(*ends), 0, 1)
    above = at_least(x, threshold, compare in (operator.gt, operator.le), whole)
    return above if compare in (operator.gt, operator.ge) else 1 - above


@operation("isin")
def contained(x: Cells, values: Any) -> Cells:
    if x.field.kind == "category":
        found = among(x, x.field.categories.isin(values))
    else:
        distinct = (plain_cells(value, x) for value in values.dropna().drop_duplicates())
        found = sum((compared(x, y, operator.eq).stored for y in distinct), x.stored * 0)
    if values.isna().any() and x.present is not None:
        found = found + 1 - x.present
    return Cells(Field.boolean(False), (known(found, 0, 1),))


def truth(x: Cells) -> Any:
    if x.field.kind != "bool":
        raise TypeError(f"this takes a column of Booleans, not a {x.field.kind}. Compare first.")
    return x.entries


def _falsity(x: Cells) -> Any:
    false = (1 if x.present is None else x.present) - truth(x)
    return known(false, 0, 1) if isinstance(false, EncryptedArray) else false


@operation("a logical operation")
def negated(x: Cells) -> Cells:
    return Cells(replace(x.field, origin=0.0), (_falsity(x),), x.present)


@operation("a logical operation")
def conjunction(a: Cells, b: Cells) -> Cells:
    """In Kleene's logic, as pandas has it: false and a missing entry is false."""
    true, present = known(truth(a) * truth(b), 0, 1), None
    if a.present is not None or b.present is not None:
        present = known(true + 1 - (1 - _falsity(a)) * (1 - _falsity(b)), 0, 1)
    return Cells(Field.boolean(a.field.is_nullable or b.field.is_nullable), (true,), present)


@operation("a logical operation")
def either(a: Cells, b: Cells) -> Cells:
    return negated(conjunction(negated(a), negated(b)))


@operation("a logical operation")
def differing(a: Cells, b: Cells) -> Cells:
    true = known(truth(a) * _falsity(b) + _falsity(a) * truth(b), 0, 1)
    nullable = a.field.is_nullable or b.field.is_nullable
    return Cells(Field.boolean(nullable), (true,), both(a.present, b.present))


@operation("notna")
def presence(x: Cells) -> Cells:
    present = constant(x.arrays[0], 1) if x.present is None else x.present
    return Cells(Field.boolean(False), (present,))


@operation("grouping")
def indicators(x: Cells, most: int) -> tuple[Any, list[Any]]:
    """The values that a column can take, as a Series, and the weight of the rows with each."""
    if x.field.kind == "category":
        return x.field.series(np.arange(len(x.arrays), dtype=float)), list(x.arrays)
    low, high = math.ceil(x.ends[0]), math.floor(x.ends[1])
    if not x.field.whole or high - low >= most:
        raise TypeError(
            f"only categories, Booleans and up to {most} whole numbers can be told apart. Encrypt "
            "the column as a category, as pd.cut and astype make one, or compare it first."
        )
    values = np.arange(low, high + 1.0)
    if len(values) <= 2:
        steps = [x.entries - low][: len(values) - 1]
    else:
        steps = [at_least(x.stored, v - x.field.origin, False, True) for v in values[1:]]
    pairs = zip([constant(x.stored, 1), *steps], [*steps, 0], strict=True)
    return x.field.series(values), [weighted(known(a - b, 0, 1), x.present) for a, b in pairs]
