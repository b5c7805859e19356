"""Linear maps between tensors, kept in the form of their loops.

    result[t] = gain * sum over k of weights(t, k) * source[index(t, k)], wherever valid(t, k)

Each of these is an array that broadcasts over the axes of t and k, and is long only on those that
it depends on. A convolution thus takes the memory of its kernel, and no index for each product.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from .placement import Shape

MOST_AXES = 28  # of the result and the sums together

_MOST_FUSED = 1 << 26  # products or weights, beyond what two maps had before they were composed
_GATHERED_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Weight:
    tensor: Array  # the model's own
    index: tuple[Array, ...]

    def values(self) -> Array:
        return self.tensor[self.index]


class Window(NamedTuple):
    """Along one axis: result i reads ``taps[i]``, except where they lie outside the source."""

    taps: Array
    factors: Array = None  # of each result, or of each of its taps


@dataclass(frozen=True, eq=False)
class Contraction:
    source_shape: Shape
    shape: Shape
    summed: Shape
    index: tuple[Array, ...]
    valid: tuple[Array, ...] = ()
    weights: tuple[Weight, ...] = ()
    gain: complex = 1.0
    # A sparse matrix has a single loop over its entries instead, and these are their rows.
    rows: Array = None

    @property
    def loops(self) -> Shape:
        return self.shape + self.summed if self.rows is None else self.rows.shape

    @property
    def targets(self) -> tuple[Array, ...]:
        return grid(self.loops)[: len(self.shape)] if self.rows is None else (self.rows,)

    @property
    def products(self) -> int:
        return math.prod(self.loops)

    @property
    def is_complex(self) -> bool:
        return any(map(np.iscomplexobj, (self.gain, *(w.tensor for w in self.weights))))

    def scaled(self, factor: Array) -> Contraction:
        """``factor`` broadcasts to the result."""
        if np.size(factor) == 1:
            return replace(self, gain=self.gain * np.asarray(factor).item())
        targets = self.targets[len(self.shape) - factor.ndim :]
        index = tuple(i for i, n in zip(targets, factor.shape, strict=True) if n > 1)
        return replace(self, weights=(*self.weights, Weight(factor.squeeze(), index)))

    def then(self, outer: Contraction) -> Contraction | None:
        """Both maps as one, unless that would be far larger than the two."""
        summed, ndim = outer.summed + self.summed, len(outer.loops) + len(self.summed)
        if ndim > MOST_AXES:
            return None

        def widened(a: Array) -> Array:
            return a.reshape(a.shape + (1,) * len(self.summed))

        at = *map(widened, outer.index), *grid(outer.shape + summed)[len(outer.loops) :]

        def substituted(a: Array) -> Array:
            picked = np.asarray(
                a[tuple(i if n > 1 else 0 for i, n in zip(at, a.shape, strict=True))]
            )
            return collapsed(picked if picked.ndim else picked.reshape((1,) * ndim))

        most = max(_MOST_FUSED, 4 * (self.products + outer.products))
        both = Contraction(
            self.source_shape,
            outer.shape,
            summed,
            tuple(map(substituted, self.index)),
            (*map(widened, outer.valid), *map(substituted, self.valid)),
            (
                *(Weight(w.tensor, tuple(map(widened, w.index))) for w in outer.weights),
                *(Weight(w.tensor, tuple(map(substituted, w.index))) for w in self.weights),
            ),
            self.gain * outer.gain,
        )._contracted()
        return both if both and both.products <= most else None

    def _contracted(self) -> Contraction | None:
        """Without the sums that involve weights alone, such as that between two linear layers."""
        loops, read = self.loops, axes_of(*self.index, *self.valid)
        inner = {axis for axis in range(len(self.shape), len(loops)) if axis not in read}
        merged = [w for w in self.weights if any(axes_of(i) & inner for i in w.index)]
        spans = [axes_of(*w.index) for w in merged]
        kept = sorted(set[int]().union(*spans) - inner)
        if any(math.prod(loops[axis] for axis in axes) > _MOST_FUSED for axes in (*spans, kept)):
            return None
        weights = [w for w in self.weights if not any(w is each for each in merged)]
        gain = self.gain * math.prod(loops[axis] for axis in inner.difference(*spans))
        if merged:
            tensor = _einsum([w.values() for w in merged], kept)
            weights += [Weight(tensor, tuple(grid(loops)[axis] for axis in kept))] * bool(kept)
            gain *= 1 if kept else tensor.item()

        def narrowed(arrays: Iterable[Array]) -> tuple[Array, ...]:
            return tuple(a.squeeze(tuple(inner)) for a in arrays)

        return Contraction(
            self.source_shape,
            self.shape,
            tuple(n for axis, n in enumerate(loops) if axis not in inner)[len(self.shape) :],
            narrowed(self.index),
            narrowed(mask for mask in self.valid if not mask.all()),
            tuple(Weight(w.tensor, narrowed(w.index)) for w in weights),
            gain,
        )

    def __call__(self, x: Array) -> Array:
        """In the clear. Tensors have one more axis at the end, for the samples."""
        weights, last = [w.values() for w in self.weights], len(self.loops)
        if self.rows is not None:
            result = np.zeros((*self.shape, x.shape[-1]), np.result_type(x, float))
            for column, sample in zip(result.T, x.T, strict=True):
                np.add.at(column, self.rows, math.prod(weights, start=sample[self.index]))
            return result * self.gain
        # Sums come first in what is gathered, so that the product is one GEMM with no transpose.
        size, count = math.prod(self.source_shape), x.shape[-1]
        places = np.zeros((1,) * last, int)
        for i, n in zip(self.index, self.source_shape, strict=True):
            places = places * n + i
        for mask in self.valid:
            places = np.where(mask, places, size)
        read = sorted(axes_of(places), key=lambda axis: axis < len(self.shape))
        places = places.squeeze().transpose(np.argsort(np.argsort(read)))
        present = axes_of(*weights).union(read)
        kept = [axis for axis in range(len(self.shape)) if axis in present]
        unused = set(range(len(self.shape), last)) - present
        gain = self.gain * math.prod(self.loops[axis] for axis in unused)
        step, parts = max(_GATHERED_AT_ONCE // places.size, 1), []
        for first in range(0, count, step):
            some = x[..., first : first + step].reshape(size, -1)
            gathered = np.concatenate([some, np.zeros_like(some[:1])]).take(places, 0)
            parts.append(_einsum(weights, [*kept, last], gathered, [*read, last]))
        shape = [n if axis in kept else 1 for axis, n in enumerate(self.shape)]
        result = np.concatenate(parts, -1).reshape(*shape, count)
        return np.broadcast_to(result if gain == 1 else result * gain, (*self.shape, count))


@dataclass(frozen=True, eq=False)
class Convolution(Contraction):
    taps: tuple[Array, ...] = ()  # for each axis of the image
    groups: int = 1

    @property
    def members(self) -> int:
        """The channels of a group."""
        return self.source_shape[1] // self.groups


def _einsum(arrays: Sequence[Array], kept: list[int], *labelled: Any) -> Array:
    """The arrays broadcast over the loops, and ``labelled`` are further operands of einsum."""
    operands = [part for a in arrays for part in (a.squeeze(), sorted(axes_of(a)))]
    return np.asarray(np.einsum(*labelled, *operands, kept, optimize=("greedy", 1 << 30)))


def grid(shape: Shape) -> tuple[Array, ...]:
    return tuple(np.indices(shape, sparse=True))


def axes_of(*arrays: Array) -> set[int]:
    """Those that any of them depends on."""
    return {axis for a in arrays for axis, n in enumerate(a.shape) if n > 1}


def collapsed(a: Array) -> Array:
    """With length 1 on the axes along which it is constant."""
    for axis in range(a.ndim):
        first, last = (a[(slice(None),) * axis + (end,)] for end in (slice(1), slice(-1, None)))
        if not a.strides[axis] or (np.array_equal(first, last) and (a == first).all()):
            a = first
    return np.array(a)


def identity(shape: Shape) -> Contraction:
    return Contraction(shape, shape, (), grid(shape))


def rearrangement(shape: Shape, how: Callable[[Array], Array]) -> Contraction:
    """``how`` only picks and orders the elements of an array."""
    result = np.shape(how(np.broadcast_to(np.uint8(0), shape)))
    index = (collapsed(np.asarray(how(np.broadcast_to(i, shape)))) for i in grid(shape))
    return Contraction(shape, result, (), tuple(index))


def broadcast(source_shape: Shape, shape: Shape) -> Contraction:
    targets, zero = grid(shape)[len(shape) - len(source_shape) :], np.zeros((1,) * len(shape), int)
    index = (i if n > 1 else zero for i, n in zip(targets, source_shape, strict=True))
    return Contraction(source_shape, shape, (), tuple(index))


def reduction(source_shape: Shape, axes: Iterable[int]) -> Contraction:
    """The axes stay, with length 1."""
    return windows(source_shape, {a: Window(np.arange(source_shape[a])[None]) for a in axes})


def padding(source_shape: Shape, shape: Shape, starts: Mapping[int, int]) -> Contraction:
    """Into a tensor of zeros, from those indices on. A negative start crops."""
    shifts = {axis: np.arange(shape[axis])[:, None] - start for axis, start in starts.items()}
    return windows(source_shape, {axis: Window(taps) for axis, taps in shifts.items()})


def windows(source_shape: Shape, along: Mapping[int, Window]) -> Contraction:
    """Sums over windows on some axes, each with a loop of its own, in that order."""
    shape = tuple(len(along[a].taps) if a in along else n for a, n in enumerate(source_shape))
    summed = tuple(window.taps.shape[1] for window in along.values())
    loops = grid(shape + summed)
    index, valid, weights = list(loops[: len(shape)]), [], []
    for (axis, (taps, factors)), tap in zip(along.items(), loops[len(shape) :], strict=True):
        picked = taps[loops[axis], tap]
        index[axis] = picked.clip(0, source_shape[axis] - 1)
        valid += [index[axis] == picked] * bool((index[axis] != picked).any())
        weights += [] if factors is None else [Weight(factors, (loops[axis], tap)[: factors.ndim])]
    return Contraction(source_shape, shape, summed, tuple(index), tuple(valid), tuple(weights))


def convolution(
    source_shape: Shape, kernel: Array, along: Mapping[int, Window], groups: int
) -> Contraction:
    """Of a tensor (items, channels, ...) with a kernel (outputs, channels of a group, ...)."""
    outputs, members = kernel.shape[:2]
    firsts = np.arange(outputs)[:, None] // (outputs // groups) * members
    pattern = windows(source_shape, {1: Window(firsts + np.arange(members)), **along})
    loops = grid(pattern.loops)
    weight = Weight(kernel, (loops[1], *loops[len(source_shape) :]))
    return Convolution(
        source_shape,
        pattern.shape,
        pattern.summed,
        tuple(map(collapsed, pattern.index)),
        pattern.valid,
        (weight,),
        taps=tuple(window.taps for window in along.values()),
        groups=groups,
    )


def matrix_product(source_shape: Shape, matrix: Array, on_the_right: bool) -> Contraction:
    """``source @ matrix`` or ``matrix @ source``, with two or more axes each."""
    left, right = (source_shape, matrix.shape)[:: 1 if on_the_right else -1]
    shape = (*np.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1])
    *batch, row, column, inner = grid((*shape, left[-1]))

    def index(of: Shape, is_left: bool) -> tuple[Array, ...]:
        loops = (*batch, *((row, inner) if is_left else (inner, column)))[-len(of) :]
        return tuple(i if n > 1 else collapsed(0 * i) for i, n in zip(loops, of, strict=True))

    weight = Weight(matrix, index(matrix.shape, not on_the_right))
    return Contraction(
        source_shape, shape, left[-1:], index(source_shape, on_the_right), (), (weight,)
    )
