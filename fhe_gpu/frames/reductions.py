"""The encrypted part of each statistic: sums over the rows, or order statistics."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import node_of, operation
from ..arrays.notes import known
from ..backend import Array
from ..compiler import graph
from . import selection
from .cells import Cells, Weight, both, hull, weighted
from .elementwise import at_least
from .fields import TIMES, Field
from .recipe import Labels, Recipe
from .statistic import EncryptedStatistic
from .sums import Sums

_EXACT_RANGE = 1 << 10  # of whole numbers, whose order statistics are exact unasked


class Subject(NamedTuple):
    """What a statistic is taken of: each column, within each group."""

    columns: Sequence[Cells]
    groups: Sequence[Weight]
    labels: Labels
    observed: bool = False  # groups with no row are left out


class _Builder:
    def __init__(self, how: str, subject: Subject) -> None:
        self.how, self.subject, self.rows = how, subject, len(subject.columns[0].arrays[0])
        self.sums = Sums(subject.columns[0].arrays[0])
        self.roles: dict[str, Array] = {}
        if subject.observed:
            self.roles["size"] = np.array([self.sums.of(g) for g in subject.groups])

    def each(self, role: str, index: Callable[[Cells, Weight], int]) -> None:
        columns, groups = self.subject[:2]
        self.roles[role] = np.array([[index(x, g) for x in columns] for g in groups])

    def count(self) -> None:
        self.each("n", lambda x, g: self.sums.of(x.present, g))

    def finish(
        self, fields: Sequence[Field], more: Sequence[Any] = (), **options: Any
    ) -> EncryptedStatistic:
        """``more`` has the arrays that the roles "low" and "high" index."""
        (sums, public), roles = self.sums.finish(), self.roles
        roles |= {role: roles[role] + sums.size for role in ("low", "high") if role in roles}
        columns = self.subject.columns
        halves = [1.0 if x.field.kind == "category" else _half(x) for x in columns]
        recipe = Recipe(
            self.how,
            roles,
            public,
            self.rows,
            tuple(fields),
            np.array(halves),
            self.subject.labels,
            options,
        )
        return EncryptedStatistic(recipe, [sums, *map(_unjudged, more)])


def _half(x: Cells) -> float:
    return max(map(abs, hull(x.stored))) or 1.0


def _unjudged(x: EncryptedArray) -> EncryptedArray:
    """With nothing in its other slots. Only the finished statistic can be said to lack digits."""
    node = node_of(x.copy())
    note = graph.Approximation("a statistic", None, 1.0, tolerance=math.inf)
    return EncryptedArray(graph.approximation(node, node, note))


def _require_numbers(how: str, columns: Sequence[Cells]) -> None:
    refused = {"sum": ["date"], "var": TIMES, "cov": TIMES, "corr": TIMES}.get(how, ())
    for x in columns:
        if x.field.kind in ("category", *refused):
            raise TypeError(
                f"a column of the type {x.field.dtype} has no {how}. Leave it out, as "
                "numeric_only=True does."
            )


@operation("count")
def counts(
    subject: Subject, descending: bool = False, nullable: bool = False
) -> EncryptedStatistic:
    builder = _Builder("count", subject)
    builder.count()
    return builder.finish([Field.number(True, nullable)] * len(subject.columns), sort=descending)


@operation("a statistic")
def moments(how: str, subject: Subject, ddof: int = 0) -> EncryptedStatistic:
    """A sum, a mean, a variance or a deviation."""
    _require_numbers(how, subject.columns)
    builder = _Builder(how, subject)
    sums, fields = builder.sums, [x.field for x in subject.columns]
    builder.count()
    builder.each("x", lambda x, g: sums.of(sums.zeroed(x), g))
    if how in ("var", "std"):
        builder.each("xx", lambda x, g: sums.of(sums.product(sums.zeroed(x), g), sums.zeroed(x)))
    return builder.finish(fields, ddof=ddof)


@operation("a statistic")
def pairs(how: str, subject: Subject, ddof: int, least: int) -> EncryptedStatistic:
    """Covariances or correlations, each over the rows where both entries are present."""
    _require_numbers(how, subject.columns)
    builder, (kept,) = _Builder(how, subject), subject.groups
    sums, k = builder.sums, len(subject.columns)
    roles = {role: np.zeros((k, k), int) for role in ("n", "x", "xy", "xx")[: 3 + (how == "corr")]}
    for (i, x), (j, y) in itertools.product(enumerate(subject.columns), repeat=2):
        own, other = sums.product(sums.zeroed(x), kept), None if i == j else y.present
        roles["x"][i, j] = sums.of(own, other)
        if how == "corr":
            square = (own, sums.zeroed(x)) if other is None else (sums.square(x, kept), other)
            roles["xx"][i, j] = sums.of(*square)
        if i <= j:
            roles["n"][i, j] = roles["n"][j, i] = sums.of(sums.product(x.present, kept), other)
            roles["xy"][i, j] = roles["xy"][j, i] = sums.of(own, sums.zeroed(y))
    builder.roles = roles
    return builder.finish([x.field for x in subject.columns], ddof=ddof, least=least)


def _lanes(subject: Subject, sign: int) -> tuple[list[selection.Lane], list[Field], Array]:
    """With the fields and the widths that lead back from their units."""
    ends = np.array([hull(x.stored) for x in subject.columns])
    middles, widths = ends.mean(1), np.where(ends[:, 1] > ends[:, 0], np.ptp(ends, axis=1), 1)
    units = [
        known((x.stored - middle) * (sign / width), -0.5, 0.5)
        for x, middle, width in zip(subject.columns, middles, widths, strict=True)
    ]
    lanes = [
        selection.Lane(unit, both(x.present, g))
        for g in subject.groups
        for x, unit in zip(subject.columns, units, strict=True)
    ]
    fields = [
        replace(x.field, origin=x.field.origin + middle)
        for x, middle in zip(subject.columns, middles, strict=True)
    ]
    return lanes, fields, sign * widths


def _bits(subject: Subject, widths: Array, bits: int | None, default: int, spare: int) -> int:
    """Unasked, no more than tell whole numbers apart, and no fewer."""
    needed = (
        math.ceil(math.log2(width)) + spare if x.field.whole and width <= _EXACT_RANGE else default
        for x, width in zip(subject.columns, abs(widths), strict=True)
    )
    return bits or max(needed)


@operation("an extreme")
def extremes(how: str, subject: Subject, bits: int | None) -> EncryptedStatistic:
    _require_numbers(how, subject.columns)
    builder, (lanes, fields, widths) = (
        _Builder(how, subject),
        _lanes(subject, 1 - 2 * (how == "max")),
    )
    builder.count()
    builder.roles["low"] = np.arange(len(lanes)).reshape(len(subject.groups), -1)
    found = selection.minima(lanes, _bits(subject, widths, bits, 13, 4))
    return builder.finish(fields, found, gains=widths)


@operation("a quantile")
def quantiles(subject: Subject, q: Sequence[float], bits: int | None) -> EncryptedStatistic:
    """The result has a row for each group and q."""
    _require_numbers("quantile", subject.columns)
    builder, (lanes, fields, widths) = _Builder("quantile", subject), _lanes(subject, 1)
    builder.count()
    weights, public = [lane.weight for lane in lanes], None
    if not any(isinstance(weight, EncryptedArray) for weight in weights):
        public = np.array([builder.rows if w is None else w.sum() for w in weights])
    ranks = selection.Ranks(q, builder.rows, public)
    starts = ranks.searches * np.arange(len(lanes)).reshape(len(subject.groups), 1, -1)
    builder.roles = {role: index.repeat(len(q), 0) for role, index in builder.roles.items()} | {
        role: (starts + own[:, None]).reshape(-1, len(fields))
        for role, own in [("low", ranks.lower), ("high", ranks.upper)]
    }
    found = selection.bisected(lanes, ranks, _bits(subject, widths, bits, 10, 2))
    return builder.finish(fields, found, gains=widths, q=np.tile(q, len(subject.groups)))


@operation("a histogram")
def histogram(x: Cells, kept: Weight, edges: Array) -> EncryptedStatistic:
    """As in NumPy, a bin holds its left edge, and the last one also its right."""
    (low, high), edges, weight = hull(x.stored), edges - x.field.origin, both(x.present, kept)
    builder = _Builder("histogram", Subject([x], [kept], Labels()))
    builder.count()
    # Each edge gets the number of rows beyond it. Outside the interval, that is all or none.
    index = np.where(edges <= low, builder.roles["n"].item(), builder.sums.of(np.zeros(1)))
    inner, found = (low < edges) & (edges <= high), []
    inner[-1] = low <= edges[-1] < high
    if x.field.whole:
        edges = np.r_[edges[:-1], np.floor(edges[-1]) + 1]
    last = np.arange(len(edges)) == len(edges) - 1
    runs = [(inner, False)] if x.field.whole else [(inner & ~last, False), (inner & last, True)]
    for chosen, strictly in runs:
        if chosen.any():
            above = at_least(x.stored, edges[chosen, None], strictly, x.field.whole)
            found.append(weighted(above, weight).sum(1))
    builder.roles = {"n": index, "low": np.maximum(inner.cumsum() - 1, 0)}
    return builder.finish([Field.number(True, False)], found, inner=inner)
