"""A program's vectors as ciphertexts, and its steps as work on them."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from ..arrays.moving import blocks, window_sum
from ..circuits import polyval
from ..circuits.diagonals import Diagonals
from ..circuits.giant_steps import MatrixProduct, Split
from ..ckks import Ciphertext, Plaintext
from ..ckks.evaluator import Evaluator
from ..ckks.layout import slots_for
from .program import Program, Step

Vector = list[Ciphertext]  # each with the whole batch
Action = Callable[..., Vector]


class Block(NamedTuple):
    """From one ciphertext of an operand to one of the result, for packed items."""

    operand: int
    source: int
    target: int
    matrix: Diagonals
    slots: int


class Packing:
    """For ciphertexts of ``slots`` slots, which ``pack`` items share. Steps go by their index."""

    def __init__(self, program: Program, slots: int, pack: int) -> None:
        self.program, self.pack, self._capacity = program, pack, slots // pack
        self.blocks = [list(self._blocks_of(step)) for step in program.steps]

    def slots(self, i: int) -> int:
        return self._slots(self.program.steps[i])

    def ciphertexts(self, i: int) -> int:
        return -(-self.program.steps[i].size // self._capacity)

    def rotations(self, i: int) -> list[int]:
        slots, steps = self.slots(i), []
        for block in self.blocks[i]:
            split = Split.cheapest(block.matrix, hoisted=True)
            folds = [slots << bit for bit in range((block.slots // slots).bit_length() - 1)]
            steps += [*split.babies, *split.giant_gaps(), *folds]
        return [step for step in steps if step]

    def action(self, evaluator: Evaluator, i: int, level: int = 0) -> Action:
        """From the step's operands to its result. Given a level, it encodes the weights now."""
        step, slots = self.program.steps[i], self.slots(i)
        if step.kind == "product":
            return partial(for_each, Ciphertext.__mul__)
        if step.kind == "polynomial":
            return partial(for_each, partial(polyval, Chebyshev(step.numbers)))
        products = [(b, MatrixProduct(evaluator, b.matrix, b.slots)) for b in self.blocks[i]]
        for _, product in products if level else ():
            product.factors(level)
        bias = np.pad(step.numbers, (0, -step.size % (slots // self.pack))).repeat(self.pack)
        return partial(
            _linear,
            products,
            [Plaintext(evaluator.device_ring, row) for row in bias.reshape(-1, slots)],
        )

    def _slots(self, step: Step) -> int:
        return min(slots_for(step.size), self._capacity) * self.pack

    def _blocks_of(self, step: Step) -> Iterator[Block]:
        pack = self.pack
        for operand, (j, matrix) in enumerate(zip(step.sources, step.matrices, strict=False)):
            entries, sizes = matrix.tocoo(), (self.slots(j), self._slots(step))
            for source, target, diagonals in blocks(
                entries.col, entries.row, entries.data, *(n // pack for n in sizes)
            ):
                spaced = {d * pack: values.repeat(pack) for d, values in diagonals.items()}
                yield Block(operand, source, target, spaced, max(sizes))


def diagonal_values(program: Program, slots: int, pack: int) -> int:
    """How many values the blocks of a ``Packing`` hold, without making them."""
    widths, total = [min(slots_for(step.size), slots // pack) for step in program.steps], 0
    for step, height in zip(program.steps, widths, strict=True):
        for j, matrix in zip(step.sources, step.matrices, strict=False):
            entries, width = matrix.tocoo(), widths[j]
            rows, columns = entries.row.astype(np.int64), entries.col.astype(np.int64)
            block = rows // height * matrix.shape[1] + columns // width
            period = min(width, height)
            count = len(np.unique(block * period + (columns - rows) % period))
            total += count * max(width, height) * pack
    return total


def for_each(function: Callable[..., Ciphertext], *operands: Vector) -> Vector:
    return list(map(function, *operands))


def _linear(
    products: list[tuple[Block, MatrixProduct]], biases: list[Plaintext], *operands: Vector
) -> Vector:
    slots, terms = biases[0].slots, [list[Ciphertext]() for _ in biases]
    for block, product in products:
        x = operands[block.operand][block.source]
        y = Ciphertext(
            x._evaluator,
            product(x.level, x._words),
            x.level - 1,
            x._layout._replace(length=block.slots),
        )
        y = window_sum(y, block.slots // slots, slots)
        terms[block.target].append(y._with(y._words, y._layout._replace(length=slots)))
    first = next(each[0] for each in terms if each)
    return [
        reduce(add, each or [first * 0]) + bias for each, bias in zip(terms, biases, strict=True)
    ]
