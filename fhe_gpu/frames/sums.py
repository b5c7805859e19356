"""Collects the sums over rows that a statistic needs, so that all are made in one step."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import node_of
from ..backend import Array
from ..compiler import graph
from ..compiler.ranges import InnerProducts
from .cells import Cells, Weight


def _key(x: Weight) -> object:
    return node_of(x) if isinstance(x, EncryptedArray) else id(x)


class Sums:
    """Each gets an index: from 0 up into the encrypted sums, and from -1 down if it is public."""

    def __init__(self, like: EncryptedArray) -> None:
        self._like, self._known = like, list[float]()
        self._operands: dict[graph.Node, int] = {}
        self._terms: dict[tuple[int, ...], int] = {}
        self._products: dict[frozenset[object], tuple[Any, ...]] = {}

    def product(self, a: Weight, b: Weight) -> Weight:
        """None stands for ones."""
        if a is None or b is None:
            return b if a is None else a
        if (key := frozenset(map(_key, (a, b)))) not in self._products:
            self._products[key] = a * b, a, b  # which keeps their ids taken
        return self._products[key][0]

    def zeroed(self, x: Cells) -> Any:
        return x.stored if x.zeroed else self.product(x.stored, x.present)

    def square(self, x: Cells, weight: Weight) -> Any:
        return self.product(self.product(self.zeroed(x), weight), self.zeroed(x))

    def of(self, a: Weight, b: Weight = None) -> int:
        """The sum of ``a * b``."""
        if not (isinstance(a, EncryptedArray) and isinstance(b, EncryptedArray)):
            a, b = self.product(a, b), None
        if not isinstance(a, EncryptedArray):
            self._known.append(float(len(self._like) if a is None else a.sum()))
            return -len(self._known)
        nodes = (node_of(x) for x in (a, b) if x is not None)
        term = tuple(sorted(self._operands.setdefault(x, len(self._operands)) for x in nodes))
        return self._terms.setdefault(term, len(self._terms))

    def finish(self) -> tuple[EncryptedArray, Array]:
        """The encrypted sums, and the public ones that follow them."""
        if not self._terms:
            self.of(self._like * 0)
        terms = tuple(self._terms)
        node = graph.make(
            "inner products", list(self._operands), (len(terms),), InnerProducts(terms)
        )
        return EncryptedArray(node), np.array(self._known[::-1], float)
