"""The operators that a client runs in the clear, on whole numbers and the masks made of them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import Array
from ...compiler import clear
from ...compiler.clear import Clear
from ...compiler.graph import MASKING
from ..inputs import has_embeddings
from .moving import numbered
from .steps import Step, kind_of, require

COMPARISONS = {
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
}
_ARITHMETIC = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}
_NUMPY_NAMES = {
    **COMPARISONS,
    **_ARITHMETIC,
    "Max": "maximum",
    "Min": "minimum",
    "Where": "where",
    "Not": "logical_not",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "bitwise_xor",
}
OPERATORS = frozenset(
    {*_NUMPY_NAMES, "Clip", "Concat", "CumSum", "Gather", "GatherElements", "Neg", "ReduceSum"}
)


def computed(step: Step, inputs: Sequence[Any], dtype: Any) -> Clear | None:
    """None leaves the operator to the server. ``dtype`` is that of its result."""
    op, kind, (x, *others) = step.op, kind_of(dtype), inputs
    if op in ("Gather", "GatherElements"):
        return _looked_up(op, x, others[0], step.attributes["axis"], kind)
    if any(isinstance(each, Clear) and has_embeddings(each) for each in inputs):
        is_a_sum = op == "Add" and all(isinstance(each, Clear) for each in inputs)
        return clear.step("add", inputs, kind) if is_a_sum else None
    if op not in OPERATORS or any(map(_may_be_weights, inputs)):
        return None
    if op in _ARITHMETIC and kind == "i":
        is_wide = np.dtype(dtype) in (np.int32, np.int64)
        require(is_wide, f"it computes with {np.dtype(dtype)}, which may wrap around")
    if op in ("Max", "Min"):
        return functools.reduce(lambda a, b: clear.step(_NUMPY_NAMES[op], [a, b], kind), inputs)  # type: ignore[no-any-return]
    if op in _NUMPY_NAMES:
        return clear.step(_NUMPY_NAMES[op], inputs, kind)
    if op == "Neg":
        return clear.step("subtract", [0, x], kind)
    if op == "Concat":
        return _joined(inputs, step.attributes["axis"], kind)
    require(Clear not in map(type, others), "its settings depend on the input")
    if op == "Clip":
        ends = others or [step.attributes.get(name) for name in ("min", "max")]
        for name, end in zip(("maximum", "minimum"), ends, strict=False):
            x = x if end is None else clear.step(name, [x, end], kind)
        return x  # type: ignore[no-any-return]
    return (_cumulative if op == "CumSum" else _total)(x, *others, **step.attributes)


def _may_be_weights(x: Any) -> bool:
    """No weights but tables go to the client. Single numbers and masks are not weights."""
    if not isinstance(x, np.ndarray) or kind_of(x.dtype) != "f" or x.size <= 1:
        return False
    return bool((x != x.flat[0]).any() and ((x != 0) & (x != 1) & (x > MASKING)).any())


def _looked_up(op: str, table: Any, ids: Clear, axis: int, kind: str) -> Clear:
    """ONNX counts negative ids from the end, but among tokens they are a mistake, and refused."""
    require(not isinstance(table, Clear), "both its table and its indices depend on the input")
    axis = range(table.ndim)[axis]
    if op == "Gather":
        rows, count = (
            clear.step("lookup", [np.moveaxis(table, axis, 0) if axis else table, ids], kind),
            len(ids.shape),
        )
        return clear.rearranged(
            rows, lambda a: np.moveaxis(a, range(count), range(axis, axis + count))
        )
    # With that axis first, an id that is out of range is out of the flat table too.
    rest = np.moveaxis(table, axis, 0)
    places = [i for a, i in enumerate(np.indices(ids.shape)) if a != axis]
    offsets = np.ravel_multi_index(places, rest.shape[1:]) if places else 0
    starts = clear.step("multiply", [ids, math.prod(rest.shape[1:])], "i")
    return clear.step("lookup", [rest.ravel(), clear.step("add", [starts, offsets], "i")], kind)


def _joined(parts: Sequence[Any], axis: int, kind: str) -> Clear:
    """The sum of the parts, each among zeros."""
    terms = []
    for i, part in enumerate(parts):
        if 0 not in part.shape:
            numbers = [numbered(x) if j == i else np.full(x.shape, -1) for j, x in enumerate(parts)]
            own = part if isinstance(part, Clear) else clear.constant(part)
            terms.append(clear.gathered(own, np.concatenate(numbers, axis)))
    return functools.reduce(lambda a, b: clear.step("add", [a, b], kind), terms)


def _cumulative(x: Clear, axis: Array, *, exclusive: int, reverse: int) -> Clear:
    def turned(y: Clear) -> Clear:
        return clear.rearranged(y, lambda a: np.flip(a, axis.item())) if reverse else y

    y = turned(clear.step("cumsum", [turned(x)], x.kind, [range(len(x.shape))[axis.item()]]))
    return clear.step("subtract", [y, x], x.kind) if exclusive else y


def _total(x: Clear, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Clear:
    every = range(len(x.shape))
    own = sorted({every[axis] for axis in (() if axes is None else axes)})
    own = own if own or noop_with_empty_axes else list(every)
    y = clear.step("sum", [x], x.kind, own)
    return y if keepdims else clear.rearranged(y, lambda a: a.squeeze(tuple(own)))
