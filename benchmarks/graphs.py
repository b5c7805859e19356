"""Small programs that each give one part of the scheduler something to do."""

from collections.abc import Callable
from typing import Any

import numpy as np

import fhe_gpu as fhe


def eight_rotations(x: Any) -> Any:
    """Independent, and with one key."""
    rotated = [(x + k).rotate(1) for k in range(8)]
    return sum(rotated[1:], rotated[0])


def word_by_word(x: Any) -> Any:
    """For a batch that is larger than the cache."""
    y = x
    for k in range(2, 8):
        y = y * k + x
    return y


def polynomial(x: Any) -> Any:
    """Its powers and partial sums are independent branches."""
    return fhe.polyval(np.polynomial.Chebyshev(np.cos(np.arange(64)) / 64), x)


PROGRAMS: dict[str, tuple[Callable[[Any], Any], int]] = {
    "eight rotations": (eight_rotations, 1),
    "twelve word-by-word steps, batch 16": (word_by_word, 16),
    "polynomial of degree 63": (polynomial, 1),
}
