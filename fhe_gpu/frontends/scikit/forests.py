"""Trees under encryption, by path costs.

All comparisons are made at once. A leaf then counts the wrong turns on its path, and is the one
that is reached where that is zero, as in Tai, Ma, Zhao and Chow, "Privacy-Preserving Decision Trees
Evaluation via Linear Functions" (2017). So the depth of a tree costs only its logarithm in levels.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from ...arrays import EncryptedArray
from ...arrays.array import node_of
from ...arrays.notes import known
from ...arrays.ordering import finest_gap, signs
from ...backend import Array
from ...compiler import graph
from ...compiler.contraction import Contraction, Weight, grid
from ...compiler.interval import Interval
from . import thresholds
from .signals import Signal
from .trees import Ensemble, Tree

_ERROR_BITS, _ERROR_BITS_OF_VOTES = 16, 20  # of a comparison
_TILT = 2.0**-15  # between neighbouring classes, above that error
_SLOTS_AT_ONCE = 1 << 20  # which bounds the memory of a polynomial's powers


class TooFine(ValueError):
    """The noise hides a gap that is needed."""


class _Paths(NamedTuple):
    """Leaves from left to right. Comparison i parts leaves i and i + 1, which keeps a leaf near its
    ancestors, and so the diagonals few.
    """

    nodes: list[int]
    leaves: list[int]
    turns: list[list[tuple[int, int]]]  # to each leaf: a node, and 1 to the right or -1 to the left

    @classmethod
    def of(cls, tree: Tree) -> _Paths:
        paths, pending = cls([], [], []), [(0, list[tuple[int, int]](), -1)]
        while pending:
            node, turns, parent = pending.pop()
            paths.nodes.extend([parent] if parent >= 0 else [])
            if tree.left[node] < 0:
                paths.leaves.append(node)
                paths.turns.append(turns)
            elif np.isinf(tree.boundary[node]):  # only missing values go right
                pending.append((tree.left[node], turns, -1))
            else:
                pending.append((tree.right[node], [*turns, (node, 1)], node))
                pending.append((tree.left[node], [*turns, (node, -1)], -1))
        return paths


def is_zero(wrong: Any, most: int) -> Any:
    """1 where a count is 0, and 0 where it is up to ``most``. It comes scaled into [-1, 1].

    The product of 1 - count / k stays within [-1, 1], and its slope is small at every count.
    """

    def product(u: Array) -> Array:
        return np.prod(1 - (u[:, None] + 1) * most / 2 / np.arange(1, most + 1), 1)

    composition = graph.Composition(
        "a tree", [Chebyshev.interpolate(product, most)], Interval(-1, 1)
    )
    return EncryptedArray(graph.composed(node_of(known(wrong, -1, 1)), composition))


def evaluated(
    ensemble: Ensemble,
    x: Signal,
    scales: Sequence[thresholds.Scale],
    bits: int,
    pack: int,
    watched: bool,
) -> Signal:
    """The sum of the trees and the base. ``watched`` is for features that may leave their scale."""
    clear, terms = ensemble.raw(x.clear), []
    base = np.zeros(clear.shape[1]) + ensemble.base
    error_bits = _ERROR_BITS_OF_VOTES if ensemble.votes else _ERROR_BITS
    if ensemble.votes:  # they often tie, and the first class must then have the largest chance
        base -= _TILT * (np.arange(len(base)) - (len(base) - 1) / 2)
    for group in _groups(ensemble.trees, max(_SLOTS_AT_ONCE // pack, 1)):
        # Leaves count from their tree's mean, which shrinks the errors of their indicators.
        values = [tree.values[paths.leaves] for tree, paths in group]
        base += sum(own.mean(0) for own in values)
        if any(paths.nodes for _, paths in group):
            distances, gap_bits = _distances(group, x, scales, bits)
            unit = distances.unit(0.0, 1.0, "a tree's features" * watched)
            reached = _reached(group, signs("a tree", unit, gap_bits, error_bits, -1))
            terms.append((reached, np.vstack([own - own.mean(0) for own in values])))
    return Signal(terms or x.times(np.zeros((x.width, len(base)))).terms, base, clear, x.margin)


Group = Sequence[tuple[Tree, _Paths]]


def _groups(trees: Sequence[Tree], most: int) -> Iterator[Group]:
    group, size = list[tuple[Tree, _Paths]](), 0
    for tree in trees:
        paths = _Paths.of(tree)
        if group and size + len(paths.leaves) > most:
            yield group
            group, size = [], 0
        group.append((tree, paths))
        size += len(paths.leaves)
    yield group


def _distances(
    group: Group, x: Signal, scales: Sequence[thresholds.Scale], bits: int
) -> tuple[Signal, float]:
    """From each node's step, within [-1, 1], and the bits of the finest gap.

    Each tree has a spare place after its last.
    """

    def listed(field: str, spare: float) -> Array:
        return np.hstack([[*getattr(tree, field)[paths.nodes], spare] for tree, paths in group])

    features, stated, boundaries = (
        listed("feature", -1),
        listed("threshold", 0),
        listed("boundary", 0),
    )
    matrix, shifts, gap_bits = np.zeros((x.width, len(features))), np.ones(len(features)) / 2, 2.0
    for feature in np.unique(features[features >= 0]).astype(int):
        own, scale = features == feature, scales[feature]
        steps, gaps = thresholds.steps(scale, stated[own], boundaries[own], bits)
        radii = np.maximum(abs(scale.high - steps), abs(steps - scale.low))
        matrix[feature, own], shifts[own] = 1 / radii, -steps / radii
        gap_bits = max(gap_bits, math.ceil(2 * math.log2(np.max(radii / gaps)) - 0.1) / 2)
    if gap_bits > finest_gap():
        raise TooFine(
            f"a comparison needs {gap_bits:g} bits, but the noise leaves {finest_gap():g}. Ask for "
            "fewer bits, or give wide columns of whole numbers as floating point."
        )
    return x._replace(clear=x.clear[:0]).times(matrix, shifts), gap_bits


def _reached(group: Group, sides: Any) -> Any:
    """1 at the leaf of each tree that is reached."""
    count, depth = sides.shape[1], max(len(turns) for _, paths in group for turns in paths.turns)
    places, directions, first = np.zeros((count, depth), int), np.zeros((count, depth)), 0
    for _, paths in group:
        place = {node: first + i for i, node in enumerate(paths.nodes)}
        for leaf, turns in enumerate(paths.turns, first):
            places[leaf, : len(turns)] = [place[node] for node, _ in turns]
            directions[leaf, : len(turns)] = [direction for _, direction in turns]
        first += len(paths.leaves)
    # A turn is wrong by (1 - direction * side) / 2.
    row, leaves, turns = grid((1, count, depth))
    weight, valid = Weight(-directions / depth, (leaves, turns)), directions[None] != 0
    costs = Contraction(
        sides.shape, sides.shape, (depth,), (row, places[None]), (valid,), (weight,)
    )
    wrong = EncryptedArray(graph.linear(node_of(sides), costs))
    return is_zero(wrong + (abs(directions).sum(1) / depth - 1), depth)
