"""Products with a plain matrix, in both forms and on each engine, beside the cost model."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.protocol import GEMM_ENGINES
from fhe_gpu.backend.timing import microseconds
from fhe_gpu.circuits.bsgs import BsgsPlan, EncodedDiagonals, encode_diagonals, multiply
from fhe_gpu.circuits.gemm import BatchProduct
from fhe_gpu.ckks.access import evaluator_of
from fhe_gpu.ckks.dry_run import DryRun
from fhe_gpu.ckks.layout import Layout

from .operands import precision_bits, require_precision

LEAST_BITS = 18

# The plain matrix's rows and columns, and the ciphertexts for each of those columns.
MANY_ROWS = {
    "4,096 x 768 by 768 x 768": (768, 768, 1),
    "40,960 x 768 by 768 x 768": (768, 768, 10),
    "102,400 x 384 by 384 x 1": (1, 384, 25),
    "102,400 x 384 by 384 x 8": (8, 384, 25),
    "102,400 x 384 by 384 x 64": (64, 384, 25),
}

_WINDOW = [64 * (32 * y + x) + c for y in (-1, 0, 1) for x in (-1, 0, 1) for c in range(-63, 64)]

# The diagonals' offsets and period, the level and the batch.
FEW_ROWS = {
    "768 diagonals": (range(768), 1024, 4, 1),
    "1,535 diagonals": (range(-767, 768), 1024, 4, 1),
    "1,535 diagonals, batch 4": (range(-767, 768), 1024, 4, 4),
    "1,535 diagonals, level 13": (range(-767, 768), 1024, 13, 1),
    "3 x 3 convolution, 64 channels": (sorted(set(_WINDOW)), 64, 4, 1),
}


def measure() -> dict[str, Any]:
    results = {"many rows": dict(_many_rows()), "few rows": dict(_few_rows())}
    for form, times in modelled().items():
        for name, milliseconds in times.items():
            results[form][name]["modelled"] = round(milliseconds, 3)
    return results


def modelled() -> dict[str, dict[str, float]]:
    """Milliseconds on the engine that "auto" takes. It needs no GPU."""
    many, few = {}, {}
    dry_run = DryRun(fhe.Parameters(depth=1))
    for name, (rows, columns, inner) in MANY_ROWS.items():
        product = BatchProduct(np.broadcast_to(1.0, (rows, columns)))
        x = dry_run.ciphertext(1, Layout(columns * inner, dry_run.params.slots, False))
        many[name] = 1e3 * dry_run.seconds(partial(product, x, inner, product.encoded(dry_run, 1)))
    for name, (offsets, period, level, batch) in FEW_ROWS.items():
        dry_run = DryRun(_bootstrapping())
        slots = dry_run.params.slots
        diagonals = {d % slots: np.ones(period) for d in offsets}
        plan = BsgsPlan.cheapest(diagonals, True, period)
        dry_run.declare(dict.fromkeys(plan.steps(hoisted=True), level))
        matrix = encode_diagonals(dry_run.device_ring, level, diagonals, slots, plan)
        x = dry_run.ciphertext(level, Layout(batch, slots, False))
        few[name] = 1e3 * dry_run.seconds(_in_a_graph(matrix, x))
    return {"many rows": many, "few rows": few}


def _bootstrapping() -> fhe.Parameters:
    return fhe.Parameters(13, bootstrap=True)


def _in_a_graph(matrix: EncodedDiagonals, x: fhe.Ciphertext) -> Callable[[], Any]:
    """As programs run it. Outside a graph, the giant steps are bound by Python's time."""
    return partial(fhe.jit(lambda x: multiply(matrix, x)), x)


def _many_rows() -> Iterator[tuple[str, dict[str, float]]]:
    import cupy

    ctx, rng = fhe.Context(fhe.Parameters(depth=1), "cuda"), cupy.random.default_rng(0)
    secret = ctx.keygen(rotations=[])
    for name, (rows, columns, inner) in MANY_ROWS.items():
        product = BatchProduct(rng.random((rows, columns)) * 2 - 1)
        values = rng.random((columns, inner * ctx.slots)) * 2 - 1
        x = ctx.encrypt(values.reshape(-1, ctx.slots))
        call = partial(product, x, inner, product.encoded(evaluator_of(ctx), 1))
        yield name, _on_each_engine(ctx, secret, lambda call=call: call, product.matrix @ values)


def _few_rows() -> Iterator[tuple[str, dict[str, float]]]:
    import cupy

    rng = np.random.default_rng(0)
    for name, (offsets, period, level, batch) in FEW_ROWS.items():
        ctx = fhe.Context(_bootstrapping(), "cuda", progress=False)
        diagonals = {d % ctx.slots: rng.uniform(-1, 1, period) for d in offsets}
        plan, usual = (BsgsPlan.cheapest(diagonals, True, p) for p in (period, None))
        steps = plan.steps(hoisted=True)
        secret = ctx.keygen(rotations=dict.fromkeys(steps | usual.steps(hoisted=True), level))
        values = cupy.asarray(rng.uniform(-1, 1, (batch, ctx.slots)))
        x, ring = ctx.encrypt(values, level=level), evaluator_of(ctx).device_ring
        expected = sum(
            cupy.roll(values, -d, 1).reshape(-1, period) * cupy.asarray(diagonal)
            for d, diagonal in diagonals.items()
        )
        with_gemms, without = (
            partial(_in_a_graph, encode_diagonals(ring, level, diagonals, ctx.slots, p), x)
            for p in (plan, usual)
        )
        row = {"keys": len(steps)} | _on_each_engine(ctx, secret, with_gemms, expected)
        with mock.patch("fhe_gpu.rns.hoisting.gemms_are_faster", lambda *_: False):
            row["no GEMMs"] = _milliseconds(secret, without(), expected)
        yield name, row


def _on_each_engine(
    ctx: fhe.Context, secret: fhe.SecretKey, new_call: Callable[[], Any], expected: Any
) -> dict[str, float]:
    found = secret.decrypt(new_call()(), like="cupy").reshape(expected.shape)
    row = {"bits": round(precision_bits(found, expected), 1)}
    for engine in ("auto", *GEMM_ENGINES):
        with mock.patch.object(evaluator_of(ctx).backend, "gemm_engine", engine):
            row[engine] = _milliseconds(secret, new_call(), expected)
    return row


def _milliseconds(secret: fhe.SecretKey, call: Callable[[], Any], expected: Any) -> float:
    """Every case reads several times what the cache holds, so one input is enough."""
    for _ in ("recorded", "replayed"):
        found = secret.decrypt(call(), like="cupy").reshape(expected.shape)
        require_precision(found, expected, LEAST_BITS)
    return round(microseconds([call], rounds=3, length=4) / 1000, 3)
