"""Any function of one element, on its calibrated range: a ReLU for each kink, and a polynomial."""

import math

import numpy as np
from numpy.polynomial import Chebyshev

from ...backend import Array
from ...circuits.approximation import TooSteep, fit, kinks_of, relative_fit, sign_polynomials
from ...circuits.polynomial import levels_of
from ..calibration import Ends
from ..contraction import Window, windows
from ..graph import Composition, Function, Node, Stated
from ..interval import UNIT
from ..ranges import Range
from .pending import Fusion, Pending

_OUTLYING = 16  # times the median channel
_LOPSIDED = 16  # times the function's peak, from which an interval is not made symmetric
SMOOTH_BITS = 4  # more than those of a ReLU
_LOWER_END_SQUARINGS = 2  # a value below a small lower end is only just outside the interval
_SPARE_BITS = 3  # that it may gain without another level
_POINTS = 1001


def polynomial(
    fusion: Fusion, x: Node, polynomials: list[Chebyshev], steep: bool = False, squarings: int = 0
) -> Node:
    what = f"the layer {fusion.layer!r}"
    claim = f"the calibrated range of {what}" + " or of an earlier one" * steep
    # Alarms are added up, and among many vectors one must grow further to be heard.
    squarings = max(squarings, fusion.is_periodic)
    detail = Composition(what, polynomials, UNIT, steep, claim, fusion.is_periodic, squarings)
    return fusion.node("polynomial", [x], x.shape, detail)


def relu(fusion: Fusion, x: Pending, bits: int) -> Pending:
    """Outlying channels get ranges of their own, since ReLU(a x) = a ReLU(x)."""
    peaks = x.observed().peaks(len(x.shape) - 1 if fusion.rows else 1)
    usual = np.max(peaks * (peaks <= _OUTLYING * np.median(peaks)))
    if not x.held and 0 < _OUTLYING / 2 * usual < np.max(peaks):
        gains = np.maximum(peaks / usual, 1)
        even = fusion.times(x, 1 / gains).within(Ends(-usual, usual))
        return fusion.times(relu(fusion, even, bits), gains)
    node, scale = fusion.held(x)
    *first, last = sign_polynomials(bits, bits + 1)
    step = polynomial(fusion, node, [*first, (last + 1) / 2], steep=True)
    # With a bootstrap inside the sign, x could stay low and need none, unless it merges.
    merges = sum(map(levels_of, step.detail.polynomials)) < fusion.depth
    step.detail = step.detail._replace(merges=merges)
    return Pending.of(fusion.node("multiply", [node, step], node.shape), scale, x.shape)


def activation(fusion: Fusion, x: Pending, function: Function) -> Pending:
    """A few wide channels would raise the degree for all, so they get a vector of their own."""
    if not fusion.rows or x.held or not fusion.rows.count(x.shape):
        return _whole(fusion, x, function)
    axis, few, ends = len(x.shape) - 1, fusion.rows.width, x.observed()
    peaks = ends.peaks(axis).ravel()
    order = np.argsort(-peaks, kind="stable")
    # The others are many, and each is likelier to leave a range that it does not share.
    if len(peaks) < 3 * few or (narrow := 2 * peaks[order[few]]) > peaks.max() / 1.5:
        return _whole(fusion, x, function)
    parts = []
    for channels, peak in [(order[:few], peaks.max()), (order[few:], narrow)]:
        channels, back = np.sort(channels), np.full(len(peaks), -1)
        back[channels] = np.arange(len(channels))
        some = fusion.mapped(x, windows(x.shape, {axis: Window(channels[:, None])}))
        low, high = max(np.min(ends.low), -peak), min(np.max(ends.high), peak)
        y = _whole(fusion, some.within(Ends(low, high)), function, math.log2(peak / narrow))
        parts.append(fusion.mapped(y, windows(y.shape, {axis: Window(back[:, None])})))
    return fusion.sum(parts)


def _peak(function: Function, low: float, high: float) -> float:
    with np.errstate(all="ignore"):
        return float(
            np.nan_to_num(abs(function(np.linspace(low, high, _POINTS))).max(), nan=np.inf)
        )


def _interval(fusion: Fusion, x: Pending, function: Function) -> tuple[float, float]:
    """Symmetric, unless the function is far larger there, or not finite."""
    ends, margin = x.observed(), fusion.margin
    low, high = float(np.min(ends.low)), float(np.max(ends.high))
    scale = x.held[1] if x.held else fusion.scale(x)
    more = (margin - 1) * ((high - low) / 2 or abs(high) or 1)
    wide = low - more, min(high + more, x.ceiling)
    if not _peak(function, *wide) < 1e300:
        wide = low / margin if low >= 0 else wide[0], high / margin if high <= 0 else wide[1]
    reach = max(_peak(function, *wide), 1)
    return (-scale, scale) if _peak(function, -scale, scale) <= _LOPSIDED * reach else wide


def _whole(fusion: Fusion, x: Pending, function: Function, finer: float = 0) -> Pending:
    low, high = _interval(fusion, x, function)
    ends, peak = x.observed(), _peak(function, low, high) or 1.0
    seen = _peak(function, np.min(ends.low), np.max(ends.high))
    excess = int(math.log2(max(peak / max(seen, 1), 1))) if peak < 1e300 else 0
    try:
        kinks = kinks_of(function, low, high, 2.0 ** -(fusion.bits + SMOOTH_BITS))

        def rest(t: Array) -> Array:
            return function(t) - sum(jump * np.maximum(t - place, 0) for place, jump in kinks)

        size = _peak(rest, low, high)
        bits = fusion.bits + SMOOTH_BITS + excess + finer + math.log2((size or peak) / peak)
        poly = fit(rest, low, high, bits)
        if fusion.rows:  # errors add up over the many channels, and spare degrees cost little
            poly = fit(rest, low, high, bits + _SPARE_BITS, 2 ** poly.degree().bit_length() - 1)
    except ValueError as error:
        cause = "no polynomial follows it that far" if type(error) is TooSteep else error
        raise ValueError(
            f"the layer {fusion.layer!r} gets values up to {max(-low, high):.6g} with the margin, "
            f"and {str(cause).partition('. ')[0]}. Scale its input down, or ask for fewer bits."
        ) from None
    if poly.degree() > 1:
        is_whole = high == -low == (x.held[1] if x.held else fusion.scale(x))
        node = fusion.held(x)[0] if is_whole else onto_unit(fusion, x, low, high)
        parts = [
            Pending.of(
                polynomial(fusion, node, [Chebyshev(np.divide(poly.coef, size))]), size, x.shape
            )
        ]
    else:
        slope, x = (
            (poly(high) - poly(low)) / (high - low),
            x if kinks else _watched(fusion, x, low, high),
        )
        line = fusion.times(x, np.array(slope))
        is_flat = kinks and abs(slope) * (high - low) < 1e-6 * peak
        parts = [fusion.plus(Pending(x.shape, [], np.zeros(())) if is_flat else line, poly(0))]
    for place, jump in kinks:
        moved = x if abs(place) < 1e-6 * (high - low) else fusion.plus(x, np.array(-place))
        moved = moved if moved is x else moved.within(Ends(ends.low - place, ends.high - place))
        parts.append(fusion.times(relu(fusion, moved, fusion.bits), np.array(jump)))
    terms = [term for part in parts for term in part.terms]
    total = Pending(x.shape, terms, np.asarray(sum(part.bias for part in parts)))
    return parts[0] if len(parts) == 1 else total


def _watched(fusion: Fusion, x: Pending, low: float, high: float) -> Pending:
    """The function is only a straight line on this interval, so an alarm must keep it there."""
    node, scale = fusion.held(x)
    what = f"the calibrated range of the layer {fusion.layer!r}"
    stated = Stated(Range.between(low / scale, high / scale), what)
    return Pending.of(fusion.node("within", [node], node.shape, stated), scale, x.shape)


def onto_unit(fusion: Fusion, x: Pending, low: float, high: float) -> Node:
    return fusion.made(fusion.plus(x, np.array(-(low + high) / 2)), (high - low) / 2)


def power(fusion: Fusion, x: Pending, exponent: float) -> Pending:
    """Rows that are always far larger than the others are scaled down first."""
    low, high = (np.asarray(end, float) for end in x.observed())
    if exponent % 1 == 0 and np.max(high) < 0:
        flipped = fusion.times(x, np.array(-1.0)).within(Ends(-high, -low))
        return fusion.times(power(fusion, flipped, exponent), np.array((-1.0) ** exponent))
    room = fusion.margin**2  # most are sums of squares
    if exponent > 0 and not np.min(low) > 1e-4 * np.max(high):
        return _root(fusion, x, exponent, room * float(np.max(high)))
    if not np.min(low) > 0:
        raise ValueError(
            f"the layer {fusion.layer!r} divides by values from {np.min(low):.3g} to "
            f"{np.max(high):.3g} on the samples. Keep its divisor away from zero."
        )
    gains = np.where(low > _OUTLYING / 2 * np.median(high), low / np.median(low), 1.0)
    is_even = bool((gains == 1).all())
    even = x if is_even else fusion.times(x, 1 / gains)
    ends = float(np.min(low / gains)) / room, float(np.max(high / gains)) * room
    y = power_between(fusion, even, exponent, *ends, fusion.bits + SMOOTH_BITS - 1)
    return y if is_even else fusion.times(y, gains**exponent)


def power_between(
    fusion: Fusion, x: Pending, exponent: float, low: float, high: float, bits: float
) -> Pending:
    try:
        poly = relative_fit(lambda t: t**exponent, low, high, bits)
    except TooSteep:
        raise ValueError(
            f"the layer {fusion.layer!r} takes a root or a reciprocal of values from {low:.3g} to "
            f"{high:.3g} with the margin, and no polynomial follows it that far. Give the layer a "
            "larger epsilon, or ask for fewer bits."
        ) from None
    size = max(low**exponent, high**exponent) * (1 + 2.0**-bits)
    polynomials, node = [Chebyshev(np.divide(poly.coef, size))], onto_unit(fusion, x, low, high)
    y = polynomial(fusion, node, polynomials, squarings=_LOWER_END_SQUARINGS)
    return Pending.of(y, size, x.shape)


def _root(fusion: Fusion, x: Pending, exponent: float, high: float) -> Pending:
    """From zero, where it is steep, so to the bits of a ReLU."""
    size = high**exponent
    try:
        poly = fit(lambda t: t**exponent / size, 0, high, fusion.bits)
    except TooSteep:
        raise ValueError(
            f"the layer {fusion.layer!r} takes the power {exponent:g} of values near zero, and no "
            "polynomial follows it there. Add a constant first, or ask for fewer bits."
        ) from None
    y = polynomial(fusion, onto_unit(fusion, x, 0, high), [Chebyshev(poly.coef)])
    return Pending.of(y, size, x.shape)
