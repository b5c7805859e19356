"""Solves the normal equations under encryption.

They are scaled to a unit diagonal, and then multiplied by polynomials of their own matrix until
that is the identity: Goldschmidt's form of the scaled iteration of Pan and Schreiber, "An Improved
Newton Iteration for the Generalized Inverse of a Matrix" (1991).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import node_of
from ..arrays.iterations import reciprocal
from ..arrays.notes import BITS, known, standing_for
from ..arrays.smooth import rsqrt
from ..backend import Array
from ..compiler import graph
from ..compiler.accuracy import setting
from ..compiler.ranges import Range
from ..frames.cells import Weight
from ..frames.sums import Sums

_LEAST_VARIANCE = 2.0**-10  # for a half-width of 1, below which a column is scaled no further
_LEAST_SHARE = 2.0**-6  # of the rows, that must count
_DIAGONAL = 1.25  # at most, with the error of the root
_LARGEST_WEIGHT = 4  # in half-widths of the target for each deviation of a column
_REACH = 64  # of the intercept, in half-widths of the target
_LEAST_RATIO = 1 / 16  # that a step aims at; a bolder one takes large eigenvalues into the noise
_SETTLED = 2.0**-7  # the most that the last step may move a weight, as a share of the largest
_UNSETTLED = (
    "the range in which the regression settles (drop columns that are constant or nearly "
    "collinear, or use Ridge with a larger alpha, or scale_bits=50)"
)


def solution(
    columns: Sequence[Any], weight: Weight, penalties: Array, centred: bool
) -> tuple[Any, Any]:
    """The coefficients and the intercept, for columns within [-1, 1].

    Args:
        columns: the last is the target.
        penalties: are added to the diagonal of the second moments.
    """
    k = len(columns) - 1
    moments, means, share = _moments(columns, weight)
    moments = moments + np.eye(k, k + 1) * penalties[:, None]
    if centred:  # all times the share of the rows that count, which spares a quotient
        moments = known(moments * share - means[:-1, None] * means, -1, 1)
    diagonal = known(np.diagonal(moments) + _LEAST_VARIANCE, _LEAST_VARIANCE / 2, 1.01)
    scales: Any = rsqrt(diagonal, bits=9)
    by_column = np.concatenate([scales, [1 / _LARGEST_WEIGHT]])
    system = known(known(moments * scales[:, None], -2, 2) * by_column, -2, 2)
    weights = _solved(system * (1 / (_DIAGONAL * k))) * _LARGEST_WEIGHT * scales
    intercept = weights[0] * 0
    if centred:
        intercept = (means[-1] - (weights * means[:-1]).sum()).within(-_REACH, _REACH)
        if weight is not None:
            intercept = intercept * reciprocal(share.within(_LEAST_SHARE, 1.01))
    # The error depends on the conditioning, which is secret. A plan takes the finer bootstraps.
    facts = {"slope": None, "noise": 2.0**10, "promised": 2.0**-BITS}
    results = weights, known(intercept, -_REACH, _REACH)
    weights, intercept = (
        standing_for("a regression", None, system, y, BITS, **facts) for y in results
    )
    return weights, intercept


def _moments(columns: Sequence[Any], weight: Weight) -> tuple[Any, Any, Any]:
    """Means over all rows: of products but the target's square, of columns, and of the weight."""
    sums, rows = Sums(columns[0]), len(columns[0])
    count, firsts = sums.of(weight), [sums.of(x, weight) for x in columns]
    seconds = np.zeros((len(columns) - 1, len(columns)), int)
    for i, j in np.argwhere(np.triu(seconds + 1)).tolist():
        seconds[i, j] = sums.of(sums.product(columns[i], weight), columns[j])
    seconds[:, :-1] += np.triu(seconds[:, :-1], 1).T
    found, _ = sums.finish()
    means = known(found * (1 / rows), -1, 1)
    return means[seconds], means[firsts], 1 if weight is None else means[count]


def _solved(system: Any) -> Any:
    """w, from [A | A w] for a symmetric A with eigenvalues up to 1."""
    k, least = len(system), 2.0**-14 if setting.get().noise > 2.0**-28 else 2.0**-20
    # Each step takes an eigenvalue d in [r, 1] to d (1 + r - d) 4 / (1 + r)^2.
    while 1 - least > 2.0**-12:
        ratio, system = max(least, _LEAST_RATIO), known(system, -1, 1)
        gain = 4 / (1 + ratio) ** 2
        system = ((np.eye(k) * (1 + ratio) - system[:, :k]) * gain) @ system
        least *= (1 + ratio - least) * gain
    system = known(system, -1, 1)
    step = node_of(known(((np.eye(k) - system[:, :k]) @ system)[:, k], -1, 1))
    alarm = graph.Stated(Range(-_SETTLED, _SETTLED), _UNSETTLED)
    return known(system[:, k] + EncryptedArray(graph.make("watch", [step], (k,), alarm)), -1, 1)
