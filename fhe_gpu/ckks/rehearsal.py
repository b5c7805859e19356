"""An evaluator on the trace back end: it runs any circuit with no data, to see what that costs."""

from collections.abc import Callable, Mapping

import numpy as np

from ..backend import Array
from ..backend.trace import TraceBackend
from ..cost import H100, Card, Timeline
from ..params import Parameters
from ..rns import SwitchKey
from .ciphertext import Ciphertext
from .encoder import Encoder
from .evaluator import Evaluator, Options
from .keys import ROTATION, KeyShape, required_levels
from .layout import Layout


class _BlankEncoder(Encoder):
    def encode(self, values: Array, layout: Layout) -> Array:
        return self._backend.allocate((layout.batch or 1, 2 * layout.slots), np.float64)

    def spread(self, coefficients: Array, scale: float) -> Array:
        return self._backend.reals(len(coefficients))


class Rehearsal(Evaluator):
    backend: TraceBackend

    def __init__(self, params: Parameters, card: Card = H100) -> None:
        backend = TraceBackend(params.log_n, params._key_primes, card)
        super().__init__(params, Options(progress=False), backend)
        self.encoder = _BlankEncoder(backend)
        self.declare({})

    def declare(self, steps: Mapping[int, int]) -> None:
        """Adds keys for these rotation steps, each up to its level."""

        def make(name: str, level: int) -> SwitchKey:
            shape = KeyShape.of(self.params, name, level)
            return SwitchKey(
                self.backend.key_words(len(shape.primes), shape.digits), level, shape.move
            )

        rotations = {f"{ROTATION}{step}": level for step, level in steps.items()}
        self.add_keys(required_levels(self.params) | rotations, make)

    def ciphertext(self, level: int, layout: Layout) -> Ciphertext:
        words = self.backend.words(self.params.limbs(level), layout.batch or 1, 2)
        return Ciphertext(self, words, level, layout)

    def seconds(self, work: Callable[[], object]) -> float:
        timeline = self.backend.timeline = Timeline(self.backend.timeline.card)
        work()
        return timeline.seconds
