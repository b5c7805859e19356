"""Logistic regression trained on encrypted rows, after Han, Hong, Cheon and Park's HELR."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from ..arrays import EncryptedArray, array
from ..arrays.array import first_columns, operation, plain
from ..arrays.notes import BITS, standing_for
from ..arrays.smooth import sigmoid
from ..backend import Array
from ..checks import integer
from ..circuits import polyval
from ..ckks import Context, SecretKey
from ..ckks.layout import slots_for
from ..compiler.accuracy import setting
from ..errors import FHEError

_MARGIN = 16  # the cubic follows the sigmoid for scores up to this
_LARGEST_WEIGHT, _WIDEST_SCORE = 8, 128
_LARGEST_SUM = 128  # of slopes. A larger one would be stored with a factor of its own.


@cache
def _cubic() -> Polynomial:
    """The least-squares fit of sigmoid(-score)."""
    scores = np.linspace(-_MARGIN, _MARGIN, 1001)
    return Polynomial.fit(scores, 1 / (1 + np.exp(scores)) - 0.5, [1, 3]) + 0.5


class LogisticRegression:
    """A binary classifier whose data and weights stay encrypted, in the manner of scikit-learn.

    It trains by Nesterov's method with a cubic in place of the sigmoid, on features in [-1, 1].
    Each iteration uses six levels. Given plain arrays, it runs the same steps in the clear.

    The cubic holds for scores up to 16. A learning rate that takes them far beyond diverges, which
    nothing can see under encryption: try it on plain or planned sample data first.

    Args:
        alpha: the L2 penalty on all weights, which keeps the scores from growing.
        batch_size: the rows of one iteration. Powers of two are fastest.
    """

    def __init__(
        self,
        *,
        iterations: int = 32,
        learning_rate: float = 1.0,
        alpha: float = 0.005,
        batch_size: int = 1024,
    ) -> None:
        self.iterations, self.batch_size = iterations, batch_size
        self.learning_rate, self.alpha = learning_rate, alpha

    @staticmethod
    def encrypt(ctx: Context | SecretKey, X: object, y: object) -> EncryptedArray:
        """Features and labels as one array for ``fit``, laid out so that it has nothing to move."""
        rows = _signed_rows(*_checked(plain(X), plain(y)))
        width = rows.shape[1]
        padded = np.pad(rows, ((0, 0), (0, slots_for(width) - width)))
        return first_columns(array(ctx, padded, interval=(-1, 1)), width)

    def fit(self, X: Any, y: Any = None) -> LogisticRegression:
        """Train on X of shape (rows, features) and labels of 0 or 1, or on ``encrypt``'s array.

        Sets ``coef_``, of shape (1, features), and ``intercept_``, of shape (1,).
        """
        if min(integer("iterations", self.iterations), integer("batch_size", self.batch_size)) < 1:
            raise ValueError("iterations and batch_size must be 1 or more")
        if not (0 < self.learning_rate < math.inf and 0 <= self.alpha * self.learning_rate < 1):
            raise ValueError("learning_rate must be above 0, and alpha from 0 to below its inverse")
        kept = 1 - self.learning_rate * self.alpha
        if y is None and not (isinstance(X, EncryptedArray) and X.ndim == 2):
            raise TypeError("fit takes features and labels, or the array that encrypt made of them")
        rows = X if y is None else _signed_rows(*_checked(_either(X), _either(y)))
        weights = _trained(rows, self.iterations, self.batch_size, self.learning_rate, kept)
        self.coef_, self.intercept_ = weights[None, :-1], weights[-1:]
        return self

    def decision_function(self, X: Any) -> Any:
        """The score of each row, which is positive for the label 1."""
        if not hasattr(self, "coef_"):
            raise FHEError("the model has no weights yet. Call fit first.")
        X = _either(X)
        if X.shape[1:] != self.coef_.shape[1:]:
            raise ValueError(f"X must have the shape (rows, {self.coef_.shape[1]}), not {X.shape}")
        return X @ self.coef_[0] + self.intercept_

    def predict_proba(self, X: Any, *, interval: tuple[float, float] | None = None) -> Any:
        """The chances of the labels 0 and 1, of shape (rows, 2), for scores within ``interval``.

        By default that is (-128, 128) where arrays can bootstrap, and else (-16, 16).
        """
        scores = self.decision_function(X)
        is_encrypted = isinstance(scores, EncryptedArray)
        chance = _chances(scores, interval) if is_encrypted else (1 + np.tanh(scores / 2)) / 2
        return (chance * np.array([[-1.0], [1.0]]) + np.array([[1.0], [0.0]])).T

    def __repr__(self) -> str:
        return (
            f"LogisticRegression(iterations={self.iterations!r}, "
            f"learning_rate={self.learning_rate!r}, alpha={self.alpha!r}, "
            f"batch_size={self.batch_size!r})"
        )


@operation("training")
def _trained(rows: Any, iterations: int, batch_size: int, learning_rate: float, kept: float) -> Any:
    """It holds the weights over their bound, so that no bootstrap takes a level to divide by it."""
    starts = range(0, len(rows), batch_size)[:iterations]
    batches, pace = [rows[start : start + batch_size] for start in starts], (1 + math.sqrt(5)) / 2
    step = learning_rate / _LARGEST_WEIGHT
    weights = ahead = batches[0].sum(axis=0) * (step / len(batches[0]) / 2)
    for i in range(1, iterations):
        batch, next_pace = batches[i % len(batches)], (1 + math.sqrt(1 + 4 * pace * pace)) / 2
        gain = min(_LARGEST_SUM / len(batch), 1)
        momentum, rate, pace = (pace - 1) / next_pace, step / len(batch) / gain, next_pace
        weights, ahead = _bounded(weights), _bounded(ahead)
        slopes = _slopes((batch * ahead).sum(axis=1, keepdims=True), gain)
        gradient = _bounded((slopes * batch).sum(axis=0), 2 * gain * len(batch))
        weights, ahead = (
            ahead * kept + gradient * rate,
            ahead * (kept * (1 + momentum))
            - weights * momentum
            + gradient * (rate * (1 + momentum)),
        )
    weights = _bounded(weights) * _LARGEST_WEIGHT
    if not isinstance(rows, EncryptedArray):
        return weights
    # The steps damp their errors, which the worst case cannot tell.
    return standing_for("training", None, rows, weights, BITS, slope=None)


@operation("predict_proba")
def _chances(scores: EncryptedArray, interval: tuple[float, float] | None) -> EncryptedArray:
    reach = _WIDEST_SCORE if setting.get().bootstraps else _MARGIN
    return sigmoid(scores, interval or (-reach, reach), bits=12)


def _either(x: Any) -> Any:
    return x if isinstance(x, EncryptedArray) else plain(x)


def _checked(X: Any, y: Any) -> tuple[Any, Any]:
    if X.ndim != 2 or y.shape != X.shape[:1]:
        raise ValueError(
            f"X must have the shape (rows, features) and y (rows,), not {X.shape} and {y.shape}"
        )
    if isinstance(y, EncryptedArray):
        low, high = np.min(y.interval[0]), np.max(y.interval[1])
        if math.isfinite(high - low) and not low <= 0 < 1 <= high:
            raise ValueError(f"the labels must be 0 or 1, but lie in [{low:.6g}, {high:.6g}]")
    elif not np.isin(y, (0, 1)).all():
        raise ValueError("the labels must be 0 or 1")
    if not isinstance(X, EncryptedArray) and abs(X).max() > 1:
        raise ValueError(f"the features reach {abs(X).max():.6g}. Scale them into [-1, 1].")
    return X, y


def _signed_rows(X: Any, y: Any) -> Array:
    """With a last feature of 1 for the intercept, and negated for the label 0."""
    rows = np.concatenate([X, np.ones((len(X), 1))], axis=1) * (2 * y - 1)[:, None]
    return rows.within(-1, 1) if isinstance(rows, EncryptedArray) else rows


def _slopes(scores: Any, gain: float) -> Any:
    """Times ``gain``, of scores over the weights' bound."""
    cubic = gain * Polynomial(_cubic().coef, _cubic().domain / _LARGEST_WEIGHT)
    if isinstance(scores, EncryptedArray):
        return polyval(cubic, scores)
    if abs(scores).max() * _LARGEST_WEIGHT > 4 * _MARGIN:
        raise ValueError("the training has diverged. Lower learning_rate, or raise alpha.")
    return cubic(scores)


def _bounded(x: Any, bound: float = 1) -> Any:
    return x.within(-bound, bound) if isinstance(x, EncryptedArray) else x
