"""Where each comparison of a tree puts the step of its sign.

A sign is only right beyond a gap on either side of its step. So the step is moved off the
threshold, within the resolution, to where the values that are likely to come lie outside the gap.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...backend import Array

_CLEAR = 1.05  # gaps, that are left between a value and the step
_NEIGHBOURS = 64  # samples below a threshold, that it may be the mean of with one above


class Scale(NamedTuple):
    """Of one feature of the trees."""

    low: float
    high: float
    samples: Array  # distinct and ascending
    spacing: float = 0.0  # its values are low plus multiples of this, if it is not 0


def steps(scale: Scale, thresholds: Array, boundaries: Array, bits: int) -> tuple[Array, Array]:
    """For each node on this feature, its step, and the gap that it must resolve."""
    low, high, samples, spacing = scale
    if spacing:
        below = np.floor((boundaries - low) / spacing + 2.0**-30)
        return low + (below + 0.5) * spacing, np.full(len(below), spacing / 2)
    gaps = np.maximum(abs(high - boundaries), abs(boundaries - low)) * 2.0**-bits
    ties, room = _ties(thresholds, samples), _CLEAR * gaps
    wanted = np.where(ties <= boundaries, ties + room, ties - room)
    after, ends = np.searchsorted(samples, boundaries, "right"), np.r_[-np.inf, samples, np.inf]
    least, most = ends[after] + room, ends[after + 1] - room
    return np.where(least < most, wanted.clip(least, most), (least + most) / 2), gaps


def _ties(thresholds: Array, samples: Array) -> Array:
    """The value to expect at each threshold.

    scikit-learn takes the mean of two rounded samples. Measurements have few digits, so the mean of
    the samples themselves often occurs, and its own rounding decides its side.
    """
    singles = samples.astype(np.float32).astype(float)
    below: Array = (
        np.searchsorted(singles, thresholds[:, None]) - 1 - np.arange(_NEIGHBOURS)
    ).clip(0)
    above = np.searchsorted(singles, 2 * thresholds[:, None] - singles[below]).clip(
        0, len(samples) - 1
    )
    fits = singles[below] / 2 + singles[above] / 2 == thresholds[:, None]
    means = (samples[below] + samples[above]) / 2
    return np.where(fits.any(1), means[np.arange(len(means)), fits.argmax(1)], thresholds)
