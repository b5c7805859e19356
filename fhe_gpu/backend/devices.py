"""From the name of a device to its back end."""

import glob
import os
import re
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable

from ..errors import DeviceError
from ..params import Primes
from .base import Backend
from .cpu import CpuBackend, thread_count
from .cuda import CudaBackend
from .gpus import find_gpu
from .tuning import Engines, MissingEngineError, load_tuning

_live = weakref.WeakValueDictionary[Hashable, Backend]()
_live_lock = threading.Lock()


def open_backend(device: str, log_n: int, primes: Primes, engines: Engines) -> Backend:
    """All who ask for the same tables on a device share them, for as long as any of them does."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", str(device))
    if not match:
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:<index>", not {device!r}')
    if match[0] == "cpu":
        return _shared(CpuBackend, log_n, primes, setting=thread_count())
    try:
        card = find_gpu(int(match[1]) if match[1] else None)
        tuning = load_tuning(card.name, log_n).within(card).overridden(engines)
        return _shared(CudaBackend, log_n, primes, card, tuning)
    except DeviceError as error:
        if match[0] != "auto" or isinstance(error, MissingEngineError):
            raise
        if _gpu_is_visible():
            message = f'Running on the CPU, because {error} Pass device="cpu" to silence this.'
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return _shared(CpuBackend, log_n, primes, setting=thread_count())


def _shared(kind: Callable[..., Backend], *arguments: object, setting: object = None) -> Backend:
    """``setting`` is what else the back end reads when it opens."""
    key = kind, arguments, setting
    backend = _live.get(key) or kind(*arguments)
    with _live_lock:
        return _live.setdefault(key, backend)


def _gpu_is_visible() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and bool(
        glob.glob("/dev/nvidia[0-9]*") or glob.glob("/usr/lib/wsl/lib/libcuda.*")
    )
