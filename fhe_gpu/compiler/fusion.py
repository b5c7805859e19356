"""For networks: calibrates each activation, and fuses all linear layers between two of them.

Linear layers only compose contractions, until an activation needs their result. That is then made
in one level, and scaled into [-1, 1], so that any value of a network can be bootstrapped.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev

from ..backend import Array
from ..circuits.approximation import fit, sign_polynomials
from . import graph
from .contraction import (
    Contraction,
    broadcast,
    collapsed,
    identity,
    matrix_product,
    padding,
    rearrangement,
    reduction,
)
from .graph import Affine, Composition, Node
from .interval import UNIT
from .placement import Shape

_MOST_TERMS = 8  # of one source
_LEAST_GAIN, _MOST_GAIN = 3, 1 << 20
_OUTLYING = 16  # times the median channel


@dataclass(eq=False)
class _Pending:
    """A bias, plus contractions of tensors that exist."""

    shape: Shape
    terms: list[tuple[Node, Contraction]]
    bias: Array
    peak: Array = 1.0  # among the samples, of each channel
    held: tuple[Node, float] | None = None  # a tensor with the same elements in order, and a scale

    @classmethod
    def of(cls, node: Node, scale: float, shape: Shape, held: bool = True) -> _Pending:
        term = _reshaping(node.shape, shape).scaled(scale)
        return cls(shape, [(node, term)], np.zeros(()), held=(node, scale) if held else None)


def _reshaping(source: Shape, shape: Shape) -> Contraction:
    return identity(shape) if source == shape else rearrangement(source, lambda a: a.reshape(shape))


def fused(
    outputs: Sequence[Node],
    peaks: Mapping[Node, Array],
    factors: Mapping[Any, float],
    margin: float,
    bits: int,
) -> list[Node]:
    """The outputs of an equal graph on the same inputs.

    Args:
        factors: by which each input is stored, and output i under the key -1 - i.

    Raises:
        ValueError: an activation cannot be approximated on its range.
    """
    fusion = _Fusion(factors, margin, bits)
    for node in graph.walk(outputs):
        if node.op not in ("reshape", "rearrange") or not fusion.layer:
            fusion.layer = node.layer
        fusion.values[node] = fusion.visit(node)
        if node.op == "multiply":
            fusion.values[node] = fusion.raised(fusion.values[node], peaks[node])
        fusion.values[node].peak = peaks[node]
    results: list[Node] = []
    for node in outputs:
        fusion.layer = node.layer
        y = fusion.times(fusion.values[node], np.array(1 / factors[-1 - len(results)]))
        results.append(fusion.made(y, None, strided=True))
    _spare_alarms(results)
    return results


def _spare_alarms(outputs: Sequence[Node]) -> None:
    """Beyond its range a sign explodes, which any later alarm hears."""
    heard = set[Node]()
    for node in reversed(graph.walk(outputs)):
        is_watched = node.op == "polynomial"
        if is_watched and node.detail.steep and node in heard:
            node.detail = node.detail._replace(claim="")
        heard.update(node.operands if is_watched or node in heard else ())


class _Fusion:
    def __init__(self, factors: Mapping[Any, float], margin: float, bits: int) -> None:
        self.layer, self.values = "", dict[Node, _Pending]()
        self._factors, self._margin, self._bits = factors, margin, bits

    def visit(self, node: Node) -> _Pending:
        if node.op == "input":
            return _Pending.of(node, self._factors[node], node.shape, held=False)
        (x, *others), detail, shape = (
            [self.values[x] for x in node.operands],
            node.detail,
            node.shape,
        )
        match node.op:
            case "reshape" if x.held:
                return _Pending.of(*x.held, shape)
            case "reshape" | "rearrange":
                return self._mapped(x, detail.contraction)
            case "linear":
                return self._mapped(x, detail)
            case "sum":
                return self._mapped(x, reduction(x.shape, detail[0]).scaled(detail[1]))
            case "matmul" if not others:
                return self._mapped(x, matrix_product(x.shape, *detail))
            case "times":
                return self.times(self._broadcast(x, shape), np.asarray(detail))
            case "plus":
                x = self._broadcast(x, shape)
                return _Pending(shape, x.terms, x.bias + detail)
            case "add":
                return self._sum([self._broadcast(each, shape) for each in (x, *others)])
            case "concatenate":
                return self._concatenated([x, *others], detail[0], detail[1], shape)
            case "multiply":
                return self._product(self._broadcast(x, shape), self._broadcast(others[0], shape))
            case "matmul":
                (a, left), (b, right) = (self._afresh(each) for each in (x, *others))
                return _Pending.of(self._named(graph.matmul(a, b)), left * right, shape, held=False)
            case "activation":
                return self._relu(x) if detail is None else self._smooth(x, detail)
        raise AssertionError(node.op)

    def _mapped(self, x: _Pending, outer: Contraction) -> _Pending:
        terms = [(source, term.then(outer)) for source, term in x.terms]
        if any(term is None for _, term in terms):
            y = _Pending.of(*self._afresh(x), x.shape)
            return _Pending(
                outer.shape, [(y.terms[0][0], outer.scaled(y.terms[0][1].gain))], y.bias
            )
        bias = np.zeros(())
        if x.bias.any():
            bias = collapsed(outer(np.broadcast_to(x.bias, x.shape)[..., None])[..., 0])
        return _Pending(outer.shape, [(source, term) for source, term in terms if term], bias)

    def _broadcast(self, x: _Pending, shape: Shape) -> _Pending:
        if shape == x.shape:
            return x
        y = self._mapped(x, broadcast(x.shape, shape))
        y.peak = x.peak
        return y

    def times(self, x: _Pending, factor: Array) -> _Pending:
        terms = [(source, term.scaled(factor)) for source, term in x.terms]
        keeps = x.held and factor.size == 1 and factor.item() > 0
        held = (x.held[0], x.held[1] * factor.item()) if x.held and keeps else None
        return _Pending(x.shape, terms, x.bias * factor, held=held)

    def _sum(self, parts: Sequence[_Pending]) -> _Pending:
        def crowded(x: _Pending) -> bool:
            sources = [source for source, _ in x.terms]
            return max(map(sources.count, sources)) > _MOST_TERMS and len(parts) == 2

        parts = [_Pending.of(*self._held(x), x.shape) if crowded(x) else x for x in parts]
        terms = [term for x in parts for term in x.terms]
        return _Pending(parts[0].shape, terms, np.asarray(sum(x.bias for x in parts)))

    def _concatenated(
        self, operands: list[_Pending], axis: int, plain: Sequence[Array], shape: Shape
    ) -> _Pending:
        parts, start = [], 0
        for values in plain:
            x = operands.pop(0) if values is None else _Pending(values.shape, [], values)
            parts.append(self._mapped(x, padding(x.shape, shape, {axis: start})))
            start += x.shape[axis]
        terms = [term for x in parts for term in x.terms]
        return _Pending(shape, terms, np.asarray(sum(x.bias for x in parts)))

    def _product(self, x: _Pending, y: _Pending) -> _Pending:
        x, y = (y, x) if y.held and not x.held else (x, y)
        a, scale = self._held(x)
        if not (y.held and y.held[0].shape == a.shape):
            reshaped = y if y.shape == a.shape else self._mapped(y, _reshaping(y.shape, a.shape))
            y.held = self.made(reshaped, self._scale(y), like=a), self._scale(y)
        return _Pending.of(self._named(graph.multiply(a, y.held[0])), scale * y.held[1], x.shape)

    def raised(self, x: _Pending, peak: Array) -> _Pending:
        """A product can lie far below the product of the ranges. A whole factor is free."""
        assert x.held
        node, scale = x.held
        gain = min(int(scale / (self._margin * float(np.max(peak)) or scale)), _MOST_GAIN)
        if gain < _LEAST_GAIN:
            return x
        raised = self._named(graph.make("calibrated", [node], node.shape, gain))
        return _Pending.of(raised, scale / gain, x.shape)

    def _relu(self, x: _Pending) -> _Pending:
        """Outlying channels get ranges of their own, since ReLU(a x) = a ReLU(x)."""
        usual = np.max(x.peak * (x.peak <= _OUTLYING * np.median(x.peak)))
        if not x.held and 0 < _OUTLYING / 2 * usual < np.max(x.peak):
            gains = np.maximum(x.peak / usual, 1)
            even = self.times(x, 1 / gains)
            even.peak = usual
            return self.times(self._relu(even), gains)
        node, scale = self._held(x)
        *first, last = sign_polynomials(self._bits, self._bits + 1)
        step = self._polynomial(node, [*first, (last + 1) / 2], steep=True)
        return _Pending.of(self._named(graph.multiply(node, step)), scale, x.shape)

    def _smooth(self, x: _Pending, function: Callable[[Array], Array]) -> _Pending:
        node, scale = self._held(x)
        peak = float(abs(function(np.linspace(-scale, scale, 1001))).max())
        try:
            poly = fit(lambda t: function(t * scale) / peak, -1, 1, self._bits + 4)
        except ValueError:
            raise ValueError(
                f"the layer {self.layer!r} gets values up to {scale:.6g} with the margin, and no "
                "polynomial follows it that far. Scale its input down, or ask for fewer bits."
            ) from None
        return _Pending.of(self._polynomial(node, [poly]), peak, x.shape)

    def _polynomial(self, x: Node, polynomials: list[Chebyshev], steep: bool = False) -> Node:
        what = f"the layer {self.layer!r}"
        claim = f"the calibrated range of {what}" + " or of an earlier one" * steep
        return self._named(graph.composed(x, Composition(what, polynomials, UNIT, steep, claim)))

    def _scale(self, x: _Pending) -> float:
        return self._margin * float(np.max(x.peak)) or 1.0

    def _held(self, x: _Pending) -> tuple[Node, float]:
        x.held = x.held or (self.made(x, self._scale(x)), self._scale(x))
        return x.held

    def _afresh(self, x: _Pending) -> tuple[Node, float]:
        """In its own shape, and with strides."""
        return self.made(x, self._scale(x), strided=True), self._scale(x)

    def made(
        self, x: _Pending, scale: float | None, strided: bool = False, like: Node | None = None
    ) -> Node:
        """``x`` over a scale, or as it is."""
        terms: dict[Node, list[Contraction]] = {}
        for source, term in x.terms:
            terms.setdefault(source, []).append(term.scaled(1 / (scale or 1)))
        lists = [*terms.values(), *([[]] if like else [])]
        detail = Affine(lists, x.bias / (scale or 1), scale is not None, strided)
        return self._named(
            graph.make("affine", [*terms, *([like] if like else [])], x.shape, detail)
        )

    def _named(self, node: Node) -> Node:
        node.layer = self.layer
        return node
