"""What each technique contributes: the same work with all of them, and with one taken away."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock
from weakref import WeakValueDictionary

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds
from fhe_gpu.backend.tuning import Tuning
from fhe_gpu.ckks.access import evaluator_of, words_of

from . import shapes
from .bootstrap import Setting
from .engines import transforms
from .graphs import PROGRAMS
from .operands import Operands, keyed

TECHNIQUES = ("fusion", "tensor cores", "clusters", "graphs", "scheduler")


def measure() -> dict[str, Any]:
    results = {}
    for technique in (None, *TECHNIQUES):
        with _without(technique):
            results[f"no {technique}" if technique else "all"] = _row()
    return results


def _row() -> dict[str, float]:
    ctx, secret = keyed(shapes.cheddar())
    row = {
        "NTT, µs a limb": transforms(16, "auto")["forward"],
        "multiply, µs": Operands(ctx, secret).multiply(),
        "bootstrap, ms": Setting().milliseconds(complex, rounds=3),
    }
    row["hoisted rotation, batch 8, µs"] = Operands(
        ctx, secret, batch=8, timer=partial(microseconds, rounds=3)
    ).time(lambda x, _: fhe.ops.rotate_many(x, [1])[0], lambda x, _: np.roll(x, -1, axis=-1))
    ctx, _ = keyed(fhe.Parameters(16, log_n=16))
    for name, (program, batch) in PROGRAMS.items():
        x, jitted = (
            ctx.encrypt(np.random.default_rng(0).random((batch, ctx.slots))),
            fhe.jit(program),
        )
        jitted(x)
        if not (words_of(jitted(x)) == words_of(program(x))).all():
            raise AssertionError(f"the replay of {name} is wrong")
        row[f"{name}, µs"] = round(microseconds([partial(jitted, x)], rounds=5))
    return row


@contextmanager
def _without(technique: str | None) -> Iterator[None]:
    """Only the scheduler and the engines have public options."""
    make = fhe.Context

    def context(*arguments: Any, **options: Any) -> fhe.Context:
        options |= {"scheduler": technique != "scheduler"}
        ctx = make(*arguments, bconv="cuda" if technique == "tensor cores" else "auto", **options)
        backend = evaluator_of(ctx).backend
        backend.fuses &= technique != "fusion"
        backend.replays &= technique != "graphs"
        return ctx

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(fhe, "Context", context))
        patches.enter_context(mock.patch("fhe_gpu.backend.devices._live", WeakValueDictionary()))
        if technique == "clusters":
            patches.enter_context(
                mock.patch("fhe_gpu.backend.devices.load_tuning", lambda *_: Tuning(clusters=False))
            )
        yield
