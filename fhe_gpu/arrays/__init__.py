"""Encrypted arrays of any shape, with NumPy's meaning."""

from . import dispatch  # noqa: F401  (fills in NumPy's functions)
from .array import EncryptedArray, array
from .planning import plan

__all__ = ["EncryptedArray", "array", "plan"]
