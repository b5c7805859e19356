"""Linear layers only compose contractions, until something needs their result.

That is then made in one level, and scaled into [-1, 1], so that it can be bootstrapped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...backend import Array
from .. import clear, graph
from ..calibration import Ends
from ..contraction import (
    Contraction,
    axes_of,
    broadcast,
    collapsed,
    grid,
    identity,
    padding,
    rearrangement,
)
from ..graph import Affine, Node
from ..placement import Placement, Shape
from ..ranges import Range
from .rows import Rows

_MOST_TERMS = 8  # of one source
_LEAST_GAIN, _MOST_GAIN = 3, 1 << 20
_MOST_COPIES = 4  # of its elements, in an input that the client lays out


@dataclass(eq=False)
class Pending:
    """A bias, plus contractions of tensors that exist."""

    shape: Shape
    terms: list[tuple[Node, Contraction]]
    bias: Array
    held: tuple[Node, float] | None = None  # a tensor with the same elements in order, and a scale
    observed: Callable[[], Ends] = field(default=lambda: Ends(-1.0, 1.0))
    ceiling: float = math.inf  # that it stays below for any input

    @classmethod
    def of(cls, node: Node, scale: float, shape: Shape, held: bool = True) -> Pending:
        term = reshaping(node.shape, shape).scaled(scale)
        return cls(shape, [(node, term)], np.zeros(()), (node, scale) if held else None)

    def within(self, ends: Ends) -> Pending:
        """With what the samples gave it."""
        self.observed = lambda: ends
        return self


def reshaping(source: Shape, shape: Shape) -> Contraction:
    return identity(shape) if source == shape else rearrangement(source, lambda a: a.reshape(shape))


def _is_dense(term: Contraction) -> bool:
    weighted = axes_of(*(i for w in term.weights for i in w.index))
    return max(weighted, default=-1) >= len(term.shape)


def _flat_index(term: Contraction, shape: Shape | None = None) -> Array:
    """Into the source, or -1 for a zero."""
    index = np.ravel_multi_index(np.broadcast_arrays(*term.index), term.source_shape)
    for mask in term.valid:
        index = np.where(mask, index, -1)
    return np.broadcast_to(index, shape or index.shape)


class Fusion:
    """Writes the fused graph.

    Attributes:
        depth: the most levels that can be had between two bootstraps.
        placements: of the inputs that the client lays out for it.
        followers: the placement of whatever is next made from each of these tensors.
    """

    def __init__(self, margin: float, bits: int, depth: int, slots: int, rows: Rows | None) -> None:
        self.depth, self.slots = depth, slots
        self.margin, self.bits, self.rows, self.layer = margin, bits, rows, ""
        self.is_periodic = rows is not None  # if so, slots with no element must stay zero
        self.placements: dict[Node, Placement] = {}
        self.followers: dict[Node, Placement] = {}
        self.origins: dict[Node, Node] = {}  # the input that each of those is gathered from
        self._laid_out: dict[tuple[clear.Clear, Placement, bytes], Node] = {}

    def mapped(self, x: Pending, outer: Contraction) -> Pending:
        terms = [(source, term.then(outer)) for source, term in x.terms]
        if any(term is None for _, term in terms):
            y = Pending.of(*self.afresh(x), x.shape)
            return Pending(outer.shape, [(y.terms[0][0], outer.scaled(y.terms[0][1].gain))], y.bias)
        if not x.held and not all(self._keeps_rows(source, term) for source, term in terms):
            return self.mapped(self.settled(x), outer)
        bias = np.zeros(())
        if x.bias.any():
            bias = collapsed(outer(np.broadcast_to(x.bias, x.shape)[..., None])[..., 0])
        return Pending(outer.shape, [(source, term) for source, term in terms if term], bias)

    def _keeps_rows(self, source: Node, term: Contraction | None) -> bool:
        """Whether a weight matrix still treats all tokens alike, so that it stays periodic."""
        if not self.rows or not term or not _is_dense(term):
            return True
        masks = () if source.op == "input" else term.valid  # the client can apply those
        varying = axes_of(*masks, *(i for w in term.weights for i in w.index))
        alike = math.prod(
            term.loops[a] for a in axes_of(*term.index) - varying if a < len(term.shape)
        )
        return alike >= self._row_count(source)

    def _row_count(self, source: Node) -> int:
        assert self.rows
        placement = getattr(source.detail, "placement", None)
        if placement and self.rows.stride in placement.strides:
            return int(placement.shape[placement.strides.index(self.rows.stride)]) * self.rows.items
        return self.rows.count(source.shape)

    def broadcast(self, x: Pending, shape: Shape) -> Pending:
        if shape == x.shape:
            return x
        y = self.mapped(self.settled(x) if self.rows else x, broadcast(x.shape, shape))
        y.observed = x.observed
        return y

    def times(self, x: Pending, factor: Array) -> Pending:
        terms = [(source, term.scaled(factor)) for source, term in x.terms]
        if not x.held and not all(self._keeps_rows(*pair) for pair in terms):
            return self.times(self.settled(x), factor)
        keeps = x.held and factor.size == 1 and factor.item() > 0
        held = (x.held[0], x.held[1] * factor.item()) if x.held and keeps else None
        return Pending(x.shape, terms, x.bias * factor, held)

    def plus(self, x: Pending, values: Array) -> Pending:
        return Pending(x.shape, x.terms, x.bias + values)

    def sum(self, parts: Sequence[Pending]) -> Pending:
        def crowded(x: Pending) -> bool:
            sources = [source for source, _ in x.terms]
            return max(map(sources.count, sources)) > _MOST_TERMS and len(parts) == 2

        parts = [Pending.of(*self.held(x), x.shape) if crowded(x) else x for x in parts]
        terms = [term for x in parts for term in x.terms]
        return Pending(parts[0].shape, terms, np.asarray(sum(x.bias for x in parts)))

    def concatenated(
        self, operands: list[Pending], axis: int, plain: Sequence[Array], shape: Shape
    ) -> Pending:
        parts, start = [], 0
        for values in plain:
            x = operands.pop(0) if values is None else Pending(values.shape, [], values)
            parts.append(self.mapped(x, padding(x.shape, shape, {axis: start})))
            start += x.shape[axis]
        terms = [term for x in parts for term in x.terms]
        return Pending(shape, terms, np.asarray(sum(x.bias for x in parts)))

    def product(self, x: Pending, y: Pending, reach: float = math.inf) -> Pending:
        """It can lie far below the product of the ranges, within ``reach``."""
        shape = np.broadcast_shapes(x.shape, y.shape)
        x, y = (y, x) if self.rows and x.shape != shape else (x, y)
        is_first = y.shape != shape and self.rows
        x, y = (
            (self.broadcast(x, shape),) * 2
            if x is y
            else (self.broadcast(z, shape) for z in (x, y))
        )
        x, y = (y, x) if y.held and not x.held and not is_first else (x, y)
        a, scale = self.held(x)
        if not (y.held and y.held[0].shape == a.shape):
            own = self.scale(y)
            reshaped = y if y.shape == a.shape else self.mapped(y, reshaping(y.shape, a.shape))
            y.held = self.made(reshaped, own, like=a), own
        return self.multiplied(a, y.held[0], scale * y.held[1], reach, shape)

    def multiplied(self, a: Node, b: Node, scale: float, reach: float, shape: Shape) -> Pending:
        gain = min(int(scale / (reach or scale)), _MOST_GAIN)
        if gain < _LEAST_GAIN:
            return Pending.of(self.node("multiply", [a, b], a.shape), scale, shape)
        product = self.node("multiply", [a, b], a.shape, gain)
        return Pending.of(self.node("calibrated", [product], a.shape), scale / gain, shape)

    def scale(self, x: Pending) -> float:
        return self.margin * x.observed().peak or 1.0

    def held(self, x: Pending) -> tuple[Node, float]:
        if not x.held:
            scale = self.scale(x)
            x.held = self.made(x, scale), scale
            if self.rows:
                self.settled(x)
        return x.held

    def settled(self, x: Pending) -> Pending:
        """From now on its readers start from its tensor, and do not repeat its layers."""
        own = Pending.of(*self.held(x), x.shape)
        x.terms, x.bias = own.terms, own.bias
        return x

    def afresh(self, x: Pending) -> tuple[Node, float]:
        """In its own shape, and with strides."""
        scale = self.scale(x)
        return self.made(x, scale, strided=True), scale

    def made(
        self,
        x: Pending,
        scale: float | None,
        strided: bool = False,
        like: Node | None = None,
        placement: Placement | None = None,
    ) -> Node:
        """``x`` over a scale, or as it is."""
        terms: dict[Node, list[Contraction]] = {}
        for source, term in x.terms:
            if self.rows and source.op == "input":
                source, term = self._in_rows(source, term, placement)
            elif placement and source.op == "input" and not term.summed:
                source, term = self.gathered(source, term, placement)
            terms.setdefault(source, []).append(term.scaled(1 / (scale or 1)))
        if self.rows and not strided:
            placement = placement or self.rows.placement(x.shape)
        wishes = (self.followers[source] for source in terms if source in self.followers)
        placement = placement or next(
            (p for p in wishes if p.shape == x.shape and not strided), None
        )
        lists = [*terms.values(), *([[]] if like else [])]
        detail = Affine(lists, x.bias / (scale or 1), scale is not None, strided, placement)
        return self.node("affine", [*terms, *([like] if like else [])], x.shape, detail)

    def gathered(
        self, source: Node, term: Contraction, placement: Placement
    ) -> tuple[Node, Contraction]:
        """The client picks an input's elements for a term with no sum, which only weighs them."""
        own = replace(term, source_shape=term.shape, index=grid(term.shape), valid=())
        return self.laid_out(source, _flat_index(term, term.shape), placement), own

    def clean_placement(self, x: Node) -> Placement | None:
        """If it is known already, and the other slots are sure to be zero."""
        if x.op == "affine":
            placement: Placement | None = x.detail.placement
            return placement if x.detail.terms[-1] else self.clean_placement(x.operands[-1])
        if x.op == "multiply":
            a, b = x.operands
            own, other = map(
                self.clean_placement, (a, b.operands[0] if b.op == "polynomial" else b)
            )
            return own if own == other else None
        keeps = x.op == "calibrated" or (
            x.op == "polynomial" and x.detail.clean and not x.detail.steep
        )
        return self.clean_placement(x.operands[0]) if keeps else None

    def _in_rows(
        self, source: Node, term: Contraction, target: Placement | None
    ) -> tuple[Node, Contraction]:
        """The client gathers what each token reads, such as the patches of an image."""
        assert self.rows
        tokens: int | None
        if target:
            tokens, items = len(term.shape) - 4, len(term.shape) - 3
        else:
            tokens, items = self.rows.token_axis(term.shape), 0
        read = axes_of(*term.index, *term.valid)
        axes = [items, *sorted(read - {items}, key=lambda axis: axis != tokens)]
        shape = tuple(term.loops[axis] for axis in axes)
        if (
            tokens not in read
            or shape[0] != self.rows.items
            or math.prod(shape) > _MOST_COPIES * math.prod(source.shape)
            or not (placement := self.rows.placement(shape, 1))
        ):
            return source, term
        index = _flat_index(term)
        others = [axis for axis in range(index.ndim) if axis not in axes]
        index = np.broadcast_to(
            index.transpose(*axes, *others).squeeze(tuple(range(len(axes), index.ndim))), shape
        )
        loops = grid(term.loops)
        own = replace(term, source_shape=shape, index=tuple(loops[a] for a in axes), valid=())
        return self.laid_out(source, index, placement), own

    def laid_out(
        self, source: Node, index: Array, placement: Placement, unit: bool = False
    ) -> Node:
        """An input that the client gathers from another. With ``unit``, it lies in [-1, 1]."""
        key = source.detail, placement, index.tobytes()
        if key not in self._laid_out:
            node = self._laid_out[key] = graph.prepared(clear.gathered(source.detail, index))
            node.range = Range.between(-1.0, 1.0) if unit else node.range
            self.placements[node], self.origins[node] = placement, self.origins.get(source, source)
        return self._laid_out[key]

    def node(self, op: str, operands: Sequence[Node], shape: Shape, detail: object = None) -> Node:
        node = graph.make(op, operands, shape, detail)
        node.layer = self.layer
        return node
