"""Names, categories and other public facts as JSON, and back."""

import dataclasses
import math
from typing import Any

import numpy as np

from ..backend.libraries import is_instance
from .fields import KINDS, Field, pandas


def described(x: Any) -> Any:
    """Anything but a plain value becomes a list that starts with its type."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "bif":
        return ["array", x.dtype.kind, list(x.shape), x.ravel().tolist()]
    x = x.item() if isinstance(x, np.number | np.bool_ | np.str_) else x
    if isinstance(x, float) and not math.isfinite(x):
        return ["float", str(x)]
    if x is None or isinstance(x, bool | int | float | str):
        return x
    if isinstance(x, tuple | list):
        return ["tuple", *map(described, x)]
    if isinstance(x, dict):
        return ["dict", *map(described, x.items())]
    if isinstance(x, Field):
        return ["field", *(described(getattr(x, each.name)) for each in dataclasses.fields(x))]
    if is_instance(x, "pandas", "MultiIndex"):
        return ["levels", *(described(x.get_level_values(i)) for i in range(x.nlevels))]
    if is_instance(x, "pandas", "CategoricalIndex"):
        return ["categorical", *map(described, (x.codes, x.categories, x.ordered, x.name))]
    if is_instance(x, "pandas", "Index"):
        return ["index", str(x.dtype), described(x.name), *map(described, x)]
    if is_instance(x, "pandas", "Interval"):
        return ["interval", described(x.left), described(x.right), x.closed]
    if is_instance(x, "pandas", "Timestamp"):
        return ["date", x.isoformat()]
    if is_instance(x, "pandas", "Timedelta"):
        return ["duration", x.isoformat()]
    raise TypeError(
        f"a file cannot hold the label {x!r:.40}. Use text, numbers, dates or intervals."
    )


def read(x: Any) -> Any:
    """Trusting nothing in it."""
    if not isinstance(x, list):
        return x
    match x:
        case ["array", "b" | "i" | "f" as kind, shape, values]:
            return np.array(values, {"b": bool, "i": int, "f": float}[kind]).reshape(shape)
        case ["float", text]:
            return float(text)
        case ["tuple", *entries]:
            return tuple(map(read, entries))
        case ["dict", *items]:
            return dict(map(read, items))
        case ["field", str(kind), str(dtype), origin, bool(whole), categories, bool(ordered)]:
            if kind in KINDS and (kind == "category") == (categories is not None):
                pandas().api.types.pandas_dtype(dtype)
                return Field(kind, dtype, float(origin), whole, read(categories), ordered)
        case ["levels", *levels]:
            return pandas().MultiIndex.from_arrays(list(map(read, levels)))
        case ["categorical", codes, categories, ordered, name]:
            entries = pandas().Categorical.from_codes(read(codes), read(categories), ordered)
            return pandas().CategoricalIndex(entries, name=read(name))
        case ["index", str(dtype), name, *entries]:
            entries = list(map(read, entries))
            return pandas().Index(entries, dtype=dtype, name=read(name), tupleize_cols=False)
        case ["interval", left, right, closed]:
            return pandas().Interval(read(left), read(right), closed)
        case ["date", str(text)]:
            return pandas().Timestamp(text)
        case ["duration", str(text)]:
            return pandas().Timedelta(text)
    raise ValueError("a label is malformed")
