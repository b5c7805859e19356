"""Where one key set's keys lie when they are used on a GPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .pool import Pool
from .protocol import Array


class KeyMemory:
    """A pool of the key set's own, so that its keys go back to the driver when it does.

    Keys beyond ``allowance`` bytes lie in pinned host memory, which kernels read across the bus.
    """

    def __init__(
        self, cupy: Any, device: int, n: int, allowance: int | None, make_room: Callable[[], None]
    ) -> None:
        self.pool = Pool(cupy, device)
        self._cupy, self._device, self._n, self._make_room = cupy, device, n, make_room
        self._room = math.inf if allowance is None else allowance

    def __call__(self, limbs: int, items: int) -> Array:
        cuda, shape = self._cupy.cuda, (limbs, items, 2, self._n)
        size = 4 * math.prod(shape)
        if size <= self._room:
            memory = self._on_device(size)
            self._room -= size
        else:
            memory = cuda.PinnedMemory(size, cuda.runtime.hostAllocMapped)
        # A graph may hold a key for longer than its key set lives, so each key holds the pool.
        held = cuda.UnownedMemory(memory.ptr, size, (self.pool, memory), self._device)
        return self._cupy.ndarray(shape, np.uint32, cuda.MemoryPointer(held, 0))

    def _on_device(self, size: int) -> Any:
        try:
            return self.pool.malloc(size)
        except MemoryError:
            self._make_room()
            return self.pool.malloc(size)
