"""Lets recordings and profiles see the kernel calls of a back end."""

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import cast

from .calls import Call, Intercepted
from .protocol import FusedKernels, Kernels
from .shortcuts import Shortcuts

Watcher = Callable[["Watched", Call, Callable[[], None]], None]  # it must call the last, to proceed

_backends = weakref.WeakSet["Watched"]()
_profilers: list[Watcher] = []
_watching = threading.RLock()


class Watched:
    kernels: FusedKernels  # only those of `Kernels`, unless the back end fuses
    shortcuts = Shortcuts()

    def _use(self, kernels: Kernels, shortcuts: Shortcuts | None = None) -> None:
        self._native, self._watchers = kernels, list[Watcher]()
        self.shortcuts = shortcuts or Shortcuts()
        with _watching:
            _backends.add(self)
            self._rewire()

    def _rewire(self) -> None:
        """``kernels`` is the native object itself while nothing watches, which costs nothing."""
        watchers, native = [*_profilers, *self._watchers], self._native

        def handle(call: Call) -> None:
            proceed: Callable[[], None] = partial(call.run, native)
            for watcher in watchers:
                proceed = partial(watcher, self, call, proceed)
            proceed()

        self.is_profiled, self.shortcuts.enabled = bool(_profilers), not watchers
        self.kernels = cast(FusedKernels, Intercepted(native, handle) if watchers else native)

    def watched_by(self, watcher: Watcher) -> AbstractContextManager[None]:
        return _watched(self._watchers, watcher)

    def stopwatch(self, work: Callable[[], None]) -> Callable[[], float]:
        """Does the work. The result waits for it to finish, and gives its seconds."""
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
        return lambda: seconds


def all_watched_by(profiler: Watcher) -> AbstractContextManager[None]:
    """Every back end with words, present or yet to be opened."""
    return _watched(_profilers, profiler)


@contextmanager
def _watched(watchers: list[Watcher], watcher: Watcher) -> Iterator[None]:
    def change(how: Callable[[Watcher], None]) -> None:
        with _watching:
            how(watcher)
            for backend in list(_backends):
                backend._rewire()

    change(watchers.append)
    try:
        yield
    finally:
        change(watchers.remove)
