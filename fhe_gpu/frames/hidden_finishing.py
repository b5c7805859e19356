"""The last step of a statistic under encryption, for when its value is to be used there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import operation
from ..arrays.iterations import reciprocal
from ..arrays.notes import known
from ..arrays.smooth import rsqrt, sqrt
from .recipe import Recipe

_VARIANCES = 2.0**-12, 2.0  # whose roots are taken, for a half-width of 1


@operation("finishing a statistic")
def finished(recipe: Recipe, parts: Sequence[Any]) -> EncryptedArray:
    how, rows, options = recipe.how, recipe.rows, recipe.options
    if how == "label":
        return parts[0]  # type: ignore[no-any-return]

    def picked(index: Any, among: Sequence[Any]) -> Any:
        flat = [x.ravel() for x in among]
        return (np.concatenate(flat) if len(flat) > 1 else flat[0])[index]

    def mean(role: str, size: Any, low: int = -1) -> Any:
        """Over all the table's rows, and for a half-width of 1."""
        index = recipe.roles[role]
        if (index < 0).all():
            return recipe.known[index] / rows
        sizes = np.ones(parts[0].size + len(recipe.known))
        sizes[index] = size
        own, public = np.split(1 / (rows * sizes), [parts[0].size])
        wanted = np.isin(np.arange(len(own)), index)
        means = [known(parts[0] * (own * wanted), low, 1), recipe.known * public]
        return known(picked(index, means[: 1 + (index < 0).any()]), low, 1)

    def over(n: Any, less: int = 0) -> Any:
        """rows / (n rows - less)."""
        if isinstance(n, EncryptedArray):
            return reciprocal((n - less / rows).within(0.9 / rows, 1.01), bits=20)
        if (n * rows < less + 0.5).any():
            raise ValueError(f"a group has too few rows for its {how}, and no array holds NaN")
        return 1 / (n - less / rows)

    if how == "histogram":
        counts = np.concatenate([*(x.ravel() for x in parts), recipe.known])
        beyond = counts[np.where(options["inner"], recipe.roles["low"], recipe.roles["n"])]
        return known(beyond[:-1] - beyond[1:], 0, rows)
    halves = recipe.halves[:, None] if how in ("cov", "corr") else recipe.halves
    n = mean("n", 1.0, 0)
    if how == "count":
        result = n * rows if isinstance(n, EncryptedArray) else parts[0][0] * 0 + n * rows
    elif "low" in recipe.roles:
        result = picked(recipe.roles["low"] - parts[0].size, parts[1:])
        if how == "quantile":
            high = picked(recipe.roles["high"] - parts[0].size, parts[1:])
            result = known(result + (high - result) * _share(recipe, n), -0.5, 0.5)
        result = result * options["gains"] + recipe.origins
    elif how == "sum":
        result = mean("x", halves) * (rows * halves) + n * (rows * recipe.origins)
    else:
        x = known(mean("x", halves) * (inverse := over(n)), -1, 1)
        if how == "mean":
            return recipe.labels.shaped(x * halves + recipe.origins)  # type: ignore[no-any-return]
        inverse = inverse if how == "corr" or not options["ddof"] else over(n, options["ddof"])

        def moment(role: str, sizes: Any, other: Any, low: int) -> Any:
            return known((mean(role, sizes, low) - x * other * n) * inverse, 2 * low, 2)

        if how in ("var", "std"):
            variance = moment("xx", halves**2, x, 0)
            result = variance * halves**2 if how == "var" else sqrt(variance, _VARIANCES) * halves
        elif how == "cov":
            result = moment("xy", halves * halves.T, x.T, -1) * (halves * halves.T)
        else:
            scale = rsqrt(moment("xx", halves**2, x, 0), _VARIANCES)
            result = known(moment("xy", halves * halves.T, x.T, -1) * scale * scale.T, -1, 1)
    return recipe.labels.shaped(result)  # type: ignore[no-any-return]


def _share(recipe: Recipe, n: Any) -> Any:
    """Of the upper order statistic. Where the two are the same, any share will do."""
    q = recipe.options["q"][:, None]
    if not isinstance(n, EncryptedArray):
        return np.round(q * (np.round(n * recipe.rows) - 1), 9) % 1
    if not np.isin(q, (0, 0.5, 1)).all():
        raise ValueError(
            "with a secret number of rows, only a median can be finished under encryption. Decrypt "
            "the quantile, or encrypt the column with complete=True and do not filter it."
        )
    return 0.5
