"""PyTorch models on encrypted input, at 128-bit security. models.py names the data."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds

from .bootstrap import peak_in_new_process
from .turns import gpu, in_turns


def measure(data: Path) -> dict[str, Any]:
    alone = peak_in_new_process(partial(run, data, "ResNet-20", 2, [1]))
    jobs = {
        "ResNet-20": (200, [2, 8]),
        "ResNet-32": (20, [1]),
        "ResNet-56": (20, [1]),
        "LSTM": (128, [16]),
        "784-128-10": (128, [1]),
    }
    together = in_turns({name: partial(run, data, name, *job) for name, job in jobs.items()})
    return {"ResNet-20, alone": alone} | together


def run(
    data: Path, name: str, count: int, batches: Sequence[int], params: fhe.Parameters | None = None
) -> dict[str, Any]:
    """On ``count`` inputs that it was not calibrated on."""
    from . import models

    if name.startswith("ResNet"):
        images = models.cifar(data)
        model, samples, tests = models.resnet(data, int(name[-2:])), images[:300], images[300:]
        results = {}
    else:
        model, samples, tests, labels = (models.sentiment if name == "LSTM" else models.mnist)(data)
        right = model(tests[:count]).argmax(1) == labels[:count]
        results = {"clear accuracy": round(float(right.float().mean()), 3)}
    start = time.perf_counter()
    net = fhe.nn.compile(model, samples, pack=16 if name == "LSTM" else 1, parameters=params)
    results["compile, s"] = round(time.perf_counter() - start, 1)
    expected = model(tests[:count]).detach().numpy()
    with gpu():
        results |= _encrypted(net, tests[:count], expected, batches)
        del net
    return results


def _encrypted(net: Any, tests: Any, expected: Any, batches: Sequence[int]) -> dict[str, Any]:
    """All the tests run at the last of the batch sizes. A time is the median of three calls."""
    start = time.perf_counter()
    ctx = fhe.Context(net.parameters, "cuda", progress=False)
    secret = ctx.keygen(net)
    secret.decrypt(net(net.encrypt(ctx, tests[: batches[-1]])))
    ready = time.perf_counter() - start
    found = np.concatenate(
        [secret.decrypt(net(net.encrypt(ctx, batch))) for batch in tests.split(batches[-1])]
    )
    results = {
        "parameters": str(net.parameters),
        "keys and the first result, s": round(ready, 1),
        "same top class": f"{np.sum(found.argmax(1) == expected.argmax(1))} of {len(tests)}",
        "largest error": round(float(abs(found - expected).max()), 6),
    }
    for batch in batches:
        call = partial(net, net.encrypt(ctx, tests[:batch]))
        results[f"batch {batch}, ms each"] = round(
            microseconds([call], rounds=3, length=1) / 1000 / batch, 2
        )
    return results
