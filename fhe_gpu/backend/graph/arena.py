"""Packs intermediates by their lifetimes."""

from collections.abc import Collection, Sequence

from ..calls import Launch
from .streams import REACH, STREAMS
from .tape import Buffer, buffers_of


def offsets_in_arena(
    launches: Sequence[Launch], inputs: Collection[Buffer], outputs: Collection[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """Each buffer gets the first gap that no unfinished launch uses. Then comes the total size."""
    last: dict[Buffer, dict[int, int]] = {buffer: {} for buffer in inputs}  # its use in each stream
    for i, launch in enumerate(launches):
        for buffer in buffers_of(launch.call):
            last.setdefault(buffer, {})[launch.stream] = i
    last.update({buffer: {0: len(launches)} for buffer in outputs})
    offsets: dict[Buffer, int] = {}
    recent: list[Buffer] = []

    def place(buffer: Buffer, live: list[Buffer]) -> None:
        offset = 0
        for other in sorted(live, key=offsets.__getitem__):
            if offset + buffer.nbytes <= offsets[other]:
                break
            offset = max(offset, offsets[other] + other.nbytes)
        offsets[buffer] = offset
        recent.append(buffer)

    def in_use(finished: Sequence[int]) -> list[Buffer]:
        return [b for b in recent if any(i > finished[stream] for stream, i in last[b].items())]

    for buffer in dict.fromkeys(inputs):
        place(buffer, recent)
    for i, launch in enumerate(launches):
        recent[:] = in_use([i - REACH] * STREAMS)
        for buffer in buffers_of(launch.call):
            if buffer not in offsets:
                place(buffer, in_use(launch.finished))
    return offsets, max(offset + buffer.nbytes for buffer, offset in offsets.items())
