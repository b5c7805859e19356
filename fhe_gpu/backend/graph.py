"""Records kernel calls while they run, and replays them with no Python in between.

An array that a recorded kernel writes is an intermediate, and gets a place in the graph's arena
for as long as it is in use. Any other array is a constant, which the graph keeps alive.
"""

import inspect
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, cast

from ..errors import FHEError
from .base import Backend, fresh_seed
from .protocol import Array, Kernels

_ALIGNMENT = 512


class _ThreadState(threading.local):
    recording: "Recording | None" = None


_thread = _ThreadState()
inside_jit = ContextVar("inside_jit", default=False)  # also where nothing is recorded


def refuse_inside_jit(what: str) -> None:
    """For whatever takes words out of the kernels' hands."""
    if inside_jit.get():
        raise FHEError(
            f"{what} cannot be used inside fhe.jit, because a replay would miss it. Use it outside."
        )


@contextmanager
def _recorded_by(recording: "Recording | None") -> Iterator[None]:
    outer, _thread.recording = _thread.recording, recording
    try:
        yield
    finally:
        _thread.recording = outer


# For work that is cached: its results are constants of a graph.
unrecorded = partial(_recorded_by, None)


@dataclass(eq=False)
class _Buffer:
    size: int
    first_use: int
    last_use: int
    offset: int = 0


class _Intermediate(NamedTuple):
    buffer: _Buffer
    offset: int
    shape: tuple[int, ...]
    dtype: Any
    strides: tuple[int, ...]


class Graph(NamedTuple):
    """Write the inputs, launch, and copy the outputs, all within one ``with backend:``."""

    inputs: list[Array]
    outputs: list[Array]
    steps: list[Callable[[], object]]
    arena: Array

    def launch(self) -> None:
        for step in self.steps:
            step()


class Recording:
    """Stands in for a back end's kernels. ``inputs`` must be arrays that nothing else uses."""

    def __init__(self, backend: Backend, inputs: Sequence[Array]) -> None:
        self._backend = backend
        self._calls: list[tuple[str, Any]] = []
        self._buffers: list[_Buffer] = []
        self._owners: dict[int, tuple[weakref.ref[Array], _Buffer]] = {}
        for array in inputs:
            self._mark_written(array)
        self._inputs = self._abstract(list(inputs))

    @contextmanager
    def active(self) -> Iterator[None]:
        backend = self._backend
        with backend.one_recording, _recorded_by(self):
            self._kernels = backend.kernels
            try:
                backend.kernels = cast(Kernels, self)
                yield
            finally:
                backend.kernels = self._kernels

    def __getattr__(self, name: str) -> Any:
        kernel = getattr(self._kernels, name)
        return partial(self._call, name, kernel) if _written(name) else kernel

    def _call(self, name: str, kernel: Callable[..., None], *arguments: Any) -> None:
        if _thread.recording is self:
            for i in _written(name):
                self._mark_written(arguments[i])
            self._calls.append((name, self._abstract(arguments)))
        else:
            _map(self._refuse_intermediate, arguments)
        kernel(*arguments)

    def graph(self, outputs: Sequence[Array]) -> Graph:
        backend, results = self._backend, self._abstract(list(outputs))
        arena = backend.arena(_place(self._buffers))

        def concrete(x: Any) -> Any:
            if not isinstance(x, _Intermediate):
                return x
            return backend.alias(arena, x.buffer.offset + x.offset, x.shape, x.dtype, x.strides)

        steps: list[Callable[[], object]] = []
        for samples, group in itertools.groupby(self._calls, lambda call: _takes_seed(call[0])):
            calls = [partial(getattr(self._kernels, name), *_map(concrete, x)) for name, x in group]
            # Samplers stay outside the captured runs, so that each launch draws a new seed.
            steps += map(_reseeded, calls) if samples else [backend.capture(calls)]
        return Graph(_map(concrete, self._inputs), _map(concrete, results), steps, arena)

    def _buffer_of(self, x: Any) -> _Buffer | None:
        if not isinstance(x, self._backend.xp.ndarray):
            return None
        owner, buffer = self._owners.get(id(_owner(x)), (None, None))
        return buffer if owner and owner() is _owner(x) else None

    def _mark_written(self, array: Array) -> None:
        if not self._buffer_of(array):
            owner, now = _owner(array), len(self._calls)
            self._buffers.append(_Buffer(owner.nbytes + -owner.nbytes % _ALIGNMENT, now, now))
            self._owners[id(owner)] = weakref.ref(owner), self._buffers[-1]

    def _abstract(self, arguments: Any) -> Any:
        def abstract(x: Any) -> Any:
            if not (buffer := self._buffer_of(x)):
                return x
            buffer.last_use = len(self._calls)
            offset = self._backend.address(x) - self._backend.address(_owner(x))
            return _Intermediate(buffer, offset, x.shape, x.dtype, x.strides)

        return _map(abstract, arguments)

    def _refuse_intermediate(self, x: Any) -> None:
        if self._buffer_of(x):
            raise FHEError(
                "a function under fhe.jit passed its ciphertexts to another thread, whose work "
                "cannot be recorded. Do all of it in the calling thread."
            )


@cache
def _parameters(kernel: str) -> list[str]:
    method = getattr(Kernels, kernel, None)
    return list(inspect.signature(method).parameters)[1:] if method else []


def _written(kernel: str) -> list[int]:
    return [i for i, name in enumerate(_parameters(kernel)) if name in ("out", "scratch")]


def _takes_seed(kernel: str) -> bool:
    return _parameters(kernel)[-1] == "seed"


def _reseeded(call: partial[None]) -> Callable[[], None]:
    unseeded = partial(call.func, *call.args[:-1])
    return lambda: unseeded(fresh_seed())


def _owner(array: Array) -> Array:
    return array if array.base is None else _owner(array.base)


def _map(function: Callable[[Any], Any], x: Any) -> Any:
    if type(x) not in (list, tuple):
        return function(x)
    return x if x and type(x[0]) is int else type(x)(_map(function, entry) for entry in x)


def _place(buffers: Sequence[_Buffer]) -> int:
    """Gives each buffer the first gap that is free while it is in use. Returns the total size."""
    live: list[_Buffer] = []
    for buffer in buffers:
        live = sorted((b for b in live if b.last_use >= buffer.first_use), key=lambda b: b.offset)
        for other in live:
            if buffer.offset + buffer.size <= other.offset:
                break
            buffer.offset = other.offset + other.size
        live.append(buffer)
    return max(buffer.offset + buffer.size for buffer in buffers)
