"""Runs eager code with no keys and no values, to see which levels and keys it needs."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..compiler.graph import Node
from ..compiler.keys import Demand
from ..compiler.placement import Placement
from ..compiler.schedule import Schedule
from ..errors import DepthError
from ..params import Parameters
from .array import EncryptedArray
from .eager import UNBOUNDED, Held


class _Blank(NamedTuple):
    level: int
    dtype: np.dtype[Any]
    nbytes: int = 0

    @classmethod
    def of(cls, level: int, is_complex: bool) -> "_Blank":
        return cls(level, np.dtype(complex if is_complex else float))


class Rehearsal:
    """Without parameters, it only finds the depth."""

    device = "trace"

    def __init__(self, capacity: int, params: Parameters | None = None) -> None:
        self.capacity, self.params = capacity, params
        self.operations: dict[Hashable, Any] = {}
        self.demand = Demand(params) if params else None
        self._top = self._lowest = params.depth if params else UNBOUNDED

    @property
    def depth(self) -> int:
        return self._top - self._lowest

    def array(self, like: Node) -> EncryptedArray:
        """As ``fhe.array`` would make it."""
        placement, data = (
            Placement.fresh(like.shape, self.capacity),
            _Blank.of(self._top, like.is_complex),
        )
        return EncryptedArray(Held(self, data, placement, True, like.interval))

    def require_levels(self, what: str, needed: int, level: int) -> None:
        if level < needed:
            raise DepthError(f"{what} needs {needed} levels, but the plan has {level} there")

    def run(self, schedule: Schedule, inputs: Sequence[Any], what: str) -> list[_Blank]:
        (steps, outputs, _), levels = schedule
        if self.demand:
            self.demand.add(schedule, exactly=False)
        results = [
            _Blank.of(
                self._top if steps[i].op == "bootstrap" else levels[i] - steps[i].levels,
                steps[i].is_complex,
            )
            for i in outputs
        ]
        self._lowest = min([self._lowest, *(x.level for x in results)])
        return results
