"""The last step of a statistic, which its owner takes in the clear: a quotient or a root."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..backend import Array
from ..errors import warn
from .fields import TIMES, Field
from .labelled import quoted
from .recipe import Recipe

# A result is reported if its error may exceed both these shares: of itself, and of its interval.
_OF_ITSELF, _OF_THE_INTERVAL = 2.0**-5, 2.0**-8
_LEAST_NOISE = 2.0**-24  # of a sum of values near 1, for each root of a row


def finished(recipe: Recipe, numbers: Array, errors: Array) -> Any:
    """``errors`` are NaN where they are not known."""
    numbers, errors = np.r_[numbers, recipe.known], np.r_[errors, 0 * recipe.known]
    with np.errstate(all="ignore"):
        finisher = _Finisher(recipe, numbers, errors)
        if recipe.how == "histogram":
            return finisher.histogram()
        matrix, fields = finisher.result()
    order = np.arange(len(matrix))
    if "size" in recipe.roles:
        order = order[numbers[recipe.roles["size"]] > 0.5]
    if recipe.options.get("sort"):
        order = order[np.argsort(-matrix[order, 0].round(), kind="stable")]
    return recipe.labels.applied(matrix, fields, order)


class _Finisher:
    def __init__(self, recipe: Recipe, numbers: Array, errors: Array) -> None:
        self._recipe, self._numbers, self._errors = recipe, numbers, errors
        is_of_pairs, wholes = recipe.how in ("cov", "corr"), [x.whole for x in recipe.fields]
        # For pairs, a role's own column runs down the rows.
        self._halves = recipe.halves[:, None] if is_of_pairs else recipe.halves
        self._whole = np.array(wholes)[:, None] if is_of_pairs else np.array(wholes)
        self._n = self._read("n", 1.0, True)[0]

    def _read(self, role: str, size: Array, whole: Array) -> tuple[Array, Array]:
        """Whole numbers are exact once the error allows it."""
        values, errors = (x[self._recipe.roles[role]] for x in (self._numbers, self._errors))
        errors = np.where(np.isnan(errors), _LEAST_NOISE * size * self._recipe.rows**0.5, errors)
        is_exact = whole & (errors < 0.5) & (abs(values - values.round()) <= 4 * errors)
        return np.where(is_exact, values.round(), values), np.where(is_exact, 0, errors)

    def histogram(self) -> Array:
        roles, inner = self._recipe.roles, self._recipe.options["inner"]
        beyond = self._numbers[np.where(inner, roles["low"], roles["n"])]
        return -np.diff(beyond.round().astype(int))

    def result(self) -> tuple[Array, list[Field]]:
        recipe, n = self._recipe, self._n
        how, fields, continuous = recipe.how, recipe.fields, [x.continuous for x in recipe.fields]
        if how == "count":
            return n, list(fields)
        if "low" in recipe.roles:
            is_extreme = how != "quantile"
            return self._where(1, self._ranked()), list(fields if is_extreme else continuous)
        if how in ("cov", "corr"):
            return self._of_pairs(), [Field.number(False, False)] * len(fields)
        total, error = self._read("x", self._halves, self._whole)
        if how == "sum":
            sums = [x if x.kind in TIMES else Field.number(x.whole, x.is_nullable) for x in fields]
            return np.where(n > 0.5, total + recipe.origins * n, 0), sums
        if how == "mean":
            mean = self._where(1, total / n + recipe.origins)
            self._judge(mean, error / n)
            return mean, continuous
        variance = self._where(recipe.options["ddof"] + 1, self._spread(recipe.options["ddof"]))
        spreads = [replace(x.difference, whole=False) if x.kind in TIMES else x for x in continuous]
        return variance if how == "var" else np.sqrt(variance), spreads

    def _where(self, least: int, values: Array) -> Array:
        return np.where(self._n > least - 0.5, values, np.nan)

    def _spread(self, ddof: int, finely: bool = False) -> Array:
        """The variance, or zero if it cannot be told from that."""
        (total, first), n = self._read("x", self._halves, self._whole), self._n
        squares, second = self._read("xx", self._halves**2, self._whole)
        variance = (squares - total * total / n) / (n - ddof)
        error = (second + 2 * abs(total) * first / n) / (n - ddof) + 2.0**-50 * squares / n
        variance = np.where((variance > error) & (n > 1.5), variance, 0)
        deviation = self._where(max(ddof + 1, 2), np.sqrt(variance))
        self._judge(deviation, np.sqrt(variance + error) - deviation, finely & (variance > 0))
        return variance

    def _of_pairs(self) -> Array:
        recipe, n, halves, whole = self._recipe, self._n, self._halves, self._whole
        ddof, least = recipe.options["ddof"], recipe.options["least"]
        total, _ = self._read("x", halves, whole)
        products, error = self._read("xy", halves * halves.T, whole & whole.T)
        covariance = (products - total * total.T / n) / (n - ddof)
        if recipe.how == "cov":
            covariance = self._where(max(ddof + 1, least), covariance)
            self._judge(covariance / halves.T, error / (n - ddof) / halves.T)
            return covariance
        variance = self._spread(ddof, finely=True)
        scale = np.sqrt(variance * variance.T)
        return self._where(least, np.where(scale > 0, covariance / scale, np.nan).clip(-1, 1))

    def _ranked(self) -> Array:
        recipe = self._recipe

        def statistic(role: str) -> Array:
            values = self._numbers[recipe.roles[role]] * recipe.options["gains"] + recipe.origins
            return np.where(self._whole, values.round(), values)

        if "high" not in recipe.roles:
            return statistic("low")
        share = np.round(recipe.options["q"][:, None] * (self._n.round() - 1), 9) % 1
        return statistic("low") * (1 - share) + statistic("high") * share

    def _judge(self, values: Array, errors: Array, by_itself: Array = False) -> None:
        is_coarse = by_itself | (errors > _OF_THE_INTERVAL * self._halves)
        doubtful = is_coarse & (errors > _OF_ITSELF * abs(values))
        if doubtful.any():
            recipe, (row, column) = self._recipe, np.argwhere(doubtful)[0]
            labels, own = recipe.labels, row if recipe.how in ("cov", "corr") else column
            name = labels.name if labels.columns is None else labels.columns[own]
            warn(
                f"the {recipe.how} of {quoted(name)} may have lost its digits, since its rows are "
                "too few or too alike for its interval. State a narrower interval, or use a larger "
                "scale_bits."
            )
