"""The node of each of PyTorch's core operators.

A handler takes the shape of its result and the operator's arguments, of which those that do not
depend on the input are NumPy arrays. It raises NotImplementedError, with the reason, for a form
that it lacks.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ...backend import Array
from ...compiler import contraction, graph
from ...compiler.contraction import Window
from ...compiler.graph import Node
from ...compiler.placement import Shape

RESHAPING = frozenset("_to_copy _unsafe_view alias clone detach squeeze unsqueeze view".split())  # noqa: SIM905
REARRANGING = frozenset(
    "expand flip index index_select permute repeat select slice split_with_sizes".split()  # noqa: SIM905
)

_MOST_EXPONENT = 64


def _each(value: Any, count: int) -> list[int]:
    """An operator's setting, for each of so many axes."""
    values = [value] if isinstance(value, int) else list(value)
    return values * (count // len(values))


def _taps(shape: Shape, count: int, *settings: Any) -> dict[int, Array]:
    """For each of the last ``count`` axes, the indices that each window reads."""
    axes = range(len(shape) - count, len(shape))
    return {
        axis: np.add.outer(np.arange(shape[axis]) * stride - padding, np.arange(kernel) * dilation)
        for axis, kernel, stride, padding, dilation in zip(
            axes, *(_each(s, count) for s in settings), strict=True
        )
    }


def _convolution(
    shape: Shape,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    groups: int,
) -> Node:
    if transposed or len(shape) > 4 or isinstance(weight, Node):
        raise NotImplementedError("it is transposed, three-dimensional or has computed weights")
    taps = _taps(shape, len(shape) - 2, weight.shape[2:], stride, padding, dilation)
    along = {axis: Window(each) for axis, each in taps.items()}
    y = graph.linear(x, contraction.convolution(x.shape, weight, along, groups))
    return y if bias is None else graph.add(y, _by_channel(bias, len(shape)))


def _by_channel(values: Any, ndim: int) -> Any:
    if isinstance(values, Node):
        raise NotImplementedError("it has computed weights")
    return values.reshape(-1, *[1] * (ndim - 2))


def _addmm(shape: Shape, bias: Any, a: Any, b: Any) -> Node:
    return graph.add(graph.matmul(a, b) if Node in (type(a), type(b)) else a @ b, bias)


def _batch_norm(
    shape: Shape,
    x: Node,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    momentum: float,
    eps: float,
) -> list[Node]:
    weight, bias, mean, variance = (
        np.float64(absent) if values is None else _by_channel(values, len(shape)).astype(float)
        for values, absent in [(weight, 1), (bias, 0), (mean, 0), (variance, 1)]
    )
    with np.errstate(all="ignore"):
        factor = weight / np.sqrt(variance + eps)
        return [graph.add(graph.multiply(x, factor), bias - mean * factor)]


def _average_pool(
    shape: Shape,
    x: Node,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: Any = None,
) -> Node:
    if divisor is not None:
        raise NotImplementedError("it overrides the divisor")
    along, taps = {}, _taps(shape, 2, kernel, stride or kernel, padding, 1)
    for (axis, each), pad in zip(taps.items(), _each(padding, 2), strict=True):
        counted = pad * count_include_pad
        along[axis] = Window(
            each, 1 / ((-counted <= each) & (each < x.shape[axis] + counted)).sum(1)
        )
    return graph.linear(x, contraction.windows(x.shape, along))


def _adaptive_pool(shape: Shape, x: Node, size: Any) -> Node:
    along = {}
    for axis in range(len(shape) - 2, len(shape)):
        n, i = x.shape[axis], np.arange(shape[axis])
        starts, ends = i * n // len(i), -(-(i + 1) * n // len(i))
        taps = np.add.outer(starts, np.arange((ends - starts).max()))
        along[axis] = Window(np.where(taps < ends[:, None], taps, -1), 1 / (ends - starts))
    return graph.linear(x, contraction.windows(x.shape, along))


def _max_pool(
    shape: Shape,
    x: Node,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Node]:
    taps, sides = _taps(shape, 2, kernel, stride or kernel, padding, dilation), []
    for (axis, each), pad in zip(taps.items(), _each(padding, 2), strict=True):
        if each.max() >= x.shape[axis] + pad:
            raise NotImplementedError("it rounds its size up")
        inside = (each >= 0) & (each < x.shape[axis])
        # Padding repeats a real element of the window.
        each = np.where(inside, each, np.where(inside, each, -1).max(1, keepdims=True))
        sides.append([{axis: Window(column[:, None])} for column in each.T])
    rivals = [
        graph.linear(x, contraction.windows(x.shape, a | b)) for a in sides[0] for b in sides[1]
    ]
    while len(rivals) > 1:
        a, b, *rest = rivals
        rivals = [*rest, graph.add(graph.activation(graph.subtract(a, b), None), b)]
    return rivals


def _sum(
    shape: Shape,
    x: Node,
    axes: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
    *,
    mean: bool = False,
) -> Node:
    summed = tuple({axis % len(x.shape) for axis in axes or range(len(x.shape))})
    factor = float(np.prod(shape) / np.prod(x.shape)) if mean else 1.0
    return graph.reshape(graph.total(x, summed, factor), shape)


def _cat(shape: Shape, parts: list[Any], axis: int = 0) -> Node:
    return graph.concatenate([x for x in parts if 0 not in x.shape], axis % len(shape))


def _pad(shape: Shape, x: Node, widths: Any, value: float = 0) -> Node:
    starts = {len(shape) - 1 - i: before for i, before in enumerate(widths[::2])}
    padded = graph.linear(
        graph.add(x, -value) if value else x, contraction.padding(x.shape, shape, starts)
    )
    return graph.add(padded, value) if value else padded


def _add(shape: Shape, a: Any, b: Any, alpha: float = 1) -> Node:
    if alpha != 1:
        b = graph.multiply(b, alpha) if isinstance(b, Node) else b * alpha
    return graph.add(a, b)


def _divide(shape: Shape, a: Any, b: Any) -> Node:
    if isinstance(b, Node):
        raise NotImplementedError("its divisor depends on the input")
    with np.errstate(all="ignore"):
        return graph.multiply(a, 1 / np.asarray(b, float))


def _power(shape: Shape, x: Any, exponent: Any) -> Node:
    if (
        not isinstance(x, Node)
        or not np.isscalar(exponent)
        or exponent not in range(1, _MOST_EXPONENT + 1)
    ):
        raise NotImplementedError(f"its exponent is not a whole number from 1 to {_MOST_EXPONENT}")
    powers = {1: x}

    def power(n: int) -> Node:
        half = 1 << ((n - 1).bit_length() - 1) if n > 1 else 1
        return powers.get(n) or powers.setdefault(n, graph.multiply(power(half), power(n - half)))

    return power(int(exponent))  # type: ignore[arg-type]


def _smooth(function: Callable[..., Any], shape: Shape, x: Node, **options: Any) -> Node:
    return graph.activation(x, lambda t: function(torch.from_numpy(np.array(t)), **options).numpy())


HANDLERS: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    "mm": lambda _, a, b: graph.matmul(a, b),
    "bmm": lambda _, a, b: graph.matmul(a, b),
    "addmm": _addmm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "avg_pool2d": _average_pool,
    "_adaptive_avg_pool2d": _adaptive_pool,
    "max_pool2d_with_indices": _max_pool,
    "sum": _sum,
    "mean": partial(_sum, mean=True),
    "cat": _cat,
    "constant_pad_nd": _pad,
    "add": _add,
    "sub": lambda shape, a, b, alpha=1: _add(shape, a, b, -alpha),
    "neg": lambda _, x: graph.multiply(x, -1),
    "mul": lambda _, a, b: graph.multiply(a, b),
    "div": _divide,
    "pow": _power,
    "relu": lambda _, x: graph.activation(x, None),
    "sigmoid": partial(_smooth, torch.sigmoid),
    "silu": partial(_smooth, functional.silu),
    "tanh": partial(_smooth, torch.tanh),
    "gelu": partial(_smooth, functional.gelu),
}
