"""The nodes of ONNX's operators that compute.

A handler takes the operator's inputs, and its attributes as keywords, with their defaults. Only
the inputs before the slash may be nodes, and the others are NumPy arrays. A node with an attribute
that its handler does not take is refused.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backend import Array
from ...compiler import graph
from ...compiler.graph import Node, Operand
from .. import layers
from . import products, windows
from .products import plus, times
from .recurrent import recurrent
from .resizing import resize
from .steps import one_of, require

_NO_BOUND = 3e38  # the defaults of Clip are the ends of float32


def _axis(x: Operand, axis: int) -> int:
    return range(len(x.shape))[axis]


def _broadcast(y: Operand, *operands: Operand) -> Any:
    """To the shape of them all."""
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return y if y.shape == shape else products.viewed(y, lambda a: np.broadcast_to(a, shape))


def _subtract(a: Operand, b: Operand, /) -> Node:
    """Before opset 17 a layer norm is written out, and begins with a tensor less its mean."""
    if isinstance(b, Node) and b.op == "sum" and b.operands[0] is a:
        axes, factor = b.detail
        if factor == 1 / math.prod(a.shape[axis] for axis in axes):
            return layers.centred(a, axes)
    return graph.subtract(a, b)


def _folded(pair: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Nodes come first, so that each pair has one."""
    return lambda *parts: functools.reduce(pair, sorted(parts, key=lambda x: type(x) is not Node))


def _clip(x: Node, /, min: Any = None, max: Any = None) -> Node:
    low = -math.inf if min is None else np.asarray(min).item()
    high = math.inf if max is None else np.asarray(max).item()
    if high >= _NO_BOUND:
        return x if low <= -_NO_BOUND else layers.at_least(x, low)
    return graph.activation(x, lambda t: t.clip(low, high))


def _where(condition: Operand, a: Operand, b: Operand, /) -> Any:
    if not isinstance(condition, Node) and condition.all() == condition.any():
        y = a if condition.all() else b
    else:
        y = layers.selected(condition if isinstance(condition, Node) else condition * 1.0, a, b)
    return _broadcast(y, condition, a, b)


def _concatenate(*parts: Operand, axis: int) -> Any:
    kept = [x for x in parts if 0 not in x.shape]
    return graph.concatenate(kept, _axis(kept[0], axis)) if len(kept) > 1 else kept[0]


def _dropout(
    x: Node, /, ratio: Any = None, training_mode: Any = None, *, seed: int | None = None
) -> Node:
    require(not training_mode or (ratio is not None and not ratio), "it is in training mode")
    return x


def _cumulative(x: Node, /, axis: Array, *, exclusive: int, reverse: int) -> Node:
    lower = np.tri(x.shape[own := _axis(x, axis.item())], k=-bool(exclusive))
    require(lower.any(), "its result does not depend on its input")
    return layers.resampled(x, {own: lower.T if reverse else lower})


def _reduction(over: Callable[[Node, tuple[int, ...]], Node]) -> Callable[..., Node]:
    def handler(
        x: Node, /, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Node:
        own = tuple(sorted({_axis(x, axis) for axis in (() if axes is None else axes)}))
        own = own if own or noop_with_empty_axes else tuple(range(len(x.shape)))
        y, left = over(x, own), tuple(n for axis, n in enumerate(x.shape) if axis not in own)
        return y if keepdims else graph.reshape(y, left)

    return handler


def _largest(x: Node, axes: tuple[int, ...]) -> Node:
    return layers.max_pool(x, windows.whole(x, axes))


def _squares(x: Node, axes: tuple[int, ...]) -> Node:
    return graph.total(graph.multiply(x, x), axes)


def _magnitudes(x: Node, axes: tuple[int, ...]) -> Node:
    return graph.total(graph.activation(x, np.abs), axes)


def _over_rows(function: Callable[[Node, int], Node]) -> Callable[..., Node]:
    """Before opset 13, a row is all the axes from the given one on."""

    def handler(x: Node, /, *, axis: int, version: int) -> Node:
        axis = _axis(x, axis)
        rows = x.shape if version >= 13 else (*x.shape[:axis], math.prod(x.shape[axis:]))
        return graph.reshape(function(graph.reshape(x, rows), axis), x.shape)

    return handler


def _batch_norm(
    x: Node,
    /,
    weight: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float,
    outputs: int,
    training_mode: int = 0,
    spatial: int = 1,
) -> Node:
    """Before opset 14, it is in training mode if it has more outputs than one."""
    require(not training_mode and outputs == 1, "it is in training mode")
    one_of("spatial", spatial, 1)
    return layers.batch_normalised(x, weight, bias, mean, variance, epsilon)


def _layer_norm(
    x: Node, /, weight: Array, bias: Array = None, *, axis: int, epsilon: float, stash_type: int
) -> Node:
    return layers.normalised(x, range(_axis(x, axis), len(x.shape)), epsilon, weight, bias)


def _rms_norm(x: Node, /, weight: Array, *, axis: int, epsilon: float, stash_type: int) -> Node:
    return layers.normalised(x, range(_axis(x, axis), len(x.shape)), epsilon, weight, centre=False)


def _group_norm(
    x: Node, /, weight: Array, bias: Array, *, num_groups: int, epsilon: float, stash_type: int = 1
) -> Node:
    """Before opset 21, it has a weight and a bias for each group."""
    if x.shape[1] % num_groups:
        raise ValueError(f"it has {num_groups} groups")
    weight, bias = (each.repeat(x.shape[1] // len(each)) for each in (weight, bias))
    return layers.group_normalised(x, num_groups, epsilon, weight, bias)


def _instance_norm(x: Node, /, weight: Array, bias: Array, *, epsilon: float) -> Node:
    weight, bias = (layers.by_channel(each, len(x.shape)) for each in (weight, bias))
    return layers.normalised(x, range(2, len(x.shape)), epsilon, weight, bias)


def _unit_norm(x: Node, /, *, axis: int, p: int) -> Node:
    one_of("p", p, 1, 2)
    x, axes = graph.held(x), (_axis(x, axis),)
    return graph.multiply(x, graph.power((_magnitudes if p == 1 else _squares)(x, axes), -1 / p))


def _local_norm(x: Node, /, *, size: int, alpha: float, beta: float, bias: float) -> Node:
    x, taps = graph.held(x), layers.Sliding(size, padding=(size - 1) // 2).taps(x.shape[1])
    means = layers.average_pool(graph.multiply(x, x), {1: taps}, {1: (size, size)})
    return graph.multiply(x, graph.power(layers.affine(means, alpha, bias), -beta))


HANDLERS: dict[str, Callable[..., Any]] = {
    "Conv": windows.convolution,
    "ConvTranspose": windows.transposed_convolution,
    "AveragePool": windows.average_pool,
    "MaxPool": windows.max_pool,
    "GlobalAveragePool": lambda x, /: layers.average_pool(x, windows.whole(x)),
    "GlobalMaxPool": lambda x, /: layers.max_pool(x, windows.whole(x)),
    "Resize": resize,
    "Upsample": resize,
    "MatMul": lambda a, b, /: graph.matmul(a, b),
    "Gemm": products.gemm,
    "Einsum": products.einsum,
    "Attention": products.attention,
    **{op: recurrent(op) for op in ("RNN", "GRU", "LSTM")},
    "Softmax": _over_rows(graph.softmax),
    "LogSoftmax": _over_rows(graph.log_softmax),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LpNormalization": _unit_norm,
    "LRN": _local_norm,
    "ReduceSum": _reduction(graph.total),
    "ReduceMean": _reduction(layers.mean),
    "ReduceMax": _reduction(_largest),
    "ReduceMin": _reduction(lambda x, axes: times(_largest(times(x, -1), axes), -1)),
    "ReduceL1": _reduction(_magnitudes),
    "ReduceL2": _reduction(lambda x, axes: graph.power(_squares(x, axes), 0.5)),
    "ReduceSumSquare": _reduction(_squares),
    "CumSum": _cumulative,
    "Add": lambda a, b, /: graph.add(a, b),
    "Sub": _subtract,
    "Mul": lambda a, b, /: graph.multiply(a, b),
    "Div": lambda a, b, /: _broadcast(layers.divided(a, b), a, b),
    "Pow": lambda a, b, /: _broadcast(layers.power(a, b), a, b),
    "Neg": lambda x, /: graph.multiply(x, -1),
    "Reciprocal": lambda x, /: graph.power(x, -1),
    "Sqrt": lambda x, /: graph.power(x, 0.5),
    "Sum": _folded(plus),
    "Mean": lambda *parts: times(_folded(plus)(*parts), 1 / len(parts)),
    "Max": _folded(layers.maximum),
    "Min": _folded(layers.minimum),
    "Relu": lambda x, /: graph.activation(x, None),
    "PRelu": lambda x, /, slopes: layers.prelu(x, slopes),
    "Clip": _clip,
    "Where": _where,
    "Concat": _concatenate,
    "Dropout": _dropout,
}
