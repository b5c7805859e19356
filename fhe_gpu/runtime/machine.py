"""What a context keeps for its arrays and programs: bootstrappers, masks and schedules."""

import threading
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from ..circuits import Bootstrapper
from ..ckks import Ciphertext
from ..ckks.access import adopted, context_of
from ..ckks.context import kept_with
from ..ckks.evaluator import Evaluator
from ..ckks.pickling import reduced
from ..compiler.accuracy import TWO_PASS_SCALE_BITS, Setting
from ..compiler.schedule import Schedule
from ..errors import warn
from .alarms import Alarm
from .executor import Executor
from .weights import Weights


class Machine:
    """It lives as long as the context or its arrays."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self.params, self._masks = evaluator, evaluator.params, Weights(0)
        self.capacity, self.device = evaluator.params.slots, evaluator.backend.name
        self.setting = Setting.of(self.params.scale_bits, self.params.log_n, self.params.bootstrap)
        self.operations: dict[Hashable, Any] = {}
        self._bootstrappers: dict[int, Bootstrapper] = {}

    def bootstrapper(self, slots: int) -> Bootstrapper:
        if slots not in self._bootstrappers:
            passes = 1 + (self.params.scale_bits >= TWO_PASS_SCALE_BITS)
            self._bootstrappers[slots] = Bootstrapper(
                context_of(self.evaluator), slots=slots, passes=passes
            )
        return self._bootstrappers[slots]

    def require_levels(self, what: str, needed: int, level: int) -> None:
        self.evaluator.require_levels(what, needed, level)

    def executor(self, weights: Weights | None = None, **options: Any) -> Executor:
        return Executor(self.evaluator, self.bootstrapper, weights or self._masks, **options)

    def require_room(self, what: str, size: float, level: int) -> None:
        if size > (limit := self.params.max_value(level)):
            warn(
                f"{what} may have wrapped around: what it stores can reach {size:.3g}, but level "
                f"{level} holds {limit:.3g}. State a narrower interval, or use a larger depth."
            )

    def run(
        self, schedule: Schedule, inputs: Sequence[Ciphertext], what: str
    ) -> tuple[list[Ciphertext], list[Alarm]]:
        """Inputs may be of other contexts of the same key set."""
        executor, own = (
            self.executor(may_descend=True),
            [adopted(x, self.evaluator) for x in inputs],
        )
        return executor.run(schedule, own, what), executor.alarms

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, machine_of, self.evaluator)


_machines = weakref.WeakValueDictionary[int, Machine]()
_lock = threading.Lock()


def machine_of(evaluator: Evaluator) -> Machine:
    with _lock:
        machine = _machines.setdefault(id(evaluator), Machine(evaluator))
    kept_with(evaluator).add(machine)
    return machine
