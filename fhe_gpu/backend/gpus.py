"""Whether this process can use a GPU, and why not."""

import importlib
import os
from importlib import resources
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
    """The last four fields say what the kernels can use, which the build may limit."""

    ordinal: int
    name: str
    memory: int
    architecture: int  # that the code was compiled for, such as 75
    has_fp64_mma: bool
    has_clusters: bool
    shared_memory: int  # bytes for a block


def find_gpu(index: int | None) -> Gpu:
    """The card of that index, or CuPy's current one.

    Raises:
        DeviceError: with what is missing.
    """
    extension, cupy = cuda_extension(), import_optional("cupy")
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
            f"CUDA cannot start ({error}). It needs an NVIDIA GPU, and a driver that suits CuPy: "
            "580 or newer for the [cuda] extra, 525 or newer for [cuda12]."
        ) from error
    process.started = True
    name, major, minor = card["name"].decode(), card["major"], card["minor"]
    if (major, minor) < (7, 5):
        raise DeviceError(
            f"{name} has compute capability {major}.{minor}, but the kernels need 7.5 (Turing) or "
            'newer. Use device="cpu".'
        )
    try:
        with cupy.cuda.Device(index):
            architecture, fp64, clusters, shared = extension.abilities(index)
    except (RuntimeError, extension.Error) as error:
        raise DeviceError(
            f"the kernels do not load on {name} ({error}). They were built with CUDA "
            f"{extension.toolkit}; they need a driver for that, and code for architecture "
            f"{major}{minor}. Reinstall on this machine with pip's --no-cache-dir, and if its "
            "driver is older than 580, with a CUDA 12 toolkit in CUDA_HOME."
        ) from error
    shared = min(shared, shared_memory_cap() or shared)
    return Gpu(index, name, card["totalGlobalMem"], architecture, fp64, clusters, shared)


def shared_memory_cap() -> int | None:
    setting = os.environ.get("FHE_GPU_SHARED_KB")
    if not setting:
        return None
    if not setting.isdecimal() or int(setting) < 48:
        raise ValueError(f"FHE_GPU_SHARED_KB must be a whole number from 48 up, not {setting!r}")
    return int(setting) << 10


def cuda_extension() -> Any:
    try:
        return importlib.import_module("fhe_gpu_kernels.cuda")
    except ImportError as error:
        note = resources.files("fhe_gpu_kernels") / "why_no_cuda.txt"  # left by the build
        why = note.read_bytes().decode(errors="replace") if note.is_file() else error
        raise DeviceError(f"this installation has no CUDA kernels: {why}.") from error
