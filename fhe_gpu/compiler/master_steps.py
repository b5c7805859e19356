"""The steps of a few master keys that add up to all the wanted ones in few hops."""

from collections.abc import Sequence
from functools import lru_cache, reduce

from ..backend import Array
from ..rlwe.masters import MOST_HOPS
from .composing import no_distances, with_step


@lru_cache(maxsize=256)
def master_steps(wanted: tuple[int, ...], slots: int, count: int) -> tuple[tuple[int, ...], int]:
    """At most ``count`` steps, and the most hops that a wanted one takes.

    It starts from the places of a number system, and replaces one at a time while that helps.
    """
    bits, lowest = slots.bit_length() - 1, min(step & -step for step in wanted).bit_length() - 1
    powers = [1 << bit for bit in range(lowest, bits)]
    candidates = [*powers, *(slots - power for power in powers), *wanted[: 2 * count]]
    highest = max(wanted).bit_length()
    steps = [1 << (lowest + i * (highest - lowest) // count) for i in range(count)]

    def hops(distances: Array) -> tuple[int, int]:
        needed = distances[list(wanted)]
        return int(needed.max()), int(needed.sum())

    best, before = hops(_distances(steps, slots)), None
    while best != before:
        before = best
        for i in range(count):
            others = _distances(steps[:i] + steps[i + 1 :], slots)
            found, step = min((hops(with_step(others, x, MOST_HOPS)), x) for x in candidates)
            best, steps[i] = min((best, steps[i]), (found, step), key=lambda pair: pair[0])
    return tuple(sorted(set(steps))), best[0]


def _distances(steps: Sequence[int], slots: int) -> Array:
    return reduce(lambda known, step: with_step(known, step, MOST_HOPS), steps, no_distances(slots))
