"""A program's schedule at work: its weights for each ring, and its graphs for each key set."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..ckks import Ciphertext, jit
from ..ckks.access import owner_of
from ..ckks.ciphertext import joined
from ..compiler.schedule import Schedule
from ..params import Parameters
from .alarms import Alarm
from .executor import transposed
from .machine import Machine, machine_of
from .weights import Weights, weight_bytes

_MOST_AT_ONCE = 8  # items
_SHARE_FOR_COPIES = 1 / 8  # of the device's memory
_FEW_STEPS = 3  # these keep the device busy for longer than the host needs to launch them


class _Owner:
    """Weights live as long as this does."""


class Runner:
    """``budget`` is for the encoded weights. By default it is half of the device's memory."""

    def __init__(self, schedule: Schedule, params: Parameters, budget: int | None) -> None:
        self._schedule, self._budget, self._owner = schedule, budget, _Owner()
        steps = list(zip(schedule.circuit.steps, schedule.levels, strict=True))
        self.weight_bytes = sum(weight_bytes(params, *step) for step in steps)
        self._direct = partial(_run, schedule, self._owner, budget)
        busy = [step.op for step, _ in steps if step.op not in ("input", "expect", "resize")]
        is_short = len(busy) <= _FEW_STEPS and "combine" in busy
        self._replayed = self._direct if is_short else jit(self._direct)

    def __call__(
        self, machine: Machine, inputs: Sequence[Ciphertext], items: int
    ) -> tuple[list[Ciphertext], list[Alarm]]:
        """Each item's vectors are together, in the inputs and in the outputs."""
        # A graph would keep all the weights that it has seen, and a copy of the inputs.
        fits = self.weight_bytes <= _weights(machine, self._owner, self._budget).budget
        copied = sum(x.nbytes for x in inputs) * min(_MOST_AT_ONCE / items, 1)
        fits &= copied <= _SHARE_FOR_COPIES * machine.evaluator.backend.memory_bytes
        run, parts = self._replayed if fits else self._direct, []
        for first in range(0, items, _MOST_AT_ONCE):
            count = min(_MOST_AT_ONCE, items - first)
            spans = ((x, len(x) // items) for x in inputs)
            chunk = (
                inputs if count == items else [x[first * n : (first + count) * n] for x, n in spans]
            )
            parts.append(run(count, *chunk))
        outputs = [joined(batches) for batches in zip(*(part[0] for part in parts), strict=True)]
        return outputs, [Alarm(*alarm) for _, alarms in parts for alarm in alarms]


def _weights(machine: Machine, owner: _Owner, budget: int | None) -> Weights:
    evaluator = machine.evaluator
    budget = evaluator.backend.memory_bytes // 2 if budget is None else budget
    weights: Weights = evaluator.device_ring.cache().setdefault(owner, Weights(budget))
    return weights


def _run(
    schedule: Schedule, owner: _Owner, budget: int | None, items: int, *inputs: Ciphertext
) -> tuple[list[Ciphertext], list[Any]]:
    machine = machine_of(owner_of(inputs[0]))
    executor = machine.executor(_weights(machine, owner, budget), items=items)
    outputs = executor.run(schedule, [transposed(x, items) for x in inputs], "the program")
    alarms = [(alarm.data, alarm.terms, alarm.ranges) for alarm in executor.alarms]
    return [transposed(y, len(y) // items) for y in outputs], alarms
