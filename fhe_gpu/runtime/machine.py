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
from ..compiler.accuracy import Setting, bootstrap_passes
from ..compiler.circuit import Kind
from ..compiler.costs import bootstrap_variant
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
        self._bootstrappers: dict[Kind, Bootstrapper] = {}

    def bootstrapper(self, kind: Kind) -> Bootstrapper:
        if kind == Kind(kind.slots, level=self.params.depth):
            kind = Kind(kind.slots)
        if kind not in self._bootstrappers:
            passes = bootstrap_passes(self.params, kind.bits)
            self._bootstrappers[kind] = Bootstrapper(
                context_of(self.evaluator), **kind._asdict(), passes=passes
            )
        return self._bootstrappers[kind]

    def bootstraps_all_slots(self) -> bool:
        if not self.params.bootstrap:
            return False
        variant = bootstrap_variant(self.params, self.capacity)
        return variant.for_keys(self.params, self.evaluator.keys.has_own) is not None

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
            self.executor(may_adapt=True),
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
