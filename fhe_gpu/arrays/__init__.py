"""Encrypted arrays of any shape, with NumPy's meaning."""

from . import dispatch  # noqa: F401  (fills in NumPy's functions)
from .array import EncryptedArray
from .encrypting import array

__all__ = ["EncryptedArray", "array"]
