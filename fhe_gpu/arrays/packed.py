"""An array's vectors with what is known of them, and the steps that keep every element in place.

An array is *clean* if the slots that hold no element are zero. Sums and views leave other values
there, which the next product with a plain operand clears for nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..backend import Array
from ..circuits.polynomial import levels_of
from ..errors import DepthError
from .interval import Interval
from .machine import Machine, Vectors
from .placement import Placement

_LOOSEST = 2**10  # an interval that has grown by more would cost a bootstrap half its precision
_SMALL_FACTOR = 2**-12


@dataclass(eq=False)
class Packed:
    machine: Machine
    data: Vectors
    placement: Placement
    clean: bool
    interval: Interval
    _refreshed: Packed | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.clean = self.clean or self.placement.is_full

    @property
    def is_complex(self) -> bool:
        return bool(self.data.dtype.kind == "c")

    def having(self, data: Vectors, clean: bool, interval: Interval) -> Packed:
        interval = interval.symmetric() if data.dtype.kind == "c" else interval
        return Packed(self.machine, data, self.placement, clean, interval)

    def ready(self, levels: int) -> Packed:
        """Bootstrapped if need be, so that a level is left for the next bootstrap's own use."""
        if not self.machine.bootstraps or self.data.level > levels:
            return self
        if self._refreshed is None:
            (self._refreshed,) = refreshed([self])
        self.machine.require_levels(
            "an operation and the next bootstrap", levels + 1, self._refreshed.data.level
        )
        return self._refreshed

    def in_every_place(self, value: complex) -> object:
        """As a plain operand that is zero elsewhere."""
        if self.placement.is_full:
            return value
        key = self.placement, value, isinstance(value, complex)
        return self.machine.constant(key, lambda: self.placement.scattered(value))

    def plus_plain(self, values: Array) -> Packed:
        operand = (
            self.placement.scattered(values) if np.ndim(values) else self.in_every_place(values)
        )
        return self.having(self.data + operand, self.clean, self.interval.plus(Interval.of(values)))

    def times_plain(self, values: Array) -> Packed:
        interval = self.interval.times(Interval.of(values))
        if not np.ndim(values) and (round(values.real), round(values.imag)) == (
            values.real,
            values.imag,
        ):
            return self.having(self.data * values, self.clean, interval)
        if np.ndim(values):
            return self.having(
                self.ready(1).data * self.placement.scattered(values), True, interval
            )
        x = self.ready(1)
        return self.having(
            x.data * (values if x.clean else x.in_every_place(values)), True, interval
        )

    def times_precisely(self, factor: float) -> Packed:
        """A small factor would lose its digits to rounding, so it is applied as two."""
        if factor < _SMALL_FACTOR:
            factor = math.sqrt(factor)
            self = self.times_plain(factor)
        return self.times_plain(factor)

    def cleaned(self) -> Packed:
        if self.clean:
            return self
        x = self.ready(1)
        return x if x.clean else x.having(x.data * x.in_every_place(1.0), True, x.interval)

    def composed(
        self, what: str, polynomials: Sequence[Polynomial | Chebyshev], result: Interval
    ) -> Packed:
        """Each in turn. The first maps its domain to [-1, 1], and the rest must stay in there."""
        machine, first = self.machine, polynomials[0]
        offset, factor = first.mapparms()
        polynomials = [type(first)(first.coef), *polynomials[1:]]
        mapping = int(not self.clean or factor != round(factor))
        if not machine.bootstraps:
            machine.require_levels(
                what, mapping + sum(map(levels_of, polynomials)), self.data.level
            )
        x = self.times_plain(factor).cleaned()
        data = (
            (x.plus_plain(offset) if offset else x)
            .ready(levels_of(polynomials[0]) - (len(polynomials) > 1))
            .data
        )
        for i, poly in enumerate(polynomials, 1):
            data = machine.polyval(
                poly,
                with_levels(
                    machine, data, levels_of(poly) + (i == len(polynomials)) * machine.bootstraps
                ),
            )
        # A composition is steep at zero, where it turns the padding's noise into anything.
        if len(polynomials) > 1 or self.placement.is_full:
            return self.having(data, False, result)
        at_zero = polynomials[0](0).item()
        return self.having(data - at_zero + self.in_every_place(at_zero), True, result)


def with_levels(machine: Machine, x: Vectors, levels: int) -> Vectors:
    """For vectors whose every slot is within [-1, 1]."""
    return machine.bootstrap(x) if machine.bootstraps and x.level < levels else x


def refreshed(arrays: Sequence[Packed]) -> list[Packed]:
    """In one call, in which real vectors pair up. All have the same slots."""
    machine = arrays[0].machine
    for x in arrays:
        if x.interval.radius > _LOOSEST * x.interval.stated:
            raise DepthError(
                "the array needs a bootstrap, but its values are only known to lie in "
                f"[{x.interval.low:.6g}, {x.interval.high:.6g}]. State their interval with "
                "x.within(low, high)."
            )
        machine.expect("a bootstrap", x.data, x.placement.places, x.interval)
    bound = math.ceil(max(1.0, *(x.interval.radius for x in arrays)))
    if all(x.clean for x in arrays):
        fresh = machine.bootstrap(machine.concatenate([x.data for x in arrays]), bound)
    else:  # one level both clears the other slots and divides
        batches = [x.data * x.in_every_place(1 / bound) for x in arrays]
        fresh = machine.bootstrap(machine.concatenate(batches)) * bound
    ends = np.cumsum([0, *(x.placement.vectors for x in arrays)])
    return [
        replace(x, data=fresh[a:b], clean=True)
        for x, a, b in zip(arrays, ends, ends[1:], strict=False)
    ]
