"""Order statistics: extremes by a tournament, and quantiles by bisection.

A *lane* is one column within one group. It is scaled into [-1/2, 1/2], with the rows that do not
count at the top, so that they lie below no threshold.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.notes import known, standing_for
from ..arrays.ordering import amax, finest_gap, signs
from ..backend import Array
from ..ckks.layout import slots_for
from .cells import Weight

_STACKED = 1 << 12  # rows, up to which lanes share their ciphertexts
_FEWEST_ERROR_BITS = 4


class Lane(NamedTuple):
    unit: EncryptedArray  # in [-1/2, 1/2]
    weight: Weight

    @property
    def filled(self) -> Any:
        if self.weight is None:
            return self.unit
        return known((self.unit - 0.5) * self.weight + 0.5, -0.5, 0.5)


def _batches(lanes: Sequence[Lane]) -> Iterator[Sequence[Lane]]:
    size = len(lanes) if len(lanes[0].unit) <= _STACKED else 1
    return (lanes[i : i + size] for i in range(0, len(lanes), size))


def _stacked(rows: Sequence[Any], fill: float) -> Any:
    """Padded to a power of two, whose sums are rotations."""
    if len(rows) == 1:
        return rows[0][None]
    n = len(rows[0])
    return np.stack([np.pad(x, (0, slots_for(n) - n), constant_values=fill) for x in rows])


def minima(lanes: Sequence[Lane], bits: int) -> list[EncryptedArray]:
    """Arrays that in turn have an element for each lane."""
    stacks = (_stacked([lane.filled for lane in batch], 0.5) for batch in _batches(lanes))
    return [-amax(-known(x, -0.5, 0.5), axis=1, bits=bits) for x in stacks]


class Ranks:
    """The order statistics between which pandas interpolates: those next to rank q (n - 1).

    Attributes:
        lower, upper: for each q, the index of its search.
    """

    def __init__(self, quantiles: Sequence[float], rows: int, counts: Array | None) -> None:
        """``counts`` has one for each lane, if they are public."""
        q, self._counts = np.array(quantiles), counts
        # With a secret n, the rank is a multiple of 1 / b, so 1 / 2b parts it from whole numbers.
        steps = [Fraction(each).limit_denominator(rows + 1000).denominator for each in quantiles]
        slack = 0.5 / np.array(steps if counts is None else [1] * len(q))
        self.gap_bits = min(math.log2((slots_for(rows) + 2) / slack.min()), finest_gap())
        self.lower = self.upper = np.arange(len(q))
        if rows > 2.0 ** finest_gap():  # neighbouring ranks cannot be told apart
            self._q, self._shift = q, np.full(len(q), 0.5)
        elif counts is not None and not (np.outer(counts - 1, q) % 1).any():
            self._q, self._shift = q, slack
        else:
            self._q, self._shift = np.r_[q, q], np.r_[slack, 1 - slack]
            self.upper = self.lower + len(q)
        self.searches = len(self._q)

    def shares(self, batch: Sequence[Lane], first: int) -> tuple[Any, Array]:
        """A search looks for where its count passes the sum of the first, plus the second."""
        if self._counts is None:
            weights = [np.ones(len(x.unit)) if x.weight is None else x.weight for x in batch]
            shares = _stacked(weights, 0.0)[:, None] * self._q[:, None]
            return shares, (self._shift - self._q)[:, None]
        ranks = np.outer(self._counts[first : first + len(batch)] - 1, self._q)
        is_upper = np.arange(self.searches) > self.lower[-1]
        return 0.0, np.where(is_upper, np.ceil(ranks), np.floor(ranks))[..., None] + 0.5


def bisected(lanes: Sequence[Lane], ranks: Ranks, bits: int) -> list[EncryptedArray]:
    """Arrays that in turn have an element for each lane and search, to within 2^-bits."""
    results, first = [], 0
    for batch in _batches(lanes):
        x = known(_stacked([lane.filled for lane in batch], 0.5), -0.5, 0.5)
        (shares, target), first = ranks.shares(batch, first), first + len(batch)
        threshold: Any = np.zeros((len(batch), ranks.searches, 1))
        for i in range(bits):
            distance = known(threshold - x[:, None], -1, 1)
            below = signs("a quantile", distance, bits + 1, math.ceil(ranks.gap_bits) + 2, 0)
            excess = ((below - shares).sum(2, keepdims=True) - target) * (1 / (x.shape[1] + 2))
            error_bits = max(bits + 3 - i, _FEWEST_ERROR_BITS)
            side = signs("a quantile", known(excess, -1, 1), ranks.gap_bits, error_bits, -1)
            threshold = known(threshold - side * 2.0 ** -(i + 2), -0.5, 0.5)
        facts = {"slope": 1.0, "bias": 2.0**-bits, "limit": 2.0**-7}
        results.append(standing_for("a quantile", None, x, threshold[..., 0], bits, **facts))
    return results
