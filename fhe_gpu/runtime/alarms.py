"""Alarms: ciphertexts that travel with a result, and tell its owner that a value left its range.

The Chebyshev polynomial of degree 2^k stays within [-1, 1] on that interval, and explodes beyond
it. It takes k squarings beside the work that it watches, so it costs no level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..ckks import Ciphertext
from ..ckks.access import layout_of, with_layout
from ..ckks.ciphertext import joined

_MOST_APART = 32  # alarms of one array
_MOST_TERMS = 1 << 15  # so that their sum fits level 0


@dataclass(frozen=True, eq=False)
class Alarm:
    """One vector at level 0, which is the sum of ``terms`` values in [-1, 1] if all is well."""

    data: Ciphertext
    terms: int
    ranges: tuple[str, ...]  # names those that it watches

    @classmethod
    def of(cls, x: Ciphertext, squarings: int, name: str) -> Alarm:
        """With as many of the squarings as ``x`` has levels for."""
        x = x.at_level(min(squarings, x.level))
        while x.level:
            x = x * (x + x) - 1
        terms = len(x)
        while (half := len(x) // 2) > 0:
            total = x[:half] + x[half : 2 * half]
            x = total if len(x) % 2 == 0 else _with_first(total, x[2 * half :])
        return cls(x, terms, (name,))

    def plus(self, other: Alarm) -> Alarm:
        slots = max(self.data.slots, other.data.slots)
        a, b = (
            with_layout(x.data, layout_of(x.data)._replace(length=slots)) for x in (self, other)
        )
        return Alarm(
            a + b, self.terms + other.terms, tuple(dict.fromkeys(self.ranges + other.ranges))
        )


def is_ringing(peak: float, terms: int) -> bool:
    return not peak <= 1.5 * terms + 1


def _with_first(x: Ciphertext, one: Ciphertext) -> Ciphertext:
    return joined([x[:1] + one, x[1:]]) if len(x) > 1 else x + one


def merged(alarms: Sequence[Alarm], most: int = _MOST_APART) -> tuple[Alarm, ...]:
    """Each once. They are kept apart while they are few, so that none is counted twice."""
    distinct = list(dict.fromkeys(alarms))
    if len(distinct) <= most:
        return tuple(distinct)
    sums = distinct[:1]
    for alarm in distinct[1:]:
        fits = sums[-1].terms + alarm.terms <= _MOST_TERMS
        sums[-1:] = [sums[-1].plus(alarm)] if fits else [sums[-1], alarm]
    return tuple(sums)
