"""Descriptions of cards, and the time that a block takes on one."""

from collections.abc import Iterable
from typing import NamedTuple

from .blocks import Block

_PRIME_BITS = 30  # of the limbs that blocks count


class Card(NamedTuple):
    """Times are in seconds, and those of arithmetic are for one operation on the whole card."""

    name: str
    bandwidth: float  # bytes a second
    on_chip_bytes: float
    on_chip_bandwidth: float
    butterfly: float
    product: float
    term: float
    addition: float
    launch: float
    one_pass: float  # the least that it can take
    overlap: float  # the norm that joins a block's times: 1 adds them, and infinity takes the most
    host_call: float  # Python's time for an operation outside a graph ...
    host_launch: float  # ... and more for each of its launches
    prime_bits: int = _PRIME_BITS
    word_bytes: int = 4
    # These two are an H100's, from the kernels of matrix products alone.
    tensor_product: float = 2.3e-14
    gather: float = 5e-13

    def on_chip(self, distance: float) -> float:
        """The share of some data that is still on chip after that many bytes of traffic."""
        return min(max((1.4 - self._bytes(distance) / self.on_chip_bytes) / 0.76, 0), 1)

    def bounds(self, block: Block, warm: float = 0) -> tuple[float, float, float]:
        """The times of its traffic, arithmetic and latency. ``warm`` of its operands are on chip.

        Operands that come from memory push as many results out to it.
        """
        cold = (
            block.constants
            + (block.operands + block.results) * (1 - warm)
            + block.scratch * (1 - self.on_chip(block.traffic))
        )
        memory = self._bytes(
            cold / self.bandwidth + (block.traffic - cold) / self.on_chip_bandwidth
        )
        limbs = _PRIME_BITS / self.prime_bits
        arithmetic = limbs * (
            block.butterflies * self.butterfly
            + block.products * self.product
            + block.terms * limbs * self.term
            + block.additions * self.addition
            + block.tensor_products * self.tensor_product
            + block.gathers * self.gather
        )
        return memory, arithmetic, block.passes * self.one_pass

    def seconds(self, blocks: Iterable[Block], warm: float = 0) -> float:
        p = self.overlap
        return float(
            sum(self.launch + sum(t**p for t in self.bounds(b, warm)) ** (1 / p) for b in blocks)
        )

    def _bytes(self, count: float) -> float:
        return count * _PRIME_BITS / self.prime_bits * self.word_bytes / 4


# The bandwidths are those of plain copies. The times are fitted to single operations only, by
# `python -m benchmarks calibration`. A change here can change the parameters that are chosen.
H100 = Card(
    "H100",
    bandwidth=3.0e12,
    on_chip_bytes=50 << 20,
    on_chip_bandwidth=6.7e12,
    butterfly=4.56e-13,
    product=2.72e-13,
    term=3.61e-14,
    addition=5e-14,
    launch=7.53e-7,
    one_pass=1.72e-6,
    overlap=1.77,
    host_call=1.2e-5,
    host_launch=6e-6,
)
