"""GPU memory that goes back to the driver with its owner."""

import weakref
from functools import partial
from typing import Any


class _Block:
    def __init__(self, memory: Any) -> None:
        self.memory = memory


class Pool:
    """A CuPy pool whose arrays must not be used after it is gone.

    CuPy's own never frees a block that was split while the pool died, so this one owns the blocks.
    """

    def __init__(self, cupy: Any) -> None:
        self._blocks: weakref.WeakSet[_Block] = weakref.WeakSet()
        self._pool = cupy.cuda.MemoryPool(partial(_new_block, cupy.cuda, self._blocks))
        self.malloc = self._pool.malloc
        self.used_bytes = self._pool.used_bytes
        self.release_unused = self._pool.free_all_blocks

    def __del__(self) -> None:
        for block in self._blocks:
            block.memory = None


def _new_block(cuda: Any, blocks: weakref.WeakSet[_Block], size: int) -> Any:
    block = _Block(cuda.Memory(size))
    blocks.add(block)
    memory = cuda.UnownedMemory(block.memory.ptr, size, block, block.memory.device_id)
    return cuda.MemoryPointer(memory, 0)
