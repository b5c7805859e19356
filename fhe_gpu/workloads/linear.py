"""Linear and ridge regression, trained on encrypted raw columns."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import node_of, operation, plain, value_of
from ..backend import Array
from ..backend.libraries import is_instance
from ..checks import between, flag
from ..compiler import graph
from ..compiler.scaling import Units
from ..errors import FHEError
from ..frames import EncryptedColumn, EncryptedTable
from ..frames.cells import Cells, Weight, all_of
from ..frames.column import parts_of
from ..frames.fields import Field
from ..frames.tabular import contents_of
from .least_squares import solution

MOST_FEATURES = 127

_Model = TypeVar("_Model", bound="LinearRegression")
_NUMBER = Field("number", "float64")


class LinearRegression:
    """Least squares on encrypted columns, whose weights stay encrypted, as scikit-learn defines it.

    It needs ``bootstrap=True``, and is best with ``scale_bits=50``, which ``fhe.plan`` chooses.
    Decryption warns if the columns were too nearly collinear.
    """

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def fit(self: _Model, X: Any, y: Any) -> _Model:
        """Train on a table and a column, or on arrays with intervals, of shapes (n, k) and (n,).

        Rows that are filtered out or lack an entry are skipped. Times count in days, and each
        category is a feature. Sets ``coef_``, of shape (features,), and ``intercept_``.
        """
        alpha, centred = self._alpha(), flag("fit_intercept", self.fit_intercept)
        (features, kept), (targets, chosen) = _columns(X, 2), _columns(y, 1)
        if len(targets) > 1 or len(targets[0].stored) != len(features[0].stored):
            raise ValueError(f"y must have one number for each of the {len(X)} rows")
        between("the number of features", len(features), 1, MOST_FEATURES)
        self._names = list(X) if isinstance(X, EncryptedTable) else None
        self._origins = np.array([x.field.origin * centred for x in features])
        self.coef_, self._at_origins, self.intercept_ = _fitted(
            [*features, *targets], [kept, chosen], alpha, centred
        )
        return self

    def predict(self, X: Any) -> Any:
        """A column for a table, and an array for encrypted or plain rows."""
        if not hasattr(self, "coef_"):
            raise FHEError("the model has no weights yet. Call fit first.")
        if self._names and (isinstance(X, EncryptedTable) or is_instance(X, "pandas", "DataFrame")):
            X = X[self._names]
        if not isinstance(X, EncryptedTable):
            X = X if isinstance(X, EncryptedArray) else plain(X)
            self._require_width(X.shape)
            return _predicted(X - self._origins, self.coef_, self._at_origins)
        features, kept = _columns(X, 2)
        self._require_width((len(X), len(features)))
        cells = _predicted_cells(features, self._origins, self.coef_, self._at_origins)
        return EncryptedColumn(cells, kept, None)

    def _require_width(self, shape: tuple[int, ...]) -> None:
        if shape[1:] != self.coef_.shape:
            raise ValueError(f"X must have the shape (rows, {len(self.coef_)}), not {shape}")

    def _alpha(self) -> float:
        return 0.0

    def __repr__(self) -> str:
        return f"LinearRegression(fit_intercept={self.fit_intercept!r})"


class Ridge(LinearRegression):
    """Like ``LinearRegression``, but it minimises ||y - X w||^2 + alpha ||w||^2, in raw units."""

    def __init__(self, alpha: float = 1.0, *, fit_intercept: bool = True) -> None:
        self.alpha, self.fit_intercept = alpha, fit_intercept

    def _alpha(self) -> float:
        if not isinstance(self.alpha, numbers.Real) or not 0 <= self.alpha < math.inf:
            raise ValueError(f"alpha must be a number from 0 up, not {self.alpha!r:.40}")
        return float(self.alpha)

    def __repr__(self) -> str:
        return f"Ridge(alpha={self.alpha!r}, fit_intercept={self.fit_intercept!r})"


def _columns(x: Any, ndim: int) -> tuple[list[Cells], Weight]:
    """Of numbers, with the rows that a filter has kept."""
    if isinstance(x, EncryptedArray) and x.ndim == ndim and x.dtype.kind != "c":
        if not value_of(x).range.hull.is_finite:
            raise ValueError("a regression needs intervals. State them with x.within(low, high).")
        return [Cells.centred(_NUMBER, own, None) for own in (x.T if ndim > 1 else [x])], None
    if isinstance(x, EncryptedTable) and ndim == 2:
        named, kept = contents_of(x)
        columns = list(named.values())
    elif isinstance(x, EncryptedColumn) and ndim == 1:
        *columns, kept = parts_of(x)
    else:
        raise TypeError(
            "a regression takes an encrypted table and column, or real encrypted arrays of two "
            "axes and of one"
        )
    return [
        cells if cells.field.categories is None else Cells(_NUMBER, (own,), cells.present)
        for cells in columns
        for own in cells.arrays
    ], kept


@operation("a regression")
def _fitted(
    columns: Sequence[Cells], filters: Sequence[Weight], alpha: float, centred: bool
) -> tuple[Any, Any, Any]:
    """The coefficients, the prediction at the columns' origins, and the intercept."""
    origins = np.array([x.field.origin * centred for x in columns])
    arrays = [x.stored if centred else x.entries for x in columns]
    ridge = np.r_[np.full(len(columns) - 1, alpha / len(arrays[0])), 0]
    sizes = np.sqrt([value_of(x).range.hull.radius ** 2 or 1.0 for x in arrays] + ridge)
    weight = all_of([*filters, *(x.present for x in columns)])
    units = [x * (1 / size) for x, size in zip(arrays, sizes, strict=True)]
    weights, level = solution(units, weight, (ridge / sizes**2)[:-1], centred)
    at_origins = level * sizes[-1] + origins[-1]
    shift = (weights * (origins / sizes * sizes[-1])[:-1]).sum()
    raw = graph.multiply(node_of(weights), (sizes[-1] / sizes[:-1]).view(Units))
    return EncryptedArray(raw), at_origins, at_origins - shift


@operation("predict")
def _predicted(rows: Any, coefficients: Any, intercept: Any) -> Any:
    return (coefficients * rows).sum(1) + intercept


@operation("predict")
def _predicted_cells(
    features: Sequence[Cells], origins: Array, coefficients: Any, intercept: Any
) -> Cells:
    pairs = zip(features, origins, coefficients, strict=True)
    total = sum(((x.stored + (x.field.origin - at)) * w for x, at, w in pairs), intercept)
    return Cells.centred(_NUMBER, total, all_of([x.present for x in features]))
