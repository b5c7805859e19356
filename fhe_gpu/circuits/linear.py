"""A plain matrix times encrypted vectors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..backend import Array, Backend
from ..checks import integer
from ..ckks import Ciphertext, Context
from ..ckks.access import evaluator_of, layout_of, owner_of, words_at
from ..ckks.layout import Layout, slots_for
from ..ckks.values import as_array
from ..params.access import checked_level, top_level
from ..params.parameters import LARGEST_VALUE
from ..rns.ring import PLANS, planned
from .bsgs import BsgsPlan, EncodedDiagonals, encode_diagonals, key_routes, multiply_words
from .diagonals import Diagonals, shortest_period, summed
from .operands import needing_keys_of, ring_ciphertext


class LinearTransform:
    """``transform(x)`` is ``matrix @ x`` for each vector of ``x``. It costs one level.

    It is a circuit: with ``ctx.keygen(transform)`` it has the keys that make it fastest. Other
    keys serve too, if its steps can be composed from them. It takes the ciphertexts of any context
    with the same parameters, device and engines, and encodes its matrix once for them all.

    Args:
        matrix: of shape (m, n), real or complex, with m and n at most ``ctx.slots``. Diagonals
            that are all zero cost nothing.
        level: the highest level that it works at, which sets the size of its keys. A ciphertext
            above it is first brought down. By default there is no such limit.
    """

    def __init__(self, ctx: Context, matrix: object, *, level: int | None = None) -> None:
        array = _checked(ctx, matrix)
        if array.ndim != 2:
            raise ValueError(f"the matrix must have two dimensions, not the shape {array.shape}")
        self._set_up(ctx, array.shape, array.dtype.kind == "c", level)
        rows, columns = array.shape
        slots, padded = max(self._slots), np.pad(array, ((0, 0), (0, self._slots[1] - columns)))
        # Hidden slots of the result repeat real ones, as those of a fresh ciphertext do. A wide
        # matrix has only as many diagonals as rows, and its partial sums are added afterwards.
        places = np.arange(slots)
        row = places % self._slots[0] % rows
        diagonals = (
            (d, padded[row, (places + d) % self._slots[1]]) for d in range(min(self._slots))
        )
        self._adopt(summed(diagonals, slots))

    @classmethod
    def from_diagonals(
        cls, ctx: Context, diagonals: Mapping[int, object], *, level: int | None = None
    ) -> LinearTransform:
        """The sum of ``values * np.roll(x, -d)`` over the items ``d: values`` of ``diagonals``."""
        if not isinstance(diagonals, Mapping):
            raise TypeError(
                f"diagonals must be a dict of offsets and values, not {type(diagonals).__name__}"
            )
        arrays = {integer("an offset", d): _checked(ctx, values) for d, values in diagonals.items()}
        shapes = sorted({array.shape for array in arrays.values()})
        if len(shapes) != 1 or len(shapes[0]) != 1:
            raise ValueError(
                f"diagonals must be one or more vectors of equal length, not of shapes {shapes}"
            )
        self = object.__new__(cls)
        self._set_up(ctx, shapes[0] * 2, any(x.dtype.kind == "c" for x in arrays.values()), level)
        self._adopt(summed(_padded(arrays, *shapes[0]), self._slots[0]))
        return self

    def _set_up(
        self, ctx: Context, shape: tuple[int, int], is_complex: bool, level: int | None
    ) -> None:
        self._evaluator, self._shape, self._is_complex = evaluator_of(ctx), shape, is_complex
        self._level = top_level(ctx.params) if level is None else checked_level(ctx.params, level)
        self._evaluator.require_levels("a linear transform", 1, self._level)
        self._slots = slots_for(shape[0]), slots_for(shape[1])
        doublings = range(self._slots[0].bit_length() - 1, self._slots[1].bit_length() - 1)
        self._folds = [1 << bits for bits in doublings]

    def _adopt(self, matrix: Diagonals) -> None:
        self._diagonals = shortest_period(matrix)
        self._plan = BsgsPlan.cheapest(matrix, hoisted=True)

    @planned
    def _encoded(self, level: int) -> EncodedDiagonals:
        ring, progress = self._evaluator.device_ring, self._evaluator.progress
        slots = max(self._slots)
        return encode_diagonals(ring, level, self._diagonals, slots, self._plan, progress=progress)

    def __getstate__(self) -> dict[str, object]:
        return {name: x for name, x in vars(self).items() if not name.startswith(PLANS)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if product := vars(self).pop("_product", None):  # in a pickle of release 0.1
            self._adopt(vars(product)["_matrix"])

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def rotation_steps(self) -> dict[int, int]:
        """The keys that it needs: each step, with its level."""
        folds = dict.fromkeys(self._folds, self._level - 1)
        return folds | dict.fromkeys(self._plan.steps(hoisted=True), self._level)

    def __call__(self, x: Ciphertext) -> Ciphertext:
        """
        Raises:
            DepthError: ``x`` has no level left.
            MissingKeyError: the context's keys cannot make the steps.
            ValueError: the length of ``x`` is not the number of columns.
        """
        x = ring_ciphertext(self._evaluator, x, "the transform")
        evaluator, (rows, columns) = owner_of(x), self._shape
        if x.shape[-1] != columns:
            raise ValueError(
                f"a matrix of shape {self._shape} takes vectors of length {columns}, "
                f"not {x.shape[-1]}"
            )
        evaluator.require_levels("a linear transform", 1, x.level)
        level = min(x.level, self._level)
        with needing_keys_of("transform"):
            key_routes(evaluator, self._plan, max(self._slots), level)
            folds = [evaluator.keys.route(step, self._slots[1], level - 1) for step in self._folds]
        words = multiply_words(evaluator, self._encoded(level), words_at(x, level))
        for route in folds:
            words = evaluator.add(level - 1, words, evaluator.permute(level - 1, words, route))
        layout = Layout(layout_of(x).batch, rows, layout_of(x).is_complex or self._is_complex)
        return Ciphertext(evaluator, words, level - 1, layout)

    def __repr__(self) -> str:
        return f"LinearTransform(shape={self._shape}, keys={len(self.rotation_steps)})"


def _checked(ctx: Context, values: object) -> Array:
    params = evaluator_of(ctx).params
    array, peak = as_array(Backend(params.log_n, ()), values)
    peak.require_at_most(LARGEST_VALUE, params.depth)
    if max(array.shape) > params.slots:
        raise ValueError(
            f"the shape {array.shape} does not fit the {params.slots} slots of a ciphertext. "
            "Use Parameters with a larger log_n."
        )
    return array


def _padded(diagonals: Diagonals, length: int) -> Iterator[tuple[int, Array]]:
    """Diagonals that wrap at ``length`` as ones that wrap at the power of two above."""
    places = np.arange(slots_for(length))
    row = places % length
    for d, values in diagonals.items():
        offsets = ((row + d % length) % length - places) % len(places)
        for offset in np.unique(offsets).tolist():
            yield offset, np.where(offsets == offset, values[row], 0)
