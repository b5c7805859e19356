"""NumPy's functions, on encrypted arrays."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..compiler import graph
from . import ordering, smooth
from .array import EncryptedArray, operand, operation
from .numpy_calls import HANDLERS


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
        return smooth.reciprocal(b) * a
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
    return b + (condition if isinstance(condition, EncryptedArray) else condition != 0) * (a - b)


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
    np.reciprocal: smooth.reciprocal,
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
    **dict.fromkeys([np.greater, np.greater_equal], ordering.greater),
    **dict.fromkeys([np.less, np.less_equal], lambda a, b: ordering.greater(b, a)),
}
HANDLERS |= _OTHERS
