"""For networks: fits each function to its calibrated range, and fuses the linear layers between."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...progress import shown
from .. import graph
from ..calibration import Calibration, Ends
from ..contraction import matrix_product, rearrangement, reduction
from ..graph import Node
from ..placement import Placement, Shape
from . import activations
from .attention import Attention, Heads, recognised
from .images import Images
from .log_softmax import log_softmax
from .pending import Fusion, Pending, reshaping
from .rows import Rows
from .softmax import Recipe, softmax


class Options(NamedTuple):
    margin: float
    bits: int
    maximum_bits: int  # of the ReLUs within a maximum
    may_deepen: bool  # it may take more levels, to store its weights in less memory
    depth: int  # the most levels between two bootstraps


class Fused(NamedTuple):
    outputs: list[Node]
    inputs: dict[Node, Node]  # each with the input of the given graph that it is gathered from
    placements: dict[Node, Placement]  # of the inputs that the client lays out


def attentions_in(outputs: Sequence[Node]) -> dict[Node, Attention]:
    return {node: found for node in graph.walk(outputs) if (found := recognised(node))}


def fused(
    outputs: Sequence[Node],
    calibration: Calibration,
    factors: Mapping[object, float],
    slots: int,
    options: Options,
) -> Fused:
    """An equal graph.

    Args:
        factors: by which each input is stored, and output i under the key -1 - i.

    Raises:
        ValueError: an activation cannot be approximated on its range.
    """
    attentions, rows = attentions_in(outputs), None
    nodes = graph.walk(outputs, lambda x: attentions[x].sources if x in attentions else x.operands)
    if attentions:
        lengths = {n for each in attentions.values() for n in each.softmax.shape[-2:] if n > 1}
        features = max(x.shape[-1] for x in nodes if x.op == "matmul" or x in outputs)
        rows = Rows.fitting(lengths, outputs[0].shape[0], features, slots)
    fusion, images = (
        Fusion(options.margin, options.bits, options.depth, slots, rows),
        Images(() if rows else nodes, slots),
    )
    fusion.is_periodic |= (has_frames := images.pay(options.may_deepen))
    walker = _Walker(
        fusion, calibration, factors, images if has_frames else None, options.maximum_bits
    )
    for node in shown("approximating", nodes):
        if node.op not in ("reshape", "rearrange") or not fusion.layer:
            fusion.layer = node.layer
        y = walker.attention(node, attentions[node]) if node in attentions else walker.visit(node)
        if y not in walker.values.values():
            y.observed = partial(calibration.__getitem__, node)
        walker.values[node] = y
    results: list[Node] = []
    for node in outputs:
        fusion.layer = node.layer
        y = fusion.times(walker.values[node], np.array(1 / factors[-1 - len(results)]))
        results.append(fusion.made(y, None, strided=not (rows and rows.count(y.shape))))
    _spare_alarms(results)
    inputs = {x: fusion.origins.get(x, x) for x in graph.walk(results) if x.op == "input"}
    return Fused(results, inputs, fusion.placements)


def _spare_alarms(outputs: Sequence[Node]) -> None:
    """Beyond its range a sign explodes, which any later alarm hears."""
    heard = set[Node]()
    for node in reversed(graph.walk(outputs)):
        is_watched = node.op == "polynomial"
        if is_watched and node.detail.steep and node in heard:
            node.detail = node.detail._replace(claim="")
        heard.update(node.operands if is_watched or node in heard else ())


class _Walker:
    def __init__(
        self,
        fusion: Fusion,
        calibration: Calibration,
        factors: Mapping[object, float],
        images: Images | None,
        maximum_bits: int,
    ) -> None:
        self._images, self._maximum_bits = images, maximum_bits
        self._fusion, self._calibration, self._factors = fusion, calibration, factors
        self.values: dict[Node, Pending] = {}

    def visit(self, node: Node) -> Pending:
        if node.op == "input":
            return Pending.of(node, self._factors[node], node.shape, held=False)
        fusion, detail, shape = self._fusion, node.detail, node.shape
        x, *others = (self.values[x] for x in node.operands)
        match node.op:
            case "reshape" if x.held:
                return Pending.of(*x.held, shape)
            case "reshape" | "rearrange":
                return fusion.mapped(x, detail.contraction)
            case "linear" if self._images and node in self._images:
                return self._images.convolved(fusion, x, node)
            case "linear":
                if self._images and not self._images.is_shared_out(node.operands[0]):
                    x = fusion.settled(x)
                return fusion.mapped(x, detail)
            case "held":
                return Pending.of(*fusion.held(fusion.settled(x)), shape)
            case "within":
                return replace(x, ceiling=detail.range.high)
            case "sum":
                x = fusion.settled(x) if fusion.is_periodic else x
                return fusion.mapped(x, reduction(x.shape, detail[0]).scaled(detail[1]))
            case "matmul" if not others:
                x = fusion.settled(x) if self._images else x
                return fusion.mapped(x, matrix_product(x.shape, *detail))
            case "times":
                return fusion.times(fusion.broadcast(x, shape), np.asarray(detail))
            case "plus":
                return fusion.plus(fusion.broadcast(x, shape), detail)
            case "add":
                return fusion.sum([fusion.broadcast(each, shape) for each in (x, *others)])
            case "concatenate":
                return fusion.concatenated([x, *others], detail[0], detail[1], shape)
            case "multiply":
                return fusion.product(x, others[0], fusion.margin * self._calibration[node].peak)
            case "matmul":
                (a, left), (b, right) = (fusion.afresh(each) for each in (x, *others))
                with graph.named(fusion.layer):
                    return Pending.of(graph.matmul(a, b), left * right, shape, held=False)
            case "activation" if detail is None:
                return activations.relu(fusion, x, fusion.bits)
            case "excess":
                return activations.relu(fusion, x, self._maximum_bits)
            case "activation":
                return activations.activation(fusion, x, detail)
            case "power":
                return activations.power(fusion, x, detail)
            case "softmax":
                return self._softmax(node, x, others, detail.mask)
            case "log softmax":
                return log_softmax(fusion, x, detail.axis)
            case "masked":
                raise ValueError(
                    f"the layer {node.layer!r} masks with a huge negative number, which only a "
                    "softmax can follow. Multiply by the mask instead."
                )
        raise AssertionError(node.op)

    def _recipe(self, node: Node) -> Recipe:
        ends, log_sums = self._calibration[node.operands[0]], self._calibration.log_sums[node]
        return Recipe.of(self._fusion, ends, log_sums, node.detail.axis)

    def _softmax(self, node: Node, x: Pending, masks: Sequence[Pending], plain: Array) -> Pending:
        fusion, recipe, axis = self._fusion, self._recipe(node), node.detail.axis
        t = fusion.made(fusion.plus(x, -recipe.centres), recipe.half)

        def masked(y: Node) -> Node:
            for mask in masks:
                own = fusion.made(fusion.broadcast(mask, y.shape), 1.0, like=y)
                y = fusion.node("multiply", [y, own], y.shape)
            return self._times_plain(y, plain)

        return softmax(fusion, t, recipe, axis, masked, x.shape[axis])

    def _times_plain(self, y: Node, mask: Array) -> Node:
        if mask is None or np.all(mask == 1):
            return y
        return self._fusion.made(self._fusion.times(Pending.of(y, 1.0, y.shape), mask), 1.0, like=y)

    def attention(self, node: Node, attention: Attention) -> Pending:
        fusion, weights = self._fusion, attention.softmax
        query, key, value, *masks = (self.values[x] for x in attention.sources)
        if weights.shape[-2] == 1:
            return self._for_one_query(node, attention)
        heads, recipe, shape = Heads(fusion, attention), self._recipe(weights), weights.shape
        fusion.layer = attention.softmax.operands[0].layer
        t = heads.scores(query, key, attention, recipe)
        by_head = t.shape[0], heads.count, *shape[-2:]

        def masked(y: Node) -> Node:
            plain = np.broadcast_to(
                1 if weights.detail.mask is None else weights.detail.mask, shape
            )
            plain = heads.skewed(plain.reshape(by_head), 0)
            if not masks:
                return self._times_plain(y, plain)
            own = self._mask(heads, weights.operands[1], shape, by_head, plain)
            return fusion.node("multiply", [y, own], y.shape)

        fusion.layer = weights.layer
        shares = softmax(fusion, t, recipe, 3, masked, shape[-1])
        fusion.layer = node.layer
        reach = fusion.margin * self._calibration[node].peak or 1.0
        return heads.mixed(shares, value, node.shape, reach)

    def _mask(self, heads: Heads, mask: Node, shape: Shape, by_head: Shape, plain: Array) -> Node:
        """The client lays out its diagonals, and once for all heads that share them."""
        source, index = _gathered(mask)
        if source.op != "input":
            raise ValueError(
                f"the mask of the layer {self._fusion.layer!r} is computed from encrypted values. "
                "Pass it as one argument of whole numbers or Booleans."
            )
        index = heads.skewed(np.broadcast_to(index, shape).reshape(by_head), -1)
        index = np.where(plain > 0, index, -1)
        is_shared = (index == index[:, :1]).all()
        index = index[:, : heads.together] if is_shared else index
        own = self._fusion.laid_out(source, index, heads.diagonals(index.shape[1]), unit=True)
        return heads.repeated(own) if is_shared else own

    def _for_one_query(self, node: Node, attention: Attention) -> Pending:
        """Both products are then elementwise ones and sums, with the keys' tokens as rows."""
        fusion, weights = self._fusion, attention.softmax
        assert fusion.rows
        items, tokens = fusion.rows.items, weights.shape[-1]

        def by_head(x: Pending, transposed: bool = False) -> Pending:
            sides = x.shape[-2:][:: -1 if transposed else 1]

            def how(a: Array) -> Array:
                return (a.swapaxes(-1, -2) if transposed else a).reshape(items, -1, *sides)

            y = fusion.mapped(x, rearrangement(x.shape, how))
            y.observed = lambda: x.observed().through(how)
            return y

        def plain(values: Array) -> Array:
            return np.broadcast_to(values, weights.shape).reshape(items, -1, tokens, 1)

        query, key, value, *masks = (self.values[x] for x in attention.sources)
        terms = fusion.product(by_head(key, True), by_head(query))
        x = fusion.mapped(terms, reduction(terms.shape, [3]).scaled(np.array(attention.gain)))
        recipe = self._recipe(weights)
        t = fusion.made(fusion.plus(x, plain(attention.bias - recipe.centres)), recipe.half)

        def masked(y: Node) -> Node:
            for mask in masks:
                spread = fusion.mapped(mask, rearrangement(mask.shape, plain))
                y = fusion.node("multiply", [y, fusion.made(spread, 1.0, like=y)], y.shape)
            own = weights.detail.mask
            return self._times_plain(y, None if own is None else plain(own))

        shares = softmax(fusion, t, recipe, 2, masked, tokens).within(Ends(0.0, 1.0))
        terms = fusion.product(by_head(value), shares)
        total = fusion.mapped(terms, reduction(terms.shape, [2]))
        return fusion.mapped(total, reshaping(total.shape, node.shape))


def _gathered(x: Node) -> tuple[Node, Array]:
    """The tensor that it rearranges, and its flat indices into that."""
    if x.op not in ("reshape", "rearrange"):
        return x, np.arange(math.prod(x.shape)).reshape(x.shape)
    source, index = _gathered(x.operands[0])
    return source, x.detail.how(index)
