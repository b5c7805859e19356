"""Encrypted vectors with NumPy's operators."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..backend import Array
from ..backend.graph import refuse_inside_jit
from ..checks import integer
from ..files import File, Tensor
from ..rns import SwitchKey
from .container import Container
from .encrypted import Encrypted
from .layout import Layout
from .matmul import matmul
from .plaintext import Plaintext, as_plaintext
from .stored import MOST_ITEMS, pair_tensors, saving, write_pairs
from .values import Peak, Scalar, as_scalar


class Ciphertext(Encrypted):
    """One encrypted vector, or a batch of them. Immutable; made by ``ctx.encrypt``.

    ``+``, ``-`` and ``*`` take ciphertexts, plaintexts, arrays and scalars on either side. A
    product costs one level, unless the factor is a scalar whose real and imaginary parts are whole.
    Operands meet at the lower of their levels, and a single vector broadcasts over a batch.
    ``matrix @ batch`` takes a batch of k vectors to one of m, for a plain m x k matrix. It costs
    one level, and needs no key.
    ``==`` between ciphertexts tells whether they are the same object, and nothing of their values.

    Raises:
        DepthError: a product needs more levels than are left.
        TypeError: ``==`` or ``!=`` with plain values, or ``*`` with a ``numpy.matrix``.
        KeyMismatchError: the operands belong to different key sets.
        ValueError: the operands differ in length or batch size.
    """

    __slots__ = ()

    def __add__(self, other: object) -> Ciphertext:
        return self._add(other, subtract=False)

    __radd__ = __add__

    def __sub__(self, other: object) -> Ciphertext:
        return self._add(other, subtract=True)

    def __rsub__(self, other: object) -> Ciphertext:
        return (-self)._add(other, subtract=False)

    def __neg__(self) -> Ciphertext:
        return self._times_scalar(-1)

    def __pos__(self) -> Ciphertext:
        return self

    def __mul__(self, other: object) -> Ciphertext:
        evaluator, level = self._evaluator, self._level
        if type(other) is Ciphertext and self._is_like(other) and level:
            words = evaluator.relinearize(level, level - 1, self._words, other._words)
            return Ciphertext(evaluator, words, level - 1, self._layout)
        if isinstance(other, np.matrix):
            raise TypeError(
                "with a numpy.matrix, * is ambiguous. Use matrix @ batch or fhe.LinearTransform "
                "for a matrix product, or np.asarray(matrix) * x for that of the elements."
            )
        operand = self._operand(other)
        if isinstance(operand, Ciphertext):
            layout, level = self._layout.merged(operand._layout), min(self._level, operand._level)
            evaluator.require_levels("multiplication", 1, level)
            words = evaluator.relinearize(level, level - 1, self._at(level), operand._at(level))
            return Ciphertext(evaluator, words, level - 1, layout)
        if isinstance(operand, Plaintext):
            layout, level = self._layout.merged(operand._layout), self._level
            evaluator.require_levels("multiplication by an array", 1, level)
            product = evaluator.multiply_plain(level, self._words, operand._at(level))
            return Ciphertext(evaluator, evaluator.rescale(level, product), level - 1, layout)
        return self._times_scalar(operand)

    __rmul__ = __mul__

    def __rmatmul__(self, matrix: object) -> Ciphertext:
        """``matrix @ batch``, as in NumPy: vector i of the result is the sum of ``matrix[i, j]``
        times vector j. A 1-D ``matrix`` gives a single vector. Costs one level, and needs no key.

        Raises:
            DepthError: the batch has no level left.
            ValueError: the matrix does not have one column for each vector of the batch.
        """
        return matmul(matrix, self)

    def __truediv__(self, other: object) -> Ciphertext:
        divisor = as_scalar(other)
        if divisor is None:
            raise TypeError(
                "a ciphertext can only be divided by a scalar. For an array, multiply by 1 / array."
            )
        if divisor == 0:
            raise ZeroDivisionError("a ciphertext cannot be divided by zero")
        return self * (1 / divisor)

    def __pow__(self, exponent: int) -> Ciphertext:
        """Costs ceil(log2(exponent)) levels."""
        exponent = integer("the exponent", exponent)
        if exponent < 0:
            raise ValueError(f"the exponent must be 0 or more, not {exponent}")
        if exponent == 0:
            return self._with(self._evaluator.affine(self._level, self._words, (0, 0), 1))
        self._evaluator.require_levels(f"x ** {exponent}", (exponent - 1).bit_length(), self._level)
        square = self
        while exponent % 2 == 0:
            square, exponent = square * square, exponent // 2
        result = square
        while exponent := exponent // 2:
            square = square * square
            if exponent % 2:
                result = result * square
        return result

    def rotate(self, steps: int) -> Ciphertext:
        """Shift each vector left, like ``np.roll(values, -steps, axis=-1)``. Costs no level.

        Raises:
            MissingKeyError: no rotation keys of this context add up to ``steps``.
            ValueError: the length is no power of two.
        """
        return self._permuted(self._route("rotate", steps))

    def sum_slots(self) -> Ciphertext:
        """Put the sum of each vector in all its slots. Costs no level, and log2(slots) rotations.

        Raises:
            MissingKeyError: the keys cannot rotate by the powers of two below the length.
            ValueError: the length is no power of two.
        """
        total = self
        for route in [self._route("sum", 1 << i) for i in range(self.slots.bit_length() - 1)]:
            total += total._permuted(route)
        return total

    def conj(self) -> Ciphertext:
        """The complex conjugate. Costs no level."""
        return (
            self._permuted([self._evaluator.keys.conjugation]) if self._layout.is_complex else self
        )

    @property
    def real(self) -> Ciphertext:
        """The real part. Costs one level if the values are complex."""
        return (
            self._half_of("the real part", 0.5, subtract=False) if self._layout.is_complex else self
        )

    @property
    def imag(self) -> Ciphertext:
        """The imaginary part. Costs one level if the values are complex."""
        if not self._layout.is_complex:
            return self * 0
        return self._half_of("the imaginary part", -0.5j, subtract=True)

    def at_level(self, level: int) -> Ciphertext:
        """The same values at a lower level, where they are smaller and faster to work with.

        Raises:
            DepthError: ``level`` is above the ciphertext's.
        """
        level = integer("level", level)
        if level < 0:
            raise ValueError(f"level must be 0 or more, not {level}")
        self._evaluator.require_levels(f"at_level({level})", level, self._level)
        return Ciphertext(self._evaluator, self._at(level), level, self._layout)

    def save(self, file: File) -> None:
        """Write it to a path or binary file object, for ``fhe.load``. ``at_level(0)`` is smallest.

        A path keeps its old contents until the new ones are whole.
        """
        self._save(file, "ciphertext", {})

    def _save(
        self,
        file: File,
        kind: str,
        more: dict[str, Any],
        version: int = 1,
        others: Sequence[Ciphertext] = (),
        tensors: Sequence[Tensor] = (),
        parts: Sequence[Array] = (),
    ) -> None:
        refuse_inside_jit("save")
        evaluator, (batch, length, is_complex) = self._evaluator, self._layout
        limbs, items, _, n = self._words.shape
        if items > MOST_ITEMS:
            raise ValueError(
                f"a file holds at most {MOST_ITEMS} vectors. Save slices of the batch."
            )
        seeded = self._seed is not None
        details = {
            "level": self._level,
            "batch": batch,
            "length": length,
            "complex": is_complex,
            "seeded": seeded,
        }
        further = [
            t
            for i, x in enumerate(others)
            for t in pair_tensors(f"other.{i}", len(x._words), len(x), n, False)
        ]
        with saving(
            file,
            kind,
            evaluator.params,
            evaluator.identity,
            [*pair_tensors("words", limbs, items, n, seeded), *further, *tensors],
            details | more,
            version=version,
        ) as writer:
            write_pairs(
                writer,
                evaluator.ring,
                evaluator.params.levels[self._level],
                self._words,
                self._seed,
            )
            for x in others:
                write_pairs(
                    writer, evaluator.ring, evaluator.params.levels[x._level], x._words, None
                )
            for part in parts:
                writer.write(part)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Ciphertext]:
        return (self[i] for i in range(self._batch()))

    def __getitem__(self, index: Any) -> Ciphertext:
        """Vectors of a batch, by integer, slice, list of integers or mask."""
        batch = self._batch()
        picked = None if isinstance(index, tuple) else np.arange(batch)[index]
        if picked is None or picked.ndim > 1:
            raise IndexError(
                "only the batch axis can be indexed. To pick slots, multiply by a mask."
            )
        if picked.size == 0:
            raise IndexError(f"the index picks none of the {batch} vectors")
        ring, primes = self._evaluator.ring, self._evaluator.params.levels[self._level]
        with ring.backend:
            if isinstance(index, slice):  # unlike a gather, a graph can take this slice by slice
                words = ring.copy(primes, self._words[:, index])
            else:
                words = ring.gather([self._words], picked.ravel().tolist())
        return self._with(words, self._layout._replace(batch=picked.size if picked.ndim else None))

    def _batch(self) -> int:
        if self._layout.batch is None:
            raise TypeError(
                "a single encrypted vector cannot be indexed or iterated. Use sum_slots() to add "
                "its slots, or multiply by a mask to pick some."
            )
        return self._layout.batch

    def _with(self, words: Array, layout: Layout | None = None) -> Ciphertext:
        return Ciphertext(self._evaluator, words, self._level, layout or self._layout)

    def _at(self, level: int) -> Array:
        return self._evaluator.lower(self._level, level, self._words)

    def _operand(self, other: object) -> Ciphertext | Plaintext | Scalar:
        if isinstance(other, Ciphertext):
            return other._in(self._evaluator)
        if isinstance(other, Container):
            raise TypeError(
                "a Ciphertext cannot be combined with an array. Make both with fhe.array."
            )
        if isinstance(other, Encrypted):
            raise TypeError("finish the product with fhe.ops.rescale before using it as an operand")
        scalar = as_scalar(other)
        return as_plaintext(self._evaluator.device_ring, other) if scalar is None else scalar

    def _promoted(self, scalar: Scalar) -> Layout:
        return (
            self._layout._replace(is_complex=True) if isinstance(scalar, complex) else self._layout
        )

    def _is_like(self, other: Ciphertext) -> bool:
        """Whether they meet as they are. Small operations feel each step that this spares."""
        return (
            other._evaluator is self._evaluator
            and other._level == self._level
            and other._layout == self._layout
        )

    def _add(self, other: object, subtract: bool) -> Ciphertext:
        evaluator, level, layout = self._evaluator, self._level, self._layout
        if type(other) is Ciphertext and self._is_like(other):
            words = evaluator.add(level, self._words, other._words, subtract)
            return Ciphertext(evaluator, words, level, layout)
        operand = self._operand(other)
        if isinstance(operand, Ciphertext):
            layout, level = self._layout.merged(operand._layout), min(level, operand._level)
            words = evaluator.add(level, self._at(level), operand._at(level), subtract)
        elif isinstance(operand, Plaintext):
            layout = self._layout.merged(operand._layout)
            words = evaluator.add(level, self._words, operand._message(level), subtract)
        else:
            layout = self._promoted(operand)
            Peak("the scalar", abs(operand)).require_at_most(
                evaluator.params.max_value(level), level
            )
            words = evaluator.affine(level, self._words, (1, 0), -operand if subtract else operand)
        return Ciphertext(evaluator, words, level, layout)

    def _times_scalar(self, factor: Scalar) -> Ciphertext:
        evaluator, level, layout = self._evaluator, self._level, self._promoted(factor)
        whole = round(factor.real), round(factor.imag)
        if whole == (factor.real, factor.imag):
            return self._with(evaluator.affine(level, self._words, whole), layout)
        evaluator.require_levels(f"multiplication by {factor:.6g}", 1, level)
        product = evaluator.affine(level, self._words, evaluator.scaled(level, factor))
        return Ciphertext(evaluator, evaluator.rescale(level, product), level - 1, layout)

    def _half_of(self, what: str, factor: Scalar, subtract: bool) -> Ciphertext:
        self._evaluator.require_levels(what, 1, self._level)
        part = self._add(self.conj(), subtract)._times_scalar(factor)
        return part._with(part._words, self._layout._replace(is_complex=False))

    def _route(self, verb: str, steps: int) -> list[SwitchKey]:
        steps, length = integer("steps", steps), self._layout.length
        if length != self.slots:
            raise ValueError(
                f"cannot {verb} {length} values, because that is no power of two. "
                f"Encrypt them with slots={self.slots}, which pads them with zeros."
            )
        return self._evaluator.key_set.public.route(steps, length, self._level)

    def _permuted(self, route: list[SwitchKey]) -> Ciphertext:
        return self._with(self._evaluator.permute(self._level, self._words, route))


def require_ciphertext(name: str, value: object) -> Ciphertext:
    if not isinstance(value, Ciphertext):
        raise TypeError(f"{name} must be a Ciphertext, not {type(value).__name__}")
    return value


def stack(vectors: Iterable[Ciphertext]) -> Ciphertext:
    """Join single vectors of one length into a batch, at the lowest of their levels.

    Raises:
        KeyMismatchError: they belong to different key sets.
    """
    rows = [require_ciphertext("each vector", vector) for vector in vectors]
    if not rows:
        raise ValueError("there is nothing to stack. Pass at least one ciphertext.")
    if any(row._layout.batch is not None for row in rows):
        raise ValueError("only single vectors stack. To join batches, use fhe.stack([*x, *y]).")
    return joined(rows)


def joined(batches: Sequence[Ciphertext], picks: list[int] | None = None) -> Ciphertext:
    """One batch of all their vectors, or of those at the places ``picks`` in that."""
    first, level = batches[0], min(x._level for x in batches)
    if len(batches) == 1 and first._layout.batch and picks in (None, list(range(len(first)))):
        return first
    evaluator, layouts = first._evaluator, dict.fromkeys(x._layout for x in batches)
    layout = functools.reduce(Layout.merged, (each._replace(batch=None) for each in layouts))
    with evaluator.backend:
        words = evaluator.ring.gather([x._in(evaluator)._at(level) for x in batches], picks)
    return Ciphertext(evaluator, words, level, layout._replace(batch=words.shape[1]))
