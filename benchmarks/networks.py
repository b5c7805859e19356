"""PyTorch models on encrypted input, at 128-bit security. models.py names the data."""

import multiprocessing
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds

from .bootstrap import peak_in_new_process

_gpu: Any = nullcontext()


def measure(data: Path) -> dict[str, Any]:
    """The first runs alone. The others compile side by side, and take turns on the GPU."""
    alone = peak_in_new_process(partial(_resnet, data, 20, 2, [1]))
    jobs = {
        "ResNet-20": partial(_resnet, data, 20, 200, [2, 8]),
        "ResNet-32": partial(_resnet, data, 32, 20, [1]),
        "ResNet-56": partial(_resnet, data, 56, 20, [1]),
        "LSTM": partial(_trained, data, "sentiment", 16),
        "784-128-10": partial(_trained, data, "mnist", 1),
    }
    spawn = multiprocessing.get_context("spawn")
    with spawn.Pool(len(jobs), _share, [spawn.Lock(), len(jobs)]) as pool:
        running = {name: pool.apply_async(job) for name, job in jobs.items()}
        return {"ResNet-20, alone": alone} | {name: job.get() for name, job in running.items()}


def _share(lock: Any, processes: int) -> None:
    import torch

    global _gpu
    _gpu = lock
    torch.set_num_threads(max(torch.get_num_threads() // processes, 1))


def _resnet(data: Path, layers: int, count: int, batches: list[int]) -> dict[str, Any]:
    from . import models

    images = models.cifar(data)
    return _run(models.resnet(data, layers), images[:300], images[300 : 300 + count], batches)


def _trained(data: Path, name: str, pack: int) -> dict[str, Any]:
    from . import models

    model, samples, tests, labels = getattr(models, name)(data)
    accuracy = float((model(tests[:128]).argmax(1) == labels[:128]).float().mean())
    return _run(model, samples, tests[:128], [pack], pack) | {"clear accuracy": round(accuracy, 3)}


def _run(model: Any, samples: Any, tests: Any, batches: list[int], pack: int = 1) -> dict[str, Any]:
    start = time.perf_counter()
    net = fhe.nn.compile(model, samples, pack=pack)
    compiled, expected = time.perf_counter() - start, model(tests).detach().numpy()
    with _gpu:
        results = _encrypted(net, tests, expected, batches)
        del net  # frees the GPU for the next
    return {"compile, s": round(compiled, 1)} | results


def _encrypted(net: Any, tests: Any, expected: Any, batches: list[int]) -> dict[str, Any]:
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
