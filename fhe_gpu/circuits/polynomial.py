"""NumPy's polynomials on encrypted values."""

from typing import cast

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..backend import Array
from ..ckks import Ciphertext
from ..ckks.ciphertext import require_ciphertext
from ..params.parameters import LARGEST_VALUE
from .series import Powers, Scaled, Sum, from_chebyshev

# A Chebyshev fit of an odd or even function has rounding errors where it should have zeros.
_NEGLIGIBLE = 2.0**-48


def polyval(poly: Polynomial | Chebyshev, x: Ciphertext) -> Ciphertext:
    """``poly(x)`` in every slot.

    It costs ceil(log2(degree + 1)) levels, and one more if mapping ``poly.domain`` to
    ``poly.window`` takes a factor that is not whole. Outside its domain a polynomial of high degree
    is huge, and one slot that overflows spoils the others.

    Raises:
        DepthError: before any work, if ``x`` has too few levels.
    """
    if not isinstance(poly, Polynomial | Chebyshev):
        raise TypeError(
            "poly must be a numpy.polynomial Polynomial or Chebyshev, such as "
            f"Polynomial([1, 0, 2]) for 1 + 2x^2, not {type(poly).__name__}"
        )
    evaluator, chebyshev = require_ciphertext("x", x)._evaluator, isinstance(poly, Chebyshev)
    c, offset, factor = _numbers(poly)
    if chebyshev:
        c[1:][abs(c[1:]) <= _NEGLIGIBLE * abs(c[1:]).max(initial=0)] = 0
        c = from_chebyshev(c)
    degree = int(np.flatnonzero(c).max(initial=0))
    c = c[: degree + 1]
    if degree <= 1:
        slope = c[1] if degree else 0 * c[0]
        evaluator.require_levels("polyval of degree 1", not _is_whole(slope * factor), x.level)
        return cast(Ciphertext, x * (slope * factor) + (c[0] + slope * offset))

    # A whole multiple of x^(2^k) needs no level of its own.
    whole_lead = c[-1] if degree & (degree - 1) == 0 and _is_whole(c[-1]) else 0
    depth = degree.bit_length() - bool(whole_lead)
    evaluator.require_levels(
        f"polyval of degree {degree}", depth + (not _is_whole(factor)), x.level
    )
    x = x if (offset, factor) == (0, 1) else x * factor + offset
    scales = evaluator.params._scales
    layout = x._layout._replace(is_complex=x._layout.is_complex or c.dtype.kind == "c")

    def finished(y: Scaled) -> Ciphertext:
        return Ciphertext(evaluator, y.words, y.level, layout)

    with evaluator.backend:
        powers = Powers(evaluator, Scaled(x._words, x.level, scales[x.level]), chebyshev)

        def evaluate(c: Array) -> Ciphertext:
            level = x.level - (len(c) - 1).bit_length()
            return finished(powers.evaluate(Sum.cheapest(c), scales[level]))

        if not whole_lead:
            return evaluate(c)
        rest = np.trim_zeros(c[:-1], "b")
        lead = finished(powers.at(degree, x.level - depth)) * whole_lead
        return lead + (evaluate(rest) if len(rest) > 1 else c[0])


def _numbers(poly: Polynomial | Chebyshev) -> tuple[Array, complex, complex]:
    """The coefficients, and the offset and factor that map the domain to the window."""
    c = poly.coef.astype(complex if np.iscomplexobj(poly.coef) else float)
    for i in np.flatnonzero(~(abs(c) <= LARGEST_VALUE)):
        raise ValueError(f"coefficient {i} is {c[i]}, but must be finite and at most 2^128")
    with np.errstate(all="ignore"):
        offset, factor = poly.mapparms()
    if not np.isfinite([offset, factor]).all():
        raise ValueError(f"the domain {poly.domain} must be a finite interval that is not empty")
    return c, offset, factor


def _is_whole(number: complex) -> bool:
    return bool(np.round(number) == number)
