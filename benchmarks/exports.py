"""ResNet-18 on ImageNet, from PyTorch and from its export to ONNX, at 128-bit security."""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import fhe_gpu as fhe

from .networks import _encrypted
from .turns import gpu, in_turns

CALIBRATED, TESTED = 100, 32


def measure(data: Path) -> dict[str, Any]:
    return in_turns({source: partial(run, data, source) for source in ("PyTorch", "ONNX")})


def compiled(model: Any, samples: Any, source: str) -> tuple[Any, dict[str, Any]]:
    import torch

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        if source == "ONNX":
            torch.onnx.export(model, (samples[:1],), path, dynamo=False, opset_version=17)
        start = time.perf_counter()
        net = fhe.compile(path if source == "ONNX" else model, samples)
    seconds = time.perf_counter() - start
    return net, {"compile, s": round(seconds, 1), "modelled, ms": round(1000 * net.seconds, 1)}


def run(data: Path, source: str) -> dict[str, Any]:
    from . import hub, models

    images = hub.images(data, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    model, tests = models.imagenet_resnet(18), images[CALIBRATED:][:TESTED]
    net, results = compiled(model, images[:CALIBRATED], source)
    expected = model(tests).detach().numpy()
    with gpu():
        results |= _encrypted(net, tests, expected, [1])
        del net
    return results
