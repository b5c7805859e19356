"""Jobs that prepare side by side in processes of their own, and take turns on the GPU."""

import gc
import multiprocessing
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar
from unittest import mock

_Key = TypeVar("_Key", bound=Hashable)
_MOST_PROCESSES = 12

_lock: Any = nullcontext()


def in_turns(jobs: Mapping[_Key, Callable[[], Any]]) -> dict[_Key, Any]:
    spawn, cores = multiprocessing.get_context("spawn"), len(os.sched_getaffinity(0))
    count = max(min(len(jobs), _MOST_PROCESSES, cores * 3 // 4), 1)
    with (
        mock.patch.dict(os.environ, OMP_NUM_THREADS=str(cores // count)),
        spawn.Pool(count, share, [spawn.Lock()], maxtasksperchild=1) as pool,
    ):
        running = {key: pool.apply_async(job) for key, job in jobs.items()}
        return {key: job.get() for key, job in running.items()}


@contextmanager
def gpu() -> Iterator[None]:
    """Drop every context before it ends, so that the next job has the memory."""
    import cupy

    with _lock:
        yield
        gc.collect()
        cupy.get_default_memory_pool().free_all_blocks()


def share(lock: Any) -> None:
    global _lock
    _lock = lock
