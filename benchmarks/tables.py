"""Statistics of large tables, and boosted trees, at 128-bit security."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from xgboost import XGBClassifier

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds

from .turns import gpu, in_turns

MILLION = 1_000_000


def measure() -> dict[str, Any]:
    jobs = {
        f"statistics of {rows:,} x 10, {name}": partial(statistics, rows, complete)
        for rows in (MILLION, 10 * MILLION)
        for name, complete in [("complete", True), ("5% missing", False)]
    }
    jobs[f"median of {MILLION:,}"] = partial(median, MILLION)
    return in_turns(jobs | {f"100 trees, {n:,} at once": partial(trees, n) for n in (1, 1024)})


def raw_frame(rows: int, complete: bool) -> tuple[pd.DataFrame, dict[str, tuple[float, float]]]:
    """Correlated columns of sizes from 0.01 to 10 million, on intervals of 12 deviations."""
    rng, sizes = np.random.default_rng(0), 10.0 ** np.arange(-2, 8)
    values = (0.8 * rng.normal(size=(rows, 10)) + 0.6 * rng.normal(size=(rows, 1))).clip(-4, 8)
    values[rng.random(values.shape) < 0.05 * (not complete)] = np.nan
    frame = pd.DataFrame((values + 4) * sizes, columns=list("abcdefghij"))
    return frame, {name: (0, 12 * size) for name, size in zip(frame, sizes, strict=True)}


def statistics(rows: int, complete: bool, device: str = "cuda") -> dict[str, Any]:
    def summary(table: Any) -> Any:
        return table.mean(), table.std(), table.corr()

    frame, intervals = raw_frame(rows, complete)
    plan = fhe.plan(summary, frame, intervals=intervals, complete=complete)
    (found, figures), (mean, deviation, correlation) = _run(plan, frame, device), summary(frame)
    errors = found[0] / mean - 1, found[1] / deviation - 1, found[2] - correlation
    return figures | {"bits": _bits(max(np.max(abs(each).to_numpy()) for each in errors))}


def median(rows: int, device: str = "cuda") -> dict[str, Any]:
    frame, intervals = raw_frame(rows, False)
    frame, intervals = frame[["e"]], {"e": intervals["e"]}
    plan = fhe.plan(lambda table: table.e.median(), frame, intervals=intervals)
    found, figures = _run(plan, frame, device)
    return figures | {
        "bits of the interval": _bits(abs(found - frame.e.median()) / intervals["e"][1])
    }


def trees(rows: int, device: str = "cuda", count: int = 100, **options: Any) -> dict[str, Any]:
    """The data is noisy and plentiful, so that the trees are nearly full."""
    X, y = make_classification(30_000 + rows, 30, n_informative=25, flip_y=0.1, random_state=0)
    model = XGBClassifier(n_estimators=count, max_depth=6, learning_rate=0.1, min_child_weight=0)
    model.fit(X[rows:], y[rows:])
    found, figures = _run(fhe.compile(model, X[rows:], pack=rows, **options), X[:rows], device)
    return figures | {
        "ms a row": round(figures["ms"] / rows, 2),
        "leaves": sum(tree.count("leaf") for tree in model.get_booster().get_dump()),
        "clear labels, %": round(100 * np.mean(found.argmax(1) == model.predict(X[:rows])), 1),
    }


def _run(program: Any, values: Any, device: str) -> tuple[Any, dict[str, Any]]:
    with gpu():
        return _encrypted(program, values, device)


def _encrypted(program: Any, values: Any, device: str) -> tuple[Any, dict[str, Any]]:
    """The time is the median of three calls, from encrypted arguments to encrypted results."""
    ctx = fhe.Context(program.parameters, device, progress=False)
    secret = ctx.keygen(program)
    call: Callable[[], Any] = partial(program, program.encrypt(secret, values))
    return secret.decrypt(call()), {
        "ms": round(microseconds([call], rounds=3, length=1) / 1000, 1),
        "modelled, ms": round(1000 * program.seconds, 1),
        "uploaded keys, MiB": round(program.upload_bytes / 2**20),
    }


def _bits(error: float) -> float:
    return round(-float(np.log2(error)), 1)
