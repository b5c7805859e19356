"""Fits the cost model's description of a card to single operations. It needs SciPy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.graph import Recording
from fhe_gpu.backend.timing import microseconds
from fhe_gpu.ckks.access import context_of, evaluator_of
from fhe_gpu.ckks.dry_run import DryRun
from fhe_gpu.ckks.layout import Layout
from fhe_gpu.cost import H100, Card, Timeline

from . import shapes
from .operands import SETS, Operands, keyed

FITTED = ("butterfly", "product", "term", "launch", "one_pass", "overlap")
CALLS = 3 * SETS


def measure() -> dict[str, Any]:
    times = {}
    for name, params, cases in _settings():
        ctx, secret = keyed(params)
        for level, batch in cases:
            pairs = Operands(ctx, secret, level, batch).pairs
            for operation, work in _operations(ctx, pairs):
                times[_label(name, params, level, batch, operation)] = _in_a_graph(ctx, work)
    small = Operands(ctx, secret, 1)
    one, three = small.time(lambda x, y: x + y), small.rescale()
    host = {"host_call": (3 * one - three) / 2e6, "host_launch": (three - one) / 2e6}
    return fit(times, host) | {"us": times}


def fit(times: dict[str, float], host: dict[str, float]) -> dict[str, Any]:
    """Least squares on the logarithms of the times."""
    from scipy.optimize import least_squares

    recorded = dict(tapes())

    def card_of(logs: Any) -> Card:
        return H100._replace(**dict(zip(FITTED, np.exp(logs).tolist(), strict=True)))

    def errors(logs: Any) -> Any:
        card = card_of(logs)
        return np.log([tape.microseconds(card) / times[name] for name, tape in recorded.items()])

    best = least_squares(errors, np.log([getattr(H100, name) for name in FITTED]), ftol=1e-5)
    constants = {name: getattr(card_of(best.x), name) for name in FITTED} | host
    misses = abs(np.expm1(best.fun))
    return {
        "card": {name: float(f"{value:.3g}") for name, value in constants.items()},
        "error, %": {
            "median": round(100 * float(np.median(misses)), 1),
            "worst": round(100 * float(misses.max()), 1),
        },
    }


class _Tape(Timeline):
    """Keeps its operations, to time them on other cards."""

    def __init__(self) -> None:
        self.operations: list[Any] = []

    def run(self, blocks: Any, read: Any, written: Any, in_graph: bool = True) -> float:
        self.operations.append((blocks, read, written))
        return 0

    def microseconds(self, card: Card) -> float:
        timeline = Timeline(card)
        times = [timeline.run(*operation) for operation in self.operations]
        return 1e6 * sum(times[len(times) // 2 :]) / SETS


def tapes() -> Iterator[tuple[str, _Tape]]:
    for name, params, cases in _settings():
        dry_run = DryRun(params)
        dry_run.declare({1: params.depth})
        for level, batch in cases:
            layout = Layout(batch, params.slots, False)
            pairs = [[dry_run.ciphertext(level, layout) for _ in "xy"] for _ in range(SETS)]
            for operation, work in _operations(context_of(dry_run), pairs):
                tape = dry_run.backend.timeline = _Tape()
                for call in 2 * work:
                    call()
                dry_run.backend.timeline = Timeline()
                yield _label(name, params, level, batch, operation), tape


def _settings() -> Iterator[tuple[str, fhe.Parameters, list[tuple[int, int]]]]:
    params = shapes.cheddar()
    cases = [(47, 1), (35, 1), (23, 1), (19, 1), (11, 1), (5, 1), (47, 2), (47, 8), (19, 8), (5, 8)]
    yield "2^16", params, [(shapes.level_with(params, limbs), batch) for limbs, batch in cases]
    for digits in (1, 12):
        yield f"2^16, dnum {digits}", fhe.Parameters(18, log_n=16, dnum=digits), [(18, 1), (18, 4)]
    yield "2^14", fhe.Parameters(5, log_n=14), [(5, 1), (5, 8), (5, 64), (2, 16)]


def _label(name: str, params: fhe.Parameters, level: int, batch: int, operation: str) -> str:
    return f"{name}, {params.limbs(level)} limbs, batch {batch}, {operation}"


def _operations(ctx: fhe.Context, pairs: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    plain = ctx.encode(np.ones(ctx.slots))
    products = [fhe.ops.tensor(x, plain) for x, _ in pairs]
    yield "multiply", [partial(x.__mul__, y) for x, y in pairs]
    yield "rotate", [partial(x.rotate, 1) for x, _ in pairs]
    yield "rescale", [partial(fhe.ops.rescale, product) for product in products]
    yield "add", [partial(x.__add__, y) for x, y in pairs]
    yield "tensor", [partial(fhe.ops.tensor, x, y) for x, y in pairs]


def _in_a_graph(ctx: fhe.Context, work: list[Callable[[], Any]]) -> float:
    """So that Python's time is left out."""
    backend = evaluator_of(ctx).backend
    recording = Recording(backend, [])
    with recording.active():
        for i in range(CALLS):
            work[i % SETS]()
    with backend:
        graph = recording.graph([], scheduled=False)
        return round(microseconds([graph.launch], rounds=5, length=2) / CALLS, 2)
