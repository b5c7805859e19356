"""What each of PyTorch's core operators does to a tensor of the builder.

Arguments that do not depend on the input are NumPy arrays. A handler raises NotImplementedError,
with the reason, for a form that it lacks.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from scipy import sparse, special
from torch.nn import functional

from ..backend import Array
from .builder import Affine, Builder

REARRANGING = frozenset(
    """_to_copy _unsafe_view alias clone detach expand flip index index_select permute
    repeat select slice split_with_sizes squeeze unsqueeze view""".split()  # noqa: SIM905
)


def _pair(value: Any, first: int) -> tuple[int, int]:
    """An operator's setting for two axes; a signal is an image of one row."""
    return (first, value[0]) if len(value) == 1 else tuple(value)


def _both(value: Any) -> list[int]:
    return (
        [value] * 2
        if isinstance(value, int)
        else [*value, *value][:2]
        if len(value) == 1
        else list(value)
    )


def _windows(x: Affine, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Array:
    """The numbers of each window's elements: (images, channels, taps, windows)."""
    numbers = torch.from_numpy(x.numbered().reshape(*x.shape[:2], -1, x.shape[-1])).double()
    taps = functional.unfold(numbers, kernel, dilation, padding, stride).long().numpy()
    return taps.reshape(*x.shape[:2], -1, taps.shape[-1])


def _convolution(
    _: Builder,
    shape: Any,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    groups: int,
) -> Affine:
    if transposed or x.numbered().ndim > 4 or isinstance(weight, Affine):
        raise NotImplementedError("it is transposed, three-dimensional or has computed weights")
    settings = [
        _pair(s, first) if len(shape) == 3 else _both(s)
        for s, first in [(weight.shape[2:], 1), (dilation, 1), (padding, 0), (stride, 1)]
    ]
    taps = _windows(x, *settings)
    columns = taps.reshape(shape[0], groups, 1, -1, taps.shape[-1]).swapaxes(3, 4)
    columns, values = np.broadcast_arrays(
        columns, weight.reshape(groups, shape[1] // groups, 1, -1)
    )
    inside = columns > 0
    starts = np.r_[0, np.cumsum(inside.sum(axis=-1))]
    matrix = sparse.csr_array(
        (values[inside], columns[inside] - 1, starts), (len(starts) - 1, x.bias.size)
    )
    y: Affine = x.mapped(matrix, shape, tuple(settings[3]))
    return y if bias is None else y.plus(bias.reshape(-1, *[1] * (len(shape) - 2)))


def _matrix_product(_: Builder, shape: Any, a: Any, b: Any) -> Affine:
    if isinstance(a, Affine) and isinstance(b, Affine):
        raise NotImplementedError("both of its matrices depend on the input")
    if isinstance(a, Affine):
        blocks = [
            sparse.kron(sparse.eye_array(shape[-2]), w.T) for w in b.reshape(-1, *b.shape[-2:])
        ]
        return a.mapped(sparse.block_diag(blocks), shape)
    blocks = [sparse.kron(w, sparse.eye_array(shape[-1])) for w in a.reshape(-1, *a.shape[-2:])]
    return b.mapped(sparse.block_diag(blocks), shape)  # type: ignore[no-any-return]


def _addmm(builder: Builder, shape: Any, bias: Any, a: Any, b: Any) -> Affine:
    product = _matrix_product(builder, shape, a, b) if Affine in (type(a), type(b)) else a @ b
    return _add(builder, shape, product, bias)


def _batch_norm(
    _: Builder,
    shapes: Any,
    x: Affine,
    weight: Any,
    bias: Any,
    mean: Array,
    variance: Array,
    momentum: float,
    eps: float,
) -> list[Affine]:
    factor = (1 if weight is None else weight) / np.sqrt(variance + eps)
    shift, along = (0 if bias is None else bias) - mean * factor, (-1, *[1] * (len(x.shape) - 2))
    return [x.times(factor.reshape(along)).plus(shift.reshape(along))]


def _separable(x: Affine, shape: Any, pool: Callable[[Any, int], Any], strides: Any) -> Affine:
    """``pool`` takes signals and an axis; on an identity matrix it gives its own."""
    factors = [
        pool(torch.eye(x.shape[axis], dtype=torch.float64)[None], axis)[0].T.numpy()
        for axis in (-2, -1)
    ]
    matrix = reduce(
        sparse.kron, [sparse.eye_array(int(np.prod(shape[:-2]))), *map(sparse.csr_array, factors)]
    )
    return x.mapped(matrix, shape, tuple(strides))


def _average_pool(
    _: Builder,
    shape: Any,
    x: Affine,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: Any = None,
) -> Affine:
    if divisor is not None:
        raise NotImplementedError("it overrides the divisor")
    settings = [_both(kernel), _both(stride or kernel), _both(padding)]
    return _separable(
        x,
        shape,
        lambda eye, axis: functional.avg_pool1d(
            eye, *(s[axis] for s in settings), ceil_mode, count_include_pad
        ),
        settings[1],
    )


def _adaptive_pool(_: Builder, shape: Any, x: Affine, size: Any) -> Affine:
    strides = [max(x.shape[axis] // shape[axis], 1) for axis in (-2, -1)]
    return _separable(
        x, shape, lambda eye, axis: functional.adaptive_avg_pool1d(eye, shape[axis]), strides
    )


def _max_pool(
    builder: Builder,
    shapes: Any,
    x: Affine,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Affine]:
    shape, strides = shapes[0], _both(stride or kernel)
    images = x.picked(x.numbered().reshape(-1, *x.shape[-3:]))
    taps = _windows(images, _both(kernel), _both(dilation), _both(padding), strides)
    if taps[:, :, 0].size != np.prod(shape):
        raise NotImplementedError("it rounds its size up")
    taps = np.where(taps, taps, taps.max(axis=2, keepdims=True))  # padding repeats a real element
    rivals = [
        x.picked(taps[:, :, i].reshape(shape), (strides[0], strides[1]))
        for i in range(taps.shape[2])
    ]
    while len(rivals) > 1:
        a, b, *rest = rivals
        rivals = [*rest, builder.relu(a.plus(b.times(-1))).plus(b)]
    return rivals


def _sum(
    _: Builder, shape: Any, x: Affine, axes: Any = None, keepdim: bool = False, dtype: Any = None
) -> Affine:
    summed = [axis % len(x.shape) for axis in axes or range(len(x.shape))]
    kept = [1 if axis in summed else n for axis, n in enumerate(x.shape)]
    rows = np.broadcast_to(np.arange(int(np.prod(kept))).reshape(kept), x.shape).ravel()
    y = x.mapped(sparse.coo_array((np.ones(rows.size), (rows, np.arange(rows.size)))), shape)
    y.gaps = y.plane = (1, 1)
    return y


def _mean(builder: Builder, shape: Any, x: Affine, *args: Any, **kwargs: Any) -> Affine:
    return _sum(builder, shape, x, *args, **kwargs).times(np.prod(shape) / x.bias.size)


def _cat(_: Builder, shape: Any, parts: list[Any], axis: int = 0) -> Affine:
    total, start = Affine(shape, {}, np.zeros(int(np.prod(shape)))), 0
    for part in parts:
        part = part if isinstance(part, Affine) else Affine(part.shape, {}, part.ravel() * 1.0)
        widths = [(0, 0)] * len(shape)
        widths[axis] = start, shape[axis] - start - part.shape[axis]
        total, start = (
            total.plus(part.picked(np.pad(part.numbered(), widths))),
            start + part.shape[axis],
        )
    return total


def _pad(_: Builder, shape: Any, x: Affine, widths: Any, value: float = 0) -> Affine:
    numbers = functional.pad(torch.from_numpy(x.numbered()), widths).numpy()
    return x.picked(numbers).plus(value * (numbers == 0))


def _scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x.times(factor) if isinstance(x, Affine) else x * factor


def _add(_: Builder, shape: Any, a: Any, b: Any, alpha: float = 1) -> Affine:
    b = _scaled(b, alpha)
    return a.plus(b) if isinstance(a, Affine) else b.plus(a)


def _multiply(builder: Builder, shape: Any, a: Any, b: Any) -> Affine:
    a, b = (a, b) if isinstance(a, Affine) else (b, a)
    return builder.product(a, b) if isinstance(b, Affine) else a.times(b)


def _divide(_: Builder, shape: Any, a: Any, b: Any) -> Any:
    if isinstance(b, Affine):
        raise NotImplementedError("its divisor depends on the input")
    return a.times(1 / b)


def _power(builder: Builder, shape: Any, x: Any, exponent: Any) -> Affine:
    if not isinstance(x, Affine) or not np.isscalar(exponent) or exponent != 2:
        raise NotImplementedError("its exponent is not 2")
    return builder.product(x, x)


def _gelu(builder: Builder, shape: Any, x: Affine, approximate: str = "none") -> Affine:
    return builder.smooth(
        lambda t: functional.gelu(torch.from_numpy(t), approximate=approximate).numpy(), x
    )


# Each takes the builder, the shape of its result, and the operator's arguments.
HANDLERS: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    "mm": _matrix_product,
    "bmm": _matrix_product,
    "addmm": _addmm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "avg_pool2d": _average_pool,
    "_adaptive_avg_pool2d": _adaptive_pool,
    "max_pool2d_with_indices": _max_pool,
    "sum": _sum,
    "mean": _mean,
    "cat": _cat,
    "constant_pad_nd": _pad,
    "add": _add,
    "sub": lambda builder, shape, a, b, alpha=1: _add(builder, shape, a, b, -alpha),
    "neg": lambda _, shape, x: x.times(-1),
    "mul": _multiply,
    "div": _divide,
    "pow": _power,
    "relu": lambda builder, _, x: builder.relu(x),
    "sigmoid": lambda builder, _, x: builder.smooth(special.expit, x),
    "silu": lambda builder, _, x: builder.smooth(lambda t: t * special.expit(t), x),
    "tanh": lambda builder, _, x: builder.smooth(np.tanh, x),
    "gelu": _gelu,
}
