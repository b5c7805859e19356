"""Encoded values, ready for any level."""

from typing import Any

from ..backend import Array
from ..backend.graph import unrecorded
from ..backend.libraries import is_instance
from ..checks import integer
from ..errors import KeyMismatchError
from ..params.parameters import LARGEST_VALUE
from .evaluator import Evaluator
from .layout import Layout, Shaped
from .pickling import reduced
from .values import Peak, as_array


class Plaintext(Shaped):
    """Values in the clear, encoded once for use with many ciphertexts. Made by ``ctx.encode``.

    It keeps its residues for each level that it has been used at.
    """

    __slots__ = ("_coefficients", "_evaluator", "_peak", "_words")

    def __init__(self, evaluator: Evaluator, values: object, slots: int | None = None) -> None:
        backend, params = evaluator.backend, evaluator.params
        with backend.following_torch(is_instance(values, "torch", "Tensor")):
            array, self._peak = as_array(backend, values)
            self._peak.require_at_most(LARGEST_VALUE, params.depth)
            batch = len(array) if array.ndim == 2 else None
            length = _length(array.shape[-1], slots, params.slots)
            self._layout = Layout(batch, length, array.dtype.kind == "c")
            self._coefficients = evaluator.encoder.encode(array, self._layout)
        self._evaluator = evaluator
        self._words: dict[int, Array] = {}

    def _message(self, level: int) -> Array:
        """The residues of values that a ciphertext at ``level`` is to hold."""
        self._peak.require_at_most(self._evaluator.params.max_value(level), level)
        return self._at(level)

    def _at(self, level: int) -> Array:
        if level not in self._words:
            evaluator, params = self._evaluator, self._evaluator.params
            with evaluator.backend, unrecorded():
                scaled = evaluator.encoder.spread(self._coefficients, params._scales[level])
                self._words[level] = evaluator.ring.from_reals(params.levels[level], scaled)
        return self._words[level]

    def __reduce__(self) -> tuple[Any, ...]:
        with self._evaluator.backend:
            coefficients = self._evaluator.backend.export(self._coefficients, "numpy")
        return reduced(self, _from_host, self._evaluator, coefficients, self._layout, self._peak)

    def __repr__(self) -> str:
        return f"Plaintext(shape={self.shape}, dtype={self.dtype})"


def _from_host(evaluator: Evaluator, coefficients: Array, layout: Layout, peak: Peak) -> Plaintext:
    self = object.__new__(Plaintext)
    self._evaluator, self._layout, self._peak, self._words = evaluator, layout, peak, {}
    with evaluator.backend:
        self._coefficients = evaluator.backend.keep(coefficients)
    return self


def as_plaintext(evaluator: Evaluator, values: object, slots: int | None = None) -> Plaintext:
    if not isinstance(values, Plaintext):
        return Plaintext(evaluator, values, slots)
    if values._evaluator is not evaluator:
        raise KeyMismatchError("the plaintext belongs to another context. Encode it with this one.")
    if slots is not None and slots != values._layout.length:
        raise ValueError("a plaintext keeps its length. Pass slots= to ctx.encode instead.")
    return values


def _length(count: int, slots: int | None, capacity: int) -> int:
    if count > capacity:
        raise ValueError(
            f"{count} values do not fit the {capacity} slots of a ciphertext. Reshape them to "
            f"(batch, {capacity}), or use Parameters with a larger log_n."
        )
    if slots is None:
        return count
    slots = integer("slots", slots)
    if not count <= slots <= capacity or slots & (slots - 1):
        raise ValueError(f"slots must be a power of two from {count} to {capacity}, not {slots}")
    return slots
