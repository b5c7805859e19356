"""Ever larger sets of rotation keys, from the fewest that compose every step to a key for each.

Each round adds the key, or the baby steps' keys of one matrix, that saves most time for its bytes.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..backend import Array
from .rotations import Use

MOST_COMPOSED = 16  # keys in a row, for one rotation

_OUT_OF_REACH = 1 << 14  # a distance
_MOST_CANDIDATES = 256  # steps, besides the powers of two


class Choice(NamedTuple):
    keys: dict[int, int]  # each step, with its level
    switches: Array  # for each level
    longest: int  # the most key switches in place of one, outside bootstraps


def no_distances(slots: int) -> Array:
    """To each rotation, in keys, when there are none."""
    distances = np.full(slots, _OUT_OF_REACH, np.int16)
    distances[0] = 0
    return distances


def with_step(distances: Array, step: int, most: int) -> Array:
    """The distances with one more key. They are exact up to ``most``."""
    for bit in range(most.bit_length()):
        distances = np.minimum(distances, np.roll(distances, step << bit) + (1 << bit))
    return distances


def choices(uses: Mapping[Use, float], seconds: Array, sizes: Array) -> Iterator[Choice]:
    """``seconds`` of a key switch and ``sizes`` of a key are by level."""
    keys = _Keys(uses, seconds, sizes)
    while True:
        if keys.reach_all():
            yield keys.choice()
        if not (best := keys.best_addition()):
            return
        keys.add(*best)


class _Keys:
    def __init__(self, uses: Mapping[Use, float], seconds: Array, sizes: Array) -> None:
        self._uses, self._seconds, self._sizes = uses, seconds, sizes
        self._levels: dict[int, int] = {}
        self._distances = {use[:2]: no_distances(use.slots) for use in uses}
        self._note_demand()
        busiest = sum(self._demand.values(), Counter[int]()).most_common(_MOST_CANDIDATES)
        slots = max((use.slots for use in uses), default=1)
        powers = [1 << bit for bit in range(slots.bit_length() - 1)]
        steps = {*dict(busiest), *powers, *(slots - power for power in powers)}
        self._candidates = np.array(sorted(steps - {0}), int)

    def _to(self, use: Use, steps: Collection[int]) -> Array:
        return self._distances[use[:2]][np.array(steps, int) % use.slots].astype(int)

    def _note_demand(self) -> None:
        """For each level and length, how often each step is composed."""
        self._chained = {use for use in self._uses if (self._to(use, use.babies) > 1).any()}
        self._demand = defaultdict[tuple[int, int], Counter[int]](Counter)
        for use, vectors in self._uses.items():
            for step in (*use.steps, *(use.gaps.tolist() if use in self._chained else ())):
                self._demand[use[:2]][step % use.slots] += int(vectors)

    def reach_all(self) -> bool:
        return all(
            self._distances[group][list(steps)].max() <= MOST_COMPOSED
            for group, steps in self._demand.items()
        )

    def choice(self) -> Choice:
        switches, longest = np.zeros(len(self._seconds)), 1
        for use, vectors in self._uses.items():
            later, is_chained = self._to(use, use.steps), use in self._chained
            babies = self._to(use, use.gaps).sum() if is_chained else use.hoisted_switches
            switches[use.level] += vectors * (later.sum() + babies)
            if not use.in_bootstrap:
                longest = max(longest, later.max(initial=1), int(babies) * is_chained)
        return Choice(dict(self._levels), switches, int(longest))

    def best_addition(self) -> tuple[Collection[int], int] | None:
        """Steps, and their level."""
        if not self._uses:
            return None
        held = [self._size(step) for step in self._candidates.tolist()]
        worth = self._gains() / np.maximum(self._sizes[:, None] - held, 1)
        level, i = np.unravel_index(worth.argmax(), worth.shape)
        options: list[tuple[float, tuple[int, ...], int]] = [
            (float(worth[level, i]), (int(self._candidates[i]),), int(level))
        ]
        savings = defaultdict[tuple[tuple[int, ...], int], float](float)
        for use in self._chained if self.reach_all() else ():
            missing = np.array(use.babies)[self._to(use, use.babies) > 1] % use.slots
            # Hoisted steps also have less noise, so they are worth something even if no faster.
            saved = max(self._to(use, use.gaps).sum() - use.hoisted_switches, 0.1)
            savings[tuple(missing.tolist()), use.level] += self._uses[use] * saved
        for (steps, level), saved in savings.items():
            size = sum(self._sizes[level] - self._size(step) for step in steps)
            options.append((saved * self._seconds[level] / max(size, 1), steps, int(level)))
        gain, steps, level = max(options)
        return (steps, level) if gain > 0 else None

    def _size(self, step: int) -> float:
        return float(self._sizes[self._levels[step]]) if step in self._levels else 0

    def _gains(self) -> Array:
        """The seconds that each candidate would save, as a key of each level."""
        gains = np.zeros((len(self._seconds), len(self._candidates)))
        for (level, slots), demand in self._demand.items():
            distances, steps = self._distances[level, slots], np.array(list(demand))
            now = after = _capped(distances[steps])
            for times in range(1, min(now.max(), MOST_COMPOSED + 1)):
                rest = (steps - times * self._candidates[:, None]) % slots
                after = np.minimum(after, _capped(distances[rest] + times))
            gains[level] += (now - after) @ list(demand.values()) * self._seconds[level]
        return gains.cumsum(0)

    def add(self, steps: Collection[int], level: int) -> None:
        for step in steps:
            before = self._levels.get(step, -1)
            self._levels[step] = max(level, before)
            for group, distances in self._distances.items():
                if before < group[0] <= level:
                    self._distances[group] = with_step(distances, step, MOST_COMPOSED)
        self._note_demand()


def _capped(distances: Array) -> Array:
    return np.where(distances > MOST_COMPOSED, _OUT_OF_REACH, distances)
