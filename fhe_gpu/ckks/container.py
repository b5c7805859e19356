"""How the layers above let ``decrypt``, ``jit`` and ``polyval`` see through their objects."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import Array


class Container(ABC):
    """Holds a ciphertext, the alarms that travel with it, and public facts on how to read them."""

    @property
    @abstractmethod
    def _ciphertexts(self) -> Sequence[Any]:
        """Its own, and then the alarms. It has none while it is traced."""

    @abstractmethod
    def _facts(self) -> object:
        """All but the ciphertexts, as a key of a dict."""

    @abstractmethod
    def _holding(self, ciphertexts: Sequence[Any]) -> "Container": ...

    @abstractmethod
    def _polyval(self, poly: Any) -> "Container": ...

    @abstractmethod
    def _cause(self, peaks: Sequence[float]) -> str | None:
        """Why its values are wrong, from the largest magnitude in each alarm."""

    @abstractmethod
    def _arranged(self, slots: Array, xp: Any, judge: bool) -> tuple[Array, str | None]:
        """Its values, from the decrypted ciphertext, and if asked, why they may be wrong."""


class Deferred(ABC):
    """An element of a container, as NumPy's arrays of objects and pandas hold it."""

    @staticmethod
    @abstractmethod
    def _gathered(entries: Array) -> Container: ...


def gathered(x: Any) -> Any:
    """The container that such elements make up. Anything else stays as it is."""
    dtypes = np.ravel(getattr(x, "dtypes", getattr(x, "dtype", ())) if hasattr(x, "flags") else ())
    if isinstance(x, Deferred) or any(dtype == np.dtype(object) for dtype in dtypes):
        entries = np.asarray(x, object)
        if first := [entry for entry in entries.flat if isinstance(entry, Deferred)][:1]:
            return first[0]._gathered(entries)
    return x
