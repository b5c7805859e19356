"""What the key's owner is told of a decrypted array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import Array
from ..runtime.alarms import is_ringing
from .held import Held

_SLACK = 2.0**-9  # of a range's width
_MOST_NAMED = 3


def cause_in_alarms(x: Held, peaks: Sequence[float]) -> str | None:
    ringing = (
        alarm for alarm, peak in zip(x.alarms, peaks, strict=True) if is_ringing(peak, alarm.terms)
    )
    names = list(dict.fromkeys(name for alarm in ringing for name in alarm.ranges))
    if not names:
        return None
    listed = " or ".join(names[:_MOST_NAMED]) + " or another" * (len(names) > _MOST_NAMED)
    return (
        f"a value left {listed}, so the result is wrong. State a wider interval, or compile with "
        "more samples like this input or a larger margin."
    )


def sizes_of(magnitudes: Array, factor: Array) -> Array:
    """The largest, or that of each column if columns have factors of their own."""
    own = [axis - np.ndim(factor) for axis, n in enumerate(np.shape(factor)) if n > 1]
    others = tuple(axis for axis in range(magnitudes.ndim) if [axis - magnitudes.ndim] != own)
    return magnitudes.max(others, keepdims=True) if others else magnitudes


def judged(x: Held, values: Array, xp: Any) -> tuple[Array, str | None]:
    """The values, exact if they are known to be whole, and why they may be wrong."""
    port, known = x.port, x.range
    error = None if port.error is None else port.absolute_error
    if error is not None and not np.isfinite(error).all():
        return values, (
            "the result may have wrapped around its modulus, or a function's input was too noisy "
            "or had whole numbers too far apart to compare. "
            "Plan the function with fhe.plan and its interval, which finds parameters that hold it."
        )
    if known.hull.is_finite and not port.is_complex:
        slack = _SLACK * (known.high - known.low) + 4 * (0 if error is None else port.value_error)
        slack = slack + 2.0**-16 * port.scale.factor
        if (
            (values < xp.asarray(known.low - slack)) | (values > xp.asarray(known.high + slack))
        ).any():
            cause = known.claim or "the interval that was stated or calibrated for it"
            return (
                values,
                f"the result is outside {known}, so a value left {cause}. State a wider one.",
            )
    if port.error is None:
        return values, None
    sizes = abs(values)
    if port.is_exact:
        exact = xp.round(values / known.grid) * known.grid + 0.0
        if (
            abs(values - exact) <= xp.asarray(4 * port.value_error + 2.0**-40 * known.hull.radius)
        ).all():
            return exact, None
        return values, (
            "the result should be exact but is not, since a comparison met values that are too "
            "close to tell apart. State a narrower interval, or encrypt whole numbers as integers."
        )
    sizes = sizes_of(sizes, port.scale.factor)
    errors = xp.asarray(error) + port.error.relative * sizes
    if math.isfinite(port.error.tolerance) and (errors > port.error.tolerance * sizes).any():
        errors, sizes = (a.ravel() for a in xp.broadcast_arrays(errors, sizes))
        i = int((errors / (sizes + 1e-300)).argmax())
        return values, (
            f"the result is zero or has lost its digits: it reaches {float(sizes[i]):.3g}, and its "
            f"error may reach {float(errors[i]):.3g}. State narrower intervals, or let fhe.plan "
            "choose the scale from samples."
        )
    return values, None
