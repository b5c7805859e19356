"""Matrices with periodic diagonals, against NumPy."""

import gc
from unittest import mock

import numpy as np
import pytest
from support import insecure, on_host, precision_bits
from support.twins import seeded_context

import fhe_gpu as fhe
from fhe_gpu.backend.graph import slicing
from fhe_gpu.circuits.bsgs import BsgsPlan, encode_diagonals, multiply


def kernels_of(ctx, work):
    names = []

    def note(_, call, proceed):
        names.append(call.kernel)
        proceed()

    with ctx._evaluator.backend.watched_by(note):
        return work(), names


def rows_times(matrix):
    """The diagonals that multiply each row of ``len(matrix)`` slots, and wrap within it."""
    width = len(matrix)
    offsets = range(1 - width, width)
    return {d % 2048: np.pad(matrix.diagonal(d), (max(-d, 0), max(d, 0))) for d in offsets}


def encoded(ctx, diagonals, plan, level=1):
    return encode_diagonals(ctx._evaluator.device_ring, level, diagonals, ctx.slots, plan)


@pytest.mark.parametrize(("width", "babies"), [(64, 16), (128, 8), (32, 2)])
def test_rows_in_the_high_bits_are_multiplied_by_gemms(device, width, babies, rng):
    ctx = fhe.Context(insecure(2), device)
    matrix, values = rng.uniform(-1, 1, (width, width)), rng.uniform(-1, 1, (3, ctx.slots))
    diagonals = rows_times(matrix)
    plan = BsgsPlan(list(range(babies)), sorted({d - d % babies for d in diagonals})[::-1])
    secret = ctx.keygen(rotations=plan.steps(hoisted=True))
    x, plain = ctx.encrypt(values), encoded(ctx, diagonals, plan)
    y, names = kernels_of(ctx, lambda: multiply(plain, x))
    assert (names.count("rotated_gemm"), y.level) == (-(-len(plan.giants) // 16), 0)
    expected = (values.reshape(-1, width) @ matrix.T).reshape(values.shape)
    assert precision_bits(secret.decrypt(y), expected) > 23
    with mock.patch("fhe_gpu.rns.hoisting.gemms_are_faster", lambda *_: False):
        slow, names = kernels_of(ctx, lambda: multiply(plain, x))
    assert "rotated_gemm" not in names
    assert np.array_equal(on_host(y._words), on_host(slow._words))


@pytest.mark.parametrize("width", [16, 256])
def test_composed_keys_and_long_periods_take_the_other_kernel(ctx, secret, width, rng):
    matrix, values = rng.uniform(-1, 1, (width, width)), rng.uniform(-1, 1, ctx.slots)
    diagonals = rows_times(matrix)
    plan = BsgsPlan.cheapest(diagonals, True, width, ctx.slots)
    y, names = kernels_of(ctx, lambda: multiply(encoded(ctx, diagonals, plan), ctx.encrypt(values)))
    assert "rotated_gemm" not in names
    assert precision_bits(secret.decrypt(y), (values.reshape(-1, width) @ matrix.T).ravel()) > 22


@pytest.mark.parametrize("period", [4, 2048])
def test_giant_steps_with_no_diagonal_add_nothing(ctx, secret, period, rng):
    diagonals, values = {d: rng.uniform(-1, 1, period) for d in (0, 1, 80)}, rng.random(ctx.slots)
    plan = BsgsPlan([0, 1], list(range(80, -1, -2)))
    y = multiply(encoded(ctx, diagonals, plan), ctx.encrypt(values))
    expected = sum(np.resize(x, ctx.slots) * np.roll(values, -d) for d, x in diagonals.items())
    assert precision_bits(secret.decrypt(y), expected) > 25


def test_a_short_period_needs_fewer_keys():
    usual = BsgsPlan.cheapest(range(1024), True)
    assert len(BsgsPlan.cheapest(range(1024), True, 1024).steps(True)) < len(usual.steps(True))
    assert BsgsPlan.cheapest(range(1024), True, 1024, ring_slots=8192) == usual
    assert BsgsPlan.cheapest(range(1024), False, 1024) == BsgsPlan.cheapest(range(1024), False)


@pytest.mark.parametrize("target", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_graphs_slice_the_batch_but_not_the_keys(target, rng, monkeypatch):
    monkeypatch.setattr(slicing, "_best_size", lambda run, _: 2 if run[1:] else run[0].items)
    plan = BsgsPlan([0, 1, 2, 3], list(range(60, -1, -4)))
    ctx = seeded_context(insecure(1, dnum=4), target, rotations=plan.steps(hoisted=True))
    monkeypatch.setattr(ctx._evaluator.backend, "replays", True)
    plain = encoded(ctx, dict(enumerate(rng.random((64, 64)))), plan)
    jitted = fhe.jit(lambda x: multiply(plain, x + x))
    for _ in range(2):
        x = ctx.encrypt(rng.random((5, ctx.slots)))
        expected, names = kernels_of(ctx, lambda x=x: multiply(plain, x + x))
        assert "rotated_gemm" in names
        assert np.array_equal(on_host(jitted(x)._words), on_host(expected._words))
        gc.collect()
