"""Makes any message look like zero-mean noise before ModRaise.

The sine is accurate only for small coefficients, and a vector of ones has a coefficient of 1 where
random slots have 1 / sqrt(2n). So the slots are first multiplied by random phases, which is a
product with a polynomial of integers and costs no level. SlotToCoeff divides them out again.

The polynomial has c_(2n - 1 - k) = -c_k. Times real slots it keeps that symmetry, so the lower half
of the coefficients is all that EvalMod has to see.
"""

from typing import NamedTuple

import numpy as np

from ...backend import Array, Backend
from ...ckks.encoder import Encoder
from ...ckks.layout import Layout
from .dft import slot_roots


class Spreader(NamedTuple):
    coefficients: Array  # (1, N), whole
    slots: Array

    @classmethod
    def draw(cls, log_n: int, slots: int, magnitude: float, seed: bytes) -> "Spreader":
        """The signs are no secret. They only have to be independent of the data."""
        encoder, layout = Encoder(Backend(log_n, ())), Layout(None, slots, True)
        signs = np.random.default_rng(list(seed)).choice([-1, 1], slots)
        phases = signs / np.sqrt(slot_roots(slots, slots))
        lower = np.rint(magnitude * encoder.encode(phases, layout)[:, :slots])
        coefficients = encoder.spread(np.hstack([lower, -lower[:, ::-1]]), 1)
        return cls(coefficients, encoder.decode(coefficients, layout, 1)[0])
