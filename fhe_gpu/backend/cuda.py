"""The CUDA kernels, with CuPy for memory and streams."""

import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from ..errors import DeviceError, ForkError, OutOfMemoryError
from ..params import Primes
from .base import MOST_SCRATCH, Backend, Shape
from .calls import Launch
from .gpus import Gpu, cuda_extension, process
from .key_memory import KeyMemory
from .libraries import import_optional, is_instance, plain_tensor
from .pool import Pool
from .protocol import Array
from .tuning import Tuning, fragment_fill

_WORD = np.dtype(np.uint32)
_PER_THREAD = 2  # one handle, which names a different stream in each thread


class _ForeignStream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class _Queue:
    """Where the ring launches its kernels. Shortcuts hold it, so it cannot hold the back end."""

    def __init__(self, cuda: Any, index: int) -> None:
        self.handle: int | None = None  # of the stream, unless each thread has its own
        self._index = index
        self._device, self._stream = cuda.runtime.getDevice, cuda.get_current_stream

    def is_current(self) -> bool:
        """Whether ``with backend:`` would only take the lock."""
        return (
            not process.forked
            and self._device() == self._index
            and self._stream(self._index).ptr == self.handle
        )


class CudaBackend(Backend):
    """Runs on the caller's current stream.

    When that stream changes, the new one first waits for the old. With a pool of its own, that
    makes every array of its contexts safe to use, and to drop, on any stream and thread.
    """

    replays = True

    def __init__(self, log_n: int, primes: Primes, card: Gpu, tuning: Tuning) -> None:
        super().__init__(log_n, primes)
        tuning.require_of(card)
        self.xp = cupy = import_optional("cupy")
        self.name = f"cuda:{card.ordinal}"
        self.memory_bytes = card.memory
        self.scratch_bytes = min(card.memory // 4, MOST_SCRATCH)
        self.fuses = tuning.fp64_fill > 0
        self.gemm_engine = tuning.gemm
        self._fp64_fill = tuning.fp64_fill
        self._index = card.ordinal
        # What lasts has a pool of its own, so that it pins none of the blocks that come and go.
        self._pool, self._lasting = Pool(cupy, card.ordinal), Pool(cupy, card.ordinal)
        self._key_pools = weakref.WeakSet[Pool]()
        self._lock = threading.RLock()
        self._outer_devices: list[int] = []
        # With this setting, CuPy's own kernels take the null stream to mean the thread's.
        implied = int(os.environ.get("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM") or 0)
        self._per_thread = (_PER_THREAD, 0) if implied else (_PER_THREAD,)
        self._handed_over: object = None  # an event after the last work on such a stream
        self._queue = _Queue(cupy.cuda, card.ordinal)
        self._extension = extension = cuda_extension()
        with cupy.cuda.Device(card.ordinal):
            try:
                upload = partial(_upload, cupy, self._lasting)
                self._ring = extension.Ring(
                    log_n, primes, self.roots, card.ordinal, tuning.for_kernels(), upload
                )
            except (RuntimeError, extension.Error) as error:
                raise DeviceError(f"{card.name} cannot be used ({error}).") from error
            try:
                cupy.fft.fft(cupy.arange(2) * 1j)  # the encoder needs NVRTC, its headers and cuFFT
            except (RuntimeError, ImportError, OSError, self._compile_error) as error:
                raise _incomplete_cupy(error) from error
        self._ring.limit_shared_memory(card.shared_memory)
        memory = self._pool.malloc, cupy.ndarray, _WORD
        shortcuts = extension.Shortcuts(self._ring, self._lock, self._queue.is_current, *memory)
        self._pool.drop_spares = shortcuts.drop_spares
        self._use(self._ring, shortcuts)
        self._launch_on(cupy.cuda.Stream.null)

    def _launch_on(self, stream: Any) -> None:
        self._ring.use_stream(stream.ptr)
        self._queue.handle = None if stream.ptr in self._per_thread else stream.ptr
        self._stream, self._handed_over = stream, None

    @property
    def _compile_error(self) -> type[Exception]:
        return cast(type[Exception], self.xp.cuda.compiler.CompileException)

    def __enter__(self) -> None:
        cuda = self.xp.cuda
        if process.forked:
            raise ForkError
        self._lock.acquire()
        try:
            outer = cuda.runtime.getDevice()
            if outer != self._index:
                cuda.runtime.setDevice(self._index)
            stream = cuda.get_current_stream(self._index)
            if self._handed_over or stream.ptr != self._stream.ptr:
                stream.wait_event(self._handed_over or self._stream.record())
                self._launch_on(stream)
            self._outer_devices.append(outer)
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            outer = self._outer_devices.pop()
            # No other thread can name this one's stream, so the event cannot be left until then.
            if self._stream.ptr in self._per_thread and not self._outer_devices:
                self._handed_over = self._stream.record()
            if outer != self._index:
                self.xp.cuda.runtime.setDevice(outer)
        finally:
            self._lock.release()
        if error is None:
            return
        if isinstance(error, self._extension.Error):
            raise DeviceError(f"{self.name} failed: {error}") from error
        if isinstance(error, self.xp.cuda.memory.OutOfMemoryError):
            raise self._out_of_memory(cast(Any, error)._size) from None
        if isinstance(error, self._compile_error):  # the first kernels came from CuPy's cache
            raise _incomplete_cupy(error) from error

    def _out_of_memory(self, needed: int) -> OutOfMemoryError:
        held = sum(pool.used_bytes() for pool in self._pools())
        return OutOfMemoryError(
            f"{self.name} is out of memory: {needed / 2**20:,.0f} MiB more were needed, and "
            f"contexts of these parameters hold {held / 2**20:,.0f} MiB. Use a smaller batch, drop "
            "unneeded ciphertexts, or leave keys in host memory with Context(key_memory=...)."
        )

    @contextmanager
    def following_torch(self, follow: bool) -> Iterator[None]:
        cuda, torch = self.xp.cuda, sys.modules.get("torch")
        if process.forked:
            raise ForkError
        with cuda.Device(self._index):
            stream = nullcontext()
            if follow and torch and torch.cuda.is_initialized():
                handle = torch.cuda.current_stream(self._index).cuda_stream
                stream = _stream_of(cuda, handle)
            with stream, self:
                yield

    def allocate(self, shape: tuple[int, ...], dtype: type) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return self.xp.ndarray(shape, dtype, self._pool.malloc(size))

    def words(self, limbs: int, items: int, parts: int) -> Array:
        # Spelt out, because small operations are bound by the host's time.
        memory = self._pool.malloc(4 * limbs * items * parts * self.n)
        return self.xp.ndarray((limbs, items, parts, self.n), _WORD, memory)

    def key_allocator(self, allowance: int | None) -> Callable[[int, int], Array]:
        memory = KeyMemory(self.xp, self._index, self.n, allowance, self.release_unused)
        with self._lock:
            self._key_pools.add(memory.pool)
        return memory

    def _pools(self) -> list[Pool]:
        with self._lock:
            return [self._pool, self._lasting, *self._key_pools]

    def release_unused(self) -> None:
        for pool in self._pools():
            pool.release_unused()

    def free_cache(self) -> None:
        with self:
            self.xp.fft.config.get_plan_cache().clear()
            self.xp.get_default_memory_pool().free_all_blocks()
            self.release_unused()

    def dense(self, array: Array) -> Array:
        readable = array.flags.c_contiguous and array.data.ptr % 16 == 0
        return array if readable and array.device.id == self._index else self.keep(array)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def alias(self, arena: Array, offset: int, shape: Shape, dtype: Any, strides: Shape) -> Array:
        memory = self.xp.cuda.UnownedMemory(arena.data.ptr, len(arena), arena, self._index)
        return self.xp.ndarray(shape, dtype, self.xp.cuda.MemoryPointer(memory, offset), strides)

    def capture(self, launches: Sequence[Launch]) -> Callable[[], object]:
        """Each stream is a branch of the graph."""
        if not launches:
            return lambda: None
        graph = self._extension.Graph()
        self._ring.use_graph(graph)
        try:
            for call, stream, waits, _ in launches:
                graph.begin_call(stream, waits)
                call.run(self._ring)
        finally:
            self._ring.use_graph(None)
        graph.finish()
        current_stream = self.xp.cuda.get_current_stream
        return lambda: graph.launch(current_stream().ptr)

    def stopwatch(self, work: Callable[[], None]) -> Callable[[], float]:
        cuda = self.xp.cuda
        start, end = cuda.Event(), cuda.Event()
        start.record(self._stream)
        work()
        end.record(self._stream)

        def seconds() -> float:
            end.synchronize()
            return float(cuda.get_elapsed_time(start, end)) / 1000

        return seconds

    def fuses_klss(self, width: int, removed: int) -> bool:
        return self.kernels.fuses_klss(width, removed)

    def prefers_tensor_product(self, items: int, digits: int, parts: int) -> bool:
        return fragment_fill(items, digits, parts) >= self._fp64_fill

    def adopt(self, values: Any) -> object:
        if is_instance(values, "torch", "Tensor") and values.is_cuda:
            return self.xp.from_dlpack(plain_tensor(values).to(self.name))
        if isinstance(values, self.xp.ndarray):
            return self.xp.asarray(values)
        return super().adopt(values)

    def export(self, array: Array, like: str) -> Array:
        if like == "torch":
            return import_optional("torch").from_dlpack(array)
        return array.get() if like == "numpy" else array


def _stream_of(cuda: Any, handle: int) -> Any:
    if not handle:
        return cuda.Stream.null
    if hasattr(cuda.Stream, "from_external"):
        return cuda.Stream.from_external(_ForeignStream(handle))
    return cuda.ExternalStream(handle)  # CuPy 13


def _incomplete_cupy(error: BaseException) -> DeviceError:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    cause = next((line for line in lines if "error" in line), lines[0])
    return DeviceError(
        f"CuPy cannot compile or run its own kernels ({cause}). It needs NVRTC, CUDA's headers and "
        "cuFFT: install fhe_gpu with its [cuda] extra, or [cuda12] beside cupy-cuda12x, or name "
        "a toolkit in CUDA_PATH."
    )


def _upload(cupy: Any, pool: Pool, data: memoryview) -> Array:
    array = cupy.ndarray(len(data), np.uint8, pool.malloc(len(data)))
    array.set(np.frombuffer(data, np.uint8))
    # Kernels read their tables before they wait for earlier work.
    cupy.cuda.get_current_stream().synchronize()
    return array
