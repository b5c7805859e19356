from collections.abc import Callable, Sequence
from typing import Protocol

from fhe_gpu.backend.protocol import Array, FusedKernels

class Error(Exception): ...

class _Ring(FusedKernels, Protocol):
    def use_stream(self, stream: int, /) -> None: ...
    @property
    def launches(self) -> int: ...

def Ring(
    log_n: int,
    primes: Sequence[int],
    roots: Sequence[int],
    device: int,
    tuning: Sequence[int],
    upload: Callable[[memoryview], Array],
    /,
) -> _Ring: ...
