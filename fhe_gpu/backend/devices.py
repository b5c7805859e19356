"""From the name of a device to its back end."""

import glob
import os
import re
import warnings

from ..errors import DeviceError
from ..params import Primes
from .base import Backend
from .cpu import CpuBackend
from .cuda import CudaBackend
from .gpus import find_gpu
from .tuning import Engines, MissingEngineError, load_tuning


def open_backend(
    device: str, log_n: int, primes: Primes, engines: Engines, key_memory: int | None
) -> Backend:
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", str(device))
    if not match:
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:<index>", not {device!r}')
    if match[0] == "cpu":
        return CpuBackend(log_n, primes)
    try:
        card = find_gpu(int(match[1]) if match[1] else None)
        tuning = load_tuning(card.name, log_n).within(card).overridden(engines)
        return CudaBackend(log_n, primes, card, tuning, key_memory)
    except DeviceError as error:
        if match[0] != "auto" or isinstance(error, MissingEngineError):
            raise
        if _gpu_is_visible():
            message = f'Running on the CPU, because {error} Pass device="cpu" to silence this.'
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return CpuBackend(log_n, primes)


def _gpu_is_visible() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and bool(
        glob.glob("/dev/nvidia[0-9]*") or glob.glob("/usr/lib/wsl/lib/libcuda.*")
    )
