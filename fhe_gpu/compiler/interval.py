"""What is publicly known of an array's values."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..backend import Array


class Interval(NamedTuple):
    """For complex values it is symmetric, and bounds their magnitude."""

    low: float = -math.inf
    high: float = math.inf
    stated: float = 1.0  # the largest radius that the user gave for anything that it came from

    @classmethod
    def of(cls, values: Array) -> Interval:
        if np.iscomplexobj(values):
            return cls.of(np.abs(values)).symmetric()
        return cls(float(np.min(values)), float(np.max(values)))

    @property
    def radius(self) -> float:
        return max(-self.low, self.high)

    def described(self) -> list[float | None]:
        """For JSON, which has no infinity."""
        return [end if math.isfinite(end) else None for end in self]

    def symmetric(self) -> Interval:
        return self.between(-self.radius, self.radius)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.radius)

    def between(self, low: float, high: float) -> Interval:
        return Interval(low, high, self.stated)

    def plus(self, other: Interval) -> Interval:
        return Interval(
            self.low + other.low, self.high + other.high, max(self.stated, other.stated)
        )

    def times(self, other: Interval) -> Interval:
        corners = [a * b if a and b else 0.0 for a in self[:2] for b in other[:2]]
        return Interval(min(corners), max(corners), max(self.stated, other.stated))

    def scaled(self, factor: float) -> Interval:
        return self.times(Interval(factor, factor))

    def squared(self) -> Interval:
        nearest = max(self.low, -self.high, 0)
        return self.between(nearest * nearest, self.radius * self.radius)

    def union(self, other: Interval) -> Interval:
        return Interval(
            min(self.low, other.low), max(self.high, other.high), max(self.stated, other.stated)
        )


UNIT = Interval(-1.0, 1.0)
