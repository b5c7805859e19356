"""Training, sorting and statistics on encrypted arrays, at 128-bit security.

Training needs ``mnist_3v8_14x14.npz`` in the folder that ``--data`` names: MNIST's threes (label
0) and eights (label 1) as 14 x 14 means of 2 x 2 pixels, in the uint8 arrays ``x_train``,
``y_train``, ``x_test`` and ``y_test``. MNIST is by LeCun, Cortes and Burges (CC BY-SA 3.0).
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds
from fhe_gpu.workloads import LogisticRegression

from .operands import SETS, precision_bits, require_precision

TRAINING_STEPS = [sign << i for i in range(15) for sign in (1, -1)]


def measure(data: Path) -> dict[str, Any]:
    return {
        "logistic regression": training(data, fhe.Parameters(13, bootstrap=True)),
        "sorting 2^14 numbers": _sorting(),
        **{f"mean and variance of {n:,} values": _statistics(n) for n in (10**6, 10**7)},
    }


def _keyed(plan: Any) -> tuple[fhe.Context, fhe.SecretKey]:
    ctx = fhe.Context(plan.parameters, "cuda", progress=False)
    return ctx, ctx.keygen(plan)


def _seconds(call: Callable[[], object], rounds: int = 3) -> float:
    """The median, after one more call."""
    return microseconds([call], rounds, length=1) / 1e6


def training(data: Path, params: fhe.Parameters, rounds: int = 3) -> dict[str, Any]:
    with np.load(data / "mnist_3v8_14x14.npz") as file:
        X, y, tests, labels = (
            file["x_train"] / 255,
            file["y_train"],
            file["x_test"] / 255,
            file["y_test"],
        )
    ctx = fhe.Context(params, "cuda", progress=False)
    secret = ctx.keygen(fhe.Bootstrapper(ctx, slots=256), rotations=TRAINING_STEPS)
    model, clear = (
        LogisticRegression(iterations=32, batch_size=1024),
        LogisticRegression().fit(X, y),
    )
    rows = model.encrypt(ctx, X, y)
    seconds = _seconds(partial(model.fit, rows), rounds)
    scores = tests @ secret.decrypt(model.coef_)[0] + secret.decrypt(model.intercept_)
    return {
        "ms an iteration": round(1000 * seconds / 32, 2),
        "test accuracy, %": round(100 * float(np.mean((scores > 0) == labels)), 2),
        "in the clear, %": round(
            100 * float(np.mean((clear.decision_function(tests) > 0) == labels)), 2
        ),
        "bits of the weights": round(precision_bits(secret.decrypt(model.coef_), clear.coef_), 1),
    }


def _sorting() -> dict[str, Any]:
    values, plan = (
        np.random.default_rng(0).random(2**14),
        fhe.plan(np.sort, (2**14,), interval=(0, 1)),
    )
    ctx, secret = _keyed(plan)
    x = fhe.array(ctx, values, interval=(0, 1))
    return {
        "bits, worst value": round(precision_bits(secret.decrypt(np.sort(x)), np.sort(values)), 1),
        "s": round(_seconds(partial(np.sort, x)), 2),
        "s, as a plan": round(_seconds(partial(plan, plan.encrypt(ctx, values))), 2),
        "bootstraps": plan.bootstraps,
    }


def _statistics(count: int) -> dict[str, Any]:
    def moments(x: Any) -> tuple[Any, Any]:
        return x.mean(), x.var()

    plan, rng = fhe.plan(moments, (count,)), np.random.default_rng(0)
    (ctx, secret), calls = _keyed(plan), []
    for values in rng.uniform(0, 1, (SETS, count)):
        calls.append(partial(moments, fhe.array(ctx, values)))
        require_precision(np.array(list(map(secret.decrypt, calls[-1]()))), moments(values), 22)
    return {
        "parameters": str(plan.parameters),
        "ms": round(microseconds(calls, rounds=5) / 1000, 2),
    }
