"""The C++ kernels, on the host's cores."""

import os

from fhe_gpu_kernels import cpu

from ..params import Primes
from .base import Backend


def thread_count() -> int:
    setting = os.environ.get("FHE_GPU_THREADS")
    if not setting:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not setting.isdecimal() or not 0 < int(setting) <= 4096:
        raise ValueError(f"FHE_GPU_THREADS must be a number from 1 to 4096, not {setting!r}")
    return int(setting)


def instruction_sets() -> list[str]:
    """Those that this processor runs, fastest first."""
    return list(cpu.instruction_sets())


class CpuBackend(Backend):
    name = "cpu"
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    scratch_bytes = 256 << 20

    def __init__(self, log_n: int, primes: Primes, instruction_set: str | None = None) -> None:
        super().__init__(log_n, primes)
        chosen = instruction_set or instruction_sets()[0]
        self._use(cpu.Ring(log_n, primes, self.roots, thread_count(), chosen))
