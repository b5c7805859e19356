"""A whole group in one process, and the time that each role spends."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fhe_gpu.multiparty import Group, Party, Request, Setup

AGGREGATOR = "aggregator"


class Members:
    """The parties run on the CPU. ``seconds`` has each role's wall time and processor time."""

    def __init__(self, group: Group, folder: Path, device: str) -> None:
        self.seconds = defaultdict[str, Any](lambda: np.zeros(2))
        self._inner = np.zeros(2)
        self.parties = {n: self.timed(n, Party, group, n, folder / n, "cpu") for n in group.parties}
        setup = Setup(group, device, progress=False)
        relay = self.timed(AGGREGATOR, setup.first_round, self.each(Party.first_round))
        self.ctx = self.timed(AGGREGATOR, setup.second_round, self.each(Party.second_round, relay))
        for name, party in self.parties.items():
            self.timed(name, party.finish, self.timed(AGGREGATOR, setup.keys_for, name))

    def timed(self, role: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Without the time of other roles within it."""
        outer, self._inner, start = self._inner, np.zeros(2), _clocks()
        result = function(*args, **kwargs)
        spent = _clocks() - start
        self.seconds[role] += spent - self._inner
        self._inner = outer + spent
        return result

    def each(self, function: Callable[..., Any], *args: Any) -> Iterator[Any]:
        return (self.timed(name, function, party, *args) for name, party in self.parties.items())

    def ask(self, request: Request) -> Any:
        return self.timed(AGGREGATOR, request.combine, self.each(Party.answer, bytes(request)))

    def taken(self) -> dict[str, Any]:
        """The times so far, which then start again."""
        seconds = dict(self.seconds)
        self.seconds.clear()
        return seconds


def _clocks() -> Any:
    return np.array([time.perf_counter(), time.process_time()])
