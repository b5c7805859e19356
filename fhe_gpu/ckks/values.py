"""Turns what users pass into checked numbers."""

import cmath
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Backend
from ..params.parameters import LARGEST_VALUE

Scalar = int | float | complex

_ACCEPTED = "numbers in a list or array"
_MOST_AXES = 64  # as in NumPy


class Peak(NamedTuple):
    """The entry of largest magnitude."""

    name: str
    magnitude: float

    def require_at_most(self, limit: float, level: int) -> None:
        if self.magnitude > limit:
            cure = "" if limit == LARGEST_VALUE else ", or work at a higher level"
            raise ValueError(
                f"{self.name} has magnitude {self.magnitude:.6g}, but level {level} holds at most "
                f"{limit:.6g}. Scale the data down{cure}."
            )


def as_scalar(value: Any) -> Scalar | None:
    """A number or an array of no dimensions as a finite Python number; otherwise None."""
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        _refuse_masked(value)
        if getattr(getattr(value, "dtype", None), "kind", "f") in "mM":
            raise TypeError(f"a scalar must be a number, not {value!r}")
        value = value.item()
    if not isinstance(value, numbers.Number):
        return None
    number: Any = value
    if isinstance(number, numbers.Integral):
        number = int(number)
    else:
        is_complex = isinstance(number, numbers.Complex) and not isinstance(number, numbers.Real)
        number = complex(number) if is_complex else float(number)
        if not cmath.isfinite(number):
            raise ValueError(f"the scalar is {number}, but only finite numbers can be encoded")
    if max(abs(number.real), abs(number.imag)) > LARGEST_VALUE:
        raise ValueError(
            "the scalar is beyond 2^128, the most that any level holds. Scale it down."
        )
    return number  # type: ignore[no-any-return]


def as_array(backend: Backend, values: object, any_shape: bool = False) -> tuple[Array, Peak]:
    """Finite float64 or complex128 values wherever they were; by default, of one or two axes."""
    array: Array = backend.adopt(values)
    if isinstance(array, np.ndarray) or not isinstance(array, backend.xp.ndarray):
        array = _host_array(array)
    if array.ndim not in (1, 2) and not any_shape:
        cure = "Wrap a single number in a list." if array.ndim == 0 else "Use fhe.array."
        raise ValueError(
            f"values must have the shape (n,) or (batch, n), not {array.shape}. {cure}"
        )
    if array.size == 0:
        raise ValueError(f"values of shape {array.shape} are empty. Pass at least one number.")
    with np.errstate(over="ignore"):
        array = array.astype(complex if array.dtype.kind == "c" else float, copy=False)
        magnitudes = abs(array)
    index = tuple(map(int, np.unravel_index(int(magnitudes.argmax()), array.shape)))
    value = array[index].item()
    if not cmath.isfinite(value):
        raise ValueError(f"{_name(index)} is {value}, but only finite numbers can be encoded")
    return array, Peak(_name(index), float(magnitudes[index]))


def _host_array(values: Any) -> Array:
    # A variable of a NetCDF file, for one, becomes a masked array only when it is converted.
    source = np.asanyarray(values) if hasattr(values, "__array__") else values
    _refuse_masked(source)
    try:
        array = np.asarray(source)
    except ValueError as error:
        _refuse_ragged(values)
        raise ValueError(f"values must be {_ACCEPTED}: {error}") from None
    if array.dtype.kind in "biufc":
        return array
    if array.dtype.kind not in "OUS" or array.ndim == 0:
        what = type(values).__name__ if array.ndim == 0 else array.dtype
        raise TypeError(f"values must be {_ACCEPTED}, not {what}")
    entries = np.asarray(values, dtype=object)
    converted = []
    for index, entry in np.ndenumerate(entries):
        if not isinstance(entry, numbers.Number | np.bool_):
            raise TypeError(f"{_name(index)} is {entry!r:.40}, which is not a number")
        try:
            converted.append(as_scalar(entry))
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{_name(index)}: {error}") from None
    is_complex = any(isinstance(number, complex) for number in converted)
    return np.array(converted, complex if is_complex else float).reshape(entries.shape)


def _refuse_masked(values: Any, outer: tuple[int, ...] = ()) -> None:
    """Also within lists, where NumPy would take what lies under the mask."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        index = (*outer, *np.argwhere(values.mask)[0]) or (0,)
        raise ValueError(f"{_name(index)} is masked. Give it a value with .filled().")
    is_nested = isinstance(values, Sequence) and not isinstance(values, str | bytes | memoryview)
    if is_nested and len(outer) < _MOST_AXES:
        if all(issubclass(kind, numbers.Number) for kind in set(map(type, values))):
            return
        for i, row in enumerate(values):
            _refuse_masked(np.asanyarray(row) if hasattr(row, "__array__") else row, (*outer, i))


def _refuse_ragged(values: Any) -> None:
    def describe(row: Any) -> str:
        is_row = isinstance(row, Sequence) or getattr(row, "ndim", 0) > 0
        return f"has {len(row)} entries" if is_row else "is a single entry"

    for i, row in enumerate(values if isinstance(values, Sequence) else ()):
        if describe(row) != describe(values[0]):
            raise ValueError(
                f"values[{i}] {describe(row)}, but values[0] {describe(values[0])}. "
                "Give every row the same length."
            ) from None


def _name(index: tuple[int, ...]) -> str:
    return f"values[{', '.join(map(str, index))}]"
