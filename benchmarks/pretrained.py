"""Models from the hub as they are, on encrypted input at 128-bit security. hub.py names the data.

A time is the median of three calls. A query is encrypted under the secret key. ViT is only
simulated.
"""

import resource
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import log_softmax

import fhe_gpu as fhe
from fhe_gpu import nests
from fhe_gpu.backend.timing import microseconds
from fhe_gpu.compiler.costs import estimated_seconds

from . import hub, models
from .memory import held_bytes
from .turns import gpu, in_turns

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Job(NamedTuple):
    model: str
    count: int  # of the inputs that it runs on
    tokens: int = 0
    pack: int = 1


JOBS = {
    "DistilBERT, 128 tokens": Job(hub.DISTILBERT, 4, 128),
    "DistilBERT, 32 tokens": Job(hub.DISTILBERT, 128, 32, 4),
    "BERT-base": Job(hub.BERT, 4, 128),
    "MiniLM": Job(hub.MINILM, 32, 128),
    "DistilGPT-2": Job(hub.GPT2, 4, 128),
    "ViT-B/16": Job(hub.VIT, 16),
    "ResNet-18": Job(hub.RESNET18, 32),
    "ResNet-18, ONNX": Job(hub.RESNET18, 4),
    "ResNet-50": Job(hub.RESNET50, 4),
    "MNIST example": Job("", 32),
}


def measure(data: Path, only: list[str] | None) -> dict[str, Any]:
    return in_turns(
        {name: partial(run, data, name, JOBS[name].model == hub.VIT) for name in only or JOBS}
    )


def _given(data: Path, job: Job) -> tuple[Any, Any, Any]:
    """The model, its samples, and other inputs."""
    if not job.model:
        return models.mnist_example(data)[:3]
    if job.tokens:
        return hub.model(job.model), *hub.texts(data, job.model, job.tokens, job.count)
    images = hub.images(data, *((0.5, 0.5) if job.model == hub.VIT else _IMAGENET))
    return hub.model(job.model), images[:100], images[100:]


def run(data: Path, name: str, simulated: bool) -> dict[str, Any]:
    job = JOBS[name]
    model, samples, tests = _given(data, job)
    keywords = {"logits_to_keep": 1} if job.model == hub.GPT2 else {}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model.onnx") if name.endswith("ONNX") else model
        if source is not model:
            torch.onnx.export(model, (samples[:1],), source, dynamo=False)
        start = time.perf_counter()
        net = fhe.compile(source, samples | keywords if job.tokens else samples, pack=job.pack)
    compiling = {
        "compile, s": round(time.perf_counter() - start),
        "compile, GiB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 1),
    }
    batches = [
        nests.with_leaves(lambda x, i=i: x[i : i + job.pack], tests)
        for i in range(0, job.count, job.pack)
    ]
    with torch.no_grad():
        expected = [model(**x, **keywords) if job.tokens else model(x) for x in batches]
    costs = _costs(net, job.pack)
    if simulated:
        found, results = list(map(net.simulate, batches)), {}
    else:
        with gpu():
            found, results = _encrypted(net, batches, job.pack)
            del net
    return compiling | results | costs | _agreement(_rows(found), _rows(expected))


def _encrypted(net: Any, batches: list[Any], pack: int) -> tuple[list[Any], dict[str, Any]]:
    start = time.perf_counter()
    ctx = fhe.Context(net.parameters, "cuda", progress=False)
    secret = ctx.keygen(net)
    found = [secret.decrypt(net(question := net.encrypt(secret, batches[0])))]
    ready = time.perf_counter() - start
    found += [secret.decrypt(net(net.encrypt(secret, x))) for x in batches[1:]]
    seconds = microseconds([partial(net, question)], rounds=3, length=1) / 1e6
    return found, {
        "keys and the first result, s": round(ready),
        "s each": round(seconds / pack, 4),
        "GPU, GiB": round(held_bytes() / 2**30, 1),
    }


def _rows(outputs: list[Any]) -> Any:
    parts = [np.asarray(y["logits"] if isinstance(y, dict) else y, float) for y in outputs]
    return np.concatenate([y.reshape(len(y), -1) for y in parts])


def _agreement(found: Any, expected: Any) -> dict[str, Any]:
    norms = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    own, clear = log_softmax(found, 1), log_softmax(expected, 1)
    return {
        "same top entry": f"{np.sum(found.argmax(1) == expected.argmax(1))} of {len(found)}",
        "largest error": float(f"{abs(found - expected).max():.2g}"),
        "least cosine": round(float(((found * expected).sum(1) / norms).min()), 6),
        "largest KL divergence": float(f"{(np.exp(clear) * (clear - own)).sum(1).max():.2g}"),
    }


def _costs(net: Any, pack: int) -> dict[str, Any]:
    compiled, shares = net._compiled, Counter[str]()
    steps, levels = compiled.schedule.circuit.steps, compiled.schedule.levels
    for step, level in zip(steps, levels, strict=True):
        shares[_stage(step)] += estimated_seconds(compiled.params, step, level) / compiled.estimate
    ends = zip(compiled.schedule.circuit.inputs, compiled.schedule.input_levels, strict=True)
    query = sum(steps[i].vectors * compiled.params.limbs(level) for i, level in ends)
    return {
        "modelled s each": round(net.seconds / pack, 3),
        "modelled GiB": round(net.peak_bytes / 2**30, 1),
        "weights, GiB": round(net._runner.weight_bytes / 2**30, 2),
        "uploaded keys, GiB": round(net.upload_bytes / 2**30, 1),
        "query, MiB": round(query * 4 * 2.0 ** (compiled.params.log_n - 20)),
        **{
            f"{stage}, %": round(100 * shares[stage])
            for stage in ("bootstraps", "weights", "functions", "the rest")
        },
    }


def _stage(step: Any) -> str:
    if step.op == "linear" and any(w.tensor.ndim > 1 for t in step.detail.terms for w in t.weights):
        return "weights"
    return {"bootstrap": "bootstraps", "polynomial": "functions"}.get(step.op, "the rest")
