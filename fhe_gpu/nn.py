"""Ordinary PyTorch models on encrypted input. ``compile`` is another name for ``fhe.compile``."""

from .frontends.networks import compile
from .programs.interface import Interface
from .programs.program import Network

__all__ = ["Interface", "Network", "compile"]
