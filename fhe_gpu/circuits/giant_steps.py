"""The names under which release 0.1 pickled the parts of a ``LinearTransform``."""

from ..backend import Array
from ..ckks.evaluator import Evaluator
from ..rns.ring import planned
from .bsgs import BsgsPlan, EncodedDiagonals, encode_diagonals, multiply_words
from .diagonals import Diagonals, shortest_period

Split = BsgsPlan


class MatrixProduct:
    def __init__(self, evaluator: Evaluator, matrix: Diagonals, slots: int) -> None:
        self._evaluator, self._matrix, self._slots = evaluator, shortest_period(matrix), slots

    @planned
    def factors(self, level: int) -> EncodedDiagonals:
        ring, progress = self._evaluator.device_ring, self._evaluator.progress
        return encode_diagonals(ring, level, self._matrix, self._slots, progress=progress)

    def __call__(self, level: int, x: Array) -> Array:
        return multiply_words(self._evaluator, self.factors(level), x)
