"""The interval of each operation's result, by the worst case."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..backend import Array
from .interval import UNIT, Interval

if TYPE_CHECKING:
    from .graph import Node

_KEEPING = "rearrange", "reshape", "copy", "conjugate", "real", "approximation", "sort", "expect"


def interval_of(node: Node, operands: Sequence[Interval]) -> Interval:
    interval = _of_parts(node, operands)
    return interval.symmetric() if node.is_complex else interval


def _of_parts(node: Node, operands: Sequence[Interval]) -> Interval:
    op, detail, x = node.op, node.detail, operands[0]
    if op in _KEEPING:
        return x
    if op in ("add", "plus"):
        return x.plus(operands[1] if op == "add" else Interval.of(detail))
    if op == "multiply" and node.operands[0] is node.operands[1]:
        return x.squared()
    if op in ("multiply", "times"):
        return x.times(operands[1] if op == "multiply" else Interval.of(detail))
    if op in ("sum", "variance"):
        count = math.prod(node.operands[0].shape[axis] for axis in detail[0])
        if op == "sum":
            return x.scaled(count * detail[1])
        return x.plus(x.scaled(-1)).squared().scaled(count / (count - detail[1]))
    if op == "concatenate":
        plain = (Interval.of(values) for values in detail[1] if values is not None)
        return functools.reduce(Interval.union, (*operands, *plain))
    if op == "matmul":
        if detail is None:
            return x.times(operands[1]).scaled(node.operands[0].shape[-1])
        return _times_matrix(x, detail[0], -2 if detail[1] else -1, node.is_complex)
    if op == "result":
        return Interval(*node.operands[0].detail.outputs[detail].interval)
    if op in ("within", "polynomial"):
        return Interval(*detail.interval)
    return UNIT if op == "affine" and detail.calibrated else Interval()


def _times_matrix(x: Interval, matrix: Array, axis: int, is_complex: bool) -> Interval:
    gains = abs(matrix).sum(axis)
    if is_complex or not x.is_finite:
        return x.symmetric().scaled(float(gains.max()))
    centres, half = matrix.sum(axis) * (x.low + x.high) / 2, (x.high - x.low) / 2
    return x.between(float((centres - half * gains).min()), float((centres + half * gains).max()))
