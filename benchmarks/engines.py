"""Each engine at each shape."""

from collections.abc import Callable
from functools import partial
from typing import Any

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds
from fhe_gpu.backend.tuning import BCONV_ENGINES, NTT_ENGINES
from fhe_gpu.params.access import key_digits

from . import shapes
from .operands import SETS, Operands, keyed

CHOICES = [
    {},
    *({"ntt": name} for name in NTT_ENGINES),
    *({"bconv": name} for name in BCONV_ENGINES),
    {"inner_product": "fp64"},
    {"keyswitch": "klss"},
]


def measure() -> dict[str, Any]:
    results: dict[str, Any] = {}
    params = shapes.cheddar()
    cases = [(47, 1), (19, 1), (5, 1), (47, 16)]
    results["the memory floor of each multiply, us"] = [
        *(memory_floor(params, shapes.level_with(params, limbs), batch) for limbs, batch in cases),
        memory_floor(shapes.warpdrive("C"), 14, 64),
    ]
    for engines in CHOICES:
        row = {}
        if "ntt" in engines:
            for log_n in range(12, 18) if engines["ntt"] == "butterfly" else (12, 14, 16):
                row[f"NTT of 2^{log_n}, us for 2^16 words"] = transforms(log_n, engines["ntt"])
        ctx, secret = keyed(params, **engines)
        for limbs, batch in cases:
            operands = Operands(ctx, secret, shapes.level_with(params, limbs), batch)
            row[f"multiply, {limbs} limbs, batch {batch}, us"] = operands.multiply()
        operands = Operands(*keyed(shapes.warpdrive("C"), **engines), batch=64)
        row["multiply, WarpDrive's C, batch 64, us"] = operands.multiply()
        results[" ".join(f"{key}={name}" for key, name in engines.items()) or "auto"] = row
    return results


def memory_floor(params: fhe.Parameters, level: int, batch: int) -> float:
    """The time to move the operands, the result and a share of the key at an H100's 3.0 TB/s."""
    digits = sum(not set(digit).isdisjoint(params.levels[level]) for digit in key_digits(params))
    key = 2 * digits * (params.limbs(level) + len(params.special))
    limbs = 4 * params.limbs(level) + 2 * params.limbs(level - 1) + key / batch
    return round(limbs * 8 * params.slots / 3e6, 1)


def transforms(
    log_n: int, engine: str, timer: Callable[..., float] = microseconds
) -> dict[str, float]:
    """Of 2^26 words, which are 1,024 limbs at N = 2^16, under 32 primes."""
    import cupy

    params = fhe.Parameters(depth=23, log_n=log_n, security=None)
    ctx, rng = fhe.Context(params, "cuda", ntt=engine), cupy.random.default_rng(0)
    shape = (32, 1 << (21 - log_n), 1 << log_n)
    primes = cupy.array(params.levels[-1][:32], cupy.uint32).reshape(-1, 1, 1)
    inputs = [rng.integers(0, 1 << 30, shape, cupy.uint32) % primes for _ in range(SETS)]
    cpu = fhe.Context(params, "cpu")
    for x in inputs:
        y = fhe.ops.ntt(ctx, x)
        last_is_right = (y[:, -1:].get() == fhe.ops.ntt(cpu, x[:, -1:].get())).all()
        if not (last_is_right and (fhe.ops.intt(ctx, y) == x).all()):
            raise AssertionError(f"the {engine} transform is wrong")
    return {
        name: round(timer([partial(transform, ctx, x) for x in inputs]) / 1024, 3)
        for name, transform in [("forward", fhe.ops.ntt), ("inverse", fhe.ops.intt)]
    }
