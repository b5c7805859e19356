"""Orders calls so that a consumer follows its producer while the words are still on chip."""

import bisect
from collections.abc import Sequence

from ...cost import Timeline
from ..calls import Call
from .tape import dependencies, identity

_CANDIDATES = 8  # of the calls that are ready, the earliest


def reordered(calls: Sequence[Call]) -> list[Call]:
    waiting, timeline, result = dependencies(calls), Timeline(), []
    followers: list[list[int]] = [[] for _ in calls]
    for i, needed in enumerate(waiting):
        for j in needed:
            followers[j].append(i)
    ready = [i for i, needed in enumerate(waiting) if not needed]
    reads = [{identity(x): x.nbytes for x in call.operands()} for call in calls]
    unlocked: list[int] = []
    while ready:
        candidates = sorted({*ready[:_CANDIDATES], *unlocked[:_CANDIDATES]})
        chosen = max(candidates, key=lambda i: timeline.warm_bytes(reads[i]))
        ready.remove(chosen)
        result.append(calls[chosen])
        calls[chosen].add_to(timeline, identity)
        unlocked = []
        for i in followers[chosen]:
            waiting[i].remove(chosen)
            if not waiting[i]:
                bisect.insort(ready, i)
                unlocked.append(i)
    return result
