"""Three parties' tables under a joint key, at 128-bit security. The parties run on the CPU."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial
from sklearn.linear_model import LogisticRegression

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds
from fhe_gpu.multiparty import Decryption, Group, Refresh, pool

from .groups import AGGREGATOR, Members
from .operands import precision_bits

NAMES = "north", "east", "south"
COLUMNS, BATCH, HELD_OUT = 10, 4096, 100_000

_SCORES = np.linspace(-8, 8, 1001)
_SLOPE = (Polynomial.fit(_SCORES, 1 / (1 + np.exp(_SCORES)) - 0.5, [1, 3]) + 0.5).convert()


def measure() -> dict[str, Any]:
    return {"correlations": correlations("cuda"), "logistic regression": logistic("cuda")}


def correlations(device: str, rows: int = 100_000) -> dict[str, Any]:
    """Of columns from a hundredth to ten million in size."""
    rng, units = np.random.default_rng(0), 10.0 ** np.arange(-2, COLUMNS - 2)
    mixed = rng.normal(size=(3 * rows, COLUMNS)) @ rng.normal(size=(COLUMNS, COLUMNS))
    everyone = pd.DataFrame((mixed / mixed.std(0) + 6).clip(0, 12) * units)
    frames = [everyone[i * rows : (i + 1) * rows] for i in range(3)]
    schema = {"intervals": {i: (0, 12 * unit) for i, unit in enumerate(units)}, "complete": True}
    plan = fhe.plan(lambda *tables: pool(tables).corr(), *frames, **schema, parties=3)
    group = Group(NAMES, plan)
    with tempfile.TemporaryDirectory() as folder:
        members = Members(group, Path(folder), device)
        keys, tables = members.taken(), []
        for frame, (name, party) in zip(frames, members.parties.items(), strict=True):
            members.timed(name, fhe.table, party.context, frame, **schema).save(f"{folder}/table")
            tables.append(fhe.load(f"{folder}/table", context=members.ctx))
        found = members.ask(Decryption(group, plan(*tables)))
        time = microseconds([partial(plan, *tables)], rounds=3, length=1)
    return {
        "bits, worst entry": round(precision_bits(found.values, everyone.corr().values), 1),
        "computing, ms": round(time / 1000, 1),
        "modelled computing, ms": round(1000 * plan.seconds, 1),
        "a party's key generation, s": round(float(keys[NAMES[0]][0]), 2),
        "a party's encryption and answer, s": round(float(members.taken()[NAMES[0]][0]), 2),
    }


def logistic(device: str, rows: int = 100_000) -> dict[str, Any]:
    """One pass over the rows, with a refresh after each step, against scikit-learn's full fit."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3 * rows + HELD_OUT, COLUMNS))
    y = X @ rng.uniform(-1.5, 1.5, COLUMNS) + 0.3 + rng.logistic(size=len(X)) > 0
    # With a 1 for the intercept, negated for the label 0, and padded to a power of two.
    signed = np.pad(np.c_[X, np.ones(len(X))] * (2 * y - 1)[:, None], ((0, 0), (0, 15 - COLUMNS)))
    params = fhe.Parameters(7, scale_bits=90, parties=3)
    steps = [1 << i for i in range(params.log_n - 1)] + [-1, -2, -4, -8]
    group, starts = Group(NAMES, params, rotations=steps), range(0, rows, BATCH)
    with tempfile.TemporaryDirectory() as folder:
        members = Members(group, Path(folder), device)
        members.taken()
        weights = fhe.array(members.ctx, np.zeros(16), interval=(-4, 4))
        for number, start in enumerate(starts):
            parts = (signed[i * rows : (i + 1) * rows][start : start + BATCH] for i in range(3))
            batches = [fhe.array(members.ctx, part, interval=(-1, 1)) for part in parts]
            rate = 12 / (1 + number / 8)
            weights = members.ask(members.timed(AGGREGATOR, _step, group, batches, weights, rate))
        seconds, found = members.taken(), members.ask(Decryption(group, weights))
    clear = LogisticRegression().fit(X[:-HELD_OUT], y[:-HELD_OUT])
    return {
        "accuracy, %": round(100 * float((signed[-HELD_OUT:] @ found > 0).mean()), 2),
        "scikit-learn's, %": round(100 * clear.score(X[-HELD_OUT:], y[-HELD_OUT:]), 2),
        "refreshes": len(starts),
        "aggregator, ms a step": round(1000 * float(seconds[AGGREGATOR][0]) / len(starts), 1),
        "a party, ms a refresh": round(1000 * float(seconds[NAMES[0]][0]) / len(starts), 1),
    }


def _step(group: Group, batches: Sequence[Any], weights: Any, rate: float) -> Refresh:
    slopes = (fhe.polyval(_SLOPE, (x * weights).sum(1, keepdims=True)) for x in batches)
    gradient = sum((slope * x).sum(0) for slope, x in zip(slopes, batches, strict=True))
    weights = weights + gradient * (rate / sum(map(len, batches)))
    return Refresh(group, weights.within(-4, 4), damped=True)
