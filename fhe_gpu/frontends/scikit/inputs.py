"""What the client of an estimator encrypts, and the features that the model gets from that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...arrays import EncryptedArray
from ...backend import Array
from ...backend.libraries import is_instance
from ...compiler import graph
from ...compiler.ranges import Range
from ...compiler.scaling import Scale
from ...frames.features import Features
from ...frames.fields import pandas
from . import thresholds
from .signals import Signal
from .transformers import preprocessing
from .trees import Ensemble


class Inputs:
    """Each input is stored within [-1, 1], by ends that are rounded outward from the samples'.

    If trees compare single inputs, the ends also hold all their thresholds. The client then clips
    to them, which changes no comparison, so no value is out of range.
    """

    def __init__(self, estimator: Any, steps: Sequence[Any], samples: Any, trees: Ensemble | None):
        is_frame = is_instance(samples, "pandas", "DataFrame")
        self._fitted = getattr(estimator, "feature_names_in_", None)
        given = self._fitted if self._fitted is not None or not is_frame else samples.columns
        names = None if given is None else tuple(given.tolist())
        columns = (
            len(names) if names else getattr(estimator, "n_features_in_", np.shape(samples)[-1])
        )
        features, self._matrix, self._bias = preprocessing(steps, columns)
        self.features = Features(names, columns, tuple(features))
        self._samples, self._values = samples, self.features.matrix(samples)

        own = (
            samples[list(names or ())].dtypes if is_frame else [np.asarray(samples).dtype] * columns
        )
        is_whole = [dtype.kind in "biu" and trees is not None for dtype in own]
        features = [x if x.categories else x._replace(strict=is_whole[x.column]) for x in features]
        widths = [x.width for x in features]
        self._whole = np.repeat([bool(x.categories or x.strict) for x in features], widths)
        is_number = np.repeat([not x.categories for x in features], widths)
        self.is_bounded = trees is not None and (self._matrix[is_number] != 0).sum(0).max() <= 1
        self.is_bounded &= not (
            self._matrix[is_number].any(0) & self._matrix[~is_number].any(0)
        ).any()

        low, high = self._values.min(0), self._values.max(0)
        for tree in trees.trees if trees and self.is_bounded else ():
            inner = (tree.left >= 0) & np.isfinite(tree.boundary)
            feature = tree.feature[inner]
            sources = abs(self._matrix[:, feature]).argmax(0)
            gains = self._matrix[sources, feature]
            crossings = (tree.boundary[inner] - self._bias[feature]) / np.where(
                gains, gains, np.inf
            )
            np.minimum.at(low, sources, crossings)
            np.maximum.at(high, sources, crossings)
        unit = 2.0 ** (np.frexp(np.where(high > low, high - low, np.maximum(abs(high), 1)))[1] - 5)
        unit = np.where(self._whole, np.maximum(unit, 1), unit)
        low, high = (np.floor(low / unit) - 1) * unit, (np.ceil(high / unit) + 1) * unit
        self.ends = np.where(is_number, low, 0), np.where(is_number, high, 1)
        clipped = self.ends if self.is_bounded else None
        self.features = Features(names, columns, tuple(features), clipped)

    @property
    def scale(self) -> Scale:
        low, high = self.ends
        return Scale((high - low) / 2, (high + low) / 2)

    @property
    def range(self) -> Range:
        """That an array from elsewhere must be known to lie in."""
        return Range.between(*self.ends, listed=True) if self.is_bounded else Range()

    def first(self, count: int) -> Array:
        return self._values[:count]

    def as_fitted(self) -> Any:
        """The samples in the form in which the estimator got its rows."""
        samples, names = self._samples, self._fitted
        if not is_instance(samples, "pandas", "DataFrame"):
            return samples if names is None else pandas().DataFrame(samples, columns=names)
        return samples.to_numpy() if names is None else samples[list(names)]

    def signal(self, margin: float) -> tuple[graph.Node, Signal]:
        """A new input of a graph, and the model's features."""
        node, (factor, offset) = (
            graph.input_of((1, len(self._matrix)), False, Range.between(-1, 1)),
            self.scale,
        )
        term = EncryptedArray(node), factor[:, None] * self._matrix
        clear = self._values @ self._matrix + self._bias
        return node, Signal([term], offset @ self._matrix + self._bias, clear, margin)

    def scales(self, x: Signal) -> list[thresholds.Scale]:
        """Of the features of trees."""
        centres, radii = x.calibrated(0)
        spacings = np.zeros(x.width)
        if self.is_bounded:
            centres, radii = x.bias, abs(x.terms[0][1]).sum(0)
            is_single = (self._matrix != 0).sum(0) == 1
            spacings = is_single * (self._whole @ abs(self._matrix))
        parts = zip(
            centres - radii, centres + radii, map(np.unique, x.clear.T), spacings, strict=True
        )
        return [thresholds.Scale(*each) for each in parts]
