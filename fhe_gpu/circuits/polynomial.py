"""NumPy's polynomials on encrypted values."""

from typing import NamedTuple, TypeVar, cast

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..backend import Array
from ..ckks import Ciphertext
from ..ckks.access import layout_of, owner_of, polyval_in, words_of
from ..ckks.ciphertext import require_ciphertext
from ..ckks.container import Container
from ..params.access import scales
from ..params.parameters import LARGEST_VALUE
from .series import Powers, Scaled, Sum, depth_of_power, from_chebyshev

# A Chebyshev fit of an odd or even function has rounding errors where it should have zeros.
_NEGLIGIBLE = 2.0**-48

_Encrypted = TypeVar("_Encrypted", bound=Ciphertext | Container)


class _Form(NamedTuple):
    """Coefficients in the basis of series.py, for the variable x * factor + offset."""

    c: Array
    offset: complex
    factor: complex

    @property
    def whole_lead(self) -> complex:
        """A whole multiple of x^(2^k) needs no level of its own."""
        degree = len(self.c) - 1
        return self.c[-1] if degree & (degree - 1) == 0 and _is_whole(self.c[-1]) else 0

    @property
    def levels(self) -> int:
        degree = len(self.c) - 1
        if degree <= 1:
            return int(degree and not _is_whole(self.c[1] * self.factor))
        return degree.bit_length() - bool(self.whole_lead) + (not _is_whole(self.factor))


def levels_of(poly: Polynomial | Chebyshev) -> int:
    return _form(poly).levels


def polyval(poly: Polynomial | Chebyshev, x: _Encrypted) -> _Encrypted:
    """``poly(x)`` in every slot of a ciphertext, or for every element of an encrypted array.

    It costs ceil(log2(degree + 1)) levels, and one more if mapping ``poly.domain`` to
    ``poly.window`` takes a factor that is not whole. Outside its domain a polynomial of high degree
    is huge, and one slot that overflows spoils the others.

    Raises:
        DepthError: before any work, if ``x`` has too few levels.
    """
    form = _form(poly)
    if isinstance(x, Container):
        return cast(_Encrypted, polyval_in(x, poly))
    return cast(
        _Encrypted, _evaluate(form, isinstance(poly, Chebyshev), require_ciphertext("x", x))
    )


def _evaluate(form: _Form, chebyshev: bool, x: Ciphertext) -> Ciphertext:
    evaluator, (c, offset, factor) = owner_of(x), form
    degree = len(c) - 1
    evaluator.require_levels(f"polyval of degree {degree}", form.levels, x.level)
    if degree <= 1:
        slope = c[1] if degree else 0 * c[0]
        return cast(Ciphertext, x * (slope * factor) + (c[0] + slope * offset))
    x = x if (offset, factor) == (0, 1) else x * factor + offset
    scale = scales(evaluator.params)
    layout = layout_of(x)._replace(is_complex=layout_of(x).is_complex or c.dtype.kind == "c")

    def finished(y: Scaled) -> Ciphertext:
        return Ciphertext(evaluator, y.words, y.level, layout)

    with evaluator.backend:
        powers = Powers(evaluator, Scaled(words_of(x), x.level, scale[x.level]), chebyshev)

        def evaluate(c: Array) -> Ciphertext:
            level = x.level - (len(c) - 1).bit_length()
            return finished(powers.evaluate(Sum.cheapest(c), scale[level]))

        if not form.whole_lead:
            return evaluate(c)
        rest = np.trim_zeros(c[:-1], "b")
        lead = finished(powers.at(degree, x.level - depth_of_power(degree))) * form.whole_lead
        return lead + (evaluate(rest) if len(rest) > 1 else c[0])


def _form(poly: Polynomial | Chebyshev) -> _Form:
    if not isinstance(poly, Polynomial | Chebyshev):
        raise TypeError(
            "poly must be a numpy.polynomial Polynomial or Chebyshev, such as "
            f"Polynomial([1, 0, 2]) for 1 + 2x^2, not {type(poly).__name__}"
        )
    c = poly.coef.astype(complex if np.iscomplexobj(poly.coef) else float)
    for i in np.flatnonzero(~(abs(c) <= LARGEST_VALUE)):
        raise ValueError(f"coefficient {i} is {c[i]}, but must be finite and at most 2^128")
    with np.errstate(all="ignore"):
        offset, factor = poly.mapparms()
    if not np.isfinite([offset, factor]).all():
        raise ValueError(f"the domain {poly.domain} must be a finite interval that is not empty")
    if isinstance(poly, Chebyshev):
        c[1:][abs(c[1:]) <= _NEGLIGIBLE * abs(c[1:]).max(initial=0)] = 0
        c = from_chebyshev(c)
    return _Form(c[: np.flatnonzero(c).max(initial=0) + 1], offset, factor)


def _is_whole(number: complex) -> bool:
    return bool(np.round(number) == number)
