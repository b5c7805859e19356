"""What functions say of their operands and results: intervals, and how well they approximate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..backend import Array
from ..checks import integer
from ..compiler import graph
from ..compiler.graph import Approximation
from ..compiler.ranges import Range
from .array import EncryptedArray

Ends = tuple[Any, Any] | None

BITS = 16

_DEFAULT_BITS = 10  # the fewest that a function has unasked


def on_interval(
    what: str, x: EncryptedArray, interval: Ends, bits: int, watch: bool = False
) -> EncryptedArray:
    """Checks the arguments that every function takes, and gives ``x`` a finite interval.

    ``watch`` is for a function that starts with no polynomial, which would set the alarm.
    """
    if not isinstance(x, EncryptedArray):
        raise TypeError(f"{what} takes an array from fhe.array, not {type(x).__name__}")
    if x.dtype.kind == "c":
        raise TypeError(f"{what} takes real values. Use x.real.")
    if not 1 <= integer("bits", bits) <= 40:
        raise ValueError(f"bits must be from 1 to 40, not {bits}")
    stated = x._node.range if interval is None else Range.checked(interval, x.shape)
    if not stated.hull.is_finite:
        raise ValueError(
            f"{what} is approximated on an interval, and none is known for these values. "
            "State one with x.within(low, high)."
        )
    if stated.hull.low == stated.hull.high:
        stated = replace(stated, high=stated.hull.high + (abs(stated.hull.high) or 1) / 2)
    return EncryptedArray(graph.within(x._node, stated, what, watch))


def known(x: EncryptedArray, low: Array, high: Array, grid: float = 0.0) -> EncryptedArray:
    """Like ``within``, for an interval that follows from the mathematics."""
    return EncryptedArray(graph.within(x._node, Range.between(low, high, grid=grid)))


def watched(x: EncryptedArray, low: float, high: float, origin: EncryptedArray) -> None:
    """Sets an alarm on ``x``, if the range of its ``origin`` rests on someone's word."""
    if claim := origin._node.range.claim:
        x._value = graph.make("watch", [x._node], x.shape, graph.Stated(Range(low, high), claim))


def standing_for(
    what: str,
    function: Callable[[Array], Array] | None,
    x: EncryptedArray,
    result: EncryptedArray,
    bits: int,
    **facts: Any,
) -> EncryptedArray:
    """``result`` approximates ``function(x)``. The facts are fields of ``Approximation``."""
    tolerance = 2.0 ** (3 - bits) if bits < _DEFAULT_BITS + 2 * ("limit" not in facts) else 0.0
    note = Approximation(what, function, tolerance=tolerance, **facts)
    return EncryptedArray(graph.approximation(result._node, x._node, note))


def ends_of(x: Any) -> tuple[Array, Array]:
    return (
        (x._node.range.low, x._node.range.high)
        if isinstance(x, EncryptedArray)
        else (np.asarray(x),) * 2
    )
