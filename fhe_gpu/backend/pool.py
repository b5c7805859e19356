"""GPU memory that goes back to the driver with its owner, and whose cache is bounded."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

_LEAST_ALLOWANCE = 1 << 30  # bytes


class _Block:
    def __init__(self, memory: Any) -> None:
        self.memory = memory


class Pool:
    """A CuPy pool whose arrays must not be used after it is gone.

    CuPy's own never frees a block that was split while the pool died, so this one owns the blocks.

    Sizes that keep growing leave blocks that nothing fits again. So before the pool outgrows its
    allowance it frees the idle ones, and the allowance rises to twice the blocks that remain. Work
    that repeats soon has its blocks, and never waits for the driver.
    """

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._allowance = cupy, _LEAST_ALLOWANCE
        self._blocks: weakref.WeakSet[_Block] = weakref.WeakSet()
        self._pool = cupy.cuda.MemoryPool(partial(Pool._new_block, weakref.proxy(self)))
        self.malloc = self._pool.malloc
        self.used_bytes = self._pool.used_bytes
        self.drop_spares: Callable[[], None] = lambda: None  # idle arrays, which would pin blocks

    def __del__(self) -> None:
        for block in self._blocks:
            block.memory = None

    def release_unused(self) -> None:
        self.drop_spares()
        self._pool.free_all_blocks()
        self._allowance = max(_LEAST_ALLOWANCE, 2 * self._pool.total_bytes())

    def _new_block(self, size: int) -> Any:
        cuda, allowance = self._cupy.cuda, self._allowance
        self.drop_spares()
        if self._pool.total_bytes() > allowance:  # CuPy has counted the new block
            self._pool.free_all_blocks()
            self._cupy.get_default_memory_pool().free_all_blocks()  # the encoder's, which grew too
            allowance = max(allowance, 2 * self._pool.total_bytes())
        block = _Block(cuda.Memory(size))
        self._allowance = allowance
        self._blocks.add(block)
        memory = cuda.UnownedMemory(block.memory.ptr, size, block, block.memory.device_id)
        return cuda.MemoryPointer(memory, 0)
