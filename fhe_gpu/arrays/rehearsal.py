"""Runs eager code with no keys and no values, to see which levels and keys it needs."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..compiler.accuracy import Setting
from ..compiler.graph import Node
from ..compiler.keys import Demand
from ..compiler.placement import Placement
from ..compiler.ports import Port
from ..compiler.ranges import Range
from ..compiler.schedule import Schedule
from ..errors import DepthError
from ..params import Parameters
from .array import EncryptedArray
from .held import UNBOUNDED, Held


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

    def __init__(self, capacity: int, setting: Setting, params: Parameters | None = None) -> None:
        self.capacity, self.setting, self.params = capacity, setting, params
        self.room: dict[int, float] = {}  # the largest result at each depth
        self.operations: dict[Hashable, Any] = {}
        self.demand = Demand(params) if params else None
        self._top = self._lowest = params.depth if params else UNBOUNDED

    @property
    def depth(self) -> int:
        return self._top - self._lowest

    def array(self, like: Node, assumed: Range) -> EncryptedArray:
        """As ``fhe.array`` would make it."""
        placement = Placement.fresh(like.shape, self.capacity)
        port, data = (
            Port.fresh(placement, like.is_complex, like.range, None),
            _Blank.of(self._top, like.is_complex),
        )
        return EncryptedArray(
            Held(self, data, port, private=None if like.interval.is_finite else assumed)
        )

    def bootstraps_all_slots(self) -> bool:
        return self.setting.bootstraps

    def require_levels(self, what: str, needed: int, level: int) -> None:
        if level < needed:
            raise DepthError(f"{what} needs {needed} levels, but the plan has {level} there")

    def require_room(self, what: str, size: float, level: int) -> None:
        self.room[self._top - level] = max(size, self.room.get(self._top - level, 0))

    def run(
        self, schedule: Schedule, inputs: Sequence[Any], what: str
    ) -> tuple[list[Any], list[Any]]:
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
        return results, []
