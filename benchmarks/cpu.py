"""One CPU thread against Microsoft SEAL: N = 2^15, depth 14, a 40-bit scale, 128-bit security."""

import os
import statistics
import time
from typing import Any
from unittest import mock

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.cpu import instruction_sets

from .operands import SETS, require_precision


def measure() -> dict[str, Any]:
    import tenseal

    with mock.patch.dict(os.environ, FHE_GPU_THREADS="1"):
        ctx = fhe.Context(fhe.Parameters(depth=14, log_n=15), "cpu")
    secret = ctx.keygen(rotations=[])
    seal = tenseal.context(
        tenseal.SCHEME_TYPE.CKKS, 1 << 15, coeff_mod_bit_sizes=[60, *[40] * 14, 60], n_threads=1
    )
    seal.global_scale = 2**40
    libraries = {
        "fhe_gpu": (ctx.encrypt, secret.decrypt),
        "SEAL": (lambda v: tenseal.ckks_vector(seal, v), lambda x: np.array(x.decrypt())),
    }
    values = np.random.default_rng(0).uniform(-1, 1, (SETS, 2, ctx.slots))
    pairs = {name: [list(map(lib[0], pair)) for pair in values] for name, lib in libraries.items()}
    for name, (_, decrypt) in libraries.items():
        for (x, y), (a, b) in zip(pairs[name], values, strict=True):
            require_precision(decrypt(x * y), a * b, 14)

    times: dict[str, list[float]] = {name: [] for name in libraries}
    for _ in range(15):
        for name in libraries:
            start = time.perf_counter()
            for x, y in pairs[name] * 5:
                x * y
            times[name].append((time.perf_counter() - start) * 1000 / (5 * SETS))
    return {
        "instruction set": instruction_sets()[0],
        "tenseal": tenseal.__version__,
        "multiply, ms": {name: round(statistics.median(t), 2) for name, t in times.items()},
    }
