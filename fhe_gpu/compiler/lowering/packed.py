"""An array's vectors with what is known of them, and the steps that keep every element in place.

An array is *clean* if the slots that hold no element are zero. Sums and views leave other values
there, which the next product with a plain operand clears for nothing. It is *tame* if every slot is
known to lie in [-1, 1], as between the layers of a network. Then nothing needs clearing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...backend import Array
from ..circuit import Checkpoint, Constant, Watch, Wire, is_whole
from ..graph import Composition
from ..interval import UNIT, Interval
from ..placement import Placement

SMALL_FACTOR = 2**-12  # would lose its digits to rounding

_FEW_SQUARINGS, _STEEP_SQUARINGS = 4, 6
_NARROWEST = 2**-12


@dataclass(eq=False)
class Packed:
    data: Wire
    placement: Placement
    clean: bool
    interval: Interval
    tame: bool = False

    def __post_init__(self) -> None:
        self.clean = self.clean or self.placement.is_full

    @property
    def capacity(self) -> int:
        return self.data.builder.capacity

    def having(self, data: Wire, clean: bool, interval: Interval) -> Packed:
        interval = interval.symmetric() if data.step.is_complex else interval
        return Packed(data, self.placement, clean, interval)

    def ready(self) -> Wire:
        """For a step that uses levels. A bootstrap here serves every later use as well."""
        data, checkpoint = self.data, Checkpoint(self.interval, self.placement, not self.clean)
        checkpoint = Checkpoint(UNIT) if self.tame else checkpoint
        is_latest = data.index == len(data.builder.steps) - 1
        if not (is_latest and data.step.op == "checkpoint" and data.step.detail == checkpoint):
            self.data = data.then("checkpoint", checkpoint)
        return self.data

    def watch(self, name: str, low: Array, high: Array) -> None:
        """Sets an alarm for elements that leave their interval by a few hundredths of it."""
        if self.placement.broadcast_axes:
            low, high = np.min(low), np.max(high)
        half = np.maximum((high - low) / 2, _NARROWEST)
        constants = (
            Constant(self.placement, np.asarray(c)) for c in (1 / half, -(low + high) / 2 / half)
        )
        self.data.then("watch", Watch(name, _FEW_SQUARINGS, *constants))

    def constant(self, values: Array) -> object:
        """As a plain operand that is zero elsewhere."""
        is_scalar = np.size(values) == 1 and self.placement.is_full
        return values if is_scalar else Constant(self.placement, np.asarray(values))

    def plus_plain(self, values: Array) -> Packed:
        data = self.data + (self.constant(values) if np.any(values) else np.ravel(values)[0])
        return self.having(data, self.clean, self.interval.plus(Interval.of(values)))

    def times_plain(self, values: Array) -> Packed:
        interval = self.interval.times(Interval.of(values))
        if not np.ndim(values) and is_whole(number := np.asarray(values).item()):
            return self.having(self.data * number, self.clean, interval)
        operand = values if self.clean and not np.ndim(values) else self.constant(values)
        return self.having(self.ready() * operand, True, interval)

    def times_precisely(self, factor: float) -> Packed:
        """A small factor is applied as two."""
        if factor < SMALL_FACTOR:
            factor = math.sqrt(factor)
            self = self.times_plain(factor)
        return self.times_plain(factor)

    def cleaned(self) -> Packed:
        if self.clean:
            return self
        return self.having(self.ready() * self.constant(1.0), True, self.interval)

    def composed(self, composition: Composition) -> Packed:
        what, (first, *rest), result, steep, claim, clean, more, merges, real = composition
        builder, (offset, factor) = self.data.builder, first.mapparms()
        builder.steep = builder.steep or (what if steep else "")
        stays_tame = self.tame and (offset, factor) == (0, 1) and result.radius <= 1
        x = self if stays_tame else self.times_plain(factor).cleaned().plus_plain(offset)
        first = type(first)(first.coef)
        if claim and first.degree() > 1:
            # Beyond the interval, the alarm grows at least as fast as the polynomial's error.
            squarings = _STEEP_SQUARINGS if steep else (first.degree() - 1).bit_length() + more
            x.ready().then("watch", Watch(claim, squarings))
        data = x.data if claim and first.degree() > 1 else x.ready()
        for i, poly in enumerate([first, *rest]):
            data = data.then("checkpoint", Checkpoint(UNIT)) if i else data
            # A sign that merges must end in its polynomial. Its factor is small where it is steep.
            if real and (i == 0 or (i == len(rest) and not merges)):
                half = data.polynomial(poly / 2)
                data = half + half.then("conjugate")
            else:
                data = data.polynomial(poly)
        if stays_tame:
            clean = clean and self.clean and not rest
            if clean and not self.placement.is_full and abs(at_zero := first(0).item()) > 0:
                data = data + -at_zero + self.constant(at_zero)
            return Packed(data, self.placement, clean, result, tame=True)
        # A composition is steep at zero, where it turns the padding's noise into anything.
        if rest or self.placement.is_full or not (at_zero := first(0).item()):
            return self.having(data, not rest, result)
        return self.having(data + -at_zero + self.constant(at_zero), True, result)
