"""An evaluator on the trace back end: it runs any circuit with no data, to see what that costs."""

from collections.abc import Callable, Mapping

import numpy as np

from ..backend import Array
from ..backend.trace import TraceBackend
from ..cost import H100, Card, Timeline
from ..params import Parameters
from ..params.access import key_primes
from ..rlwe import KeySet, KeyShape
from ..rlwe.keys import ROTATION, required_levels
from ..rns import SwitchKey
from .ciphertext import Ciphertext
from .device_ring import DeviceRing
from .encoder import Encoder
from .evaluator import Evaluator, Options
from .layout import Layout


class _BlankEncoder(Encoder):
    def encode(self, values: Array, layout: Layout) -> Array:
        return self._backend.allocate((layout.batch or 1, 2 * layout.slots), np.float64)

    def spread(self, coefficients: Array, scale: float) -> Array:
        return self._backend.reals(len(coefficients))


class _BlankKeys(KeySet):
    def kept(self, name: str, level: int, words: Array, seed: bytes) -> SwitchKey:
        shape = KeyShape.of(self.params, name, level)
        blank = self.ring.backend.words(len(shape.primes), shape.digits, 2)
        return SwitchKey(blank, level, shape.galois_inverse)


class DryRun(Evaluator):
    backend: TraceBackend

    def __init__(self, params: Parameters, card: Card = H100) -> None:
        backend = TraceBackend(params.log_n, key_primes(params), card)
        device_ring = DeviceRing(params, backend)
        device_ring.encoder = _BlankEncoder(backend)
        super().__init__(device_ring, _BlankKeys(device_ring.ring, params), Options(progress=False))
        self.declare({})

    def declare(self, steps: Mapping[int, int]) -> None:
        """Adds keys for these rotation steps, each up to its level."""
        rotations = {f"{ROTATION}{step}": level for step, level in steps.items()}
        self.key_set.add(required_levels(self.params) | rotations, lambda *_: (None, b""))

    def ciphertext(self, level: int, layout: Layout) -> Ciphertext:
        words = self.backend.words(self.params.limbs(level), layout.batch or 1, 2)
        return Ciphertext(self, words, level, layout)

    def seconds(self, work: Callable[[], object]) -> float:
        timeline = self.backend.timeline = Timeline(self.backend.timeline.card)
        work()
        return timeline.seconds
