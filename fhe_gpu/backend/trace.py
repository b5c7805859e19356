"""The trace back end: arrays with no words, and kernels that only add up their modelled time."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ..cost import Card, Job, Timeline
from ..params import Primes
from ..params.digits import MAX_CONVERTED
from .base import MOST_SCRATCH, Backend
from .calls import Call, Intercepted
from .graph import inside_jit
from .protocol import Array, ConversionSpec, FusedKernels, Limb


class _Memory:
    def __init__(self) -> None:
        self.used = self.peak = 0
        self.serials = itertools.count()


class _Allocation:
    def __init__(self, memory: _Memory, size: int) -> None:
        self._memory, self._size, self.serial = memory, size, next(memory.serials)
        memory.used += size
        memory.peak = max(memory.peak, memory.used)

    def __del__(self) -> None:
        self._memory.used -= self._size


class _Blank(np.ndarray[Any, Any]):
    """A shape. Its views keep its allocation alive."""

    allocation: Any

    def __array_finalize__(self, source: object) -> None:
        self.allocation = getattr(source, "allocation", None)


class _Conversion(NamedTuple):
    jobs: list[Job]
    scratch_limbs: int


class _Plans:
    def basis(self, limbs: Sequence[Limb]) -> object:
        return object()

    def conversion(self, specs: Sequence[ConversionSpec]) -> _Conversion:
        jobs = [(len(spec.sources), len(spec.targets)) for spec in specs]
        return _Conversion(jobs, sum(sources + 1 for sources, _ in jobs))


class TraceBackend(Backend):
    name = "trace"
    memory_bytes = 80 << 30
    scratch_bytes = MOST_SCRATCH
    fuses = True
    has_words = False

    def __init__(self, log_n: int, primes: Primes, card: Card) -> None:
        super().__init__(log_n, primes)
        self.timeline, self.memory = Timeline(card), _Memory()
        self.kernels = cast(FusedKernels, Intercepted(_Plans(), self._note))

    def _note(self, call: Call) -> None:
        call.add_to(self.timeline, lambda x: x.allocation.serial, inside_jit.get())

    def fuses_klss(self, width: int, removed: int) -> bool:
        return width + 1 + removed <= MAX_CONVERTED

    def allocate(self, shape: tuple[int, ...], dtype: type) -> Array:
        size = np.dtype(dtype).itemsize
        blank = _Blank(shape, dtype, bytes(size), strides=[0] * len(shape))
        blank.allocation = _Allocation(self.memory, math.prod(shape) * size)
        return blank

    def keep(self, array: Array) -> Array:
        return self.allocate(array.shape, array.dtype.type)
