"""What the layers above need of a device besides its kernels."""

import secrets
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..params.primes import Primes, root_of_unity
from .calls import Launch
from .libraries import import_optional, is_instance, plain_tensor
from .protocol import Array
from .watching import Watched

Shape = tuple[int, ...]

MOST_SCRATCH = 6 << 30  # bytes on a GPU. More gains no speed, and fragments the pool.


class Backend(Watched):
    """Memory and kernels on one device; as it stands, on the host.

    Work on a back end's arrays happens inside ``with backend:``, which may be nested.
    """

    name: str
    xp: Any = np
    memory_bytes: int  # of the whole device
    scratch_bytes: int  # an operation that would need more splits its batch
    fuses = False
    gemm_engine = "auto"
    has_words = True
    replays = False  # whether a recorded graph is faster than the calls themselves

    def __init__(self, log_n: int, primes: Primes) -> None:
        self.n = 1 << log_n
        self.primes = primes
        self.roots = [root_of_unity(q, 2 * self.n) for q in primes]
        self.one_recording = threading.Lock()
        self._arena: Callable[[], Array] = lambda: None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        pass

    def following_torch(self, follow: bool) -> AbstractContextManager[None]:
        """Like the back end itself, but if ``follow``, on PyTorch's current stream."""
        return self

    def allocate(self, shape: tuple[int, ...], dtype: type) -> Array:
        # Starting on a cache line keeps vector loads from straddling two.
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        raw = np.empty(size + 64, np.uint8)
        start = -raw.ctypes.data % 64
        return raw[start : start + size].view(dtype).reshape(shape)

    def words(self, limbs: int, items: int, parts: int) -> Array:
        return self.allocate((limbs, items, parts, self.n), np.uint32)

    def key_allocator(self, allowance: int | None) -> Callable[[int, int], Array]:
        """Of (limbs, items): room for a key of one key set. Only kernels may touch it."""
        return lambda limbs, items: self.words(limbs, items, 2)

    def release_unused(self) -> None:
        """Gives cached memory back to the system."""

    def free_cache(self) -> None:
        """Like ``release_unused``, and with it what the array library has cached."""

    def is_named(self, device: str) -> bool:
        return str(device) in ("auto", self.name, self.name.partition(":")[0])

    def reals(self, items: int) -> Array:
        return self.allocate((items, self.n), np.float64)

    def keep(self, array: Array) -> Array:
        """A dense copy in this back end's own memory."""
        copy = self.allocate(array.shape, array.dtype.type)
        copy[...] = self.xp.asarray(array)
        return copy

    def dense(self, array: Array) -> Array:
        """A user's array, copied only if kernels cannot read it where it is."""
        return np.require(array, requirements=("C", "A", "E"))

    def arena(self, size: int) -> Array:
        """Bytes for a graph's intermediates. Graphs never overlap in time, so they share them."""
        arena = self._arena()
        if arena is None or len(arena) < size:
            self.release_unused()  # the recorded run has left as much again
            arena = self.allocate((size,), np.uint8)
            self._arena = weakref.ref(arena)
        return arena

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def alias(self, arena: Array, offset: int, shape: Shape, dtype: Any, strides: Shape) -> Array:
        return np.ndarray(shape, dtype, arena, offset, strides)

    def capture(self, launches: Sequence[Launch]) -> Callable[[], object]:
        """Kernel calls as one."""
        return lambda: [launch.call.run(self._native) for launch in launches]

    def fuses_klss(self, width: int, removed: int) -> bool:
        """As in the protocol of the fused kernels."""
        return False

    def prefers_tensor_product(self, items: int, digits: int, parts: int) -> bool:
        """Whether a key product of this shape should run on FP64 tensor cores."""
        return False

    def adopt(self, values: object) -> object:
        """A CuPy array or PyTorch tensor as an array that ``xp`` can take; anything else as is."""
        if is_instance(values, "torch", "Tensor"):
            return plain_tensor(values).numpy(force=True)
        if is_instance(values, "cupy", "ndarray"):
            return sys.modules["cupy"].asnumpy(values)
        return values

    def export(self, array: Array, like: str) -> Array:
        if like == "numpy":
            return array
        library = import_optional(like)
        return library.asarray(array)


def fresh_seed() -> bytes:
    return secrets.token_bytes(32)
