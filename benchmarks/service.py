"""A client on the CPU, and a server or one Dask worker that bootstraps on the GPU."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds

from .operands import precision_bits


def measure() -> dict[str, Any]:
    from distributed import Client, LocalCluster

    client = fhe.Context(fhe.Parameters(13, bootstrap=True), "cpu", progress=False)
    boot = fhe.Bootstrapper(client)
    secret, values = client.keygen(boot), np.random.default_rng(0).uniform(-1, 1, (4, client.slots))
    question, results = secret.encrypt(values, level=0), {}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        client.save(folder / "context")
        question.save(folder / "question")
        for title, key_memory in [("keys on the GPU", None), ("keys in host memory", 0)]:
            results[f"server, {title}"] = _serve(folder, key_memory) | {
                "bits, worst slot": round(
                    precision_bits(
                        secret.decrypt(fhe.load(folder / "answer", context=client)), values
                    ),
                    1,
                )
            }

    options = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "memory_limit": 0,
    }
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as dask:
        row = results["one Dask worker"] = {}
        for title in ("first map, which sends the keys, s", "second map, s"):
            start = time.perf_counter()
            answer = fhe.distributed.map(dask, boot, question, chunk=4, device="cuda")
            row[title] = round(time.perf_counter() - start, 2)
        row["bits, worst slot"] = round(precision_bits(secret.decrypt(answer), values), 1)
    return results


def _serve(folder: Path, key_memory: int | None) -> dict[str, float]:
    start = time.perf_counter()
    ctx = fhe.load(folder / "context", device="cuda", key_memory=key_memory, progress=False)
    loaded = time.perf_counter()
    boot, x = fhe.Bootstrapper(ctx), fhe.load(folder / "question", context=ctx)
    boot(x).at_level(0).save(folder / "answer")
    return {
        "load the context, s": round(loaded - start, 2),
        "one real bootstrap, ms": round(
            microseconds([lambda: boot(x[0])], rounds=3, length=4) / 1000, 1
        ),
    }
