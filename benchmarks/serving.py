"""Small uploads, and `fhe-gpu serve` on loopback, at 128-bit security. models.py names the data."""

import io
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

import fhe_gpu as fhe
from fhe_gpu import nests
from fhe_gpu.ckks.access import evaluator_of
from fhe_gpu.serving.protocol import write_message

from .turns import gpu, in_turns

# Each network's limits in MiB, and its count of inputs. The second limit is also served.
LIMITS = {"ResNet-20": ((None, 1024, 512), 20), "DistilBERT": ((None, 1536), 4)}


def measure(data: Path) -> dict[str, Any]:
    jobs = {
        title(name, limit): partial(limited, data, name, limit, count, limit == limits[1])
        for name, (limits, count) in LIMITS.items()
        for limit in limits
    }
    return in_turns(jobs | {"16 clients": partial(crowd, data, "784-128-10")})


def title(name: str, limit: int | None) -> str:
    return f"{name}, {f'{limit:,} MiB' if limit else 'no limit'}"


def network(data: Path, name: str) -> tuple[Any, Any, Any]:
    """The model, its samples, and other inputs. A text has 32 tokens."""
    from . import models

    if name == "ResNet-20":
        images = models.cifar(data)
        return models.resnet(data, 20), images[:300], images[300:]
    if name == "DistilBERT":
        from . import hub

        return hub.model(hub.DISTILBERT), *hub.texts(data, hub.DISTILBERT, 32, 20)
    return models.mnist(data)[:3]


def limited(
    data: Path, name: str, limit: int | None, count: int, served: bool, device: str = "cuda"
) -> dict[str, Any]:
    """Where it is served, the results that are checked are the client's."""
    model, samples, tests = network(data, name)
    items = [nests.with_leaves(itemgetter(slice(i, i + 1)), tests) for i in range(count)]
    expected = _scores(model(**x) if isinstance(x, dict) else model(x) for x in items)
    net = fhe.compile(model, samples, upload_bytes=limit and limit << 20)
    with gpu():
        found, row = _locally(net, items[:1] if served else items, device)
    if served:
        with gpu(), _server(net, device) as (url, _):
            start = time.perf_counter()
            with fhe.serving.Client(url, progress=False) as client:
                row["making, uploading and loading keys, s"] = round(time.perf_counter() - start)
                found = _scores(map(client.predict, items))
                row["over HTTP, ms"] = _over_http(client, items[0])
    return row | {
        "same top class": f"{np.sum(found.argmax(1) == expected.argmax(1))} of {count}",
        "largest error": round(float(abs(found - expected).max()), 6),
    }


def crowd(
    data: Path, name: str, device: str = "cuda", clients: int = 16, queries: int = 1000
) -> dict[str, Any]:
    """Each uploads 16 MiB. The device has room for a quarter of them, and all ask at once."""
    (model, samples, tests), rounds = network(data, name), 5
    net = fhe.compile(model, samples, upload_bytes=16 << 20)
    tests = tests[np.arange(queries) % len(tests)]
    budget, found, memory = clients // 4 * net.key_bytes, [], []
    with (
        gpu(),
        _server(net, device, "--key-memory", str(budget)) as (url, server),
        ExitStack() as stack,
        ThreadPoolExecutor(clients) as pool,
    ):
        own = [stack.enter_context(fhe.serving.Client(url, progress=False)) for _ in range(clients)]
        start = time.perf_counter()
        for part in np.array_split(np.arange(queries), rounds):
            found += pool.map(lambda i: own[i % clients].predict(tests[i : i + 1]), part)
            memory.append(_memory(server))
        seconds = time.perf_counter() - start
    errors = abs(np.concatenate(found) - model(tests).detach().numpy()).max(1)
    host, card = (
        ", ".join(f"{size >> 20:,}" for size in sizes) for sizes in zip(*memory, strict=True)
    )
    return {
        "within the estimated error": f"{np.sum(errors <= net.error)} of {queries}",
        "largest error": round(float(errors.max()), 6),
        "queries a second": round(queries / seconds, 1),
        "host memory after each fifth, MiB": host,
        "GPU memory after each fifth, MiB": card,
    }


def _scores(results: Iterable[Any]) -> Any:
    """A hub's classifier has them under a name."""
    return np.concatenate([(x["logits"] if isinstance(x, dict) else x).tolist() for x in results])


def _locally(net: Any, items: list[Any], device: str) -> tuple[Any, dict[str, Any]]:
    ctx = fhe.Context(net.parameters, device, progress=False)
    secret, backend = ctx.keygen(net), evaluator_of(ctx).backend

    def finished(work: Callable[[], object]) -> None:
        work()
        if device != "cpu":
            backend.xp.cuda.runtime.deviceSynchronize()

    finished(lambda: None)
    start = time.perf_counter()
    finished(lambda: evaluator_of(ctx).keys.rotations)
    deriving, queries = time.perf_counter() - start, [net.encrypt(secret, x) for x in items]
    return _scores(secret.decrypt(net(x)) for x in queries), {
        "upload, MiB": round(net.upload_bytes / 2**20),
        "keys on the GPU, GiB": round(net.key_bytes / 2**30, 1),
        "deriving keys, s": round(deriving, 1),
        "local, ms": _milliseconds(lambda: finished(lambda: net(queries[0]))),
    }


def _over_http(client: Any, batch: Any) -> float:
    """From the query's bytes to the answer's, so without encryption and decryption."""
    file = io.BytesIO()
    write_message(file, client.interface.encrypt(client._wallet.secret, batch))
    return _milliseconds(lambda: client._connection.predict(client._ticket, file.getvalue()))


def _milliseconds(call: Callable[[], object]) -> float:
    """The median of five calls, after two."""
    times = []
    for _ in range(7):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return round(1000 * statistics.median(times[2:]), 2)


@contextmanager
def _server(net: Any, device: str, *options: str) -> Iterator[tuple[str, Any]]:
    """Its URL and its process."""
    with tempfile.TemporaryDirectory() as folder:
        net.save(file := f"{folder}/program.fhe")
        command = [sys.executable, "-m", "benchmarks.memory", "serve", file, "--port", "0"]
        command += ["--device", device, "--store", f"{folder}/keys", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield re.findall(r"http://\S+", process.stdout.readline())[0], process
            finally:
                process.terminate()


def _memory(server: Any) -> tuple[int, int]:
    """Its bytes on the host, and on the GPU."""
    server.send_signal(signal.SIGUSR1)
    status = Path(f"/proc/{server.pid}/status").read_text()
    held = next(line for line in server.stdout if line.strip().isdigit())
    return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", status)[0]), int(held)
