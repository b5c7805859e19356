"""Builds a rotation from the steps that have keys."""

from collections.abc import Collection

import numpy as np


class Routes:
    """The shortest ways to every rotation of ``slots`` slots, of at most ``longest`` steps."""

    def __init__(self, steps: Collection[int], slots: int, longest: int | None = None) -> None:
        self._slots = slots
        self._last_step = np.full(slots, -1)
        self._last_step[0] = 0
        moves = np.array(sorted(steps), dtype=np.int64)
        frontier = np.zeros(1, np.int64)
        for _ in range(slots if longest is None else longest):
            if not (frontier.size and moves.size):
                break
            found = []
            for move in moves:
                reached = (frontier + move) % slots
                found.append(reached[self._last_step[reached] < 0])
                self._last_step[found[-1]] = move
            frontier = np.concatenate(found)

    def to(self, steps: int) -> list[int] | None:
        """Steps with keys that add up to ``steps``, or None if there are none."""
        route, place = [], steps % self._slots
        if self._last_step[place] < 0:
            return None
        while place:
            route.append(int(self._last_step[place]))
            place = (place - route[-1]) % self._slots
        return route
