"""CKKS homomorphic encryption on NVIDIA GPUs, with a CPU twin."""

from . import ops
from .ckks import Ciphertext, Context, Plaintext, SecretKey, stack
from .errors import (
    DepthError,
    DeviceError,
    FHEError,
    KeyMismatchError,
    MissingKeyError,
    ParameterError,
)
from .params import Parameters

__version__ = "0.1.0"

__all__ = [
    "Ciphertext",
    "Context",
    "DepthError",
    "DeviceError",
    "FHEError",
    "KeyMismatchError",
    "MissingKeyError",
    "ParameterError",
    "Parameters",
    "Plaintext",
    "SecretKey",
    "ops",
    "stack",
]
