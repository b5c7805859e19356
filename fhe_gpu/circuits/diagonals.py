"""Square matrices as their cyclic diagonals: (M @ x)[i] = sum of diagonals[d][i] * x[i + d].

A diagonal may be shorter than the vector, and then repeats. All lengths are powers of two.
"""

from collections.abc import Iterable

import numpy as np

from ..backend import Array

Diagonals = dict[int, Array]


def summed(terms: Iterable[tuple[int, Array]], slots: int) -> Diagonals:
    """Adds diagonals that coincide, gives all one length, and leaves out the empty ones."""
    terms = list(terms)
    period = max(len(values) for _, values in terms)
    total: Diagonals = {}
    for offset, values in terms:
        total[offset % slots] = total.get(offset % slots, 0) + repeated(values, period)
    return {d: values for d, values in total.items() if values.any()} or {0: np.zeros(1)}


def repeated(values: Array, length: int) -> Array:
    return np.tile(values, max(1, length // len(values)))


def product(left: Diagonals, right: Diagonals, slots: int) -> Diagonals:
    terms = (
        (a + b, repeated(x, len(y)) * repeated(np.roll(y, -a), len(x)))
        for a, x in left.items()
        for b, y in right.items()
    )
    return summed(terms, slots)


def adjoint(matrix: Diagonals, slots: int) -> Diagonals:
    return summed(((-d, np.roll(values, d).conj()) for d, values in matrix.items()), slots)


def shortest_period(matrix: Diagonals) -> Diagonals:
    while all(np.array_equal(x[: len(x) // 2], x[len(x) // 2 :]) for x in matrix.values()):
        matrix = {d: x[: len(x) // 2] for d, x in matrix.items()}
    return matrix
