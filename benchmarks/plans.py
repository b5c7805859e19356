"""Matrix products through ``fhe.plan``, at 128-bit security."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds

from .operands import precision_bits

Shape = tuple[int, ...]


def measure() -> dict[str, Any]:
    return {name: _measured(*case) for name, case in cases().items()}


def cases() -> dict[str, tuple[Any, ...]]:
    """Each is a function, and the shapes of its encrypted arguments."""
    rng = np.random.default_rng(0)
    weights, query = rng.normal(0, 768**-0.5, (768, 768)), rng.normal(0, 384**-0.5, 384)
    return {
        **{
            f"{rows:,} x 768 times a plain 768 x 768": (lambda x: x @ weights, (rows, 768))
            for rows in (32, 4096, 40960)
        },
        "100,000 x 384 times a plain query": (lambda x: x @ query, (100_000, 384)),
        "128 x 64 times an encrypted 64 x 128": (lambda q, k: q @ k.T, (128, 64), (128, 64)),
        "12 of 32 x 32 times an encrypted 32 x 32": (np.matmul, (12, 32, 32), (12, 32, 32)),
    }


def _measured(function: Callable[..., Any], *shapes: Shape) -> dict[str, Any]:
    """The time is the median of five rounds, with the weights encoded."""
    tracemalloc.start()
    fhe.plan(function, *shapes, interval=(-1, 1))
    _, memory = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    start = time.perf_counter()
    plan = fhe.plan(function, *shapes, interval=(-1, 1))
    seconds, rng = time.perf_counter() - start, np.random.default_rng(1)
    ctx = fhe.Context(plan.parameters, "cuda", progress=False)
    secret, values = ctx.keygen(plan), [rng.uniform(-1, 1, shape) for shape in shapes]
    call = partial(plan, plan.encrypt(ctx, *values))
    bits = precision_bits(secret.decrypt(call()), function(*values))
    return {
        "ms": round(microseconds([call], rounds=5) / 1000, 2),
        "modelled, ms": round(1000 * plan.seconds, 2),
        "bits, worst value": round(bits, 1),
        "rotation keys": len(plan.rotation_steps),
        "planning, s": round(seconds, 2),
        "planning, MiB": round(memory / 2**20),
    }
