"""Kernel calls recorded while they run, scheduled, and replayed with no Python in between."""

from .recording import Recording, inside_jit, refuse_inside_jit, unrecorded
from .replay import Graph

__all__ = ["Graph", "Recording", "inside_jit", "refuse_inside_jit", "unrecorded"]
