"""How ciphertexts hold an array: as an input or an output of a circuit, or between operations."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..params import Parameters
from . import graph
from .accuracy import Error
from .interval import Interval
from .placement import Placement
from .ranges import Range
from .scaling import Scale

_DOUBLES = 2.0**-50  # of the values, for encoding and decoding them


class Port(NamedTuple):
    """``range`` is of the values, and ``typical`` and ``error`` are of what is stored."""

    placement: Placement
    is_complex: bool
    clean: bool
    range: Range = Range()
    scale: Scale = Scale()
    typical: float = np.inf
    error: Error | None = None
    # Under a joint key, bounds on the noise and on the size of any slot; see flooding.py.
    noise: float = np.inf
    reach: float = np.inf

    @classmethod
    def fresh(
        cls, placement: Placement, is_complex: bool, known: Range, params: Parameters | None
    ) -> Port:
        """Of values that are to be encrypted."""
        error = Error.fresh(params, placement.slots) if params else None
        port = cls(placement, is_complex, True, known, Scale.of(known), error=error)
        return port.encrypted(params) if params else port

    def encrypted(self, params: Parameters) -> Port:
        """With the noise of a fresh ciphertext, which is only followed for several parties."""
        return self._replace(noise=1.0) if params.parties > 1 else self

    def reading(self, known: Range, scale: Scale, typical: float, error: Error | None) -> Port:
        return self._replace(range=known, scale=scale, typical=typical, error=error)

    @property
    def interval(self) -> Interval:
        """Of what is stored."""
        return self.scale.stored_range(self.range).hull

    @property
    def key(self) -> Hashable:
        return *self[:3], self.range.key, self.scale.key, *self[5:]

    def stored_input(self) -> graph.Node:
        known = self.scale.stored_range(self.range)
        known = replace(known, typical=min(self.typical, known.hull.radius))
        return graph.input_of(self.placement.shape, self.is_complex, known)

    @property
    def absolute_error(self) -> Array:
        """Of the values, without the part that is relative to each."""
        assert self.error
        factor, offset = self.scale
        return self.error.absolute(self.placement.size) * factor + _DOUBLES * abs(offset)

    @property
    def value_error(self) -> Array:
        if self.error is None:
            return None
        relative = self.error.relative
        return self.absolute_error + (relative and relative * self.range.radii)

    @property
    def is_exact(self) -> bool:
        """Whether rounding to its grid gives the true values."""
        return self.error is not None and bool(np.max(self.value_error) < self.range.grid / 2)
