"""A plain matrix times a batch of ciphertexts, against NumPy."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest
from support import insecure, on_host, precision_bits
from support.twins import seeded_context

import fhe_gpu as fhe
from fhe_gpu.backend.graph import slicing
from fhe_gpu.circuits.gemm import BatchProduct
from fhe_gpu.ckks.dry_run import DryRun
from fhe_gpu.ckks.layout import Layout


def draw(rng, *shape, is_complex=False):
    values = rng.uniform(-1, 1, shape)
    return values + 1j * rng.uniform(-1, 1, shape) if is_complex else values


def words(x):
    return on_host(x._words)


@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (2, 100), (70, 66), (7,)], ids=str)
@pytest.mark.parametrize("kinds", ["real real", "complex real", "real complex", "complex complex"])
def test_a_matrix_times_a_batch_is_numpys(ctx, secret, rng, shape, kinds):
    left, right = (kind == "complex" for kind in kinds.split())
    matrix, values = draw(rng, *shape, is_complex=left), draw(rng, shape[-1], 100, is_complex=right)
    y, expected = matrix @ ctx.encrypt(values, level=2), matrix @ values
    assert (y.level, y.shape, y.dtype) == (1, expected.shape, expected.dtype)
    assert precision_bits(secret.decrypt(y), expected) > 25


def test_lists_integers_views_and_tensors_are_matrices(ctx, secret, rng):
    torch = pytest.importorskip("torch")
    values, matrix = draw(rng, 3, ctx.slots), np.array([[1, -2, 3], [0, 40, -5]])
    x = ctx.encrypt(values, level=1)
    tensor = torch.tensor(matrix, dtype=torch.float32, device=ctx.device)
    for given in (matrix.tolist(), matrix, matrix.T.copy().T, matrix.astype("f2"), tensor):
        assert precision_bits(secret.decrypt(given @ x), matrix @ values) > 20


def test_single_precision_weights_are_scaled_exactly(ctx, rng):
    x, matrix = ctx.encrypt(draw(rng, 3, 4)), draw(rng, 2, 3).astype(np.float32)
    assert np.array_equal(words(BatchProduct(matrix)(x)), words(matrix.astype(float) @ x))


@pytest.mark.parametrize("room", [1, 2, 7, 11, 1000])
def test_outer_and_inner_axes_in_any_scratch_space(ctx, secret, rng, room):
    matrix, values = draw(rng, 5, 4), draw(rng, 3, 4, 2, 16)
    x, backend = ctx.encrypt(values.reshape(-1, 16), level=1), ctx._evaluator.backend
    with mock.patch.object(backend, "scratch_bytes", room * 45 * 4 * backend.n):
        y = BatchProduct(matrix)(x, inner=2)
    expected = np.einsum("ij,ojrs->oirs", matrix, values).reshape(-1, 16)
    assert precision_bits(secret.decrypt(y), expected) > 27


def test_an_encoded_matrix_serves_other_key_sets_and_holds_none(device, rng):
    matrix, values = draw(rng, 2, 3), draw(rng, 3, 8)
    product, first = BatchProduct(matrix), fhe.Context(insecure(2), device)
    encoded, evaluator = product.encoded(first._evaluator, 2), weakref.ref(first._evaluator)
    assert encoded.nbytes == 4 * matrix.size * first.params.limbs(2)
    del first
    gc.collect()
    assert evaluator() is None
    ctx = fhe.Context(insecure(2), device)
    secret = ctx.keygen(rotations=[])
    assert encoded.backend is ctx._evaluator.backend
    y = product(ctx.encrypt(values), encoded=encoded)
    assert precision_bits(secret.decrypt(y), matrix @ values) > 27
    with pytest.raises(ValueError, match="at level 1"):
        product(ctx.encrypt(values, level=1), encoded=encoded)


def test_bad_operands_are_refused_with_a_cure(ctx):
    x = ctx.encrypt(np.ones((3, 4)))
    for left, right, error, message in [
        (np.ones((2, 4)), x, ValueError, "4 columns, but the batch has 3"),
        (np.ones((2, 2, 3)), x, ValueError, "fhe.array"),
        (2.0, x, ValueError, "for a scalar"),
        (np.ones((0, 3)), x, ValueError, "empty"),
        ([[1, 2, np.nan]], x, ValueError, r"values\[0, 2\] is nan"),
        ([[1, 2, 1e300]], x, ValueError, "Scale the data down"),
        ([["a", "b", "c"]], x, TypeError, "not a number"),
        (ctx.encode(np.ones(3)), x, TypeError, "values themselves"),
        (np.ones((4, 4)), x[0], ValueError, "LinearTransform"),
        (np.ones((2, 3)), x.at_level(0), fhe.DepthError, "needs 1 level"),
    ]:
        with pytest.raises(error, match=message):
            left @ right
    with pytest.raises(ValueError, match="multiple of 6"):
        BatchProduct(np.ones((2, 3)))(x, inner=2)


@pytest.mark.parametrize("target", ["cpu", "emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_graphs_neither_slice_it_nor_lose_its_matrix(target, rng, monkeypatch):
    """The matrix is square, so that its call has as many items as its neighbours."""
    monkeypatch.setattr(slicing, "_best_size", lambda run, _: 2 if run[1:] else run[0].items)
    ctx = seeded_context(insecure(2), target, rotations=(1,))
    monkeypatch.setattr(ctx._evaluator.backend, "replays", True)
    matrix = draw(rng, 4, 4, is_complex=True)

    def function(x, y):
        return (matrix @ (x + y).rotate(1)) * 2 + matrix @ y.rotate(1)

    jitted = fhe.jit(function)
    for _ in range(2):
        inputs = [ctx.encrypt(draw(rng, 4, 8), level=1) for _ in "xy"]
        assert np.array_equal(words(jitted(*inputs)), words(function(*inputs)))
        gc.collect()


def test_the_profile_counts_its_products(ctx):
    x = ctx.encrypt(np.ones((32, 4)), level=1)
    with fhe.profile() as found:
        np.ones((64, 32)) @ x
    usage, least = found.operations["matrix, across a batch"], 64 * x.nbytes / 4
    assert usage.calls == 1
    assert least <= usage.multiplies < 5 * least


def test_a_dry_run_needs_no_words_and_bounds_its_scratch():
    dry = DryRun(fhe.Parameters(depth=1, log_n=13))
    product = BatchProduct(np.broadcast_to(1.0, (768, 768)))

    def seconds(inner):
        x = dry.ciphertext(1, Layout(768 * inner, 4096, False))
        return dry.seconds(lambda: product(x, inner))

    assert 80 < seconds(100) / seconds(1) < 130
    operand = 76_800 * 4 * 2 * 8192 * 4
    assert dry.backend.memory.peak < 1.5 * operand + 1.05 * dry.backend.scratch_bytes
