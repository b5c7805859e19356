"""A 64 x 30 product, a bias and a degree-7 sigmoid on one CPU thread, against TenSEAL."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

import fhe_gpu as fhe

from .operands import require_precision

_RNG = np.random.default_rng(0)
ROWS, WEIGHTS, BIAS = _RNG.uniform(-1, 1, (64, 30)), _RNG.uniform(-0.5, 0.5, 30), 0.25
_FIT = Chebyshev.interpolate(lambda t: np.tanh(t / 2) / 2, 7, domain=[-4, 4]).convert(
    kind=Polynomial
)
SIGMOID = Polynomial(_FIT.coef * (np.arange(8) % 2)) + 0.5


def score(x: Any) -> Any:
    return fhe.polyval(SIGMOID, x @ WEIGHTS + BIAS)


def measure() -> dict[str, Any]:
    plan = fhe.plan(score, ROWS.shape)
    with mock.patch.dict(os.environ, FHE_GPU_THREADS="1"):
        ctx = fhe.Context(plan.parameters, "cpu")
    secret = ctx.keygen(plan)
    x = fhe.array(ctx, ROWS)
    forms = {"fhe_gpu": (lambda: score(x), secret.decrypt), **_tenseal_forms()}
    times: dict[str, list[float]] = {name: [] for name in forms}
    for _ in range(15):
        for name, (run, decrypt) in forms.items():
            start = time.perf_counter()
            result = run()
            times[name].append(1000 * (time.perf_counter() - start))
            require_precision(np.array(decrypt(result)), SIGMOID(ROWS @ WEIGHTS + BIAS), 10)
    return {
        "parameters": str(plan.parameters),
        "ms": {name: round(statistics.median(t), 1) for name, t in times.items()},
    }


def _tenseal_forms() -> dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]]:
    import tenseal

    seal = tenseal.context(
        tenseal.SCHEME_TYPE.CKKS, 1 << 14, coeff_mod_bit_sizes=[60, *[40] * 4, 60], n_threads=1
    )
    seal.global_scale = 2**40
    seal.generate_galois_keys()
    packed = tenseal.enc_matmul_encoding(seal, ROWS.tolist())
    columns = [tenseal.ckks_vector(seal, column) for column in ROWS.T]

    def by_columns() -> Any:
        first, *rest = (
            column * weight for column, weight in zip(columns, WEIGHTS.tolist(), strict=True)
        )
        return sum(rest, first)

    products = {
        "TenSEAL, packed by its helper": lambda: packed.enc_matmul_plain(
            WEIGHTS.tolist(), len(ROWS)
        ),
        "TenSEAL, a ciphertext for each column": by_columns,
    }
    return {
        name: (
            lambda product=product: (product() + BIAS).polyval(SIGMOID.coef.tolist()),
            lambda y: y.decrypt(),
        )
        for name, product in products.items()
    }
