"""Softmax on calibrated ranges, by normalising and squaring.

It follows Cho, Hanrot, Kim, Park and Stehlé, "Fast and Accurate Homomorphic Softmax Evaluation"
(2024): exp(x / 2^k), and then k times y^2 / sum(y^2). Here k depends only on how much the sums
of the rows differ on the samples, once each head has a centre of its own. The sums take one
vector, whose reciprocal and bootstraps run beside the powers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from ...backend import Array
from ...circuits.approximation import TooSteep, fit
from ..calibration import Ends
from ..contraction import broadcast, reduction
from ..graph import Node
from .activations import polynomial, power_between
from .pending import Fusion, Pending

_NOISE_BITS, _MOST_BITS = 20, 8  # of a bootstrap, and of them, those that a row keeps at worst
_ROUGH_BITS = 2  # of the reciprocals before the last
_LAST_RATIO, _ROUGH_RATIO = 2**10, 2**12  # of the sums, for a reciprocal of degree 127
_SLACK = 1.1


class Recipe(NamedTuple):
    """y = exp(reach * (t - 1)) for t = (x - centres) / half in [-1, 1]."""

    centres: Array
    half: float
    halvings: int
    least: float  # of the sum of y over a row
    most: float

    @classmethod
    def of(cls, fusion: Fusion, x: Ends, log_sums: Ends, axis: int) -> Recipe:
        ndim, n = x.low.ndim, x.low.shape[axis]
        # All rows of a head share a centre, since short samples say little of the later tokens.
        shared = tuple(sorted({axis, *range(max(ndim - 2, 1), ndim)}))
        more, room = (fusion.margin - 1) / 2, math.log(fusion.margin**2 * _SLACK)
        low, high = x.low.min(shared, keepdims=True), x.high.max(shared, keepdims=True)
        leasts, mosts = (
            [end.min(shared, keepdims=True) for end in log_sums.low],
            [end.max(shared, keepdims=True) for end in log_sums.high],
        )
        unseen = more * (np.maximum(high, mosts[0]) - leasts[0]) + math.log(fusion.margin * _SLACK)
        top = (high + unseen).astype(float)
        width = float((top - low + more * (high - low)).max())
        for k, (least, most) in enumerate(zip(leasts, mosts, strict=True)):
            lowest = float((least - (unseen + top) / 2**k).min()) - room * (k > 0)
            highest = min(
                float((most + (unseen - top) / 2**k).max()) + room * (k > 0), math.log(n * _SLACK)
            )
            is_clear = -lowest / math.log(2) + k <= _NOISE_BITS - min(fusion.bits, _MOST_BITS)
            if is_clear and highest - lowest <= math.log(_ROUGH_RATIO if k else _LAST_RATIO):
                return cls(top - width / 2, width / 2, k, math.exp(lowest), math.exp(highest))
        raise ValueError(
            f"the layer {fusion.layer!r} gets values from {x.low.min():.6g} to {x.high.max():.6g}, "
            "too wide for a softmax. Scale its input down."
        )

    def exponential(self, bits: int) -> Chebyshev:
        reach = self.half / 2**self.halvings
        bits += 3 + self.halvings + math.ceil(-math.log2(min(self.least, 1)))
        return fit(lambda t: np.exp(reach * (t - 1)), -1, 1, bits)


def softmax(
    fusion: Fusion, t: Node, recipe: Recipe, axis: int, masked: Callable[[Node], Node], count: int
) -> Pending:
    """Of ``t`` in [-1, 1], with at most ``count`` elements of a row left by its masks."""
    try:
        y = masked(polynomial(fusion, t, [recipe.exponential(fusion.bits)]))
    except TooSteep:
        raise ValueError(
            f"the layer {fusion.layer!r} gets values {2 * recipe.half:.6g} apart, too wide for a "
            "softmax. Give it a mask instead of a large negative number."
        ) from None
    least, most, scale, rough = recipe.least, recipe.most, 1.0, 2.0**-_ROUGH_BITS
    for left in reversed(range(recipe.halvings + 1)):
        total = fusion.mapped(Pending.of(y, scale, y.shape), reduction(y.shape, [axis]))
        bits = _ROUGH_BITS if left else fusion.bits + 2
        inverse = power_between(fusion, total, -1, least, most, bits)
        assert inverse.held
        size = inverse.held[1]
        spread = fusion.made(fusion.mapped(inverse, broadcast(total.shape, y.shape)), size, like=y)
        shares = fusion.multiplied(y, spread, scale * size, (1 + 2.0**-bits) * _SLACK, y.shape)
        if left:
            assert shares.held
            y, scale = shares.held
            y, scale = fusion.node("multiply", [y, y], y.shape), scale * scale
            least, most = (1 - rough) ** 2 / count / _SLACK, (1 + rough) ** 2 * _SLACK
    return shares
