"""A bound on the noise that depends on the secret, and the flood that hides it.

The flood follows Li, Micciancio, Schultz and Sorrell, "Securing Approximate Homomorphic Encryption
Using Differential Privacy" (2022). It needs a worst case, so unlike in ``accuracy``, noise here
adds as it is, and every value is as large as its interval allows. Approximations do not count,
since they are the same under every key. Noise is in units of ``fresh_bound``.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..backend import Array
from ..params import Parameters
from .accuracy import Error, rounding_noise
from .circuit import Circuit, Step
from .contraction import Weight
from .ports import Port
from .slot_map import SlotMap

RESULTS, STATISTICAL_BITS = 1 << 20, 30  # by default
ROUNDINGS = 2  # that a request adds: to a lower level, and with an encryption of zero

# A slot of a rounding is the product of two complex Gaussians, the error's and the secret's. Its
# magnitude passes this many deviations of its real part with a chance below 2^-50.
_TAIL = 28
_KEY_NOISE = 0.06  # the variance from each digit of a key switch, over that of its rounding
# Of the values' size. Masks are encoded in doubles, and leave a trace of what they cleared.
_LEAST_FLOOD = 2.0**-40
_CANCELLED = 2**7  # by which sums may shrink while a statistic is finished in the clear


def fresh_bound(params: Parameters) -> float:
    """On the noise of one encryption or rescaling, in any slot."""
    return _TAIL * rounding_noise(params, params.slots)


class Flooding(NamedTuple):
    """Hides the noise of ``results`` vectors in all, at so many bits of statistical security."""

    results: int = RESULTS
    statistical_bits: int = STATISTICAL_BITS

    def deviation(self, params: Parameters, noise: float, size: float) -> float:
        """Of each coefficient of one party's flood, over the scale.

        The length of the noise's coefficient vector is the root mean square of its slots, so a
        bound on those already has the rule's factor of sqrt(N).
        """
        margin = math.sqrt(12 * self.results * 2.0**self.statistical_bits)
        return max(margin * noise * fresh_bound(params), _LEAST_FLOOD * size)


def flood_error(deviation: float, shares: int, slots: int) -> Error:
    return Error().with_noise(shares * slots * deviation * deviation, slots)


def size_of(port: Port) -> float:
    """Of what is stored, which is near 1 if nothing else is known."""
    size = min(port.interval.radius, port.typical)
    return size if 0 < size < math.inf else 1.0


def with_noise(
    params: Parameters, circuit: Circuit, inputs: Sequence[Port], outputs: Sequence[Port]
) -> list[Port]:
    """The outputs' ports, with the noise that follows from that of the inputs."""
    if params.parties == 1:
        return list(outputs)
    # A rotation may be made up of several.
    switch = params.log_n * math.sqrt(1 + _KEY_NOISE * params.dnum)
    bounds: list[_Bound] = []
    for step in circuit.steps:
        if step.op == "input":
            port = inputs[step.detail]
            bounds.append(_Bound(port.interval.radius if port.clean else port.reach, port.noise))
        else:
            bounds.append(_after(step, switch, *(bounds[i] for i in step.sources)))
    return [
        port._replace(noise=bounds[i].noise, reach=bounds[i].size)
        for port, i in zip(outputs, circuit.outputs, strict=False)
    ]


def with_flood(params: Parameters, port: Port) -> Port:
    """Its error also covers a decryption by all the parties, under the default rule."""
    if params.parties == 1 or port.error is None:
        return port
    return port._replace(error=port.error.plus(_default_flood(params, port)))


def flood_loss(params: Parameters, port: Port) -> float:
    """What that flood adds, as a share of the result's size, whether its error is known or not."""
    if params.parties == 1:
        return 0.0
    share = _default_flood(params, port).absolute(port.placement.size) / size_of(port)
    return share * (_CANCELLED if port.error and port.error.tolerance == math.inf else 1)


def _default_flood(params: Parameters, port: Port) -> Error:
    deviation = Flooding().deviation(params, port.noise + ROUNDINGS, size_of(port))
    return flood_error(deviation, params.parties, port.placement.slots)


class _Bound(NamedTuple):
    """Over all slots, hidden ones too."""

    size: float
    noise: float

    def times(self, gain: float, more: float = 0.0) -> _Bound:
        return _Bound(_product(self.size, gain), _product(self.noise, gain) + more)


def _product(a: float, b: float) -> float:
    return a and b and a * b


def _after(step: Step, switch: float, x: _Bound, *others: _Bound) -> _Bound:
    """Any operand may first be lowered to the step's level, which rounds once more."""
    detail, operands = step.detail, [y._replace(noise=y.noise + 1) for y in (x, *others)]
    match step.op:
        case "take" | "resize" | "expect" | "watch":
            return x
        case "checkpoint":
            return x if detail.masked else x._replace(size=min(x.size, detail.interval.radius))
        case "concatenate":
            return _Bound(*map(max, zip(*operands, strict=True)))
        case "add" | "subtract":
            return _Bound(*map(sum, zip(*operands, strict=True)))
        case "multiply" | "sum_of_products":
            half = len(operands) // 2
            pairs = list(zip(operands[:half], operands[half:], strict=True))
            size = sum(_product(a.size, b.size) for a, b in pairs)
            return _Bound(size, 1 + sum(a.size * b.noise + b.size * a.noise for a, b in pairs))
    x = operands[0]
    match step.op:
        case "plus" | "times":
            peak = float(np.max(np.abs(getattr(detail, "values", detail))))
            return x.times(peak, 1) if step.op == "times" else x._replace(size=x.size + peak)
        case "rotate" | "conjugate" | "real":
            return x.times(1, switch + 1)
        case "combine":
            return x.times(float(np.abs(detail.matrix).sum(1).max()), 1)
        case "linear":
            own = (switch + 1) * detail.source.vectors * 2 ** (len(detail.folds) + 1)
            return x.times(1, switch).times(_gain(detail), own)
        case "polynomial":
            return _through(detail, x)
    return _Bound(math.inf, math.inf)


_gains = weakref.WeakKeyDictionary[SlotMap, float]()


def _gain(linear: SlotMap) -> float:
    """The largest sum of magnitudes in a row of its matrix."""
    if linear not in _gains:
        rows: Array = 0.0
        for term in linear.terms:
            weights = tuple(Weight(np.abs(w.tensor), w.index) for w in term.weights)
            absolute = replace(term, weights=weights, gain=abs(term.gain))
            rows = rows + absolute(np.ones((*linear.source.shape, 1)))
        _gains[linear] = float(np.max(rows))
    return _gains[linear]


def _through(poly: Polynomial | Chebyshev, x: _Bound) -> _Bound:
    """A Chebyshev series is only ever given values within its domain."""
    radius = min(x.size, 1) if isinstance(poly, Chebyshev) else x.size
    if radius == math.inf:
        return _Bound(math.inf, math.inf)
    powers, terms = np.arange(len(poly.coef)), np.abs(poly.coef)
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(poly, Chebyshev):
            # At 8 nodes for each degree, a polynomial reaches 98% of its largest magnitude.
            nodes = radius * np.cos(np.linspace(0, np.pi, 8 * len(terms)))
            size, slope = (float(np.abs(p(nodes)).max()) / 0.98 for p in (poly, poly.deriv()))
        else:
            size, slope = (float(p(radius)) for p in (Polynomial(terms), Polynomial(terms).deriv()))
        # Power k carries up to k^2 roundings, and splitting a series doubles its coefficients.
        own = len(terms) + 4 * float(terms @ (powers**2 * max(radius, 1.0) ** powers))
    return _Bound(size, slope * x.noise + own) if own < math.inf else _Bound(math.inf, math.inf)
