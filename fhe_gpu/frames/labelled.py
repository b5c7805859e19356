"""What tables, columns and statistics share: they are encrypted arrays under public labels."""

from __future__ import annotations

import html
import io
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from .. import nests
from ..arrays import EncryptedArray
from ..arrays.array import value_of
from ..arrays.held import Held
from ..arrays.stored import VERSION
from ..backend import Array
from ..ckks.access import owner_of
from ..ckks.stored import saving
from ..files import File, Tensor
from ..tables import Table, printable
from . import labels

TABLE_KIND = "table"


class Labelled(nests.Branch):
    __pandas_priority__ = 20_000

    _tag: ClassVar[str]

    @abstractmethod
    def _public(self) -> Any:
        """All but the arrays."""

    @classmethod
    @abstractmethod
    def _assembled(cls, public: Any, arrays: Sequence[Any]) -> Any: ...

    @abstractmethod
    def _decrypted(self, values: Sequence[Array]) -> Any: ...

    @abstractmethod
    def _overview(self) -> Table: ...

    def _description(self) -> Any:
        return [self._tag, labels.described(self._public())]

    def _with_children(self, children: Sequence[Any]) -> Any:
        if all(isinstance(x, np.ndarray) for x in children):
            return self._decrypted(children)
        if any(x is None or isinstance(x, float) for x in children):
            return None  # a program's errors: what they come to depends on the values
        if any(hasattr(x, "device") for x in children):
            raise TypeError("tables and their statistics decrypt to pandas. Leave out like.")
        return self._assembled(self._public(), children)

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in self._children())

    def save(self, file: File) -> None:
        """For ``fhe.load``. Names, types, intervals and categories are in the clear."""
        arrays: list[EncryptedArray] = list(self._children())
        details, parts = {"labels": self._description()}, [io.BytesIO() for _ in arrays]
        for x, part in zip(arrays, parts, strict=True):
            x.save(part)
        held = value_of(arrays[0])
        assert isinstance(held, Held)
        owner, details["sizes"] = owner_of(held.data), [part.tell() for part in parts]
        tensors = array_tensors(details["sizes"])
        with saving(
            file, TABLE_KIND, owner.params, owner.identity, tensors, details, version=VERSION
        ) as writer:
            for part in parts:
                writer.write(part.getbuffer())

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "encrypted values have no truth value. Combine conditions with & and |, or read them "
            "with secret.decrypt(x)."
        )

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("encrypted values are not an array. Read them with secret.decrypt(x).")

    def __repr__(self) -> str:
        return str(self._overview())

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self._overview())}</pre>"


def array_tensors(sizes: Sequence[int]) -> list[Tensor]:
    """Each is the whole file of an array."""
    return [Tensor(f"array.{i}", "U8", (size,)) for i, size in enumerate(sizes)]


def assembled(kind: type[Labelled], public: Any, arrays: Sequence[Any]) -> Any:
    return kind._assembled(public, arrays)


def quoted(name: object) -> str:
    return printable(f"{name!r:.60}")
