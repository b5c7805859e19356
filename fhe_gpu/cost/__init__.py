"""The cost model: the traffic and arithmetic of each kernel, against a description of a card."""

from .blocks import Block, Blocks, Job
from .cards import H100, Card
from .timeline import Timeline

__all__ = ["H100", "Block", "Blocks", "Card", "Job", "Timeline"]
