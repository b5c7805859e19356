"""A state dict as one vector of reals and one of bytes, both of which can be summed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from ..backend.libraries import import_optional, is_instance

_REALS = "float16", "bfloat16", "float32", "float64"
_COMPLEX = "complex64", "complex128"
_WHOLE = "bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"


class Entry(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    is_torch: bool

    @classmethod
    def checked(cls, name: str, dtype: str, shape: Sequence[int], is_torch: bool) -> Entry:
        if not isinstance(name, str) or dtype not in (*_REALS, *_COMPLEX, *_WHOLE):
            raise TypeError(
                f"the entry {name!r:.100} holds {dtype:.40}, and only tensors and arrays of plain "
                "numbers, under strings, can be averaged. Leave it out of the dict."
            )
        return cls(name, dtype, tuple(len(range(n)) for n in shape), bool(is_torch))

    @property
    def is_whole(self) -> bool:
        return self.dtype in _WHOLE

    @property
    def least(self) -> int:
        return 0 if self.dtype == "bool" else int(np.iinfo(self.dtype).min)

    def digits(self, total: int) -> int:
        """The bytes of a weighted sum, once each term is counted from the type's least."""
        span = 1 if self.dtype == "bool" else (1 << 8 * np.dtype(self.dtype).itemsize) - 1
        return -(-(span * total).bit_length() // 8)

    def count(self, total: int) -> int:
        """Of the numbers that stand for it."""
        each = self.digits(total) if self.is_whole else 1 + (self.dtype in _COMPLEX)
        return each * math.prod(self.shape)


def entries_of(state: Mapping[str, Any]) -> list[Entry]:
    if not isinstance(state, Mapping):
        raise TypeError(
            f"state must be a dict, such as model.state_dict(), not {type(state).__name__}"
        )
    entries = []
    for name, x in state.items():
        is_torch = is_instance(x, "torch", "Tensor")
        is_dense = (
            x.layout == import_optional("torch").strided if is_torch else type(x) is np.ndarray
        )
        dtype = str(x.dtype).removeprefix("torch.") if is_dense else f"a {type(x).__name__}"
        entries.append(Entry.checked(name, dtype, getattr(x, "shape", ()), is_torch))
    return entries


def reals_of(entry: Entry, x: Any, bound: float) -> Array:
    """Flat, with a complex number as two."""
    x = (x.float() if entry.dtype == "bfloat16" else x).numpy(force=True) if entry.is_torch else x
    values = np.ravel(x).astype(complex if entry.dtype in _COMPLEX else float).view(float)
    if not (peak := np.maximum(values.max(initial=0), -values.min(initial=0))) <= bound:
        cure = "Use a larger bound=." if math.isfinite(peak) else "Check the training for overflow."
        raise ValueError(
            f"{entry.name!r:.100} reaches {peak:.6g}, beyond the bound of {bound:g}. {cure}"
        )
    return values


def digits_of(entry: Entry, x: Any, weight: int, total: int) -> Array:
    """The bytes of each weighted number, lowest first."""
    whole = np.ravel(x.numpy(force=True) if entry.is_torch else x).tolist()
    size, least = entry.digits(total), entry.least
    data = b"".join(((n - least) * weight).to_bytes(size, "little") for n in whole)
    return np.frombuffer(data, np.uint8)


def whole_mean(entry: Entry, sums: Array, weight: int, total: int) -> Array:
    """From the sums of the bytes. It is the nearest whole number, and a half goes up."""
    size = entry.digits(total)
    numbers = sums.reshape(-1, size).astype(object) @ np.array(
        [256**k for k in range(size)], object
    )
    return ((2 * numbers + weight) // (2 * weight) + entry.least).astype(entry.dtype)


def restored(entry: Entry, values: Array) -> Any:
    values = (values.view(complex) if entry.dtype in _COMPLEX else values).reshape(entry.shape)
    if not entry.is_torch:
        return values.astype(entry.dtype)
    torch = import_optional("torch")
    return torch.from_numpy(values).to(getattr(torch, entry.dtype))
