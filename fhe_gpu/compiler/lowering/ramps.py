"""x times a sign, in the levels of the sign alone.

A product of 2^k factors takes k levels, and a polynomial of degree 2^k - 1 leaves room for one
more. So the sign's last polynomial is split into its real factors, and x joins them.
"""

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..circuit import Wire
from ..graph import Node
from .packed import Packed

_LEAST_RADIUS = 0.5  # the factors' noise does not shrink with x


def fits(product: Node, x: Packed, sign: Packed) -> bool:
    """Whether the second operand is a sign that merges, as its last polynomial left it."""
    node = product.operands[1]
    return (
        node.op == sign.data.step.op == "polynomial"
        and node.detail.merges
        and x.placement == sign.placement
        and (x.tame or x.interval.radius >= _LEAST_RADIUS)
    )


def times_sign(x: Packed, sign: Packed) -> Packed:
    """It takes k + 1 levels of ``x``, and leaves the last polynomial's own step unused."""
    step, is_tame = sign.data.step, x.tame and sign.tame
    x = x if is_tame else x.cleaned()
    y = Wire(x.data.builder, step.sources[0], sign.data.depth - step.levels)
    data = _times_polynomial(x.ready(), y, step.detail)
    return Packed(data, x.placement, x.clean, x.interval.times(sign.interval), is_tame)


def _times_polynomial(x: Wire, y: Wire, poly: Chebyshev) -> Wire:
    """x poly(y), for a degree of 2^k - 1 and no even term but the constant."""
    lead, gain, root, quadratics = _factors(poly)
    u = y * y * gain
    factors = []
    for centre, rest in quadratics:
        shifted = u + -centre
        factors.append(shifted * shifted + rest)
    product = x * lead * y * (u + -root)
    while factors:
        product *= factors[0]
        factors = [a * b for a, b in zip(factors[1::2], factors[2::2], strict=True)]
    return product + x * poly.coef[0] if poly.coef[0] else product


def _factors(poly: Chebyshev) -> tuple[float, int, float, list[tuple[float, float]]]:
    """poly(y) - poly(0) = lead y (u - root) prod((u - centre)^2 + rest), for u = gain y^2.

    The gain brings the factors near 1, where their rounding matters least.
    """
    in_squares = Polynomial(poly.convert(kind=Polynomial).coef[1::2])
    lead, degree = in_squares.coef[-1], in_squares.degree()
    gain = max(round(abs(lead / poly(1.0)) ** (1 / degree)), 1)
    roots = gain * in_squares.roots()
    root, *real = np.sort(roots[roots.imag == 0].real)
    pairs = [(z.real, z.imag**2) for z in roots[roots.imag > 0]]
    pairs += [
        ((a + b) / 2, -(((a - b) / 2) ** 2)) for a, b in zip(real[::2], real[1::2], strict=True)
    ]
    return lead / gain**degree, gain, root, sorted(pairs)
