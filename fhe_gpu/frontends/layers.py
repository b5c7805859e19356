"""The nodes of everyday layers, for every front end of networks.

Plain operands are NumPy arrays. A form that is lacking raises NotImplementedError, with the reason.
"""

import itertools
import math
import operator
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from ..compiler import contraction, graph
from ..compiler.contraction import Contraction, Window, collapsed
from ..compiler.graph import Node, Operand
from ..compiler.placement import Shape

_MOST_EXPONENT = 64


class Sliding(NamedTuple):
    """A window along one axis. ``padding`` comes before the first element."""

    kernel: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    def taps(self, results: int) -> Array:
        starts = np.arange(results) * self.stride - self.padding
        return np.add.outer(starts, np.arange(self.kernel) * self.dilation)

    def transposed_taps(self, results: int) -> Array:
        places = np.subtract.outer(
            np.arange(results) + self.padding, np.arange(self.kernel) * self.dilation
        )
        return np.where(places % self.stride, -1, places // self.stride)


def by_channel(values: Any, ndim: int) -> Any:
    if isinstance(values, Node):
        raise NotImplementedError("it has computed weights")
    return values.reshape(-1, *[1] * (ndim - 2))


def convolution(
    shape: Shape,
    x: Any,
    weight: Any,
    bias: Any,
    windows: Sequence[Sliding],
    groups: int = 1,
    transposed: bool = False,
) -> Node:
    if len(shape) > 4 or isinstance(weight, Node):
        raise NotImplementedError("it is three-dimensional or has computed weights")
    along = {
        axis: Window((each.transposed_taps if transposed else each.taps)(shape[axis]))
        for axis, each in enumerate(windows, 2)
    }
    if transposed:
        by_group = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        weight = by_group.reshape(-1, *by_group.shape[2:])
    y = graph.linear(x, contraction.convolution(x.shape, weight, along, groups))
    return y if bias is None else graph.add(y, by_channel(bias, len(shape)))


def adaptive_taps(n: int, results: int) -> Array:
    i = np.arange(results)
    starts, ends = i * n // results, -(-(i + 1) * n // results)
    taps = np.add.outer(starts, np.arange((ends - starts).max()))
    return np.where(taps < ends[:, None], taps, -1)


def average_pool(
    x: Node, taps: Mapping[int, Array], counted: Mapping[int, tuple[int, int]] | None = None
) -> Node:
    """``counted`` has the padding before and after each axis that counts as zeros."""
    along = {}
    for axis, each in taps.items():
        before, after = counted[axis] if counted else (0, 0)
        along[axis] = Window(each, 1 / ((-before <= each) & (each < x.shape[axis] + after)).sum(1))
    return graph.linear(x, contraction.windows(x.shape, along))


def max_pool(x: Node, taps: Mapping[int, Array]) -> Node:
    """By a tournament, axis by axis unless that takes more rounds.

    A ReLU before it becomes one more rival, zero, in the last rounds, where values are fewest.
    """
    is_rectified, sides = x.op == "activation" and x.detail is None, []
    x = x.operands[0] if is_rectified else x
    for axis, each in sorted(taps.items(), reverse=True):
        inside = (each >= 0) & (each < x.shape[axis])
        # Padding repeats a real element of the window.
        each = np.where(inside, each, np.where(inside, each, -1).max(1, keepdims=True))
        sides.append([{axis: Window(column[:, None])} for column in each.T])
    rounds = sum((len(side) - 1).bit_length() for side in sides)
    if rounds > (math.prod(map(len, sides)) - 1).bit_length():
        sides = [[dict(ChainMap(*parts)) for parts in itertools.product(*sides)]]
    for side in sides:
        rivals = [graph.linear(x, contraction.windows(x.shape, along)) for along in side]
        if is_rectified and side is sides[-1] and len(side) & (len(side) - 1):
            rivals[-1], is_rectified = graph.activation(rivals[-1], None), False
        while len(rivals) > 1:
            rivals = [*rivals[2:], maximum(*rivals[:2])]
        (x,) = rivals
    return graph.activation(x, None) if is_rectified else x


def maximum(a: Operand, b: Operand) -> Node:
    a, b = (a, b) if isinstance(a, Node) else (b, a)
    return graph.add(graph.excess(a, b), b)


def minimum(a: Operand, b: Operand) -> Node:
    a, b = (b, a) if isinstance(b, Node) else (a, b)
    return graph.subtract(a, graph.excess(a, b))


def prelu(x: Node, slopes: Array) -> Node:
    return graph.add(
        graph.multiply(graph.activation(x, None), 1 - slopes), graph.multiply(x, slopes)
    )


def resampled(x: Node, matrices: Mapping[int, Array]) -> Node:
    """Along each of those axes, result i is row i of a sparse matrix times the elements."""
    along = {}
    for axis, matrix in matrices.items():
        taps = np.argsort(matrix == 0, 1, kind="stable")[:, : np.count_nonzero(matrix, 1).max()]
        factors = np.take_along_axis(matrix, taps, 1)
        along[axis] = Window(np.where(factors, taps, -1), factors)
    return graph.linear(x, contraction.windows(x.shape, along))


def padded(x: Node, shape: Shape, starts: Mapping[int, int], value: float = 0) -> Node:
    y = graph.linear(
        graph.add(x, -value) if value else x, contraction.padding(x.shape, shape, starts)
    )
    return graph.add(y, value) if value else y


def scattered(parts: Sequence[Operand], index: Array) -> Node:
    """Picks from all the parts, flattened and joined."""
    terms, start = list[Operand](), 0
    for part in parts:
        size = math.prod(own := graph.shape_of(part))
        local, start = index - start, start + size
        if not (valid := (local >= 0) & (local < size)).any():
            continue
        if not isinstance(part, Node):
            terms.append(np.where(valid, np.ravel(part)[local.clip(0, size - 1)], 0))
            continue
        picks = (_filled_in(i, valid) for i in np.unravel_index(local.clip(0, size - 1), own))
        masks = () if valid.all() else (collapsed(valid),)
        terms.insert(0, graph.linear(part, Contraction(own, index.shape, (), tuple(picks), masks)))
    total, *rest = terms
    for term in rest:
        total = graph.add(total, term)
    assert isinstance(total, Node)
    return total


def _filled_in(index: Array, valid: Array) -> Array:
    """With length 1 on the axes along which its valid entries are equal."""
    index = np.where(valid, index, -1)
    for axis in range(index.ndim):
        top = index.max(axis, keepdims=True)
        index = top if ((index == top) | (index < 0)).all() else index
    return index.clip(0)


def mean(x: Node, axes: Sequence[int]) -> Node:
    """The axes stay, with length 1."""
    own = tuple(sorted({axis % len(x.shape) for axis in axes}))
    return graph.total(x, own, 1 / math.prod(x.shape[axis] for axis in own))


def centred(x: Node, axes: Sequence[int]) -> Node:
    x = graph.held(x)
    return graph.held(graph.subtract(x, mean(x, axes)))


def normalised(
    x: Node,
    axes: Sequence[int],
    epsilon: float,
    weight: Any = None,
    bias: Any = None,
    centre: bool = True,
) -> Node:
    x = centred(x, axes) if centre else graph.held(x)
    y = graph.multiply(x, graph.power(graph.add(mean(graph.multiply(x, x), axes), epsilon), -0.5))
    return affine(y, weight, bias)


def group_normalised(x: Node, groups: int, epsilon: float, weight: Any, bias: Any) -> Node:
    split, ndim = (
        graph.reshape(graph.held(x), (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])),
        len(x.shape),
    )
    y = graph.reshape(normalised(split, range(2, ndim + 1), epsilon), x.shape)
    return affine(y, *(None if each is None else by_channel(each, ndim) for each in (weight, bias)))


def batch_normalised(
    x: Node, weight: Any, bias: Any, centre: Any, variance: Any, epsilon: float
) -> Node:
    weight, bias, centre, variance = (
        np.float64(absent) if values is None else by_channel(values, len(x.shape)).astype(float)
        for values, absent in [(weight, 1), (bias, 0), (centre, 0), (variance, 1)]
    )
    with np.errstate(all="ignore"):
        factor = weight / np.sqrt(variance + epsilon)
        return affine(x, factor, bias - centre * factor)


def affine(x: Node, weight: Any, bias: Any) -> Node:
    x = x if weight is None else graph.multiply(x, weight)
    return x if bias is None else graph.add(x, bias)


def divided(a: Operand, b: Operand) -> Node:
    with np.errstate(all="ignore"):
        inverse = graph.power(b, -1) if isinstance(b, Node) else 1 / np.asarray(b, float)
    return (
        inverse if not isinstance(a, Node) and np.array_equal(a, 1) else graph.multiply(a, inverse)
    )


def power(x: Any, exponent: Any) -> Node:
    if not isinstance(x, Node) and np.size(x) == 1:
        return graph.activation(exponent, lambda t: np.asarray(x).item() ** t)
    if not isinstance(x, Node) or isinstance(exponent, Node) or np.size(exponent) > 1:
        raise NotImplementedError("its exponent is not one plain number")
    if (exponent := np.asarray(exponent).item()) not in range(1, _MOST_EXPONENT + 1):
        return graph.power(x, exponent)
    powers = {1: x}

    def of(n: int) -> Node:
        half = 1 << ((n - 1).bit_length() - 1) if n > 1 else 1
        return powers.get(n) or powers.setdefault(n, graph.multiply(of(half), of(n - half)))

    return of(int(exponent))


def at_least(x: Node, floor: float) -> Node:
    """The floor of a norm goes under its root, so that a division by it takes one polynomial."""
    if x.op == "power" and x.detail == 0.5 and floor > 0:
        return graph.power(at_least(x.operands[0], floor * floor), 0.5)
    return graph.activation(x, lambda t: np.maximum(t, floor))


def selected(condition: Operand, a: Operand, b: Operand) -> Node:
    """``condition`` holds 0 and 1."""
    other = graph.subtract(1, condition) if isinstance(condition, Node) else 1 - condition
    terms = [
        graph.multiply(share, x) if Node in (type(share), type(x)) else operator.mul(share, x)
        for share, x in [(condition, a), (other, b)]
        if isinstance(x, Node) or np.any(x)
    ]
    return graph.add(*terms) if len(terms) == 2 else terms[0]
