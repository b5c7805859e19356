"""Takes a large batch through a run of calls one slice at a time, so that it stays on chip."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...cost import H100, Timeline
from ..calls import Call
from .tape import Buffer, View, buffers_of, identity

_CLEAR_GAIN = 0.9
_LARGEST_CONSTANTS = H100.on_chip_bytes / 8  # every slice reads them again
_MOST_SLICES = 256


def sliced(calls: Sequence[Call], lasting: Collection[Buffer]) -> list[Call]:
    """``lasting`` buffers are used outside the calls."""
    uses = Counter(buffer for call in calls for buffer in buffers_of(call)) + Counter(lasting)
    result = []
    for run in _runs(calls):
        inside = Counter(buffer for call in run for buffer in buffers_of(call))
        items = run[0].items
        local = {b for b, count in inside.items() if count == uses[b] and b.shape[1] == items}
        size = _best_size(run, local)
        if size == items:
            result += run
        else:
            for first in range(0, items, size):
                result += _slice(run, local, first, min(size, items - first))
    return result


def _runs(calls: Sequence[Call]) -> Iterator[list[Call]]:
    """In a run of several calls, no item reads or writes the words of another."""
    run: list[Call] = []
    mappings: dict[Buffer, set[tuple[int, int, int]]] = {}
    written: set[Buffer] = set()

    def joins(call: Call) -> bool:
        views = [x for x in (*call.written(), *call.operands()) if isinstance(x, View)]
        for x in views:
            mappings.setdefault(x.buffer, set()).add((x.item, x.step, x.shape[1]))
        written.update(x.buffer for x in call.written())
        return (
            not call.mixes_items
            and all(len(x.shape) == 4 for x in (call.out, *call.operands()))
            and all(len(mappings[x.buffer]) == 1 for x in views if x.buffer in written)
            and sum(block.constants for block in call.blocks()) <= _LARGEST_CONSTANTS
        )

    for call in calls:
        if run and not (call.items == run[0].items and joins(call)):
            yield run
            run = []
        if not run:
            mappings.clear()
            written.clear()
            if not joins(call):
                yield [call]
                continue
        run.append(call)
    if run:
        yield run


def _best_size(run: list[Call], local: set[Buffer]) -> int:
    items = run[0].items
    if len(run) == 1 or items == 1:
        return items

    def seconds(size: int) -> float:
        timeline = Timeline()
        for call in _slice(run, local, 0, size):
            call.add_to(timeline, identity)
        return timeline.seconds * items / size / (1 if size == items else _CLEAR_GAIN)

    counts = (1 << bits for bits in range(min(items, _MOST_SLICES).bit_length()))
    return min((-(-items // count) for count in counts), key=seconds)


def _slice(run: list[Call], local: set[Buffer], first: int, size: int) -> list[Call]:
    """What only the run uses gets a small buffer, whose place the next slice takes over."""
    small = {b: Buffer((b.shape[0], size, *b.shape[2:])) for b in local}

    def cut(x: Any) -> Any:
        if x.shape[1] == 1:
            return x
        if not isinstance(x, View):
            return x[:, first : first + size]
        shape = x.shape[0], size, *x.shape[2:]
        if x.buffer in small:
            return replace(x, buffer=small[x.buffer], shape=shape)
        return replace(x, item=x.item + first * x.step, shape=shape)

    return [call.mapped(cut) for call in run]
