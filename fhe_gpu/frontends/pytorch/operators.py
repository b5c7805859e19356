"""The node of each of PyTorch's core operators.

A handler takes the shape of its result and the operator's arguments, of which those that do not
depend on the input are NumPy arrays. It raises NotImplementedError, with the reason, for a form
that it lacks.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...backend import Array
from ...compiler import graph
from ...compiler.graph import Node
from ...compiler.placement import Shape
from .. import layers
from ..layers import Sliding


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RESHAPING = _names("_to_copy _unsafe_view alias clone detach squeeze unsqueeze view")
REARRANGING = _names(
    """diagonal expand flip gather index index_select permute pixel_shuffle pixel_unshuffle
    reflection_pad1d reflection_pad2d repeat replication_pad1d replication_pad2d roll select slice
    split_with_sizes"""
)
SCATTERING = _names("copy index_put select_scatter slice_scatter")
RESAMPLING = _names(
    "upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d"
)
# Besides those that PyTorch tags as pointwise. Each is kept whole, and not decomposed.
ACTIVATIONS = _names(
    """celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid mish relu6
    selu silu softplus softshrink threshold"""
)


def _each(value: Any, count: int) -> list[int]:
    """An operator's setting, for each of so many axes."""
    values = [value] if isinstance(value, int) else list(value)
    return values * (count // len(values))


def _windows(count: int, *settings: Any) -> list[Sliding]:
    return list(map(Sliding, *(_each(setting, count) for setting in settings)))


def _taps(shape: Shape, kernel: Any, stride: Any, *settings: Any) -> dict[int, Array]:
    windows = _windows(2, kernel, stride or kernel, *settings)
    return {axis: each.taps(shape[axis]) for axis, each in enumerate(windows, len(shape) - 2)}


def _adaptive_taps(shape: Shape, x: Node) -> dict[int, Array]:
    axes = range(len(shape) - 2, len(shape))
    return {axis: layers.adaptive_taps(x.shape[axis], shape[axis]) for axis in axes}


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
    windows = _windows(len(shape) - 2, weight.shape[2:], stride, padding, dilation)
    return layers.convolution(shape, x, weight, bias, windows, groups, transposed)


def _addmm(shape: Shape, bias: Any, a: Any, b: Any) -> Node:
    return graph.add(graph.matmul(a, b) if Node in (type(a), type(b)) else a @ b, bias)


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
    taps = _taps(shape, kernel, stride, padding)
    counted = {axis: (pad, pad) for axis, pad in zip(taps, _each(padding, 2), strict=True)}
    return layers.average_pool(x, taps, counted if count_include_pad else None)


def _max_pool(
    shape: Shape,
    x: Node,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Node]:
    return [layers.max_pool(x, _taps(shape, kernel, stride, padding, dilation))]


def _axes(x: Node, axes: Any) -> tuple[int, ...]:
    own = [axes] if isinstance(axes, int) else axes or range(len(x.shape))
    return tuple(sorted({axis % len(x.shape) for axis in own}))


def _sum(shape: Shape, x: Node, axes: Any = None, keepdim: bool = False, dtype: Any = None) -> Node:
    return graph.reshape(graph.total(x, _axes(x, axes)), shape)


def _mean(
    shape: Shape, x: Node, axes: Any = None, keepdim: bool = False, dtype: Any = None
) -> Node:
    return graph.reshape(layers.mean(x, _axes(x, axes)), shape)


def _largest(shape: Shape, x: Node, axes: Any = None, keepdim: bool = False) -> Node:
    taps = {axis: np.arange(x.shape[axis])[None] for axis in _axes(x, axes)}
    return graph.reshape(layers.max_pool(x, taps), shape)


def _variance(
    shape: Shape, x: Node, axes: Any = None, correction: Any = None, keepdim: bool = False
) -> Node:
    x, count = layers.centred(x, own := _axes(x, axes)), math.prod(x.shape) // math.prod(shape)
    share = 1 / (count - (1 if correction is None else correction))
    return graph.reshape(graph.total(graph.multiply(x, x), own, share), shape)


def _norm(
    shape: Shape,
    x: Node,
    order: float = 2,
    axes: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Node:
    if order not in (1, 2):
        raise NotImplementedError("its order is not 1 or 2")
    terms = graph.activation(x, np.abs) if order == 1 else graph.multiply(x, x)
    total = _sum(shape, terms, axes)
    return total if order == 1 else graph.power(total, 0.5)


def _layer_norm(shape: Shape, x: Node, last: Any, weight: Any, bias: Any, eps: float) -> list[Node]:
    return [layers.normalised(x, range(-len(last), 0), eps, weight, bias)]


def _group_norm(shape: Shape, x: Node, weight: Any, bias: Any, *sizes: Any) -> list[Node]:
    return [layers.group_normalised(x, sizes[3], sizes[4], weight, bias)]


def _instance_norm(shape: Shape, x: Node, weight: Any, bias: Any, *options: Any) -> list[Node]:
    """It comes as a batch norm of one item with no running statistics."""
    return [layers.group_normalised(x, x.shape[1], options[-1], weight, bias)]


def _batch_norm(shape: Shape, x: Node, *others: Any) -> list[Node]:
    weight, bias, mean, variance, _, eps = others
    return [layers.batch_normalised(x, weight, bias, mean, variance, eps)]


def _attention(
    shape: Shape,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Node:
    """A mask comes as ones for what is kept if it is a node, and else as what is added."""

    def viewed(x: Any, how: Callable[[Array], Array]) -> Any:
        return graph.rearrange(x, how) if isinstance(x, Node) else how(x)

    if enable_gqa and (copies := query.shape[-3] // key.shape[-3]) > 1:
        key, value = (viewed(x, lambda a: a.repeat(copies, -3)) for x in (key, value))
    scores = graph.matmul(query, viewed(key, lambda a: a.swapaxes(-1, -2)))
    scores = graph.multiply(scores, query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = graph.masked(scores, np.tri(scores.shape[-2], scores.shape[-1]))
    if attn_mask is not None:
        scores = (graph.masked if isinstance(attn_mask, Node) else graph.add)(scores, attn_mask)
    return graph.matmul(graph.softmax(scores, -1), value)


def _cat(shape: Shape, parts: list[Any], axis: int = 0) -> Node:
    parts = [x for x in parts if 0 not in x.shape]
    return graph.concatenate(parts, axis % len(shape)) if len(parts) > 1 else parts[0]


def _pad(shape: Shape, x: Node, widths: Any, value: float = 0) -> Node:
    starts = {len(shape) - 1 - i: before for i, before in enumerate(widths[::2])}
    return layers.padded(x, shape, starts, value)


def _add(shape: Shape, a: Any, b: Any, alpha: float = 1) -> Node:
    if alpha != 1:
        b = graph.multiply(b, alpha) if isinstance(b, Node) else b * alpha
    return graph.add(a, b)


def _clamp(shape: Shape, x: Node, min: Any = None, max: Any = None) -> Node:
    if any(isinstance(end, Node) or np.size(end) > 1 for end in (min, max)):
        x = x if min is None else layers.maximum(x, min)
        return x if max is None else layers.minimum(x, max)
    if max is None:
        return layers.at_least(x, float(min))
    return graph.activation(x, lambda t: t.clip(min, max))


def resampled(operator: Callable[[Any], Any], x: Node) -> Node:
    """The operator's matrix along each axis is what it makes of the unit vectors."""
    matrices = {}
    for axis, n in enumerate(x.shape[2:], 2):
        units = np.expand_dims(np.eye(n), [a for a in range(1, len(x.shape)) if a != axis])
        y = operator(torch.from_numpy(np.broadcast_to(units, (n, 1, *x.shape[2:])).copy()))
        matrices[axis] = np.moveaxis(y.numpy(), axis, 0).reshape(y.shape[axis], n, -1)[..., 0]
    return layers.resampled(x, matrices)


HANDLERS: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    "mm": lambda _, a, b: graph.matmul(a, b),
    "bmm": lambda _, a, b: graph.matmul(a, b),
    "addmm": _addmm,
    "scaled_dot_product_attention": _attention,
    "_softmax": lambda _, x, axis, half: graph.softmax(x, axis),
    "_log_softmax": lambda _, x, axis, half: graph.log_softmax(x, axis),
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_native_batch_norm_legit": _instance_norm,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "linalg_vector_norm": _norm,
    "avg_pool2d": _average_pool,
    "_adaptive_avg_pool2d": lambda shape, x, _: layers.average_pool(x, _adaptive_taps(shape, x)),
    "max_pool2d_with_indices": _max_pool,
    "adaptive_max_pool2d": lambda shape, x, _: [layers.max_pool(x, _adaptive_taps(shape, x))],
    "amax": _largest,
    "sum": _sum,
    "mean": _mean,
    "var": _variance,
    "cat": _cat,
    "constant_pad_nd": _pad,
    "add": _add,
    "sub": lambda shape, a, b, alpha=1: _add(shape, a, b, -alpha),
    "neg": lambda _, x: graph.multiply(x, -1),
    "mul": lambda _, a, b: graph.multiply(a, b),
    "div": lambda _, a, b: layers.divided(a, b),
    "pow": lambda _, a, b: layers.power(a, b),
    "reciprocal": lambda _, x: graph.power(x, -1),
    "sqrt": lambda _, x: graph.power(x, 0.5),
    "rsqrt": lambda _, x: graph.power(x, -0.5),
    "relu": lambda _, x: graph.activation(x, None),
    "prelu": lambda shape, x, slopes: layers.prelu(x, layers.by_channel(slopes, len(shape))),
    "maximum": lambda _, a, b: layers.maximum(a, b),
    "minimum": lambda _, a, b: layers.minimum(a, b),
    "clamp": _clamp,
    "where": lambda _, condition, a, b: layers.selected(condition, a, b),
}
KEPT_WHOLE = (
    ACTIVATIONS | REARRANGING | RESAMPLING | SCATTERING | {"prelu", "scaled_dot_product_attention"}
)
