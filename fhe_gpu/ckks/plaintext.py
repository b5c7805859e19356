"""Encoded values, ready for any level."""

import threading
from typing import Any, cast

from ..backend import Array
from ..backend.graph import unrecorded
from ..backend.libraries import is_instance
from ..checks import integer
from ..errors import KeyMismatchError
from ..params import Parameters
from ..params.access import scales
from ..params.parameters import LARGEST_VALUE
from .device_ring import DeviceRing
from .layout import Layout, Shaped
from .values import Peak, as_array

_moving = threading.Lock()


class Plaintext(Shaped):
    """Values in the clear, encoded once for use with many ciphertexts. Made by ``ctx.encode``.

    It keeps its residues for each level that it has been used at. It holds no keys, and serves
    every context with the same parameters, device and engines.
    """

    __slots__ = ("_coefficients", "_device_ring", "_params", "_peak", "_words")
    _device_ring: DeviceRing | None  # None from unpickling until its first use

    def __init__(self, device_ring: DeviceRing, values: object, slots: int | None = None) -> None:
        backend, params = device_ring.backend, device_ring.params
        with backend.following_torch(is_instance(values, "torch", "Tensor")):
            array, self._peak = as_array(backend, values)
            self._peak.require_at_most(LARGEST_VALUE, params.depth)
            batch = len(array) if array.ndim == 2 else None
            length = _length(array.shape[-1], slots, params.slots)
            self._layout = Layout(batch, length, array.dtype.kind == "c")
            self._coefficients = device_ring.encoder.encode(array, self._layout)
        self._device_ring, self._params = device_ring, params
        self._words: dict[int, Array] = {}

    def _message(self, level: int) -> Array:
        """The residues of values that a ciphertext at ``level`` is to hold."""
        self._peak.require_at_most(self._params.max_value(level), level)
        return self._at(level)

    def _at(self, level: int) -> Array:
        if level not in self._words:
            home, params = cast(DeviceRing, self._device_ring), self._params
            with home.backend, unrecorded():
                scaled = home.encoder.spread(self._coefficients, scales(params)[level])
                self._words[level] = home.ring.from_reals(params.levels[level], scaled)
        return self._words[level]

    def _move_to(self, device_ring: DeviceRing) -> None:
        """Only one that has no ring yet can."""
        with device_ring.backend, _moving:
            if self._device_ring is None and self._params == device_ring.params:
                self._coefficients = device_ring.backend.keep(self._coefficients)
                self._device_ring = device_ring
        if self._device_ring is not device_ring:
            raise KeyMismatchError(
                "the plaintext belongs to another context, whose parameters, device or engines "
                "differ. Encode it with this one."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        with _moving:
            home, coefficients = self._device_ring, self._coefficients
        if home:
            with home.backend:
                coefficients = home.backend.export(coefficients, "numpy")
        return _from_host, (self._params, coefficients, self._layout, self._peak)

    def __repr__(self) -> str:
        return f"Plaintext(shape={self.shape}, dtype={self.dtype})"


def _from_host(owner: Any, coefficients: Array, layout: Layout, peak: Peak) -> Plaintext:
    """``owner`` is the parameters, or in a pickle of release 0.1 an evaluator."""
    self = object.__new__(Plaintext)
    self._params = owner if isinstance(owner, Parameters) else owner.params
    self._device_ring, self._coefficients, self._words = None, coefficients, {}
    self._layout, self._peak = layout, peak
    return self


def as_plaintext(device_ring: DeviceRing, values: object, slots: int | None = None) -> Plaintext:
    if not isinstance(values, Plaintext):
        return Plaintext(device_ring, values, slots)
    if values._device_ring is not device_ring:
        values._move_to(device_ring)
    if slots is not None and slots != values._layout.length:
        raise ValueError("a plaintext keeps its length. Pass slots= to ctx.encode instead.")
    return values


def _length(count: int, slots: int | None, capacity: int) -> int:
    if count > capacity:
        raise ValueError(
            f"{count} values do not fit the {capacity} slots of a ciphertext. Reshape them to "
            f"(batch, {capacity}), or use Parameters with a larger log_n."
        )
    if slots is None:
        return count
    slots = integer("slots", slots)
    if not count <= slots <= capacity or slots & (slots - 1):
        raise ValueError(f"slots must be a power of two from {count} to {capacity}, not {slots}")
    return slots
