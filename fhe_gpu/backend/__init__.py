"""One narrow kernel protocol, on the CPU and on CUDA."""

from .base import Backend
from .devices import open_backend
from .protocol import Array, ConversionSpec, Limb
from .tuning import Engines

__all__ = ["Array", "Backend", "ConversionSpec", "Engines", "Limb", "open_backend"]
