"""Linear work that NumPy or pandas does element by element, as in ``np.mean([a, b], axis=0)``.

They do not hand a list's arrays over, but ask each for its elements. These only note their sums and
multiples, and whatever is made of them becomes an encrypted array again with one product.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from ..backend import Array
from ..ckks.container import Deferred

MOST_ELEMENTS = 1 << 16

_MOST_WEIGHTS = 1 << 26


class Element(Deferred):
    """A constant, plus multiples of elements of encrypted arrays."""

    __array_ufunc__ = None

    def __init__(
        self,
        sources: Mapping[int, Any],
        terms: Mapping[tuple[int, int], complex],
        constant: complex = 0,
    ):
        self._sources, self._terms, self._constant = sources, terms, constant

    def __add__(self, other: Any) -> Element:
        if isinstance(other, numbers.Complex):
            return Element(self._sources, self._terms, self._constant + cast(complex, other))
        if not isinstance(other, Element):
            return NotImplemented
        terms = {**self._terms, **{k: w + self._terms.get(k, 0) for k, w in other._terms.items()}}
        return Element({**self._sources, **other._sources}, terms, self._constant + other._constant)

    def __mul__(self, other: Any) -> Element:
        if not isinstance(other, numbers.Complex):
            _refuse()
        terms = {place: weight * other for place, weight in self._terms.items()}
        return Element(self._sources, terms, self._constant * other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Element:
        return self * -1

    def __sub__(self, other: Any) -> Element:
        return self + -other  # type: ignore[no-any-return]

    def __rsub__(self, other: Any) -> Element:
        return -self + other  # type: ignore[no-any-return]

    def __truediv__(self, other: Any) -> Element:
        return self * cast(complex, 1 / other)

    def _refused(self, *_: object) -> Any:
        _refuse()

    __bool__ = __float__ = __complex__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = _refused
    __ne__ = __abs__ = __pow__ = __rtruediv__ = _refused
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return "<encrypted>"

    @staticmethod
    def _gathered(entries: Array) -> Any:
        elements = [x if isinstance(x, Element) else Element({}, {}, x) for x in entries.flat]
        total: Any = np.reshape([x._constant for x in elements], entries.shape)
        for key, source in {k: v for x in elements for k, v in x._sources.items()}.items():
            rows = [{i: w for (k, i), w in x._terms.items() if k == key} for x in elements]
            if all(len(row) == 1 for row in rows):
                places, weights = zip(*(row.popitem() for row in rows), strict=True)
                part = (
                    source if places == tuple(range(source.size)) else source.ravel()[list(places)]
                )
                same = len(set(weights)) == 1
                total = (
                    part.reshape(entries.shape)
                    * (weights[0] if same else np.reshape(weights, entries.shape))
                    + total
                )
                continue
            if len(rows) * source.size > _MOST_WEIGHTS:
                _refuse()
            matrix = np.array([[row.get(i, 0) for i in range(source.size)] for row in rows])
            total = (matrix @ source.ravel()).reshape(entries.shape) + total
        return total


def elements_of(x: Any) -> Array:
    if x.size > MOST_ELEMENTS:
        _refuse()
    sources, elements = {id(x): x}, np.empty(x.size, object)
    elements[:] = [Element(sources, {(id(x), i): 1}) for i in range(x.size)]
    return elements.reshape(x.shape)


def _refuse() -> Any:
    raise TypeError(
        "encrypted values are not an array. Read them with secret.decrypt(x), or join several with "
        "np.stack and compute on that."
    )
