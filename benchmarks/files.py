"""Saving and loading key sets on the CPU. Linux only; it writes 2.3 GiB to the temporary folder."""

import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.ckks.access import evaluator_of

from .operands import require_precision


def measure() -> dict[str, Any]:
    results = {}
    for rotations in (5, 71):
        with tempfile.TemporaryDirectory() as folder:
            row: dict[str, float] = {}
            for step in (_save, _load):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    row |= pool.submit(step, Path(folder), rotations).result()
            results[f"{rotations} rotation keys"] = row
    return results


def _save(folder: Path, rotations: int) -> dict[str, float]:
    ctx = fhe.Context(fhe.Parameters(depth=20, dnum=4), "cpu", progress=False)
    ctx.keygen(rotations=range(1, rotations + 1)).save(folder / "secret")
    size, (_, seconds, growth) = _key_bytes(ctx), _observed(lambda: ctx.save(folder / "context"))
    return {
        "keys, GiB": round(size / 2**30, 3),
        "file, % of that": round(100 * (folder / "context").stat().st_size / size, 3),
        "save, s a GiB of keys": round(seconds / size * 2**30, 2),
        "save, GiB beyond the keys": round(growth / 2**30, 3),
    }


def _load(folder: Path, rotations: int) -> dict[str, float]:
    ctx, seconds, growth = _observed(
        lambda: fhe.load(folder / "context", device="cpu", progress=False)
    )
    size, values = _key_bytes(ctx), np.linspace(0, 1, ctx.slots)
    result = fhe.load(folder / "secret", context=ctx).decrypt(ctx.encrypt(values).rotate(rotations))
    require_precision(result, np.roll(values, -rotations), 20)
    return {
        "load, s a GiB of keys": round(seconds / size * 2**30, 2),
        "load, GiB beyond the keys": round((growth - size) / 2**30, 3),
    }


def _key_bytes(ctx: fhe.Context) -> int:
    return sum(key.words.nbytes for key in evaluator_of(ctx).keys.named.values())


def _observed(call: Callable[[], Any]) -> tuple[Any, float, int]:
    """Its result, its seconds, and how far resident memory rose at its peak."""

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = peak(), time.perf_counter()
    return call(), time.perf_counter() - start, peak() - before
