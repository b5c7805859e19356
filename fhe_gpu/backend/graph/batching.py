"""Joins independent key switches that share a key, so that it is read once.

Their operands are not copied: the buffers that hold them become neighbouring items of a larger one.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..calls import Call
from .tape import Buffer, View, dependencies

_MOST_ITEMS, _MOST_TRIED = 16, 64

_Homes = dict[Buffer, tuple[Buffer, int]]


def batched(calls: Sequence[Call], scratch_bytes: int) -> list[Call]:
    """Sets the homes of the buffers that move. Sets of calls are the bits of an integer."""
    ancestors: list[int] = []
    for needed in dependencies(calls):
        ancestors.append(0)
        for j in needed:
            ancestors[-1] |= ancestors[j] | 1 << j
    alike: dict[Hashable, int] = {}
    for i, call in enumerate(calls):
        if call.switches_key:
            alike[_kind(call)] = alike.get(_kind(call), 0) | 1 << i

    def with_partners(first: int, left: int) -> tuple[int, Call]:
        group, merged, homes = 1 << first, calls[first], _Homes()
        if merged.switches_key:
            free = (i for i in _members(alike[_kind(merged)] & left) if not ancestors[i] & group)
            for i in itertools.islice(free, _MOST_TRIED):
                members = [calls[j] for j in _members(group | 1 << i)]
                if joined := _joined(members, scratch_bytes):
                    group, (merged, homes) = group | 1 << i, joined
        for buffer, home in homes.items():
            buffer.home = home
        return group, merged

    def emit(left: int) -> Iterator[Call]:
        while left:
            first = next(_members(left))
            group, merged = with_partners(first, left & ~(1 << first))
            earlier = 0
            for i in _members(group):
                earlier |= ancestors[i] & left
            yield from emit(earlier)
            yield merged
            left &= ~(group | earlier)

    return list(emit((1 << len(calls)) - 1))


def _members(bits: int) -> Iterator[int]:
    while bits:
        yield (bits & -bits).bit_length() - 1
        bits &= bits - 1


def _kind(call: Call) -> Hashable:
    given = call.arguments
    plans = (id(given[name]) for name in ("up", "down", "key"))
    return *plans, given["galois_inverse"], given["a"].shape[2], given["b"] is None


def _joined(calls: list[Call], scratch_bytes: int) -> tuple[Call, _Homes] | None:
    counts, scratch = [call.items for call in calls], calls[0].arguments["scratch"]
    space = Buffer((scratch.shape[0], sum(counts), *scratch.shape[2:]))
    if sum(counts) > _MOST_ITEMS or space.nbytes > scratch_bytes:
        return None
    arguments, homes = (
        calls[0].arguments | {"scratch": View(space, 0, 0, 0, 1, space.shape)},
        _Homes(),
    )
    for name in ("a", "b", "out"):
        operands = [call.arguments[name] for call in calls]
        first = operands[0]
        same = all(
            x is first or (isinstance(x, View) and isinstance(first, View) and x == first)
            for x in operands
        )
        if first is None or (same and first.shape[1] == 1):
            continue
        if (view := _as_one(operands, counts, homes)) is None:
            return None
        arguments[name] = view
    return Call(calls[0].kernel, arguments), homes


def _as_one(operands: list[Any], counts: list[int], homes: _Homes) -> View | None:
    """A view of all their items in turn, if there is one or they can move to make one."""
    if not all(
        isinstance(x, View) and (x.shape[1], x.step) == (count, 1)
        for x, count in zip(operands, counts, strict=True)
    ):
        return None
    if len({(x.limb, x.part, x.buffer.shape[2]) for x in operands}) > 1:
        return None
    starts, buffers = [0, *itertools.accumulate(counts)], [x.buffer for x in operands]
    if len(set(buffers)) == len(buffers) and all(
        not b.home and b not in homes and b.shape[1] == count
        for b, count in zip(buffers, counts, strict=True)
    ):
        shared = Buffer((max(b.shape[0] for b in buffers), starts[-1], *buffers[0].shape[2:]))
        homes.update({b: (shared, start) for b, start in zip(buffers, starts, strict=False)})
    places = [homes.get(b) or b.home or (b, 0) for b in buffers]
    firsts = {
        (buffer, first + x.item - start)
        for (buffer, first), x, start in zip(places, operands, starts, strict=False)
    }
    if len(firsts) > 1:
        return None
    # It names the first operand's buffer, so that it follows that to any later home.
    view: View = operands[0]
    return replace(view, shape=(view.shape[0], starts[-1], *view.shape[2:]))
