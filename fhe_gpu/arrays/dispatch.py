"""NumPy's functions, on encrypted arrays."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..compiler import graph
from . import einsum, iterations, ordering, smooth, statistics
from .array import EncryptedArray, operand, operation
from .notes import ends_of, known
from .numpy_calls import HANDLERS, RSQRT


def _either_side(forward: Callable[..., Any], reflected: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: forward(a, b) if isinstance(a, EncryptedArray) else reflected(b, a)


def _rearranging(function: Callable[..., Any]) -> Callable[..., Any]:
    def rearrange(x: EncryptedArray, *args: Any, **kwargs: Any) -> EncryptedArray:
        for order in (*args, *kwargs.values()):
            if isinstance(order, str) and order.upper() in ("A", "K"):
                raise TypeError(
                    f"an EncryptedArray does not support order={order!r}, which depends on how "
                    'NumPy lays out its memory. Use "C" or "F".'
                )
        args, kwargs = copy.deepcopy((args, kwargs))  # a plan reads them later
        return x._rearranged(lambda elements: function(elements, *args, **kwargs))

    return rearrange


def _operands(values: Sequence[Any]) -> list[Any]:
    """Encrypted arrays, and checked plain ones."""
    return [x if isinstance(x, EncryptedArray) else np.asarray(operand(x)) for x in values]


def _joining(function: Callable[..., Any]) -> Callable[..., Any]:
    """For any sequence of arrays."""
    whole = operation("joining arrays")(function)
    return functools.wraps(function)(lambda arrays, **options: whole(list(arrays), **options))


@operation("division")
def _divide(a: Any, b: Any) -> Any:
    a, b = _operands([a, b])
    if isinstance(b, EncryptedArray):
        return iterations.reciprocal(b) * a
    if not b.all():
        raise ZeroDivisionError("an encrypted array cannot be divided by zero")
    return a * (1 / b)


def _power(x: Any, exponent: Any) -> Any:
    if not isinstance(x, EncryptedArray):
        raise TypeError("numpy.power does not support an encrypted exponent. Use numpy.exp.")
    return x**exponent


def _dot(a: Any, b: Any) -> Any:
    a, b = _operands([a, b])
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@operation("tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = _operands([a, b])
    left, right = (
        (range(-axes, 0), range(axes))
        if np.ndim(axes) == 0
        else (np.atleast_1d(x).tolist() for x in axes)
    )
    count = len(left)
    a, b = np.moveaxis(a, left, range(-count, 0)), np.moveaxis(b, right, range(count))
    inner, kept = b.shape[:count], a.shape[: a.ndim - count]
    if a.shape[len(kept) :] != inner:
        raise ValueError(f"the summed axes have the shapes {a.shape[len(kept) :]} and {inner}")
    size = int(np.prod(inner))
    return (a.reshape(-1, size) @ b.reshape(size, -1)).reshape(kept + b.shape[count:])


def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Any:
    arrays = [x.ravel() if axis is None else x for x in _operands(arrays)]
    (axis,) = next(x for x in arrays if isinstance(x, EncryptedArray))._axes(axis or 0)
    return EncryptedArray(graph.concatenate([getattr(x, "_node", x) for x in arrays], axis))


def _stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    # Joining along the first axis moves each array in one piece, and the rest is a view.
    return np.moveaxis(_concatenate([x[None] for x in _operands(arrays)]), 0, axis)


def _vstack(arrays: Sequence[Any]) -> Any:
    return _concatenate([x if x.ndim > 1 else x.reshape(1, -1) for x in _operands(arrays)])


def _hstack(arrays: Sequence[Any]) -> Any:
    arrays = [x if x.ndim else x[None] for x in _operands(arrays)]
    return _concatenate(arrays, min(arrays[0].ndim - 1, 1))


@operation("where")
def _where(condition: Any, a: Any, b: Any) -> Any:
    condition, a, b = _operands([condition, a, b])
    if isinstance(condition, EncryptedArray):
        chosen = b + condition * (a - b)
        if not np.all((condition._node.range.low >= 0) & (condition._node.range.high <= 1)):
            return chosen
    else:
        # Each keeps its own digits, however large the other is.
        return a * (condition != 0) + b * (condition == 0)
    (low, high), (least, most) = ends_of(a), ends_of(b)
    ends = np.minimum(low, least), np.maximum(high, most)
    return (
        known(chosen, *ends)
        if np.isfinite(ends[0]).all() and np.isfinite(ends[1]).all() and chosen.dtype.kind != "c"
        else chosen
    )


def _logical(function: Callable[..., Any]) -> Callable[..., Any]:
    @operation("a logical operation")
    def on_bits(*values: Any) -> Any:
        operands = [
            x if isinstance(x, EncryptedArray) else 1.0 * (x != 0) for x in _operands(values)
        ]
        for low, high in map(ends_of, operands):
            if np.min(low) < 0 or np.max(high) > 1:
                raise TypeError(
                    "&, |, ^ and ~ take the results of comparisons, or other values that are known "
                    "to lie in [0, 1]. Compare first."
                )
        return known(function(*operands), 0, 1)

    return on_bits


def _std(x: EncryptedArray, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return smooth.sqrt(x.var(axis, ddof=ddof, keepdims=keepdims))


def _norm(x: EncryptedArray, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_of_vectors = len(x._axes(axis)) == 1
    if ord == 1 and is_of_vectors:
        return abs(x).sum(axis, keepdims=keepdims)
    if ord not in (None, 2 if is_of_vectors else "fro"):
        raise TypeError(
            f"an EncryptedArray does not support numpy.linalg.norm with ord={ord!r:.20}"
        )
    squares = x * x if x.dtype.kind != "c" else x.real**2 + x.imag**2
    return smooth.sqrt(squares.sum(axis, keepdims=keepdims))


@operation("clip")
def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for function, bounds in [(ordering.maximum, (a_min, min)), (ordering.minimum, (a_max, max))]:
        for bound in bounds:
            x = x if bound is None else function(x, bound)
    return x


def _extreme(function: Callable[..., Any], sign: int, result_sign: int) -> Callable[..., Any]:
    def extreme(x: EncryptedArray, axis: Any = None, *, keepdims: bool = False) -> Any:
        result = function(x * sign, axis=axis) * result_sign
        return np.expand_dims(result, x._axes(axis)) if keepdims else result

    return extreme


_REARRANGING = """broadcast_to diagonal expand_dims flip moveaxis ravel repeat reshape roll squeeze
swapaxes take tile transpose"""

HANDLERS |= {getattr(np, name): _rearranging(getattr(np, name)) for name in _REARRANGING.split()}
HANDLERS |= {
    getattr(np, name): operator.attrgetter(name) for name in ("shape", "ndim", "real", "imag")
}
_OTHERS: dict[Any, Any] = {
    np.add: _either_side(EncryptedArray.__add__, EncryptedArray.__add__),
    np.subtract: _either_side(EncryptedArray.__sub__, EncryptedArray.__rsub__),
    np.multiply: _either_side(EncryptedArray._times, EncryptedArray._times),
    np.matmul: _either_side(EncryptedArray.__matmul__, EncryptedArray.__rmatmul__),
    np.divide: _divide,
    np.power: _power,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.square: lambda x: x * x,
    np.conjugate: EncryptedArray.conj,
    np.size: lambda x, axis=None: np.size(np.broadcast_to(0, x.shape), axis),
    np.sum: EncryptedArray.sum,
    np.mean: EncryptedArray.mean,
    np.var: EncryptedArray.var,
    np.dot: _dot,
    np.tensordot: _tensordot,
    np.outer: lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    np.concatenate: _joining(_concatenate),
    np.stack: _joining(_stack),
    np.vstack: _joining(_vstack),
    np.hstack: _joining(_hstack),
    np.where: _where,
    np.exp: smooth.exp,
    np.log: smooth.log,
    np.sqrt: smooth.sqrt,
    np.tanh: smooth.tanh,
    np.sin: lambda x: smooth.approximate(np.sin, x),
    np.cos: lambda x: smooth.approximate(np.cos, x),
    np.reciprocal: iterations.reciprocal,
    np.sign: ordering.sign,
    np.absolute: ordering.absolute,
    np.maximum: ordering.maximum,
    np.minimum: ordering.minimum,
    np.clip: _clip,
    np.sort: lambda x, axis=-1: ordering.sort(x.ravel() if axis is None else x, axis=axis or 0),
    np.argmax: _extreme(ordering.argmax, 1, 1),
    np.argmin: _extreme(ordering.argmax, -1, 1),
    **dict.fromkeys([np.max, np.amax], _extreme(ordering.amax, 1, 1)),
    **dict.fromkeys([np.min, np.amin], _extreme(ordering.amax, -1, -1)),
    np.greater: lambda a, b: ordering.exceeds(a, b, True),
    np.greater_equal: lambda a, b: ordering.exceeds(a, b, False),
    np.less: lambda a, b: ordering.exceeds(b, a, True),
    np.less_equal: lambda a, b: ordering.exceeds(b, a, False),
    np.equal: ordering.equal,
    np.not_equal: lambda a, b: 1 - ordering.equal(a, b),
    **dict.fromkeys([np.logical_and, np.bitwise_and], _logical(operator.mul)),
    **dict.fromkeys([np.logical_or, np.bitwise_or], _logical(lambda a, b: a + b - a * b)),
    **dict.fromkeys([np.logical_xor, np.bitwise_xor], _logical(lambda a, b: a + b - a * b * 2)),
    **dict.fromkeys([np.logical_not, np.invert], _logical(lambda a: 1 - a)),
    np.einsum: einsum.einsum,
    np.cumsum: statistics.cumsum,
    np.average: statistics.average,
    np.cov: statistics.cov,
    np.pad: statistics.pad,
    np.std: _std,
    np.linalg.norm: _norm,
    RSQRT: smooth.rsqrt,
}
HANDLERS |= _OTHERS
