"""Values on their way through an estimator, with those of the samples beside them.

Linear steps only change a pending matrix. It is applied when a function needs its operand, which
it then scales into [-1, 1], so all that lies between two functions takes one level.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...arrays import EncryptedArray
from ...arrays.array import node_of
from ...arrays.notes import known
from ...arrays.smooth import approximate
from ...backend import Array
from ...compiler import graph
from ...compiler.contraction import matrix_product
from ...compiler.ranges import Range

_ROOM = 2  # times the margin: new rows of a table stray further than a network's activations


class Signal(NamedTuple):
    """The sum of each array times its matrix, plus the bias. Arrays hold one row, near 1."""

    terms: Sequence[tuple[Any, Array]]  # a vector stands for a diagonal matrix
    bias: Array
    clear: Array  # a row for each sample
    margin: float

    @property
    def width(self) -> int:
        return len(self.bias)

    def times(self, matrix: Array, bias: Array = 0.0) -> Signal:
        terms = [
            (x, own @ matrix if own.ndim > 1 else own[:, None] * matrix) for x, own in self.terms
        ]
        return Signal(terms, self.bias @ matrix + bias, self.clear @ matrix + bias, self.margin)

    def scaled(self, gain: Array, shift: Array = 0.0) -> Signal:
        terms = [(x, own * gain) for x, own in self.terms]
        return Signal(terms, self.bias * gain + shift, self.clear * gain + shift, self.margin)

    def plus(self, other: Signal) -> Signal:
        terms, clear = [*self.terms, *other.terms], self.clear + other.clear
        return Signal(terms, self.bias + other.bias, clear, self.margin)

    def replaced(self, array: Any, clear: Array, gain: Array = 1.0) -> Signal:
        """By ``array * gain``, which gives ``clear`` for the samples."""
        width = array.shape[1]
        return Signal([(array, np.ones(width) * gain)], np.zeros(width), clear, self.margin)

    def calibrated(self, axis: int | None = None) -> tuple[Array, Array]:
        """A centre and a radius that other rows are taken to stay within."""
        low, high = self.clear.min(axis), self.clear.max(axis)
        half = np.where(high > low, (high - low) / 2, np.maximum(abs(high), 1))
        return (low + high) / 2, _ROOM * self.margin * half

    def radius(self, axis: int | None = None) -> Array:
        """Like ``calibrated``, around zero."""
        peak = abs(self.clear).max(axis)
        return _ROOM * self.margin * (peak + (peak == 0))

    def unit(self, centre: Array, radius: Array, what: str = "") -> Any:
        """(value - centre) / radius, in one level. If ``what`` is named, an alarm watches it."""
        own = self.scaled(1 / radius, -centre / radius)
        terms = ((x, matrix if matrix.ndim > 1 else np.diag(matrix)) for x, matrix in own.terms)
        parts = [
            EncryptedArray(graph.linear(node_of(x), matrix_product(x.shape, matrix, True)))
            for x, matrix in terms
        ]
        total = sum(parts[1:], parts[0]) + own.bias
        if not what:
            return known(total, -1, 1)
        name = f"{what}, which is scaled to the range of the samples"
        return EncryptedArray(graph.within(node_of(total), Range.between(-1, 1), name, False))

    def mapped(
        self, what: str, function: Callable[[Array], Array], bits: int, span: Any = None
    ) -> Signal:
        """By a polynomial on ``span``, a centre and a radius, or else on the calibrated ones."""
        centre, radius = span or self.calibrated()
        size = float(abs(function(centre + radius * np.linspace(-1, 1, 257))).max()) or 1.0

        def on_units(u: Array) -> Array:
            return function(centre + radius * u) / size

        on_units.__name__ = what
        y = approximate(on_units, self.unit(centre, radius, what), bits=bits)
        return self.replaced(y, function(self.clear), size)
