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
from ..compiler.schedule import Schedule
from .executor import Executor
from .weights import Weights


class Machine:
    """It lives as long as the context or its arrays."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self.params, self._masks = evaluator, evaluator.params, Weights(0)
        self.capacity, self.device = evaluator.params.slots, evaluator.backend.name
        self.operations: dict[Hashable, Any] = {}
        self._bootstrappers: dict[int, Bootstrapper] = {}

    def bootstrapper(self, slots: int) -> Bootstrapper:
        if slots not in self._bootstrappers:
            self._bootstrappers[slots] = Bootstrapper(context_of(self.evaluator), slots=slots)
        return self._bootstrappers[slots]

    def require_levels(self, what: str, needed: int, level: int) -> None:
        self.evaluator.require_levels(what, needed, level)

    def executor(self, weights: Weights | None = None, **options: Any) -> Executor:
        return Executor(self.evaluator, self.bootstrapper, weights or self._masks, **options)

    def run(self, schedule: Schedule, inputs: Sequence[Ciphertext], what: str) -> list[Ciphertext]:
        """Inputs may be of other contexts of the same key set."""
        return self.executor().run(schedule, [adopted(x, self.evaluator) for x in inputs], what)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, machine_of, self.evaluator)


_machines = weakref.WeakValueDictionary[int, Machine]()
_lock = threading.Lock()


def machine_of(evaluator: Evaluator) -> Machine:
    with _lock:
        machine = _machines.setdefault(id(evaluator), Machine(evaluator))
    kept_with(evaluator).add(machine)
    return machine
