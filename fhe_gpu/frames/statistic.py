"""The result of reducing a table's rows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import EncryptedArray
from ..backend import Array
from ..tables import Table, printable
from . import finishing, hidden_finishing
from .labelled import Labelled
from .recipe import Labels, Recipe


def _on_arrays(function: Callable[[Any, Any], Any], swapped: bool = False) -> Any:
    def method(self: EncryptedStatistic, other: Any) -> Any:
        if isinstance(other, EncryptedStatistic):
            pairs = zip(self._recipe.labels[:2], other._recipe.labels[:2], strict=True)
            if not all(a is None or b is None or a.equals(b) for a, b in pairs):
                raise ValueError("the statistics have different labels. Select the same columns.")
            other = other.to_array()
        elif isinstance(other, Labelled):
            return NotImplemented
        return function(other, self.to_array()) if swapped else function(self.to_array(), other)

    return method


class EncryptedStatistic(Labelled):
    """What a table, a column or their groups reduce to. It decrypts to pandas' result.

    It holds counts and sums, which ``secret.decrypt`` divides in the clear, so whoever decrypts it
    learns those too. In arithmetic it is ``to_array()``.
    """

    _tag = "statistic"
    __array_ufunc__ = None

    def __init__(self, recipe: Recipe, parts: Sequence[Any]) -> None:
        self._recipe, self._parts = recipe, list(parts)

    def to_array(self) -> EncryptedArray:
        """The result alone, finished under encryption. Times count in days from 1970.

        Roots, and quotients by a secret count, take many levels. It has a row for every group,
        and decryption warns if one was too small for a quotient.
        """
        return hidden_finishing.finished(self._recipe, self._parts)

    __add__, __radd__ = _on_arrays(operator.add), _on_arrays(operator.add, True)
    __sub__, __rsub__ = _on_arrays(operator.sub), _on_arrays(operator.sub, True)
    __mul__, __rmul__ = _on_arrays(operator.mul), _on_arrays(operator.mul, True)
    __truediv__, __rtruediv__ = _on_arrays(operator.truediv), _on_arrays(operator.truediv, True)

    def _children(self) -> list[Any]:
        return self._parts

    def _public(self) -> Any:
        return self._recipe

    @classmethod
    def _assembled(cls, public: Any, arrays: Sequence[Any]) -> Any:
        recipe = Recipe(*public)
        return cls(recipe._replace(labels=Labels(*recipe.labels)), arrays)

    def _decrypted(self, values: Sequence[Array]) -> Any:
        if self._recipe.how == "label":
            classes = np.array(self._recipe.options["classes"], self._recipe.options["dtype"])
            return classes[values[0].argmax(-1)]
        errors = [
            np.broadcast_to(np.array(getattr(part, "error", None), float), x.shape).ravel()
            for part, x in zip(self._parts, values, strict=True)
        ]
        numbers = np.concatenate([x.ravel() for x in values])
        return finishing.finished(self._recipe, numbers, np.concatenate(errors))

    def _overview(self) -> Table:
        labels, facts = self._recipe.labels, [str(self._recipe.how)]
        facts += [] if labels.name is None else [f"name={labels.name!r}"]
        for title, own in zip(("rows", "columns"), labels, strict=False):
            facts += [] if own is None else [f"{title}={list(own)!r:.200}"]
        return Table(printable(f"EncryptedStatistic({', '.join(facts)})"))


def recipe_of(statistic: EncryptedStatistic) -> Recipe:
    return statistic._recipe


def class_labels(indicators: Any, classes: Array) -> EncryptedStatistic:
    """Of rows that have 1 for their class, and 0 for the others."""
    options = {"classes": classes.tolist(), "dtype": classes.dtype.str}
    nothing = np.zeros(0)
    recipe = Recipe("label", {}, nothing, 0, (), nothing, Labels(), options)
    return EncryptedStatistic(recipe, [indicators])
