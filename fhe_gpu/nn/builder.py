"""Writes a program. Linear layers only compose matrices, until an activation needs their result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..backend import Array
from ..circuits.approximation import fit, require_precision_for_signs, sign_polynomials
from ..params import Parameters
from .program import Program, Shape, Step, places, plane_of

Gaps = tuple[int, int]


@dataclass(eq=False)
class Affine:
    """A tensor of one item: a bias, plus a sparse matrix times each of some vectors."""

    shape: Shape
    matrices: dict[int, Any]
    bias: Array
    gaps: Gaps = (1, 1)
    plane: Gaps = (1, 1)
    held: tuple[int, float, Array] | None = (
        None  # a vector, its scale and its places, if one has it
    )

    def mapped(self, matrix: Any, shape: Shape, strides: Gaps = (1, 1)) -> Affine:
        matrix = sparse.csr_array(matrix)
        matrices = {source: matrix @ own for source, own in self.matrices.items()}
        gaps = self.gaps[0] * strides[0], self.gaps[1] * strides[1]
        return Affine(tuple(shape), matrices, matrix @ self.bias, gaps, self.plane)

    def numbered(self) -> Array:
        """Its elements from 1, for ``picked``."""
        return np.arange(1, self.bias.size + 1).reshape(self.shape)

    def picked(self, numbers: Array, strides: Gaps = (1, 1)) -> Affine:
        """The number 0 picks a zero."""
        flat = numbers.ravel()
        rows = np.flatnonzero(flat)
        matrix = sparse.coo_array(
            (np.ones(len(rows)), (rows, flat[rows] - 1)), (flat.size, self.bias.size)
        )
        result = self.mapped(matrix, numbers.shape, strides)
        if self.held and len(rows) == flat.size:
            result.held = *self.held[:2], self.held[2][flat - 1]
        return result

    def broadcast_to(self, shape: Shape) -> Affine:
        return self if shape == self.shape else self.picked(np.broadcast_to(self.numbered(), shape))

    def times(self, factor: Array) -> Affine:
        x = self.broadcast_to(np.broadcast_shapes(self.shape, np.shape(factor)))
        return x.mapped(sparse.diags_array(np.broadcast_to(factor, x.shape).ravel() * 1.0), x.shape)

    def plus(self, other: Affine | Array) -> Affine:
        if not isinstance(other, Affine):
            other = Affine(np.shape(other), {}, np.ravel(other) * 1.0)
        shape = np.broadcast_shapes(self.shape, other.shape)
        a, b = self.broadcast_to(shape), other.broadcast_to(shape)
        matrices = a.matrices | {
            i: m + a.matrices[i] if i in a.matrices else m for i, m in b.matrices.items()
        }
        return Affine(shape, matrices, a.bias + b.bias, max(a.gaps, b.gaps), max(a.plane, b.plane))


class Builder:
    """Keeps the samples' exact values of every vector, to calibrate the next."""

    def __init__(self, samples: Array, margin: float, bits: int, params: Parameters | None) -> None:
        self.layer = "input"
        self._params = params
        self._margin, self._bits, self._shape = margin, bits, samples.shape[1:]
        where = places(self._shape, plane_of(self._shape)).ravel()
        values = np.zeros((where.max() + 1, len(samples)), np.float32)
        values[where] = samples.reshape(len(samples), -1).T
        self._steps = [Step("input", self.layer, len(values))]
        self._values: list[Array] = [values]
        like = Affine((1, *self._shape), {}, np.zeros(where.size), (1, 1), plane_of(self._shape))
        self.input = self._tensor(like, 0, 1.0, where)
        self.input.held = None  # it is not scaled

    def relu(self, x: Affine) -> Affine:
        vector, scale, where = self._held(x)
        require_precision_for_signs(f"the layer {self.layer!r}", self._params)
        *first, last = sign_polynomials(self._bits, self._bits + 1)
        step = vector
        for poly in (*first, (last + 1) / 2):
            step = self._add(
                Step("polynomial", self.layer, self._steps[vector].size, (step,), (), poly.coef),
                None,
            )
        product = Step("product", self.layer, self._steps[vector].size, (vector, step))
        return self._tensor(
            x, self._add(product, np.maximum(self._values[vector], 0)), scale, where
        )

    def smooth(self, function: Callable[[Array], Array], x: Affine) -> Affine:
        vector, scale, where = self._held(x)
        peak = float(abs(function(np.linspace(-scale, scale, 1001))).max())
        poly = fit(lambda t: function(t * scale) / peak, -1, 1, self._bits + 4)
        step = Step("polynomial", self.layer, self._steps[vector].size, (vector,), (), poly.coef)
        return self._tensor(
            x, self._add(step, function(self._values[vector] * scale) / peak), peak, where
        )

    def product(self, x: Affine, y: Affine) -> Affine:
        shape = np.broadcast_shapes(x.shape, y.shape)
        x, y = x.broadcast_to(shape), y.broadcast_to(shape)
        a, scale, where = self._held(x)
        b, other_scale, _ = self._held(y, where)
        step = Step("product", self.layer, self._steps[a].size, (a, b))
        return self._tensor(
            x, self._add(step, self._values[a] * self._values[b]), scale * other_scale, where
        )

    def finish(self, x: Affine) -> tuple[Program, Array]:
        """With the samples' outputs. Steps that the output does not use are left out."""
        step, values = self._linear(x, np.arange(x.bias.size))
        steps, used = [*self._steps, step], {0, len(self._steps)}
        for i in reversed(range(len(steps))):
            used |= set(steps[i].sources) if i in used else set()
        number = {old: new for new, old in enumerate(sorted(used))}
        kept = [
            steps[i]._replace(sources=tuple(number[s] for s in steps[i].sources)) for i in number
        ]
        return Program(kept, self._shape, x.shape[1:]), values.T.reshape(-1, *x.shape[1:])

    def _held(self, x: Affine, where: Array = None) -> tuple[int, float, Array]:
        """A vector that holds ``x`` over a scale, in its usual places or in the given ones."""
        if where is None:
            where = places(x.shape[x.shape[:1] == (1,) :], x.plane, x.gaps).ravel()
        if not (
            x.held
            and np.array_equal(x.held[2], where)
            and self._steps[x.held[0]].size == where.max() + 1
        ):
            step, values = self._linear(x, where)
            scale = self._margin * float(abs(values).max()) or 1.0
            step = step._replace(
                matrices=tuple(m * np.float32(1 / scale) for m in step.matrices),
                numbers=step.numbers / scale,
            )
            x.held = self._add(step, values / scale), scale, where
        return x.held

    def _linear(self, x: Affine, where: Array) -> tuple[Step, Array]:
        numbers = np.zeros(where.max() + 1, int)
        numbers[where] = x.numbered().ravel()
        x = x.picked(numbers)
        terms = {i: m.astype(np.float32) for i, m in x.matrices.items() if m.count_nonzero()}
        terms = terms or {
            0: sparse.csr_array(([np.float32(0)], ([0], [0])), (len(numbers), self._steps[0].size))
        }
        step = Step(
            "linear",
            self.layer,
            len(numbers),
            tuple(terms),
            tuple(terms.values()),
            x.bias.astype(np.float32),
        )
        return step, step.in_the_clear([self._values[i] for i in terms])

    def _add(self, step: Step, values: Array) -> int:
        self._steps.append(step)
        self._values.append(values if values is None else values.astype(np.float32))
        return len(self._steps) - 1

    def _tensor(self, like: Affine, vector: int, scale: float, where: Array) -> Affine:
        entries = np.full(where.size, scale), (np.arange(where.size), where)
        matrix = sparse.csr_array(entries, (where.size, self._steps[vector].size))
        return Affine(
            like.shape,
            {vector: matrix},
            np.zeros(where.size),
            like.gaps,
            like.plane,
            (vector, scale, where),
        )
