"""Where one bootstrap's time goes, by stage and kernel. It needs PyTorch, for its profiler."""

import bisect
import re
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest import mock

from fhe_gpu.circuits.bootstrap import stages

from .bootstrap import Setting

STAGES = ["ModRaise", "CoeffToSlot", "the rest", "EvalMod", "the rest", "SlotToCoeff", "the rest"]
RUNS = 10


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


def kernel_times(call: Callable[[], object]) -> list[tuple[str, float]]:
    """Kernels overlap, so each is given the mean time from the end of the one before to its own."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(RUNS + 1):
            call()
        torch.cuda.synchronize()
    named = (
        (event.time_range.end, re.search(r"::(\w+)[<(]", event.name)) for event in profile.events()
    )
    ends = sorted((end, match[1]) for end, match in named if match)
    count = len(ends) // (RUNS + 1)
    return [
        (
            ends[i][1],
            sum(ends[j][0] - ends[j - 1][0] for j in range(count + i, len(ends), count)) / RUNS,
        )
        for i in range(count)
    ]
