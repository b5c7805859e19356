"""Polynomials for functions: Chebyshev fits, and compositions that approach the sign."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, chebyshev

from ..backend import Array
from ..errors import ParameterError
from ..params import Parameters

MOST_DEGREE = 1023

_MARGIN = 2**-10  # noise may take an input this far beyond 1
_LEAST_PRECISION = 16  # bits of a fresh ciphertext; with fewer, noise crosses that margin
_SIGN_DEGREES = (3, 7, 15)
_KINK_POINTS = 1 << 15
_MOST_GAP_BITS, _MOST_ERROR_BITS = 18, 28


class TooSteep(ValueError):
    """No polynomial of a usable degree follows the function."""


def fit(
    function: Callable[[Array], Array], low: float, high: float, bits: float, cut: int | None = None
) -> Chebyshev:
    """Of about the least degree whose error is 2^-bits of the function's largest magnitude, or of
    the degree ``cut`` if that is less.
    """
    count = 4 * (MOST_DEGREE + 1)
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * np.arange(count + 1) / count)
    with np.errstate(all="ignore"):
        values = np.broadcast_to(np.asarray(function(x.clip(low, high)), float), x.shape)
    if not np.isfinite(values).all():
        bad = x[~np.isfinite(values)][0]
        raise ValueError(
            f"the function is not finite at {bad:.6g}. State an interval that avoids it."
        )
    c = np.fft.rfft(np.r_[values, values[-2:0:-1]]).real / count
    c[0] /= 2
    tails = np.cumsum(abs(c[::-1]))[::-1]
    degree = max(int(np.count_nonzero(tails > 2.0**-bits * abs(values).max())) - 1, 0)
    degree = degree if cut is None else min(degree, cut)
    if degree > MOST_DEGREE:
        raise TooSteep(
            f"{bits:.3g} bits on [{low:.6g}, {high:.6g}] would take a degree above {MOST_DEGREE}. "
            "State a narrower interval, or ask for fewer bits."
        )
    return Chebyshev(c[: degree + 1], domain=[low, high])


def relative_fit(
    function: Callable[[Array], Array], low: float, high: float, bits: float
) -> Chebyshev:
    """The interpolant of about the least degree whose error is 2^-bits of each value.

    For a reciprocal, that is the minimax polynomial.
    """

    def at(angles: Array) -> Array:
        return function((low + high) / 2 + (high - low) / 2 * np.cos(angles))

    count = 8 * (MOST_DEGREE + 1)
    exact = at(np.pi * np.arange(count + 1) / count)
    for terms in sorted({m << shift >> 2 for m in (4, 5, 6, 7) for shift in range(2, 11)}):
        if terms > MOST_DEGREE + 1:
            break
        angles = np.pi * (np.arange(terms) + 0.5) / terms
        c = np.cos(np.outer(np.arange(terms), angles)) @ at(angles) * 2 / terms
        c[0] /= 2
        if abs(np.fft.rfft(c, 2 * count).real / exact - 1).max() <= 2.0**-bits:
            return Chebyshev(c, domain=[low, high])
    raise TooSteep(f"{bits:.3g} bits on [{low:.6g}, {high:.6g}] take a degree above {MOST_DEGREE}")


def kinks_of(
    function: Callable[[Array], Array], low: float, high: float, tolerance: float
) -> list[tuple[float, float]]:
    """Where the slope jumps, and by how much. ``tolerance`` is a share of the largest value.

    Raises:
        ValueError: the function itself jumps.
    """
    x, step = np.linspace(low, high, _KINK_POINTS, retstep=True)
    with np.errstate(all="ignore"):
        y = np.asarray(function(x), float)
        bends, least = abs(np.diff(y, 2)), tolerance * abs(y).max()
        # Bend i is at point i + 1, and a kink shows in one or two of them.
        own, beside = bends[2:-3] + bends[3:-2], bends[:-5] + bends[5:]
        sharp = (own > 8 * beside) & (own * _KINK_POINTS > 16 * least)
    kinks = []
    for i in np.flatnonzero(sharp & ~np.r_[False, sharp[:-1]]) + 3:
        before, after = (y[i - 1] - y[i - 2]) / step, (y[i + 3] - y[i + 2]) / step
        gap = y[i + 2] - y[i - 1] - 3 * step * after  # between the two lines, at x[i - 1]
        if abs(gap) > 4 * step * abs(after - before) + least:
            raise ValueError(f"it jumps at {x[i]:.6g}")
        if abs(after - before) * (high - low) > 16 * least:
            kinks.append((float(x[i - 1] + gap / (before - after)), float(after - before)))
    return kinks


def require_precision_for_signs(what: str, params: Parameters | None) -> None:
    """Beyond its margin, a composition does not lose a few bits: it gives anything at all."""
    if params and (bits := params.scale_bits - params.log_n - 1) < _LEAST_PRECISION:
        raise ParameterError(
            f"{what} needs {_LEAST_PRECISION} bits of precision, but a {params.scale_bits}-bit "
            f"scale in a ring of 2^{params.log_n} leaves {bits}. Use scale_bits=35 or more."
        )


@cache
def sign_polynomials(gap_bits: float, error_bits: float) -> tuple[Chebyshev, ...]:
    """In turn they take [2^-gap_bits, 1] to within 2^-error_bits of 1, and are odd.

    Each is the minimax one on the range that the one before leaves. All stay within [-1, 1].
    """
    if gap_bits >= _MOST_GAP_BITS + 1:
        raise ValueError(
            f"bits can be {_MOST_GAP_BITS} at most here; finer gaps are lost in the noise"
        )
    polynomials: list[Chebyshev] = []
    low, error_bits = 2.0**-gap_bits, min(error_bits, _MOST_ERROR_BITS)
    while True:
        for degree in _SIGN_DEGREES:
            poly, error = _closest_to_one(min(low, 0.9) * (1 - _MARGIN), degree)
            if error <= 2.0**-error_bits:
                return (*polynomials, poly)
        polynomials.append(poly / (1 + error))
        low = (1 - error) / (1 + error)


def _closest_to_one(low: float, degree: int) -> tuple[Chebyshev, float]:
    """Remez's exchange on a grid over [low, 1 + margin], for an odd polynomial."""
    terms, steps = (degree + 1) // 2, 1000
    shares = (1 - np.cos(np.linspace(0, np.pi, terms * steps + 1))) / 2
    x = np.sqrt(low**2 + ((1 + _MARGIN) ** 2 - low**2) * shares)
    basis, reference = chebyshev.chebvander(x, degree)[:, 1::2], np.arange(terms + 1) * steps
    c = np.zeros(degree + 1)
    for _ in range(20):
        system = np.c_[basis[reference], (-1.0) ** np.arange(terms + 1)]
        c[1::2] = np.linalg.solve(system, np.ones(terms + 1))[:-1]
        errors = basis @ c[1::2] - 1
        runs = np.split(np.arange(len(x)), np.flatnonzero(np.diff(errors > 0)) + 1)
        if len(runs) != terms + 1:
            break
        reference = np.array([run[abs(errors[run]).argmax()] for run in runs])
    return Chebyshev(c), float(abs(errors).max())
