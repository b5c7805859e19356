"""Runs independent calls side by side, where they do not compete for the memory's bandwidth."""

from collections.abc import Sequence

from ...cost import H100, Timeline
from ..calls import Call, Launch
from .tape import dependencies, identity

LANES = 3
REACH = 24  # calls that one lane may run ahead of another; more would need a larger arena
_CROSSING = 4e-6  # seconds that a wait for another lane costs


def in_one_lane(calls: Sequence[Call]) -> list[Launch]:
    return [Launch(call, 0, [], [i - 1]) for i, call in enumerate(calls)]


def in_lanes(calls: Sequence[Call]) -> list[Launch]:
    """Each call takes the lane in which the model lets it start first."""
    timeline, launches, ends = Timeline(), list[Launch](), list[float]()
    known: list[list[int]] = []  # for each call, the last of each lane that is then finished
    tails, bus_is_free = [-1] * LANES, 0.0
    overdue = [-1] * LANES
    for i, (call, needed) in enumerate(zip(calls, dependencies(calls), strict=True)):
        if i >= REACH:
            overdue[launches[i - REACH].lane] = i - REACH
        needed |= {j for j in overdue if j >= 0}
        seconds, streams = call.add_to(timeline, identity), _is_bound_by_memory(call)
        starts = [
            max(
                ends[tail] if tail >= 0 else 0,
                bus_is_free if streams else 0,
                *(ends[j] + _CROSSING * (launches[j].lane != lane) for j in needed),
            )
            for lane, tail in enumerate(tails)
        ]
        lane = min(range(LANES), key=lambda k: (starts[k], -tails[k]))
        finished = known[tails[lane]] if tails[lane] >= 0 else [-1] * LANES
        waits = []
        for j in sorted(needed, reverse=True):
            if j > finished[launches[j].lane]:
                waits.append(j)
                finished = list(map(max, finished, known[j]))
        known.append([i if k == lane else j for k, j in enumerate(finished)])
        launches.append(Launch(call, lane, waits, finished))
        ends.append(starts[lane] + seconds)
        tails[lane], bus_is_free = i, ends[i] if streams else bus_is_free
    return launches


def _is_bound_by_memory(call: Call) -> bool:
    memory, arithmetic, latency = map(sum, zip(*map(H100.bounds, call.blocks()), strict=True))
    return bool(memory > 2 * max(arithmetic, latency))
