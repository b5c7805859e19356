"""All the transformers of a pipeline, as one affine map of what the client encrypts.

That is each column's number, and a 0 or 1 for each category of a column that is one-hot encoded.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...frames.features import Feature
from ...frames.fields import pandas
from .names import dense, name_of, refuse


class Affine(NamedTuple):
    matrix: Array  # it may lack the last rows, which are then zero
    bias: Array
    raw: Array  # the column of the input that each result still is, or -1

    def picked(self, columns: Sequence[int]) -> Affine:
        return Affine(*(part[..., list(columns)] for part in self))

    def scaled(self, gain: Array, shift: Array) -> Affine:
        return Affine(self.matrix * gain, self.bias * gain + shift, np.full(len(self.bias), -1))

    def times(self, matrix: Array) -> Affine:
        return Affine(self.matrix @ matrix, self.bias @ matrix, np.full(matrix.shape[1], -1))


def steps_of(estimator: Any) -> list[Any]:
    """With no pipeline among them."""
    if name_of(estimator) == "Pipeline":
        return [each for _, step in estimator.steps for each in steps_of(step)]
    return [] if estimator is None or isinstance(estimator, str) else [estimator]


def preprocessing(steps: Sequence[Any], columns: int) -> tuple[list[Feature], Array, Array]:
    """The features that are used, and the matrix and the bias that take them through the steps."""
    walk = _Walk(columns)
    x = walk.through(steps, Affine(np.eye(columns), np.zeros(columns), np.arange(columns)))
    widths = [feature.width for feature in walk.features]
    blocks = np.split(walk.padded(x.matrix), np.cumsum(widths)[:-1])
    used = [i for i, block in enumerate(blocks) if block.any()]
    return [walk.features[i] for i in used], np.vstack([blocks[i] for i in used]), x.bias


class _Walk:
    def __init__(self, columns: int) -> None:
        self.features = [Feature(i) for i in range(columns)]

    def padded(self, matrix: Array) -> Array:
        rows = sum(feature.width for feature in self.features)
        return np.pad(matrix, ((0, rows - len(matrix)), (0, 0)))

    def through(self, steps: Sequence[Any], x: Affine) -> Affine:
        for step in steps:
            x = self._transformed(step, x)
        return x

    def _transformed(self, step: Any, x: Affine) -> Affine:
        if getattr(step, "clip", False):
            refuse(step, "with clip=True")
        match name_of(step):
            case "StandardScaler":
                scale = step.scale_ if step.with_std else 1.0
                return x.scaled(1 / scale, -step.mean_ / scale if step.with_mean else 0.0)
            case "RobustScaler":
                scale = step.scale_ if step.with_scaling else 1.0
                return x.scaled(1 / scale, -step.center_ / scale if step.with_centering else 0.0)
            case "MinMaxScaler":
                return x.scaled(step.scale_, step.min_)
            case "MaxAbsScaler":
                return x.scaled(1 / step.scale_, 0.0)
            case "PCA":
                deviations = np.sqrt(step.explained_variance_) if step.whiten else 1.0
                return x.scaled(1.0, -step.mean_).times(step.components_.T / deviations)
            case "FunctionTransformer" if step.func is None:
                return x
            case "OneHotEncoder":
                return self._one_hot(step, x)
            case "ColumnTransformer":
                return self._side_by_side(step, x)
        refuse(step)

    def _side_by_side(self, step: Any, x: Affine) -> Affine:
        parts, weights = [], step.transformer_weights or {}
        for name, transformer, _ in step.transformers_:
            # Its own resolution of names, masks, slices and selectors.
            columns = vars(step)["_transformer_to_input_indices"][name]
            if transformer != "drop" and len(columns):
                y = self.through(steps_of(transformer), x.picked(columns))
                parts.append(y.scaled(weights[name], 0.0) if name in weights else y)
        matrices, biases, raws = zip(*parts, strict=True)
        return Affine(
            np.hstack(list(map(self.padded, matrices))), np.hstack(biases), np.hstack(raws)
        )

    def _one_hot(self, step: Any, x: Affine) -> Affine:
        """The encoder itself shows where each category goes, if it is dropped or infrequent too."""
        if (x.raw < 0).any():
            refuse(step, "after another transformer", "Give it the input's own columns")
        firsts = [categories[0] for categories in step.categories_]
        rare = getattr(step, "infrequent_categories_", [None] * len(firsts))

        def encoded(column: int, categories: Any) -> Array:
            rows = np.tile(np.array(firsts, object), (len(categories), 1))
            rows[:, column] = categories
            if hasattr(step, "feature_names_in_"):
                rows = pandas().DataFrame(rows, columns=step.feature_names_in_).infer_objects()
            return np.asarray(dense(step.transform(rows)), float)

        blocks, bias, start = [], 0.0 * encoded(0, firsts[:1])[0], 0
        matrix, drops = self.padded(x.matrix), step.drop_idx_
        for i, categories in enumerate(step.categories_):
            merged = 0 if rare[i] is None else len(rare[i]) - 1
            width = len(categories) - merged - (drops is not None and drops[i] is not None)
            own, start = np.isin(np.arange(len(bias)), start + np.arange(width)), start + width
            is_rare = step.handle_unknown in ("infrequent_if_exist", "warn") and rare[i] is not None
            unknown = encoded(i, rare[i][:1])[0] * own if is_rare else 0.0
            blocks.append(encoded(i, categories) * own - unknown)
            bias += unknown
            is_strict = step.handle_unknown == "error"
            self.features.append(Feature(int(x.raw[i]), tuple(categories.tolist()), is_strict))
        rows = np.vstack([np.zeros((len(matrix), len(bias))), *blocks])
        return Affine(rows, bias, np.full(len(bias), -1))
