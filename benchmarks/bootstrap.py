"""Bootstrapping at N = 2^16, 128-bit security and a 40-bit scale, leaving 13 levels."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds
from fhe_gpu.ckks.access import evaluator_of

from .operands import SETS, precision_bits, require_precision


def measure() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, CUPY_CACHE_DIR=cache):
        results = {
            f"a new process, CuPy's kernel cache {state}": peak_in_new_process(_start_up)
            for state in ("empty", "filled")
        }
    results["default"] = _default()
    for options in (
        {"zero_mean": True},
        {"slim": True},
        {"minimal_keys": True},
        {"slots": 256},
        {"slots": 16},
        {"passes": 2},
        {"level": 6},
        {"bits": 14},
        {"bits": 14, "level": 6},
        {"bits": 14, "level": 8, "slim": True},
    ):
        setting = Setting(**options)
        row = results[", ".join(f"{name}={x}" for name, x in options.items())] = setting.summary()
        if "level" in options:
            row["complex, batch of 8, ms each"] = setting.milliseconds(complex, 8)
        del setting
    return results


class Setting:
    def __init__(self, **options: Any) -> None:
        depth, scale_bits = (8, 50) if "passes" in options else (13, 40)
        params = fhe.Parameters(depth, scale_bits=scale_bits, bootstrap=True)
        self.ctx = fhe.Context(params, "cuda", progress=False)
        self.boot = fhe.Bootstrapper(self.ctx, **options)
        self.secret = self.ctx.keygen(self.boot)
        self.rng, self.bits = np.random.default_rng(0), options.get("bits", 15)

    def uniform(self, kind: type = complex, batch: int = 1) -> Any:
        return self.rng.uniform(-1, 1, (batch, self.boot.slots * (1 + (kind is complex)))).view(
            kind
        )

    def encrypt(self, values: Any) -> fhe.Ciphertext:
        return self.ctx.encrypt(values, level=self.boot.min_level())

    def milliseconds(self, kind: type, batch: int = 1, rounds: int = 5) -> float:
        """For each ciphertext."""
        calls = []
        for values in (self.uniform(kind, batch) for _ in range(SETS)):
            calls.append(partial(self.boot, self.encrypt(values)))
            require_precision(self.secret.decrypt(calls[-1]()), values, self.bits)
        return round(
            microseconds(calls, rounds, length=20 if batch == 1 else SETS) / 1000 / batch, 2
        )

    def summary(self) -> dict[str, Any]:
        n, keys = self.boot.slots, evaluator_of(self.ctx).keys.rotations.values()
        inputs = {
            "parts uniform in [-1, 1]": self.uniform(),
            "real, uniform in [-1, 1]": self.uniform(float),
            "uniform in [0, 1]": abs(self.uniform(float)),
            "all ones": np.ones(n),
            "all 1 + i": np.full(n, 1 + 1j),
            "a single spike": np.eye(1, n),
        }
        bits = {}
        for name, values in inputs.items():
            errors = abs(self.secret.decrypt(self.boot(self.encrypt(values))) - values)
            bits[name] = [
                round(float(-np.log2(error)), 1) for error in (errors.max(), errors.mean())
            ]
        return {
            "parameters": f"{self.ctx.params}, log QP = {self.ctx.params.log_qp:.0f}",
            "rotation keys": len(keys),
            "rotation keys, GiB": round(sum(key.words.nbytes for key in keys) / 2**30, 2),
            "complex, ms": self.milliseconds(complex),
            "real, ms": self.milliseconds(float),
            "bits, worst slot and mean": bits,
        }


def _default() -> dict[str, Any]:
    setting = Setting()
    results = setting.summary()
    values = setting.uniform()
    x = setting.boot(setting.boot(setting.encrypt(values)))
    before = _used_bytes()
    for _ in range(998):
        x = setting.boot(x)
    results["1,000 in a row"] = {
        "growth in memory, bytes": _used_bytes() - before,
        "bits, worst slot": round(precision_bits(setting.secret.decrypt(x), values), 1),
    }
    results["batch of 8 complex, ms each"] = setting.milliseconds(complex, 8)
    results["batch of 2 real, ms each"] = setting.milliseconds(float, 2)
    return results


def peak_in_new_process(work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The peak is polled, and counts all that the process takes, CUDA's own memory included."""
    before = peak = _used_bytes()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future = pool.submit(work)
        while wait([future], timeout=0.005).not_done:
            peak = max(peak, _used_bytes())
    return future.result() | {"peak GPU memory, GiB": round((peak - before) / 2**30, 2)}


def _start_up() -> dict[str, float]:
    start = time.perf_counter()
    setting = Setting()
    _used_bytes()
    ready, values = time.perf_counter(), setting.uniform()
    require_precision(setting.secret.decrypt(setting.boot(setting.encrypt(values))), values, 15)
    first = time.perf_counter()
    setting.milliseconds(complex)
    return {
        "context, keys and tables, s": round(ready - start, 2),
        "then the first encryption, bootstrap and decryption, s": round(first - ready, 2),
    }


def _used_bytes() -> int:
    """Once the GPU has finished."""
    from cupy.cuda import runtime

    runtime.deviceSynchronize()
    free, total = runtime.memGetInfo()
    return total - free
