"""Between slots and real polynomial coefficients.

With n slots, a polynomial has 2n coefficients m_k, spread evenly over the N. Slot j is its value
at zeta^(5^j), for zeta = exp(2 pi i / 4n). Every 5^j is 4t + 1, so the slot is term t of the
unnormalised inverse DFT of (m_k + i m_(k + n)) zeta^k.
"""

from typing import NamedTuple

import numpy as np

from ..backend import Array, Backend
from ..rns.ring import planned
from .layout import Layout


class _Tables(NamedTuple):
    term_of_slot: Array
    slot_of_term: Array
    twist: Array


class Encoder:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def encode(self, values: Array, layout: Layout) -> Array:
        """The 2n coefficients of each vector, unscaled."""
        backend, slots = self._backend, layout.slots
        xp, tables = backend.xp, self._tables(slots)
        rows = xp.asarray(values).reshape(-1, values.shape[-1])
        if rows.shape[1] < layout.length:
            rows = xp.pad(rows, ((0, 0), (0, layout.length - rows.shape[1])))
        # Hidden slots repeat real ones, so no computation can take them out of range alone.
        picks = (
            tables.slot_of_term if slots == layout.length else tables.slot_of_term % layout.length
        )
        folded = xp.fft.fft(rows.take(picks, axis=1), norm="forward") * tables.twist.conj()
        coefficients = backend.allocate((len(rows), 2 * slots), np.float64)
        coefficients[:, :slots] = folded.real
        coefficients[:, slots:] = folded.imag
        return coefficients

    def spread(self, coefficients: Array, scale: float) -> Array:
        """All N coefficients, scaled."""
        out = self._backend.reals(len(coefficients))
        gap = self._backend.n // coefficients.shape[1]
        if gap > 1:
            out.fill(0)
        self._backend.xp.multiply(coefficients, scale, out=out[:, ::gap])
        return out

    def decode(self, coefficients: Array, layout: Layout, scale: float) -> Array:
        """The complex values of each row of N coefficients."""
        slots = layout.slots
        tables = self._tables(slots)
        kept = coefficients[:, :: self._backend.n // (2 * slots)] / scale
        folded = (kept[:, :slots] + 1j * kept[:, slots:]) * tables.twist
        terms = self._backend.xp.fft.ifft(folded, norm="forward")
        return terms.take(tables.term_of_slot[: layout.length], axis=1)

    @planned
    def _tables(self, slots: int) -> _Tables:
        # Wrapping at 2^64 leaves the powers right modulo 4n.
        powers = np.cumprod(np.array([1] + [5] * (slots - 1), np.uint64))
        terms = (powers % np.uint64(4 * slots)).astype(np.int64) // 4
        twist = np.exp(0.5j * np.pi * np.arange(slots) / slots)
        return _Tables(*map(self._backend.keep, (terms, np.argsort(terms), twist)))
