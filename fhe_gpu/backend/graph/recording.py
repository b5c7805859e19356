"""Notes kernel calls while they really run."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from ...errors import FHEError
from ..base import Backend
from ..calls import Call
from ..protocol import Array
from .replay import Graph
from .tape import Buffer, View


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


class Recording:
    """``inputs`` must be arrays that nothing else uses."""

    def __init__(self, backend: Backend, inputs: Sequence[Array]) -> None:
        self._backend = backend
        self._calls: list[Call] = []
        self._owners: dict[int, tuple[weakref.ref[Array], Buffer]] = {}
        for array in inputs:
            self._mark_written(array)
        self._inputs = list(map(self._abstract, inputs))

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._backend.one_recording, _recorded_by(self), self._backend.watched_by(self._note):
            yield

    def graph(self, outputs: Sequence[Array], scheduled: bool) -> Graph:
        results = list(map(self._abstract, outputs))
        return Graph(self._backend, self._calls, self._inputs, results, scheduled)

    def _note(self, _: object, call: Call, proceed: Callable[[], None]) -> None:
        if _thread.recording is self:
            for array in call.written():
                self._mark_written(array)
            self._calls.append(call.mapped(self._abstract))
        elif any(map(self._buffer_of, call.operands())):
            raise FHEError(
                "a function under fhe.jit passed its ciphertexts to another thread, whose work "
                "cannot be recorded. Do all of it in the calling thread."
            )
        proceed()

    def _buffer_of(self, x: Array) -> Buffer | None:
        owner, buffer = self._owners.get(id(_owner(x)), (None, None))
        return buffer if owner and owner() is _owner(x) else None

    def _mark_written(self, x: Array) -> None:
        """What is written first has the strides of its whole allocation."""
        if not self._buffer_of(x):
            owner, n = _owner(x), self._backend.n
            limb, item = x.strides[:2] if x.ndim == 4 else (x.nbytes, 8 * n)
            shape = owner.nbytes // limb, limb // item, item // (4 * n), n
            self._owners[id(owner)] = weakref.ref(owner), Buffer(shape)

    def _abstract(self, x: Array) -> Array:
        if not (buffer := self._buffer_of(x)):
            return x
        _, items, parts, n = buffer.shape
        # An allocation may start with a little padding.
        polynomial = (self._backend.address(x) - self._backend.address(_owner(x))) // (4 * n)
        item, part = divmod(polynomial, parts)
        step = x.strides[1] // (4 * n * parts) if x.ndim == 4 and x.shape[1] > 1 else 1
        return View(buffer, *divmod(item, items), part, step, x.shape)


def _owner(array: Array) -> Array:
    return array if array.base is None else _owner(array.base)
