"""GPU memory that goes back to the driver with its owner, and whose cache is bounded."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

_LEAST_ALLOWANCE = 1 << 30  # bytes

_ownerless = defaultdict[int, set[Any]](set)  # CuPy pools that are not yet empty, by their device


class _Block:
    def __init__(self, memory: Any) -> None:
        self.memory = memory


class Pool:
    """A CuPy pool whose arrays must not be used after it is gone.

    A CuPy pool that dies never frees the blocks that it had cached, nor its records of them on the
    host. So this one owns the blocks, and leaves CuPy's pool to be emptied by those that follow.

    Sizes that keep growing leave blocks that nothing fits again. So before the pool outgrows its
    allowance it frees the idle ones, and the allowance rises to twice the blocks that remain. Work
    that repeats soon has its blocks, and never waits for the driver.
    """

    def __init__(self, cupy: Any, device: int) -> None:
        self._cupy, self._allowance, self._ownerless = cupy, _LEAST_ALLOWANCE, _ownerless[device]
        self._blocks: weakref.WeakSet[_Block] = weakref.WeakSet()
        self._pool = cupy.cuda.MemoryPool(partial(Pool._new_block, weakref.proxy(self)))
        self.malloc = self._pool.malloc
        self.used_bytes = self._pool.used_bytes
        self.drop_spares: Callable[[], None] = lambda: None  # idle arrays, which would pin blocks
        # Not __del__: in a cycle, the collector would first clear the weak references in both.
        weakref.finalize(self, _abandon, self._blocks, self._pool, self._ownerless).atexit = False

    def release_unused(self) -> None:
        self.drop_spares()
        self._pool.free_all_blocks()
        self._allowance = max(_LEAST_ALLOWANCE, 2 * self._pool.total_bytes())

    def _new_block(self, size: int) -> Any:
        cuda, allowance = self._cupy.cuda, self._allowance
        self.drop_spares()
        self._empty_ownerless()
        if self._pool.total_bytes() > allowance:  # CuPy has counted the new block
            self._pool.free_all_blocks()
            self._cupy.get_default_memory_pool().free_all_blocks()  # the encoder's, which grew too
            allowance = max(allowance, 2 * self._pool.total_bytes())
        block = _Block(cuda.Memory(size))
        self._allowance = allowance
        self._blocks.add(block)
        memory = cuda.UnownedMemory(block.memory.ptr, size, block, block.memory.device_id)
        return cuda.MemoryPointer(memory, 0)

    def _empty_ownerless(self) -> None:
        for pool in self._ownerless.copy():
            pool.free_all_blocks()
            if not pool.total_bytes():
                self._ownerless.discard(pool)


def _abandon(blocks: Iterable[_Block], pool: Any, ownerless: set[Any]) -> None:
    for block in blocks:
        block.memory = None
    ownerless.add(pool)
