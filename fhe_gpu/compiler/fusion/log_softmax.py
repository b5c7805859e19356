"""Log-softmax: one polynomial and a product if slots are to spare, and else by way of a softmax.

The largest of x + g, for independent standard Gumbel noise g, has the mean log(sum(exp(x))) plus
Euler's constant. Its distribution function is P(c) = prod F(c - x), for F(t) = exp(-exp(-t)). So
the logarithm is an integral of 1 - P. A grid of step h takes that to about exp(-pi^2 / h), with a
copy of x for each point.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from ...backend import Array
from ...circuits.approximation import TooSteep, fit
from ...ckks.layout import slots_for
from .. import graph
from ..calibration import Calibration, Ends
from ..contraction import Contraction, Weight, collapsed, grid, padding
from ..graph import Node
from ..placement import Placement
from ..ranges import Range
from .activations import SMOOTH_BITS, polynomial
from .pending import Fusion, Pending

_USUAL_POINTS = 32
_SATURATED = 12  # from where F is as good as 1
_FEW = 16  # factors, whose errors mostly cancel along the grid


def with_log_softmaxes_chosen(outputs: Sequence[Node], slots: int) -> list[Node]:
    """Those that stay get operands with a mean of zero."""
    new = dict[Node, Node]()
    for node in graph.walk(outputs):
        y = graph.rebuilt(node, [new[x] for x in node.operands])
        if y.op == "log softmax":
            (x,), axis = y.operands, y.detail.axis
            fits = math.prod(map(slots_for, x.shape)) * _USUAL_POINTS <= slots
            with graph.named(y.layer):
                y = _centred(x, axis) if fits else _through_softmax(x, axis)
        new[node] = y
    return [new[y] for y in outputs]


def are_narrow(
    outputs: Sequence[Node], calibration: Calibration, margin: float, bits: int, depth: int
) -> bool:
    """Whether the polynomial of each log-softmax takes few enough levels."""
    try:
        integrals = [
            _Integral.of(y.shape[y.detail.axis], calibration[y.operands[0]], margin, bits)
            for y in graph.walk(outputs)
            if y.op == "log softmax"
        ]
    except TooSteep:
        return False
    return all(each.poly.degree() < 2**depth for each in integrals)


def _centred(x: Node, axis: int) -> Node:
    return graph.log_softmax(graph.subtract(x, graph.total(x, (axis,), 1 / x.shape[axis])), axis)


def _through_softmax(x: Node, axis: int) -> Node:
    """The mean under the softmax is at most log n below the logarithm of the sum."""
    x = graph.held(x)
    shifted = graph.subtract(x, graph.total(graph.multiply(graph.softmax(x, axis), x), (axis,)))
    below = graph.within(shifted, Range(high=math.log(x.shape[axis]) + 1))
    total = graph.total(graph.activation(below, np.exp), (axis,))
    return graph.subtract(shifted, graph.activation(total, np.log))


class _Integral(NamedTuple):
    """log(sum(exp(x))) = offset - weights @ prod(poly(shifts - (x - centre) / half))."""

    poly: Chebyshev
    shifts: Array
    weights: Array
    offset: float
    centre: float
    half: float

    @classmethod
    def of(cls, n: int, ends: Ends, margin: float, bits: int) -> "_Integral":
        """For rows with a mean of zero, whose sums of powers are therefore at least n."""
        low, high = (margin * float(end) for end in (np.min(ends.low), np.max(ends.high)))
        nats = (bits + SMOOTH_BITS) * math.log(2)
        start, stop = math.log(n) - math.log(nats), math.log(n) + high + nats / 2
        count = slots_for(math.ceil((stop - start) * (nats + 1) / math.pi**2))
        step = (stop - start) / count
        points, weights = start + step * np.arange(1, count + 1), np.full(count, step)
        weights[-1] /= 1 - math.exp(-step)  # beyond the last point, 1 - P is a geometric series
        offset = start + step / 2 + weights.sum() - np.euler_gamma

        first, last = points[0] - high, max(points[-1] - low, _SATURATED)
        poly = _gumbel(first, last, bits + SMOOTH_BITS + math.log2(max(n / _FEW, 1)))
        centre, half = (low + high) / 2, (last - first) / 2
        return cls(poly, (points - centre - first) / half - 1, weights, offset, centre, half)


def _gumbel(first: float, last: float, bits: float) -> Chebyshev:
    """F on [first, last], as a function on [-1, 1]. It may lose two bits to save a level."""

    def distribution(t: Array) -> Array:
        return np.exp(-np.exp(-t))

    degree = fit(distribution, first, last, bits - 2).degree()
    return Chebyshev(fit(distribution, first, last, bits, 2 ** degree.bit_length() - 1).coef)


def log_softmax(fusion: Fusion, x: Pending, axis: int) -> Pending:
    shape, padded = x.shape, tuple(map(slots_for, x.shape))
    integral = _Integral.of(shape[axis], x.observed(), fusion.margin, fusion.bits)
    poly, own_shifts, weights, offset, centre, half = integral

    # Axes are filled up to powers of two, so that the vector's own repeats serve all the points.
    negated = fusion.times(fusion.plus(x, np.array(-centre)), np.array(-1.0))
    negated = fusion.mapped(negated, padding(shape, padded, dict.fromkeys(range(len(shape)), 0)))
    u = fusion.made(negated, half, placement=Placement.spaced(padded, padded, fusion.slots))
    inside = np.linspace(-1, 1, 1 << 14)
    shifts = np.full((*padded, len(weights)), inside[abs(poly(inside) - 1).argmin()])
    shifts[tuple(map(slice, shape))] = own_shifts
    shifts = np.moveaxis(shifts, -1, 0)
    t = fusion.node("calibrated", [fusion.node("plus", [u], shifts.shape, shifts)], shifts.shape)
    reduced = tuple(1 if a == axis + 1 else size for a, size in enumerate(t.shape))
    below = fusion.node("product", [polynomial(fusion, t, [poly])], reduced, axis + 1)

    *own, point = grid((*shape, len(weights)))
    index = point, *(collapsed(i * (a != axis)) for a, i in enumerate(own))
    total = Contraction(reduced, shape, reduced[:1], index, (), (Weight(weights, (point,)),))
    values = Contraction(padded, shape, (), grid(shape), gain=-half)
    return Pending(shape, [(u, values), (below, total)], np.array(centre - offset))
