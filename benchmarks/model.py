"""The cost model beside measured workloads, and what it says of GME's hardware. It needs no GPU.

The measured times are read from the other benchmarks' results.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.ckks.dry_run import DryRun
from fhe_gpu.ckks.layout import Layout
from fhe_gpu.cost import H100, Card

from . import arrays, plans, shapes
from .operands import SETS
from .papers.published import GME_BLOCKS, GME_WORKLOADS


def mi100(name: str, add_cycles: int, multiply_cycles: int, on_chip_mb: float) -> Card:
    """From GME's tables 4 to 6: 120 compute units of four SIMDs, at 1,502 MHz, on 54-bit primes.

    A wavefront of 64 lanes holds its SIMD for an instruction's cycles. The paper has no on-chip
    bandwidth or latencies, so the first is in the H100's proportion and the rest are the H100's.
    """
    cycle, bandwidth = 1 / (120 * 4 * 64 * 1502e6), 1229e9
    return H100._replace(
        name=name,
        bandwidth=bandwidth,
        on_chip_bytes=on_chip_mb * 2**20,
        on_chip_bandwidth=bandwidth * H100.on_chip_bandwidth / H100.bandwidth,
        butterfly=(multiply_cycles + 2 * add_cycles) * cycle,
        product=(multiply_cycles + add_cycles) * cycle,
        term=(multiply_cycles + add_cycles) * cycle,
        addition=add_cycles * cycle,
        prime_bits=54,
        word_bytes=8,
    )


CARDS = mi100("MI100", 62, 63, 8), mi100("GME", 7, 23, 15.5)
PRODUCTS = "4,096 x 768 times a plain 768 x 768", "100,000 x 384 times a plain query"


def measure(data: Path, results: Path) -> dict[str, Any]:
    from . import models

    def read(name: str) -> Any:
        return json.loads((results / f"{name}.json").read_text())["results"]

    images = models.cifar(data)
    compiled = partial(fhe.compile, models.resnet(data, 20), images[:300])
    measured = {
        "bootstrap": read("bootstrap")["default"]["complex, ms"],
        "HELR iteration": read("arrays")["logistic regression"]["ms an iteration"],
        "ResNet-20": read("networks")["ResNet-20, alone"]["batch 1, ms each"],
        "784-128-10": read("networks")["784-128-10"]["batch 1, ms each"],
        "sorting 2^14 numbers": round(1e3 * read("arrays")["sorting 2^14 numbers"]["s"]),
        "AES, 512 KiB": round(1e3 * read("aes")["as bytes"]["s, with decryption"]),
        **{name: read("plans")[name]["ms"] for name in PRODUCTS},
    }
    perceptron, digits, *_ = models.mnist(data)
    modelled = _workloads(H100, fhe.Parameters(13, bootstrap=True), compiled(), images[:1]) | {
        "784-128-10": round(1e3 * fhe.compile(perceptron, digits).seconds, 2),
        "sorting 2^14 numbers": _sorting(),
        "AES, 512 KiB": _transciphering(),
        **products(),
    }
    params = shapes.bootstrapping(1728, 3)
    net = compiled(parameters=params)
    return {
        "H100, ms": {
            name: {
                "measured": ms,
                "modelled": modelled[name],
                "error, %": round(100 * (modelled[name] / ms - 1), 1),
            }
            for name, ms in measured.items()
        },
        "GME's table 7, µs": _beside(GME_BLOCKS, [_blocks(card) for card in CARDS]),
        "GME's table 8, ms": _beside(
            GME_WORKLOADS, [_workloads(card, params, net, images[:1]) for card in CARDS]
        ),
    }


def _beside(published: dict[str, Any], modelled: list[dict[str, float]]) -> dict[str, Any]:
    return {
        name: {
            card.name: {"modelled": ours[name], "published": theirs}
            for card, ours, theirs in zip(CARDS, modelled, pair, strict=True)
        }
        for name, pair in published.items()
    }


def _blocks(card: Card) -> dict[str, float]:
    dry_run = DryRun(params := shapes.neo(3), card)
    dry_run.declare({1: params.depth})
    plain = fhe.Context._of(dry_run).encode(np.ones(params.slots), level=params.depth)

    def fresh() -> fhe.Ciphertext:
        return dry_run.ciphertext(params.depth, Layout(None, params.slots, False))

    products = [fhe.ops.tensor(fresh(), plain) for _ in range(SETS)]
    operations: dict[str, Callable[[], object]] = {
        "multiply": lambda: fresh() * fresh(),
        "rotate": lambda: fresh().rotate(1),
        "rescale": lambda: fhe.ops.rescale(products.pop()),
        "add": lambda: fresh() + fresh(),
        "multiply by a plaintext": lambda: fhe.ops.tensor(fresh(), plain),
    }
    return {name: round(1e6 * dry_run.seconds(call), 1) for name, call in operations.items()}


def _workloads(card: Card, params: fhe.Parameters, net: Any, image: Any) -> dict[str, float]:
    return bootstrap_and_training(card, params) | {"ResNet-20": _network(card, net, image)}


def _network(card: Card, net: Any, image: Any) -> float:
    ctx, _ = _rehearsing(card, net.parameters, lambda _: net)
    return _milliseconds(ctx, partial(net, net.encrypt(ctx, image)))


def products() -> dict[str, float]:
    cases = plans.cases()
    return {
        name: round(1e3 * fhe.plan(*cases[name], interval=(-1, 1)).seconds, 2) for name in PRODUCTS
    }


def _sorting() -> float:
    """On an array from ``fhe.array``, as it is measured."""
    plan = fhe.plan(np.sort, (2**14,), interval=(0, 1))
    ctx, _ = _rehearsing(H100, plan.parameters, lambda _: plan)
    return _milliseconds(ctx, partial(np.sort, fhe.array(ctx, np.zeros(2**14), interval=(0, 1))))


def _transciphering() -> float:
    ctx, aes = _rehearsing(H100, fhe.Parameters(14, bootstrap=True), fhe.workloads.AesCtr)
    key = aes.encrypt_key(ctx, bytes(16))
    return _milliseconds(ctx, partial(aes, key, bytes(16), bytes(512 << 10)))


def bootstrap_and_training(card: Card, params: fhe.Parameters) -> dict[str, float]:
    ctx, boot = _rehearsing(card, params, fhe.Bootstrapper)
    bootstrap = _milliseconds(
        ctx, partial(boot, ctx.encrypt(np.zeros(ctx.slots, complex), level=0))
    )
    ctx, _ = _rehearsing(card, params, partial(fhe.Bootstrapper, slots=256))
    ctx._evaluator.declare({step % ctx.slots: params._top for step in arrays.TRAINING_STEPS})
    model = fhe.workloads.LogisticRegression()
    rows = model.encrypt(ctx, np.zeros((11982, 196)), np.zeros(11982))
    training = _milliseconds(ctx, partial(model.fit, rows)) / model.iterations
    return {"bootstrap": bootstrap, "HELR iteration": round(training, 2)}


def _rehearsing(card: Card, params: fhe.Parameters, make: Callable[[fhe.Context], Any]) -> Any:
    """A context on the trace back end, and a circuit whose keys it has."""
    ctx = fhe.Context._of(dry_run := DryRun(params, card))
    dry_run.declare((circuit := make(ctx)).rotation_steps)
    return ctx, circuit


def _milliseconds(ctx: Any, call: Callable[[], object]) -> float:
    """Of a second call."""
    call()
    return round(1e3 * ctx._evaluator.seconds(call), 2)
