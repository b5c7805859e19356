"""What ciphertexts and unfinished products have in common."""

import numbers
from typing import Any, NoReturn, TypeVar

from ..backend import Array
from ..backend.graph import refuse_inside_jit
from ..errors import KeyMismatchError
from .evaluator import Evaluator
from .layout import Layout, Shaped
from .pickling import reduced

_Self = TypeVar("_Self", bound="Encrypted")

MIXED = "the operands belong to different key sets. Encrypt both with the same context."


class Encrypted(Shaped):
    __slots__ = ("_evaluator", "_level", "_seed", "_words")

    def __init__(
        self,
        evaluator: Evaluator,
        words: Array,
        level: int,
        layout: Layout,
        seed: bytes | None = None,
    ) -> None:
        self._evaluator = evaluator
        self._words = words  # (limbs, items, parts, N); never written again
        self._level = level
        self._layout = layout
        self._seed = seed  # of part 1, if that is still the uniform one

    @property
    def level(self) -> int:
        """The multiplications left."""
        return self._level

    @property
    def nbytes(self) -> int:
        return int(self._words.nbytes)

    def _in(self: _Self, evaluator: Evaluator, mismatch: str = MIXED) -> _Self:
        """Itself, or a copy for another context of the same key set."""
        own = self._evaluator
        if own is evaluator:
            return self
        if not evaluator.has_key_set(own.params, own.identity):
            raise KeyMismatchError(mismatch)
        refuse_inside_jit("a ciphertext of another context")
        return _from_host(type(self), evaluator, *self._on_host())

    def _on_host(self) -> tuple[Array, int, Layout, bytes | None]:
        evaluator = self._evaluator
        words = evaluator.ring.fetch(evaluator.params.levels[self._level], self._words)
        return words, self._level, self._layout, self._seed

    def __reduce__(self) -> tuple[Any, ...]:
        refuse_inside_jit("pickling")
        return reduced(self, _from_host, type(self), self._evaluator, *self._on_host())

    def __copy__(self: _Self) -> _Self:
        return self

    def __deepcopy__(self: _Self, memo: object) -> _Self:
        return self

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("encrypted values are not an array. Read them with secret.decrypt(x).")

    def __bool__(self) -> NoReturn:
        raise TypeError("encrypted values have no truth value. Read them with secret.decrypt(x).")

    def __eq__(self, other: object) -> bool:
        """Two encrypted objects compare by identity, which ``in``, ``index`` and dicts need."""
        is_plain = isinstance(other, numbers.Number | list | tuple | range) or hasattr(
            other, "shape"
        )
        if is_plain and not isinstance(other, Encrypted):
            raise TypeError(
                "encrypted values cannot be tested with == or !=. Compare what secret.decrypt(x) "
                "returns, with np.allclose, since it is approximate."
            )
        return self is other or NotImplemented

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype}, level={self._level}, "
            f"device={self._evaluator.backend.name!r})"
        )


def _from_host(kind: type[_Self], evaluator: Evaluator, words: Array, *rest: Any) -> _Self:
    with evaluator.backend:
        return kind(evaluator, evaluator.backend.keep(words), *rest)
