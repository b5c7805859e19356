"""CKKS homomorphic encryption on NVIDIA GPUs, with a CPU twin."""

from . import distributed, functions, multiparty, nn, ops, serving, workloads
from .arrays import EncryptedArray, array
from .circuits import Bootstrapper, LinearTransform, polyval
from .ckks import Ciphertext, Context, Plaintext, SecretKey, jit, stack
from .errors import (
    AccuracyWarning,
    DepthError,
    DeviceError,
    FHEError,
    FormatError,
    KeyMismatchError,
    MissingKeyError,
    ParameterError,
)
from .frames import EncryptedColumn, EncryptedStatistic, EncryptedTable, table
from .frontends.functions import plan
from .frontends.networks import compile
from .loading import load
from .params import Parameters
from .profiling import profile

__version__ = "0.1.0"

__all__ = [
    "AccuracyWarning",
    "Bootstrapper",
    "Ciphertext",
    "Context",
    "DepthError",
    "DeviceError",
    "EncryptedArray",
    "EncryptedColumn",
    "EncryptedStatistic",
    "EncryptedTable",
    "FHEError",
    "FormatError",
    "KeyMismatchError",
    "LinearTransform",
    "MissingKeyError",
    "ParameterError",
    "Parameters",
    "Plaintext",
    "SecretKey",
    "array",
    "compile",
    "distributed",
    "functions",
    "jit",
    "load",
    "multiparty",
    "nn",
    "ops",
    "plan",
    "polyval",
    "profile",
    "serving",
    "stack",
    "table",
    "workloads",
]


def __dir__() -> list[str]:
    """Completion offers the public names, and not the layers."""
    return [*__all__, "__version__"]
