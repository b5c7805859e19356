"""Keeps tensors near 1, as block floating point does: value = stored * factor + offset.

Factors and offsets are public, since they follow from the ranges alone. This pass turns a graph of
values into a graph of what is stored. Magnitudes move into the factor wherever a product with a
constant is made anyway, and operands meet by products with whole numbers, so it adds few levels.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from ..backend import Array
from . import graph
from .contraction import axes_of
from .graph import Affine, Approximation, Composition, Node, Stated
from .interval import Interval
from .ranges import Range, along, carried, common_measure, compact, key_of, through_matrix

# Sizes between these stay as they are.
_SMALLEST_INPUT, _SMALLEST, _LARGEST = 2.0**-3, 2.0**-5, 4.0
_FAR = 2.0**8  # times its own size, from which a tensor's distance from zero is an offset
_GROWN, _HUGE = 2.0**9, 2.0**40  # stored sizes that are worth a level
_LEFT_GROWN = 2.0**7
_ROOMY = 2.0**15  # four times this fits level 0
# Between columns, from which each gets a factor of its own, or keeps one.
_SPREAD, _OWN_SPREAD = 2.0**30, 2.0**6


class Scale(NamedTuple):
    """Each broadcasts to the tensor. Factors are positive."""

    factor: Array = 1.0
    offset: Array = 0.0

    @classmethod
    def of(cls, known: Range) -> Scale:
        """For encrypting such values."""
        if not known.hull.is_finite:
            return cls()
        centre, half = (known.low + known.high) / 2, (known.high - known.low) / 2
        is_far = abs(centre) > _FAR * np.maximum(half, 2.0**-4)
        size = np.where(is_far, np.maximum(half, 1), known.radii)
        return cls(power_near(size, _SMALLEST_INPUT), compact(np.where(is_far, centre, 0.0)))

    @property
    def key(self) -> Hashable:
        return key_of(self.factor), key_of(self.offset)

    @property
    def is_identity(self) -> bool:
        return self.key == (1, 0)

    def stored(self, values: Array) -> Array:
        return values if self.is_identity else (values - self.offset) / self.factor

    def values(self, stored: Array) -> Array:
        return stored if self.is_identity else stored * self.factor + self.offset

    def stored_range(self, known: Range) -> Range:
        """With the same ends for all elements."""
        low, high = float(np.min(self.stored(known.low))), float(np.max(self.stored(known.high)))
        stated = max(known.stated / float(np.max(self.factor)), 1.0)
        return Range(
            low,
            high,
            min(known.typical, max(-low, high)) if self.is_identity else max(-low, high),
            0.0,
            stated,
        )


class Units(np.ndarray[Any, Any]):
    """Positive constants. A product with them only changes each element's factor."""


def power_near(size: Array, smallest: float = _SMALLEST) -> Array:
    """The power of two to divide by, which is 1 for a size that is near enough, zero or unknown."""
    size = np.asarray(size, float)
    stays = ((smallest <= size) & (size <= _LARGEST)) | (size == 0) | ~np.isfinite(size)
    return compact(2.0 ** np.ceil(np.log2(np.where(stays, 1.0, size))))


class Scaled(NamedTuple):
    node: Node  # what is stored
    factor: Array = 1.0
    offset: Array = 0.0

    @property
    def scale(self) -> Scale:
        return Scale(self.factor, self.offset)

    @property
    def size(self) -> float:
        return self.node.range.typical


def scaled(inputs: Mapping[Node, Scaled], outputs: Sequence[Node], generous: bool) -> list[Scaled]:
    """``generous`` lets it spend a level on any tensor that has grown."""
    scaling, values = _Scaling(generous), dict(inputs)
    for node in graph.walk(outputs):
        if node in values:
            continue
        if node.op == "input":
            raise TypeError(
                "a planned function cannot use encrypted arrays other than its arguments"
            )
        with graph.recorded() as made:
            y = scaling.visit(node, *(values[x] for x in node.operands))
            if made and y.node is made[-1] and node.op != "call":
                y.node.range = _tightened(y.node.range, y.scale.stored_range(node.range), node.op)
            values[node] = scaling.raised(y) if node.op in ("multiply", "variance", "within") else y
        for each in made:
            each.layer = node.layer
            each.range = replace(
                each.range, low=each.interval.low, high=each.interval.high, grid=0.0
            )
    return [values[node] for node in outputs]


def _tightened(own: Range, known: Range, op: str) -> Range:
    low, high = max(own.hull.low, known.low), min(own.hull.high, known.high)
    if op == "within" or low > high:
        return known
    return Range(low, high, min(own.typical, max(-low, high)), 0.0, max(own.stated, known.stated))


def _times(x: Node, ratio: Array) -> Node:
    ratio = compact(ratio) if not np.iscomplexobj(ratio) else ratio
    return x if np.ndim(ratio) == 0 and ratio == 1 else graph.multiply(x, ratio)


def _plus(x: Node, shift: Array) -> Node:
    return graph.add(x, shift) if np.any(shift) else x


def _converted(x: Scaled, scale: Scale) -> Node:
    return _plus(_times(x.node, x.factor / scale.factor), (x.offset - scale.offset) / scale.factor)


def _with_factor(x: Scaled, factor: Array) -> Scaled:
    return Scaled(_times(x.node, x.factor / factor), factor, x.offset)


def _even(x: Scaled, axes: Sequence[int]) -> Scaled:
    """With one factor along those axes."""
    return _with_factor(x, along(x.factor, len(x.node.shape), axes, np.max))


class _Scaling:
    def __init__(self, generous: bool) -> None:
        self._generous = generous

    def visit(self, node: Node, x: Scaled, *others: Scaled) -> Scaled:
        detail, ndim = node.detail, len(node.operands[0].shape)

        def same(*operands: Node) -> Node:
            return graph.make(node.op, operands, node.shape, detail, is_complex=node.is_complex)

        match node.op:
            case "rearrange" | "reshape":
                return Scaled(same(x.node), carried(node, x.factor), carried(node, x.offset))
            case "copy" | "conjugate" | "real":
                return x._replace(node=same(x.node))
            case "add":
                a, b = self._meeting([x, *others])
                return self._shifted(
                    Scaled(graph.add(a.node, b.node), a.factor, a.offset), b.offset
                )
            case "plus":
                return self._shifted(x, detail, node)
            case "times" if isinstance(detail, Units):
                return Scaled(x.node, *(compact(part * np.asarray(detail)) for part in x.scale))
            case "times":
                return self._times(x, detail, node)
            case "multiply":
                a = self._factor(x)
                b = (
                    a
                    if others[0].node is x.node and others[0].scale.key == x.scale.key
                    else self._factor(others[0])
                )
                return Scaled(graph.multiply(a.node, b.node), compact(a.factor * b.factor))
            case "sum":
                x = _even(x, detail[0])
                return self._shifted(Scaled(same(x.node), x.factor), carried(node, x.offset))
            case "variance":
                centre = along(x.offset, ndim, detail[0], np.mean)
                x = _even(self._factor(x._replace(offset=compact(x.offset - centre))), detail[0])
                return Scaled(same(x.node), x.factor**2)
            case "concatenate":
                return self._concatenated(node, [x, *others])
            case "matmul" if others:
                a, b = _even(self._factor(x), [-1]), _even(self._factor(others[0]), [-2])
                return Scaled(same(a.node, b.node), compact(a.factor * b.factor))
            case "matmul":
                return self._times_matrix(x, node)
            case "linear":
                factor = float(np.max(x.factor))
                affine = Affine([[detail.scaled(factor)]], 0.0, calibrated=False, strided=True)
                return Scaled(
                    graph.make("affine", [_converted(x, Scale(factor))], node.shape, affine)
                )
            case "inner products":
                return self._inner_products(node, [x, *others])
            case "polynomial":
                return self._polynomial(x, detail, node.operands[0].range)
            case "sort":
                return Scaled(same(_converted(x, Scale())))
            case "within":
                known, claim = (
                    node.range,
                    detail.what and node.range.claim != node.operands[0].range.claim,
                )
                ends = Range(x.scale.stored(known.low), x.scale.stored(known.high))
                stated = Stated(ends, node.range.claim if claim and detail.watched else "")
                return x._replace(node=graph.make("within", [x.node], node.shape, stated))
            case "watch":
                ends = Range(x.scale.stored(detail.range.low), x.scale.stored(detail.range.high))
                return x._replace(
                    node=graph.make("watch", [x.node], node.shape, Stated(ends, detail.what))
                )
            case "approximation":
                return x._replace(
                    node=graph.approximation(
                        x.node, others[0].node, _in_units(detail, others[0], x)
                    )
                )
            case "call":
                pairs = zip((x, *others), detail.inputs, strict=True)
                return Scaled(same(*(_converted(each, port.scale) for each, port in pairs)))
            case "result":
                port, result = node.operands[0].detail.outputs[detail], same(x.node)
                result.range = port.stored_input().range
                return Scaled(result, *port.scale)
            case "expect":
                return x
        raise AssertionError(node.op)

    def raised(self, x: Scaled) -> Scaled:
        """A tensor that has shrunk grows back for nothing, so that later noise matters less."""
        radius = x.node.interval.radius
        return _with_factor(x, x.factor * power_near(radius)) if radius < _SMALLEST else x

    def _is_too_large(self, stored: float, value: Array) -> bool:
        """A frugal run only spends a level where the values as they are would not have served."""
        limit = _GROWN if self._generous else min(max(_GROWN, float(np.max(value))), _HUGE)
        return limit < stored < math.inf

    def _meeting(self, parts: Sequence[Scaled]) -> list[Scaled]:
        """With the same factor."""
        if len({key_of(x.factor) for x in parts}) == 1:
            return list(parts)
        sizes = [x.factor * (x.size if math.isfinite(x.size) else 1) for x in parts]
        largest = functools.reduce(np.maximum, sizes)
        if not any(np.ndim(x.factor) for x in parts):
            factor = common_measure(*(x.factor for x in parts))
            is_known = all(math.isfinite(x.size) for x in parts) or factor >= 1
            if is_known and not self._is_too_large(largest / factor, largest):
                return [_with_factor(x, factor) for x in parts]
        factor = compact(functools.reduce(np.maximum, (x.factor for x in parts)))
        return [_with_factor(x, factor) for x in parts]

    def _shifted(self, x: Scaled, shift: Array, node: Node | None = None) -> Scaled:
        """Whatever is not far from the tensor's own size is added to what is stored."""
        total = x.offset + shift
        is_near = abs(np.real(total)) <= _FAR * x.factor * max(x.size, 1)
        offset = (
            0.0
            if x.node.is_complex or np.iscomplexobj(total)
            else compact(np.where(is_near, 0.0, total))
        )
        added = (total - offset) / x.factor
        if node and (node.shape, node.is_complex) != (x.node.shape, x.node.is_complex):
            return Scaled(
                graph.add(
                    x.node,
                    np.broadcast_to(added, np.broadcast_shapes(np.shape(added), np.shape(shift))),
                ),
                x.factor,
                offset,
            )
        return Scaled(_plus(x.node, added), x.factor, offset)

    def _factor(self, x: Scaled) -> Scaled:
        """Fit for a product: with no offset, and not too large."""
        size = x.factor * x.size + abs(x.offset)
        if self._is_too_large(float(np.max(size / x.factor)), size):
            x = _with_factor(x, power_near(size))
        return Scaled(_plus(x.node, x.offset / x.factor), x.factor)

    def _times(self, x: Scaled, values: Array, node: Node) -> Scaled:
        if np.iscomplexobj(values) and np.any(x.offset):
            x = self._factor(x)
        offset = compact(np.real(x.offset * values)) if np.any(x.offset) else 0.0
        if not np.ndim(values) and np.round(values) == values:
            if abs(values) <= 2 * _LARGEST or not math.isfinite(x.size) or np.iscomplexobj(values):
                return Scaled(graph.multiply(x.node, values), x.factor, offset)
            return Scaled(_times(x.node, np.sign(values)), x.factor * abs(values), offset)
        gains = abs(values) * x.factor
        factor = self._factor_for(gains * x.size if math.isfinite(x.size) else np.max(x.factor), x)
        if math.isfinite(x.size) and x.size > _GROWN:
            factor = factor / _LEFT_GROWN  # or the constant would be so small as to lose its digits
        constant = values * x.factor / factor
        return self._shifted(
            Scaled(
                graph.make("times", [x.node], node.shape, constant, is_complex=node.is_complex),
                factor,
            ),
            offset,
        )

    def _factor_for(self, sizes: Array, x: Scaled) -> Array:
        """Elements share one unless they differ too much."""
        sizes, largest = np.asarray(sizes), np.max(sizes)
        sizes = np.where(sizes > 0, sizes, np.min(sizes, where=sizes > 0, initial=largest))
        spread = _OWN_SPREAD if np.ndim(x.factor) else _SPREAD
        return power_near(sizes if largest > spread * sizes.min() else largest)

    def _times_matrix(self, x: Scaled, node: Node) -> Scaled:
        (matrix, on_the_right), shape = node.detail, x.node.shape
        inner = len(shape) - (1 if on_the_right else 2)
        x = self._factor(x) if np.iscomplexobj(matrix) and np.any(x.offset) else x
        varying = {axis - np.ndim(x.factor) + len(shape) for axis in axes_of(np.asarray(x.factor))}
        x = x if varying == {inner} else _even(x, [inner])
        factor, kept = (
            (1.0, x.factor) if np.ndim(x.factor) and varying != {inner} else (x.factor, 1.0)
        )
        weights = (
            matrix * np.reshape(factor, (-1, 1) if on_the_right else -1)
            if np.any(factor != 1)
            else matrix
        )
        gains = np.linalg.norm(weights, axis=-2 if on_the_right else -1, keepdims=True)
        own = self._factor_for(gains * x.size if math.isfinite(x.size) else np.max(factor), x)
        detail = weights / own if np.any(own != 1) else weights, on_the_right
        product = graph.make("matmul", [x.node], node.shape, detail, is_complex=node.is_complex)
        offset = through_matrix(x.offset, shape, matrix, on_the_right) if np.any(x.offset) else 0.0
        return self._shifted(Scaled(product, compact(own * kept)), offset)

    def _inner_products(self, node: Node, operands: Sequence[Scaled]) -> Scaled:
        """The masks that pack the sums also shrink them, so that level 0 holds them."""
        parts, terms = [_even(self._factor(x), [0]) for x in operands], node.detail
        sizes = (math.prod(parts[i].node.interval.radius for i in term) for term in terms)
        shrink = max(power_near(max(sizes) * parts[0].node.shape[0] / _ROOMY, 0), 1)
        detail = replace(terms, gain=1 / shrink)
        factors = np.array([math.prod(parts[i].factor for i in term) for term in terms])
        sums = graph.make(node.op, [x.node for x in parts], node.shape, detail)
        return Scaled(sums, compact(factors * shrink))

    def _concatenated(self, node: Node, parts: Sequence[Scaled]) -> Scaled:
        """Parts of very different sizes keep their own factors."""
        axis, plain = node.detail
        factors = [float(np.max(x.factor)) for x in parts]
        if not any(np.ndim(x.factor) for x in parts):
            largest = max(x.factor * x.size for x in parts)
            if not self._is_too_large(largest / common_measure(*factors), largest):
                parts = self._meeting(parts)
        rest, pieces = iter(parts), []
        for values in plain:
            if values is None:
                pieces.append(next(rest))
            else:
                factor = float(np.max(parts[0].factor))
                is_far = not node.is_complex and abs(values).max() > _FAR * factor
                pieces.append(
                    Scaled(
                        0 * values if is_far else values / factor,
                        factor,
                        compact(values) if is_far else 0.0,
                    )
                )
        joined = graph.concatenate([x.node for x in pieces], axis)
        return Scaled(
            joined, *(carried(node, *each) for each in zip(*(x.scale for x in pieces), strict=True))
        )

    def _polynomial(self, x: Scaled, composition: Composition, known: Range) -> Scaled:
        first, *rest = composition.polynomials
        shift, slope = first.mapparms()
        polynomials, factor = [type(first)(first.coef), *rest], 1.0
        if not isinstance(first, Polynomial):
            factor = power_near(composition.interval.radius)
        elif (
            (shift, slope, key_of(x.offset)) == (0, 1, 0)
            and not np.ndim(x.factor)
            and x.factor != 1
        ):
            # Powers of what is stored stay near 1, and a whole leading coefficient stays so.
            coefficients = first.coef * x.factor ** np.arange(len(first.coef))
            factor = (
                x.factor ** first.degree() if x.factor > 1 else power_near(abs(coefficients).max())
            )
            polynomials, x = [Polynomial(coefficients)], Scaled(x.node)
        polynomials[-1] = polynomials[-1] / factor
        low, high, _ = composition.interval
        claim = known.claim if composition.claim else ""
        stored = composition._replace(
            polynomials=polynomials, interval=Interval(low / factor, high / factor), claim=claim
        )
        argument = _plus(_times(x.node, x.factor * slope), x.offset * slope + shift)
        if (shift, slope) != (0, 1) and not (known.hull.is_finite or argument.is_complex):
            # The domain says more than the power of two that bounds values with no interval.
            argument = graph.within(argument, Range.between(*sorted(first.window.real)))
        return Scaled(graph.composed(argument, stored), factor)


def _in_units(note: Approximation, x: Scaled, y: Scaled) -> Approximation:
    """Of what is stored."""

    def of_the_result(size: Array) -> float:
        return float(np.max(size / y.factor))

    keeps_shape = x.node.shape == y.node.shape
    operand = x.factor if keeps_shape else np.max(x.factor)
    return note._replace(
        slope=None if note.slope is None else of_the_result(note.slope * operand),
        bias=of_the_result(note.bias),
        noise=of_the_result(note.noise),
        promised=of_the_result(note.promised),
        relative_slope=float(np.max(note.relative_slope * operand)),
        limit=float(np.min(note.limit / operand)),
    )
