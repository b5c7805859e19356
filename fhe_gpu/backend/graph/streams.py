"""Runs independent calls side by side, where they do not compete for the memory's bandwidth."""

from collections.abc import Sequence

from ...cost import H100, Timeline
from ..calls import Call, Launch
from .tape import dependencies, identity

STREAMS = 3
REACH = 24  # calls that one stream may run ahead of another; more would need a larger arena
_CROSSING = 4e-6  # seconds that a wait for another stream costs


def in_one_stream(calls: Sequence[Call]) -> list[Launch]:
    return [Launch(call, 0, [], [i - 1]) for i, call in enumerate(calls)]


def in_streams(calls: Sequence[Call]) -> list[Launch]:
    """Each call takes the stream in which the model lets it start first."""
    timeline, launches, ends = Timeline(), list[Launch](), list[float]()
    known: list[list[int]] = []  # for each call, the last of each stream that is then finished
    tails, bus_is_free = [-1] * STREAMS, 0.0
    overdue = [-1] * STREAMS
    for i, (call, needed) in enumerate(zip(calls, dependencies(calls), strict=True)):
        if i >= REACH:
            overdue[launches[i - REACH].stream] = i - REACH
        needed |= {j for j in overdue if j >= 0}
        seconds, takes_bus = call.add_to(timeline, identity), _is_bound_by_memory(call)
        starts = [
            max(
                ends[tail] if tail >= 0 else 0,
                bus_is_free if takes_bus else 0,
                *(ends[j] + _CROSSING * (launches[j].stream != stream) for j in needed),
            )
            for stream, tail in enumerate(tails)
        ]
        stream = min(range(STREAMS), key=lambda k: (starts[k], -tails[k]))
        finished = known[tails[stream]] if tails[stream] >= 0 else [-1] * STREAMS
        waits = []
        for j in sorted(needed, reverse=True):
            if j > finished[launches[j].stream]:
                waits.append(j)
                finished = list(map(max, finished, known[j]))
        known.append([i if k == stream else j for k, j in enumerate(finished)])
        launches.append(Launch(call, stream, waits, finished))
        ends.append(starts[stream] + seconds)
        tails[stream], bus_is_free = i, ends[i] if takes_bus else bus_is_free
    return launches


def _is_bound_by_memory(call: Call) -> bool:
    memory, arithmetic, latency = map(sum, zip(*map(H100.bounds, call.blocks()), strict=True))
    return bool(memory > 2 * max(arithmetic, latency))
