"""Random programs, really encrypted: is each result right, or is the user told?

These are arithmetic and small networks. ``functions`` has those that need a GPU to run in time.
"""

import multiprocessing
import os
import warnings
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import fhe_gpu as fhe

from .random_programs import random_case, random_network

TOLERANCE = 2**-10  # of the result's size
PROGRAMS = 1800
# In turn. An eager run has the plan's parameters, and one that bootstraps has a toy ring.
WAYS = ("intervals", "samples", "eager", "intervals", "samples", "shapes", "eager", "bootstraps")

_A_NETWORK = 41  # in so many programs


class Outcome(NamedTuple):
    name: str
    way: str
    verdict: str  # "right", "told" or "silently wrong"
    error: float = np.nan
    estimate: float = np.nan


def measure() -> dict[str, Any]:
    return summary(in_parallel(partial(outcome, device="cpu"), range(PROGRAMS)))


def in_parallel(job: Any, seeds: Iterable[int], most: int = 16) -> list[Outcome]:
    with (
        mock.patch.dict(os.environ, OMP_NUM_THREADS="1", FHE_GPU_THREADS="1"),
        multiprocessing.get_context("spawn").Pool(min(len(os.sched_getaffinity(0)), most)) as pool,
    ):
        return pool.map(job, seeds, 1)


def summary(outcomes: list[Outcome]) -> dict[str, Any]:
    informed = [x for x in outcomes if x.way != "shapes"]
    bits = [np.log2(x.estimate / x.error) for x in outcomes if x.error > 0 and x.estimate > 0]
    return {
        "programs": len(outcomes),
        "silently wrong": Counter(x.verdict for x in outcomes)["silently wrong"],
        "with intervals or samples": len(informed),
        "of those, right with no warning": sum(x.verdict == "right" for x in informed),
        "with an estimate": sum(not np.isnan(x.estimate) for x in outcomes),
        "of those, error above the estimate": sum(bool(x.error > x.estimate) for x in outcomes),
        "estimate over the error, median bits": round(float(np.median(bits)), 1),
    }


@lru_cache(maxsize=12)
def _keyed(params: fhe.Parameters, device: str) -> tuple[fhe.Context, fhe.SecretKey]:
    """The default keys serve every program."""
    ctx = fhe.Context(params, device, progress=False)
    return ctx, ctx.keygen()


def outcome(seed: int, device: str, with_functions: bool = False) -> Outcome:
    way = "samples" if seed % _A_NETWORK == 0 else WAYS[seed % len(WAYS)]
    is_network = seed % _A_NETWORK == 0 and not with_functions
    name = "network" if is_network else random_case(seed, with_functions).name
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            y, secret, expected = (
                _network(seed, device)
                if is_network
                else _function(seed, with_functions, way, device)
            )
            errors = abs(secret.decrypt(y) - expected)
        except (ValueError, fhe.FHEError) as error:
            return Outcome(f"{name}: {error}", way, "told")
    told = [w.message for w in caught if issubclass(w.category, fhe.AccuracyWarning)]
    is_right = errors.max() <= TOLERANCE * abs(expected).max()
    verdict = "told" if told else "right" if is_right else "silently wrong"
    name += "".join(f": {message}" for message in told[:1])
    if y.error is None or way == "shapes":
        return Outcome(name, way, verdict)
    errors, estimates = np.broadcast_arrays(errors, y.error)
    worst = (errors / (estimates + 1e-300)).argmax()
    return Outcome(name, way, verdict, errors.flat[worst], estimates.flat[worst])


def _function(seed: int, with_functions: bool, way: str, device: str) -> tuple[Any, Any, Any]:
    _, function, values, samples, intervals = random_case(seed, with_functions)
    shapes, expected = [x.shape for x in values], np.asarray(function(*values), float)
    if way == "bootstraps" and not with_functions:
        params = fhe.Parameters(4, bootstrap=True, log_n=12, security=None)
    else:
        plan = fhe.plan(
            function,
            *(samples if way == "samples" else shapes),
            interval=None if way in ("samples", "shapes") else intervals,
            bootstrap=True if way == "bootstraps" else None,
        )
        params = plan.parameters
    if with_functions:  # the default keys of deep parameters are too large to keep
        ctx = fhe.Context(params, device, progress=False)
        secret = ctx.keygen(plan)
    else:
        ctx, secret = _keyed(params, device)
    if way == "eager" or (way == "bootstraps" and not with_functions):
        x, y = (
            fhe.array(ctx, v, interval=e) for v, e in zip(values, intervals.values(), strict=True)
        )
        if way == "bootstraps":
            x = x * 0.5 * 0.5 * 0.5 * 8  # uses up its levels
        return function(x, y), secret, expected
    if way == "shapes" and seed % 3:
        return function(*(fhe.array(ctx, v) for v in values)), secret, expected
    return plan(plan.encrypt(ctx, *values)), secret, expected


def _network(seed: int, device: str) -> tuple[Any, Any, Any]:
    model, samples, inputs = random_network(seed)
    net = fhe.compile(model, samples, bits=12, pack=4)
    ctx, secret = _keyed(net.parameters, device)
    return net(net.encrypt(ctx, inputs)), secret, model(inputs).detach().numpy()
