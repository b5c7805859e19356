"""Ordinary PyTorch models on encrypted input. Only ``compile`` needs PyTorch."""

from .compiler import compile
from .interface import Interface
from .network import Network

__all__ = ["Interface", "Network", "compile"]
