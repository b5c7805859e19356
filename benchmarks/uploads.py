"""What a limit on the upload costs, by the cost model of an H100. models.py names the data."""

import time
from pathlib import Path
from typing import Any

import fhe_gpu as fhe

LIMITS = {"ResNet-20": (None, 2048, 1024, 512), "784-128-10": (None, 32, 16)}  # in MiB


def measure(data: Path) -> dict[str, Any]:
    results = {}
    for name, limits in LIMITS.items():
        model, samples, _ = network(data, name)
        for limit in limits:
            start = time.process_time()
            net = fhe.compile(model, samples, upload_bytes=limit and limit << 20)
            plan = getattr(net.rotation_steps, "plan", None)
            results[title(name, limit)] = {
                "upload, MiB": round(net.upload_bytes / 2**20),
                "keys in memory, MiB": round(net.key_bytes / 2**20),
                "master keys": len(plan.steps) if plan else 0,
                "derived keys": len(plan.derived) if plan else 0,
                "compile, CPU s": round(time.process_time() - start, 1),
                "modelled, ms": round(1000 * net.seconds, 2),
            }
    return results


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
