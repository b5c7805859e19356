"""Where one bootstrap's time goes, by stage and kernel. It needs PyTorch, for its profiler."""

import bisect
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest import mock

from fhe_gpu.circuits.bootstrap import stages

from .bootstrap import Setting
from .kernels import kernel_times

STAGES = ["ModRaise", "CoeffToSlot", "the rest", "EvalMod", "the rest", "SlotToCoeff", "the rest"]


def measure() -> dict[str, Any]:
    setting = Setting()
    x, backend = setting.encrypt(setting.uniform()), setting.ctx._evaluator.backend
    first, marks = backend.kernels.launches, []

    def marked(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            marks.append(backend.kernels.launches - first)
            result = function(*arguments)
            marks.append(backend.kernels.launches - first)
            return result

        return call

    with mock.patch.multiple(
        stages, _apply=marked(stages._apply), eval_mod=marked(stages.eval_mod)
    ):
        setting.boot(x)
    kernels = kernel_times(lambda: setting.boot(x))
    table: dict[str, Counter[str]] = {stage: Counter() for stage in STAGES}
    for i, (name, time) in enumerate(kernels):
        table[STAGES[bisect.bisect(marks, i)]][name] += time
    times = {
        stage: {name: round(time) for name, time in row.items()} for stage, row in table.items()
    }
    return {"launches": len(kernels), "us": times}
