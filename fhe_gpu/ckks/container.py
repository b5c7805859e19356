"""How the layers above let ``decrypt``, ``jit`` and ``polyval`` see through their objects."""

from abc import ABC, abstractmethod
from typing import Any

from ..backend import Array


class Container(ABC):
    """Holds one ciphertext, and public facts on how to read it."""

    @property
    @abstractmethod
    def _ciphertext(self) -> Any: ...

    @abstractmethod
    def _facts(self) -> object:
        """All but the ciphertext, as a key of a dict."""

    @abstractmethod
    def _holding(self, ciphertext: Any) -> "Container": ...

    @abstractmethod
    def _polyval(self, poly: Any) -> "Container": ...

    @abstractmethod
    def _arranged(self, slots: Array, xp: Any) -> Array:
        """Its values, from the decrypted ciphertext."""
