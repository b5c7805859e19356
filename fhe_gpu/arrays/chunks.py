"""An array's rows in chunks of whole ciphertexts, and chunks as one array. Neither computes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..ckks.access import layout_of, with_layout
from ..ckks.ciphertext import joined
from ..compiler.accuracy import Error
from ..compiler.ports import Port
from .array import EncryptedArray
from .held import Held, alarms_of


def held_of(x: EncryptedArray) -> Held:
    return x._holding_ciphertexts("be sent")


def least_rows(x: EncryptedArray) -> int:
    """Of a chunk. They are all of its rows, unless rows follow one another in its slots."""
    port = held_of(x).port
    stride, slots = _row_stride(port), port.placement.slots
    return slots // math.gcd(stride, slots) if stride else len(x)


def rows_of(x: EncryptedArray, start: int, stop: int) -> EncryptedArray:
    """Both are multiples of ``least_rows``, unless ``stop`` is at its end or beyond."""
    if start == 0 and stop >= len(x):
        return x
    held = held_of(x)
    placement = held.placement.resized(0, min(stop, len(x)) - start)
    first = start * _row_stride(held.port) // placement.slots
    data = held.data[first : first + placement.vectors]
    return EncryptedArray(replace(held, data=data, port=held.port._replace(placement=placement)))


def concatenated(chunks: Sequence[EncryptedArray]) -> EncryptedArray:
    """Along the first axis. Only if their layouts do not line up, that takes a level and keys."""
    if len(chunks) == 1:
        return chunks[0]
    parts = list(map(held_of, chunks))
    first, rows = parts[0].placement, sum(map(len, chunks))
    stride = _row_stride(parts[0].port)
    whole = first._replace(shape=(rows, *first.shape[1:]), strides=(stride, *first.strides[1:]))
    if not (
        stride
        and all(
            x.placement._replace(slots=first.slots) == whole.resized(0, x.shape[0]) for x in parts
        )
        and all(x.shape[0] * stride == len(x.data) * first.slots for x in parts[:-1])
        and all(x.placement.slots == first.slots for x in parts[:-1])
        and (parts[-1].placement.slots == first.slots or _is_narrower(parts[-1], first.slots))
        and sum(len(x.data) for x in parts) == whole.vectors
        and len({(x.is_complex, x.range.key, x.port.scale.key) for x in parts}) == 1
    ):
        return np.concatenate(chunks)  # type: ignore[return-value]
    ports = [x.port for x in parts]
    port = ports[0]._replace(
        placement=whole,
        clean=all(x.clean and x.placement.slots == first.slots for x in ports),
        typical=max(x.typical for x in ports),
        error=_worst([x.error for x in ports]),
        noise=max(x.noise for x in ports),
        reach=max(x.reach for x in ports),
    )
    data = joined(
        [with_layout(x.data, layout_of(x.data)._replace(length=first.slots)) for x in parts]
    )
    return EncryptedArray(Held(parts[0].machine, data, port, alarms_of(parts, ())))


def _row_stride(port: Port) -> int:
    """0 unless each row lies after the one before, and what is known holds for all rows alike."""
    placement, ndim = port.placement, len(port.placement.shape)
    row = placement.resized(0, 1)
    stride = placement.strides[0] if placement.shape[0] > 1 else row.vectors * row.slots
    known: list[Any] = [port.range.low, port.range.high, *port.scale]
    by_row = any(np.ndim(x) == ndim and len(x) > 1 for x in known)
    return 0 if by_row or placement.masks or stride < row.end or row.start < 0 else stride


def _is_narrower(x: Held, slots: int) -> bool:
    """A lone vector repeats to fill more slots."""
    return len(x.data) == 1 and x.placement.slots < slots


def _worst(errors: Sequence[Error | None]) -> Error | None:
    known = [error for error in errors if error]
    if len(known) < len(errors):
        return None
    bias, relative, variances, tolerance = zip(*known, strict=True)
    return Error(max(bias), max(relative), tuple(np.max(variances, 0).tolist()), max(tolerance))
