"""What ciphertexts and unfinished products have in common."""

from typing import NoReturn

from ..backend import Array
from ..errors import KeyMismatchError
from .evaluator import Evaluator
from .layout import Layout, Shaped


class Encrypted(Shaped):
    __slots__ = ("_evaluator", "_level", "_words")

    def __init__(self, evaluator: Evaluator, words: Array, level: int, layout: Layout) -> None:
        self._evaluator = evaluator
        self._words = words  # (limbs, items, parts, N); never written again
        self._level = level
        self._layout = layout

    @property
    def level(self) -> int:
        """The multiplications left."""
        return self._level

    @property
    def nbytes(self) -> int:
        return int(self._words.nbytes)

    def _joint_layout(self, other: "Encrypted") -> Layout:
        if other._evaluator is not self._evaluator:
            raise KeyMismatchError(
                "the operands belong to different key sets. Encrypt both with the same context."
            )
        return self._layout.merged(other._layout)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("encrypted values are not an array. Read them with secret.decrypt(x).")

    def __bool__(self) -> NoReturn:
        raise TypeError("encrypted values have no truth value. Read them with secret.decrypt(x).")

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype}, level={self._level}, "
            f"device={self._evaluator.backend.name!r})"
        )
