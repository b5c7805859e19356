"""CoeffToSlot's first matrix as a part of ModRaise, with keys that each key set derives."""

import weakref

import numpy as np

from ...backend import Array
from ...backend.graph import unrecorded
from ...ckks.device_ring import DeviceRing
from ...ckks.evaluator import Evaluator
from ...ckks.layout import Layout
from ...params import Parameters
from ...rns import SwitchKey
from ...rns.aggregation import AggregatedRaise
from ...rns.mod_raise import ModRaise
from ..diagonals import Diagonals
from .chain import chain_of
from .trace import trace_routes
from .variant import Variant


def aggregated_key_bytes(params: Parameters, variant: Variant) -> int:
    """The most that one key set derives. A lone matrix has a real and a side-by-side form."""
    if not variant.aggregated:
        return 0
    keys = (1 + (variant.counts[0] == 1)) << variant.aggregated
    return keys * len(chain_of(params, variant).path.levels[-1]) * 8 << params.log_n


class AggregatedMatrix:
    """``device_ring`` is a side chain, and ``mod_raise`` reaches its last level."""

    def __init__(
        self, device_ring: DeviceRing, mod_raise: ModRaise, matrix: Diagonals, scale: float
    ) -> None:
        encoder, levels = device_ring.encoder, device_ring.params.levels
        values = np.stack(list(matrix.values())).astype(complex)
        layout = Layout(len(values), values.shape[1], True)
        coefficients = encoder.spread(encoder.encode(values, layout), scale)
        self._level, bound = len(levels) - 1, scale * abs(values).max()
        self._raise = AggregatedRaise(
            device_ring.ring, mod_raise, levels[0], list(matrix), coefficients, bound
        )
        self._keys = weakref.WeakKeyDictionary[SwitchKey, list[Array]]()  # by the sparse secret's

    @property
    def nbytes(self) -> int:
        return int(self._raise.plaintexts.nbytes)

    def routes(self, evaluator: Evaluator) -> list[list[SwitchKey]]:
        return trace_routes(evaluator, self._level, self._raise.steps)

    def __call__(self, evaluator: Evaluator, x: Array) -> Array:
        """From level 0 and the sparse secret to the last level, not rescaled."""
        from_sparse = evaluator.keys.named["from_sparse"]
        if from_sparse not in self._keys:
            with unrecorded():
                routes = enumerate(self.routes(evaluator))
                self._keys[from_sparse] = [self._derived(evaluator, *each) for each in routes]
        return self._raise(x, self._keys[from_sparse])

    def _derived(self, evaluator: Evaluator, i: int, route: list[SwitchKey]) -> Array:
        primes, from_sparse = self._raise.primes, evaluator.keys.named["from_sparse"]
        kept = evaluator.key_set.allocate(len(primes), 1)
        if evaluator.backend.has_words:
            key = self._raise.key(
                i, from_sparse, lambda x: evaluator.permute(self._level, x, route)
            )
            evaluator.ring.copy(primes, key, kept)
        return kept
