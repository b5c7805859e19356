"""A network as steps on flat vectors. Step i makes vector i, and vector 0 is the input.

All but the input and the output are scaled into [-1, 1], so any of them can be bootstrapped.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from ..backend import Array
from ..circuits.polynomial import levels_of

Shape = tuple[int, ...]


class Step(NamedTuple):
    kind: str  # "input", "linear", "polynomial" or "product"
    layer: str
    size: int
    sources: tuple[int, ...] = ()
    matrices: tuple[Any, ...] = ()  # of a linear step: a sparse one for each source
    numbers: Array = None  # a linear step's bias, or Chebyshev coefficients

    @property
    def levels(self) -> int:
        if self.kind == "polynomial":
            return levels_of(Chebyshev(self.numbers))
        return int(self.kind in ("linear", "product"))

    def in_the_clear(self, operands: list[Array]) -> Array:
        """Vectors have a column for each item."""
        if self.kind == "linear":
            return (
                sum(m @ x for m, x in zip(self.matrices, operands, strict=True))
                + self.numbers[:, None]
            )
        if self.kind == "polynomial":
            return Chebyshev(self.numbers)(operands[0])
        return operands[0] * operands[1]


class Program(NamedTuple):
    steps: list[Step]
    input_shape: Shape
    output_shape: Shape

    def simulate(self, batch: Array) -> Array:
        vectors, last = {0: np.zeros((self.steps[0].size, len(batch)))}, last_uses(self.steps)
        vectors[0][places(self.input_shape, plane_of(self.input_shape)).ravel()] = batch.reshape(
            len(batch), -1
        ).T
        lost = np.zeros(len(batch), bool)
        for i, step in enumerate(self.steps[1:], 1):
            with np.errstate(all="ignore"):
                vectors[i] = step.in_the_clear([vectors[source] for source in step.sources])
            peaks = np.where(lost, 0, abs(vectors[i]).max(axis=0))
            if step.kind == "linear" and i < len(self.steps) - 1 and peaks.max() > 1:
                lost |= peaks > 1
                warnings.warn(
                    f"input {peaks.argmax()} reaches {peaks.max():.3g} times the calibrated range "
                    f"of the layer {step.layer!r}, so its result is wrong. Compile with more "
                    "samples like it, or with a larger margin.",
                    RuntimeWarning,
                    stacklevel=3,
                )
            vectors = {j: x for j, x in vectors.items() if last.get(j, i + 1) > i}
        return vectors[len(self.steps) - 1].T.reshape(len(batch), *self.output_shape)


def last_uses(steps: Sequence[Any]) -> dict[int, int]:
    return {source: i for i, step in enumerate(steps) for source in step.sources}


def plane_of(shape: Shape) -> tuple[int, int]:
    """The rows and columns in which an image or signal of shape (channels, ...) is laid out."""
    height, width = (1, 1, *shape[1:])[-2:] if len(shape) in (2, 3) else (1, 1)
    return 1 << (height - 1).bit_length(), 1 << (width - 1).bit_length()


def places(shape: Shape, plane: tuple[int, int], gaps: tuple[int, int] = (1, 1)) -> Array:
    """Multiplexed packing: channels fill the gaps that strides have left between the pixels.

    A pixel then stays near its place in the input, so any convolution has few diagonals.
    """
    if len(shape) not in (2, 3):
        return np.arange(int(np.prod(shape))).reshape(shape)
    height, width = (1, *shape[1:])[-2:]
    if height * gaps[0] > plane[0] or width * gaps[1] > plane[1]:
        plane, gaps = plane_of(shape), (1, 1)
    channel, row, column = np.ogrid[: shape[0], :height, :width]
    sheet, share = np.divmod(channel, gaps[0] * gaps[1])
    row, column = row * gaps[0] + share // gaps[1], column * gaps[1] + share % gaps[1]
    return ((sheet * plane[0] + row) * plane[1] + column).reshape(shape)
