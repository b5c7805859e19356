"""Many plain arrays, in three tensors of a file.

The description refers to an array as [type, start, shape].
"""

import math
from typing import Any

import numpy as np

from ..backend import Array
from ..checks import between
from .container import Reader, Tensor, damaged

_TENSORS = {"indices": "U32", "singles": "F32", "doubles": "F64"}
# The pool of each type, and how its numbers lie there.
_TYPES = {
    "bool": ("indices", np.int32),
    "int64": ("indices", np.int32),
    "float32": ("singles", np.float32),
    "float64": ("doubles", np.float64),
    "complex128": ("doubles", np.complex128),
}
_SHARED_BY_VALUE = 1 << 12  # elements
_MOST_NUMBERS = 1 << 36


def tensors_of(sizes: Any) -> list[Tensor]:
    return [
        Tensor(name, dtype, (between("a tensor's length", size, 0, _MOST_NUMBERS),))
        for (name, dtype), size in zip(_TENSORS.items(), sizes, strict=True)
    ]


class Pools:
    """An array that is added twice is stored once."""

    def __init__(self) -> None:
        self.parts: dict[str, list[Array]] = {name: [] for name in _TENSORS}
        self.sizes = dict.fromkeys(_TENSORS, 0)
        self._known: dict[object, tuple[Any, list[Any]]] = {}

    def add(self, values: Any) -> list[Any]:
        array = np.asarray(values)
        kind = array.dtype.name if array.dtype.name in _TYPES else np.result_type(array, 1).name
        kind = {"i": "int64", "u": "int64", "c": "complex128"}.get(array.dtype.kind, kind)
        small = array.size <= _SHARED_BY_VALUE
        key = (kind, array.shape, array.tobytes()) if small else id(values)
        if key not in self._known:
            pool, stored = _TYPES[kind]
            flat = np.ascontiguousarray(array, stored).ravel()
            flat = flat.view(np.float64) if kind == "complex128" else flat
            self._known[key] = values, [kind, self.sizes[pool], array.shape]
            self.parts[pool].append(flat)
            self.sizes[pool] += len(flat)
        return self._known[key][1]


class ReadPools:
    """``blank`` reads nothing, and gives ones, so that a description can be checked first."""

    def __init__(self, reader: Reader, blank: bool = False) -> None:
        self._pools, self._known = dict[str, Array](), dict[str, Array]()
        for name, dtype, (size,) in tensors_of(reader.description["numbers"]):
            self._pools[name] = np.broadcast_to(1.0, size) if blank else reader.read(size, dtype)
            if not blank and not np.isfinite(self._pools[name]).all():
                raise damaged("a weight is not finite")

    def get(self, described: Any, kinds: str = "ifc") -> Array:
        kind, start, shape = described
        if np.dtype(kind if kind in _TYPES else "U1").kind not in kinds:
            raise ValueError("an array has the wrong type")
        if (key := repr(described)) not in self._known:
            name, stored = _TYPES[kind]
            pool = self._pools[name]
            count = math.prod(between("a length", n, 1, len(pool)) for n in shape)
            count *= 1 + (kind == "complex128")
            start = between("an array's start", start, 0, len(pool) - count)
            values = pool[start : start + count].view(stored).reshape(shape)
            self._known[key] = values.astype(kind, copy=False)
        return self._known[key]
