"""The container that objects are stored in. docs/format.md is its specification."""

from .container import Reader, Tensor, Writer
from .paths import File, reading, writing

__all__ = ["File", "Reader", "Tensor", "Writer", "reading", "writing"]
