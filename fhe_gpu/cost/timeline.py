"""The modelled time of operations that follow one another."""

from collections.abc import Hashable, Mapping, Sequence

from .blocks import Block
from .cards import H100, Card


class Timeline:
    """Follows what is still on chip, and how far the card runs behind the host."""

    def __init__(self, card: Card = H100) -> None:
        self.card, self.seconds = card, 0.0
        self._host = self._traffic = 0.0
        self._touched: dict[Hashable, float] = {}  # the traffic before each array's last use

    def warm_bytes(self, read: Mapping[Hashable, float]) -> float:
        return sum(
            size * self.card.on_chip(self._traffic - self._touched[array])
            for array, size in read.items()
            if array in self._touched
        )

    def run(
        self,
        blocks: Sequence[Block],
        read: Mapping[Hashable, float],
        written: Hashable,
        in_graph: bool = True,
    ) -> float:
        """Adds an operation, and returns its time. ``read`` has the bytes of each operand."""
        card = self.card
        seconds = card.seconds(blocks, self.warm_bytes(read) / (sum(read.values()) or 1))
        self._touched.update(dict.fromkeys([*read, written], self._traffic))
        self._traffic += sum(block.traffic - block.scratch / 2 for block in blocks)
        if not in_graph:
            self._host += card.host_call + len(blocks) * card.host_launch
        self.seconds = max(self.seconds + seconds, self._host)
        return seconds
