from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fhe_gpu.backend import shortcuts
from fhe_gpu.backend.protocol import Array, FusedKernels

toolkit: str = ...

class Error(Exception): ...

class Graph:
    def begin_call(self, stream: int, waits: Sequence[int], /) -> None: ...
    def finish(self) -> None: ...
    def launch(self, stream: int, /) -> None: ...

def abilities(device: int, /) -> tuple[int, bool, bool, int]: ...

class _Ring(FusedKernels, Protocol):
    def limit_shared_memory(self, size: int, /) -> None: ...
    def use_graph(self, graph: Graph | None, /) -> None: ...
    def use_stream(self, stream: int, /) -> None: ...
    @property
    def launches(self) -> int: ...

class Shortcuts(shortcuts.Shortcuts):
    def __init__(
        self,
        ring: _Ring,
        lock: Any,
        is_ready: Callable[[], bool],
        malloc: Callable[[int], Any],
        ndarray: Callable[..., Array],
        dtype: Any,
        /,
    ) -> None: ...

def Ring(
    log_n: int,
    primes: Sequence[int],
    roots: Sequence[int],
    device: int,
    tuning: Sequence[int],
    upload: Callable[[memoryview], Array],
    /,
) -> _Ring: ...
