"""Fits each bootstrap of a schedule to its place: the levels that follow it, and the bits.

Each kind has tables of its own, so a program gets few kinds. All of them take the same keys.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping

from ..params import Parameters
from . import costs
from .accuracy import bootstrap_passes
from .circuit import Step
from .schedule import KEEPING_LEVELS, Schedule

_MOST_LEVELS = 3  # that the bootstraps of large tensors end at
_A_TABLE = 0.015  # of the time of all bootstraps, which one more kind must save


def fitted(
    schedule: Schedule, params: Parameters, outputs: Mapping[int, int], bits: int | None
) -> Schedule:
    """``outputs`` has the level of each, by its step. ``bits`` is for the large tensors."""
    steps, wanted = list(schedule.circuit.steps), _wanted(schedule, params, outputs)
    places = [i for i, step in enumerate(steps) if step.op == "bootstrap"]

    def has_few_bits(i: int) -> bool:
        return bits is not None and steps[i].detail.is_large

    for is_coarse, group in itertools.groupby(sorted(places, key=has_few_bits), has_few_bits):
        members, kept = list(group), bits if is_coarse else None
        if bootstrap_passes(params, kept) > 1:
            continue
        most = _MOST_LEVELS if is_coarse or bits is None else 1
        ends = _ends(params, [(steps[i], wanted[i]) for i in members], most)
        for i in members:
            level = min(end for end in ends if end >= wanted[i])
            kind = steps[i].detail.kind._replace(level=level, bits=kept)
            steps[i] = steps[i]._replace(detail=steps[i].detail._replace(kind=kind))
    return schedule._replace(circuit=schedule.circuit._replace(steps=steps))


def _wanted(schedule: Schedule, params: Parameters, outputs: Mapping[int, int]) -> list[int]:
    """Of each result. An alarm gets all its squarings, and an output all the levels it can."""
    steps, wanted = schedule.circuit.steps, [1] * len(schedule.levels)
    for i, level in outputs.items():
        wanted[i] = max(level, params.depth)
    for i, step in reversed(list(enumerate(steps))):
        level = wanted[i] if step.op in KEEPING_LEVELS else schedule.levels[i]
        if step.op == "watch":
            level = max(level, min(step.detail.squarings + bool(step.detail.factor), params.depth))
        for j in step.sources:
            wanted[j] = max(wanted[j], level)
    return wanted


def _ends(params: Parameters, bootstraps: list[tuple[Step, int]], most: int) -> tuple[int, ...]:
    seconds, slim = defaultdict[int, float](float), bootstraps[0][0].detail.kind.slim
    for step, level in bootstraps:
        seconds[level] += costs.bootstrap_seconds(
            params, step.detail.kind.slots, step.vectors, step.is_complex
        )
    shares, (*lower, highest) = costs.bootstrap_shares(params, slim), sorted(seconds)

    def price(ends: tuple[int, ...]) -> float:
        total = sum(x * shares[min(e for e in ends if e >= level)] for level, x in seconds.items())
        return float(total * (1 + _A_TABLE * len(ends)))

    others = (x for count in range(most) for x in itertools.combinations(lower, count))
    return min(((*x, highest) for x in others), key=price)
