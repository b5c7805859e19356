"""The operations at Cheddar's shape, with the default engines."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from . import shapes
from .operands import Operands, keyed, require_precision


def measure() -> dict[str, Any]:
    params = shapes.cheddar()
    ctx, secret = keyed(params)
    results: dict[str, Any] = {}
    for limbs, batch in [(47, 1), (23, 1), (19, 1), (11, 1), (5, 1), (47, 16)]:
        operands = Operands(ctx, secret, shapes.level_with(params, limbs), batch)
        results[f"{limbs} limbs, batch {batch}, us"] = {
            "multiply": operands.multiply(),
            "square": operands.time(lambda x, _: x * x),
            "rotate": operands.rotate(),
            "rescale": operands.rescale(),
            "add": operands.time(lambda x, y: x + y),
        }

    values = np.random.default_rng(0).uniform(-1, 1, ctx.slots)
    x, steps = ctx.encrypt(values), iter(range(2, ctx.slots))
    results["47 limbs, from and to the host, ms"] = {
        "encode and encrypt": _milliseconds(lambda: ctx.encrypt(values)),
        "decrypt and decode": _milliseconds(lambda: secret.decrypt(x)),
        "one rotation key": _milliseconds(lambda: ctx.add_keys(secret, rotations=[next(steps)])),
    }
    require_precision(secret.decrypt(x.rotate(2)), np.roll(values, -2), 20)
    return results


def _milliseconds(call: Callable[[], object]) -> float:
    """The median of 15 calls by the host's clock, each until the GPU has finished."""
    import cupy

    times = []
    for _ in range(16):
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        call()
        cupy.cuda.runtime.deviceSynchronize()
        times.append(1000 * (time.perf_counter() - start))
    return round(statistics.median(times[1:]), 3)
