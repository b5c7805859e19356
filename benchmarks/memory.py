"""One process's GPU memory. As a program it is `fhe-gpu`, and prints that figure on SIGUSR1."""

import gc
import signal
import sys

from fhe_gpu.backend.pool import Pool


def held_bytes() -> int:
    """In its pools, in use or not. CUDA's own memory is not counted."""
    pools = [each._pool for each in gc.get_objects() if type(each) is Pool]
    if pools:
        pools.append(sys.modules["cupy"].get_default_memory_pool())
    return sum(pool.total_bytes() for pool in pools)


if __name__ == "__main__":
    from fhe_gpu.cli import main

    signal.signal(signal.SIGUSR1, lambda *_: print(held_bytes(), flush=True))
    sys.exit(main())
