"""The code that other cards run, on this one: builds for them alone, with their shared memory."""

import contextlib
import io
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

from .turns import gpu, share

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "build/cards"
# The architectures of each build, and its cap in KB.
BUILDS = {"usual": ("75;80;90a", ""), "80": ("80", "99"), "75": ("75", "64")}
IMAGES = 4


def measure(data: Path) -> dict[str, Any]:
    """Builds are kept in build/cards. They need scikit-build-core, pybind11 and nvcc."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(build, BUILDS))
    spawn, running = multiprocessing.get_context("spawn"), {}
    lock, threads = spawn.Lock(), str(max(len(os.sched_getaffinity(0)) // len(BUILDS), 1))
    with contextlib.ExitStack() as pools:
        for name, (_, cap) in BUILDS.items():
            with (
                mock.patch.object(sys, "path", [str(FOLDER / name), *sys.path]),
                mock.patch.dict(os.environ, FHE_GPU_SHARED_KB=cap, OMP_NUM_THREADS=threads),
            ):
                worker = pools.enter_context(spawn.Pool(1, share, [lock]))
            title = f"`{name}` alone, {cap} KB" if cap else name
            running[title] = worker.apply_async(_this_build, [data])
        return {title: job.get() for title, job in running.items()}


def build(name: str) -> None:
    if not (folder := FOLDER / name).exists():
        install = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-build-isolation",
            "--no-deps",
        ]
        settings = ["FHE_CUDA=ON", f"FHE_CUDA_ARCHITECTURES={BUILDS[name][0]}"]
        options = [f"--config-settings=cmake.define.{setting}" for setting in settings]
        subprocess.run([*install, *options, "--target", folder, ROOT], check=True)


def _this_build(data: Path) -> dict[str, Any]:
    from . import networks

    resnet = networks.run(data, "ResNet-20", IMAGES, [1])
    with gpu():
        results = _demo() | operations()
    return results | {
        "ResNet-20, ms": resnet["batch 1, ms each"],
        **{f"ResNet-20, {key}": resnet[key] for key in ("same top class", "largest error")},
    }


def _demo() -> dict[str, Any]:
    from fhe_gpu.backend.gpus import find_gpu
    from fhe_gpu.cli import main

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["demo", "--device", "cuda"])
    demo, card = dict(re.findall(r"(.*?): +(.*)", printed.getvalue())), find_gpu(None)
    if demo["Accuracy, encrypted"] != demo["Accuracy, clear"]:
        raise AssertionError(f"the demo is wrong: {demo}")
    return {
        "architecture and shared memory": f"{card.architecture}, {card.shared_memory >> 10} KB",
        "demo, ms": int(demo["Time"].split()[0]),
        "demo, largest error": float(demo["Largest error"]),
    }


def operations() -> dict[str, Any]:
    import fhe_gpu as fhe

    from . import bootstrap, engines, operands, shapes

    def multiply(params: fhe.Parameters) -> float:
        return operands.Operands(*operands.keyed(params)).multiply()

    return {
        "NTT of 2^16, forward / inverse, us a limb": engines.transforms(16, "butterfly"),
        "multiply, 47 limbs, us": multiply(shapes.cheddar()),
        "multiply, `Parameters(depth=20)`, us": multiply(fhe.Parameters(depth=20)),
        "bootstrap, ms": bootstrap.Setting().milliseconds(complex),
    }
