"""What a client computes before it encrypts: lookups of token ids, masks, and layouts.

These are the steps of a model that need whole numbers. Their only weights are the tables.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..backend import Array
from .placement import Shape

KINDS: dict[str, Any] = {"b": np.bool_, "i": np.int64, "f": np.float64}
ELEMENTWISE: dict[str, Callable[..., Array]] = {
    name: getattr(np, name)
    for name in """add subtract multiply divide maximum minimum exp where equal not_equal less
    less_equal greater greater_equal bitwise_and bitwise_or bitwise_xor invert logical_and
    logical_or logical_not""".split()  # noqa: SIM905
} | {"copy": np.asarray}

_LARGEST = 1e30  # stands for infinity, which files do not hold
_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Clear:
    """``detail`` is an argument's name, a constant, the flat index of a gather, or axes."""

    op: str
    operands: tuple[Clear, ...]
    shape: Shape
    kind: str
    detail: Any = None
    serial: int = field(default_factory=_serials.__next__)

    @property
    def arguments(self) -> list[str]:
        return [x.detail for x in walk([self]) if x.op == "argument"]


def argument(name: str, shape: Shape, kind: str) -> Clear:
    return Clear("argument", (), shape, kind, name)


def constant(values: Any) -> Clear:
    values = np.asarray(values)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        values = values.clip(-_LARGEST, _LARGEST)
    return Clear("constant", (), values.shape, values.dtype.kind.replace("u", "i"), values)


def step(op: str, operands: Iterable[Any], kind: str, detail: Any = None) -> Clear:
    """A gather takes zero for an index of -1, and a lookup takes rows of its first operand.

    Raises:
        ValueError: the operands do not fit it.
    """
    x, *others = own = tuple(x if isinstance(x, Clear) else constant(x) for x in operands)
    fits, shape = not others and kind in KINDS, x.shape
    if op in ELEMENTWISE:
        wanted = getattr(ELEMENTWISE[op], "nin", 3 if op == "where" else 1)
        fits, shape = len(own) == wanted, np.broadcast_shapes(*(each.shape for each in own))
    elif op == "lookup":
        fits = len(others) == 1 and others[0].kind == "i" and bool(x.shape)
        shape = own[-1].shape + x.shape[1:]
    elif op == "gather":
        fits, shape = fits and -1 <= detail.min() <= detail.max() < math.prod(shape), detail.shape
    elif op == "reshape":
        fits, shape = fits and math.prod(detail) == math.prod(shape), tuple(detail)
    elif op in ("sum", "cumsum"):
        fits = fits and set(detail) <= set(range(len(shape))) and len(set(detail)) == len(detail)
        shape = tuple(1 if op == "sum" and a in detail else n for a, n in enumerate(shape))
    else:
        fits = False
    if not fits or kind not in KINDS:
        raise ValueError(f"the operands of {op!r:.20} do not fit it")
    return Clear(op, own, shape, kind, detail)


def gathered(x: Clear, index: Array) -> Clear:
    if x.op == "gather":
        x, index = x.operands[0], np.where(index < 0, -1, x.detail.ravel()[index])
    if not np.array_equal(index.ravel(), np.arange(math.prod(x.shape))):
        return step("gather", [x], x.kind, index)
    return x if index.shape == x.shape else step("reshape", [x], x.kind, index.shape)


def rearranged(x: Clear, how: Callable[[Array], Array]) -> Clear:
    """``how`` only picks and orders elements."""
    return gathered(x, np.array(how(np.arange(math.prod(x.shape)).reshape(x.shape))))


def walk(results: Iterable[Clear]) -> list[Clear]:
    found, pending = set[Clear](), list(results)
    while pending:
        if (x := pending.pop()) not in found:
            found.add(x)
            pending += x.operands
    return sorted(found, key=lambda x: x.serial)


def evaluated(results: Iterable[Clear], arguments: Mapping[str, Array]) -> list[Array]:
    """Raises ValueError: an id is not in its table."""
    results, values = list(results), dict[Clear, Array]()
    for x in walk(results):
        if x.op == "constant":
            values[x] = x.detail
            continue
        operands = [values[each] for each in x.operands] or [arguments[x.detail]]
        with np.errstate(all="ignore"):
            values[x] = np.asarray(_value(x, *operands)).astype(KINDS[x.kind], copy=False)
    return [values[x] for x in results]


def _value(x: Clear, first: Array, *others: Array) -> Array:
    match x.op:
        case "lookup":
            if (wrong := others[0][(others[0] < 0) | (others[0] >= len(first))]).size:
                raise ValueError(
                    f"{' or '.join(map(repr, x.arguments))} gives the id {wrong[0]}, but the "
                    f"model's table has the ids 0 to {len(first) - 1}. Use its own tokenizer."
                )
            return first[others[0]]
        case "gather":
            return np.append(first, 0)[x.detail]
        case "reshape":
            return first.reshape(x.shape)
        case "sum":
            return first.sum(tuple(x.detail), keepdims=True)
        case "cumsum":
            for axis in x.detail:
                first = first.cumsum(axis)
    return ELEMENTWISE[x.op](first, *others) if x.op in ELEMENTWISE else first
