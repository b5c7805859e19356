"""Each kernel of the operations at 47 limbs. It needs PyTorch, for its profiler."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import fhe_gpu as fhe

from . import shapes
from .operands import Operands, keyed

RUNS = 20


def measure() -> dict[str, Any]:
    ctx, secret = keyed(shapes.cheddar())
    results = {}
    for batch in (1, 16):
        x, y = Operands(ctx, secret, batch=batch).pairs[0]
        product = fhe.ops.relinearize(fhe.ops.tensor(x, y))
        for name, call in [
            ("multiply", partial(x.__mul__, y)),
            ("rescale", partial(fhe.ops.rescale, product)),
        ]:
            results[f"{name}, batch {batch}, us"] = [
                f"{kernel} {time / batch:.1f}" for kernel, time in kernel_times(call)
            ]
    return results


def kernel_times(call: Callable[[], object]) -> list[tuple[str, float]]:
    """Kernels overlap, so each is given the mean time from the end of the one before to its own."""
    import torch

    call()
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True
    ) as profile:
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
