"""Whether this process can use a GPU, and why not."""

import importlib
import os
from typing import Any, NamedTuple

from ..errors import DeviceError, ForkError
from .libraries import import_optional


class _Process:
    started = forked = False  # has used CUDA; is the child of a fork after that

    def after_fork(self) -> None:
        self.forked = self.started


process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=process.after_fork)


class Gpu(NamedTuple):
    ordinal: int
    name: str
    memory: int


def find_gpu(index: int | None) -> Gpu:
    """The card of that index, or CuPy's current one.

    Raises:
        DeviceError: with what is missing.
    """
    cuda_extension()
    cupy = import_optional("cupy")
    if process.forked:
        raise ForkError
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        index = cupy.cuda.runtime.getDevice() if index is None else index
        if index >= count:
            raise DeviceError(f"there is no cuda:{index}; this machine has {count} GPU(s).")
        card = cupy.cuda.runtime.getDeviceProperties(index)
    except RuntimeError as error:
        raise DeviceError(
            f"CUDA cannot start ({error}). It needs an NVIDIA GPU and driver 580 or newer."
        ) from error
    process.started = True
    name = card["name"].decode()
    if card["major"] < 8:
        raise DeviceError(
            f"{name} has compute capability {card['major']}.{card['minor']}, but the kernels need "
            '8.0 (Ampere) or newer. Use device="cpu".'
        )
    return Gpu(index, name, card["totalGlobalMem"])


def cuda_extension() -> Any:
    try:
        return importlib.import_module("fhe_gpu_kernels.cuda")
    except ImportError as error:
        raise DeviceError(
            f"this installation has no CUDA kernels ({error}). Reinstall on Linux, with either "
            "network access or nvcc on PATH."
        ) from error
