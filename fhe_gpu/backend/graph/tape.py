"""Recorded calls, whose intermediates have shapes but no memory yet.

An array that a recorded kernel writes is an intermediate. Any other is a constant.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..calls import Call


@dataclass(eq=False)
class Buffer:
    """Dense words of shape (limbs, items, parts, N). Reals are one limb of two parts."""

    shape: tuple[int, ...]
    home: tuple[Buffer, int] | None = None  # a larger one, and its first item there

    @property
    def nbytes(self) -> int:
        return 4 * math.prod(self.shape)


@dataclass(frozen=True)
class View:
    """A slice of a buffer."""

    buffer: Buffer
    limb: int
    item: int
    part: int
    step: int  # between its items
    shape: tuple[int, ...]  # (items, N) for reals

    @property
    def nbytes(self) -> int:
        return (4 if len(self.shape) == 4 else 8) * math.prod(self.shape)

    def at_home(self) -> View:
        if not self.buffer.home:
            return self
        buffer, first = self.buffer.home
        return replace(self, buffer=buffer, item=first + self.item)


def buffers_of(call: Call) -> Iterator[Buffer]:
    return (x.buffer for x in (*call.written(), *call.operands()) if isinstance(x, View))


def identity(x: Any) -> Hashable:
    """Equal for operands that share their items."""
    return (x.buffer, x.item, x.shape[1]) if isinstance(x, View) else id(x)


def dependencies(calls: Sequence[Call]) -> list[set[int]]:
    """For each call, the earlier ones that must have finished."""
    writer: dict[Buffer, int] = {}
    readers: dict[Buffer, list[int]] = {}
    result = []
    for i, call in enumerate(calls):
        used, written = set(buffers_of(call)), {x.buffer for x in call.written()}
        result.append({writer[buffer] for buffer in used if buffer in writer})
        for buffer in used:
            if buffer in written:
                result[i].update(readers.pop(buffer, ()))
                writer[buffer] = i
            else:
                readers.setdefault(buffer, []).append(i)
    return result
