"""LinearTransform against NumPy's matrix product."""

import numpy as np
import pytest
from support import insecure, precision_bits

import fhe_gpu as fhe


def random(rng, shape, kind=float):
    values = rng.uniform(-1, 1, shape)
    return values + 1j * rng.uniform(-1, 1, shape) if kind is complex else values


@pytest.mark.parametrize("own_keys", [True, False])
@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((1, 1), float),
        ((64, 64), complex),
        ((5, 30), float),
        ((30, 5), complex),
        ((3, 2048), float),
        ((2048, 2), float),
        ((300, 257), float),
    ],
)
def test_any_shape_with_its_own_keys_or_the_default_ones(device, shape, kind, own_keys, rng):
    ctx = fhe.Context(insecure(2), device)
    matrix, values = random(rng, shape, kind), random(rng, (3, shape[1]))
    transform = fhe.LinearTransform(ctx, matrix)
    secret = ctx.keygen(transform) if own_keys else ctx.keygen()
    for level, vectors in [(2, values), (1, values[0])]:
        x = ctx.encrypt(vectors, level=level)
        y = transform(x)
        assert (y.level, y.dtype, x.level) == (level - 1, matrix.dtype, level)
        assert precision_bits(secret.decrypt(y), vectors @ matrix.T) > 22
        assert precision_bits(secret.decrypt(x), vectors) > 26


@pytest.mark.parametrize("length", [7, 64, 100, 2048])
@pytest.mark.parametrize(
    "offsets", [(0,), (5,), (-1, 0, 1), (3, 6, 9, 12, 15, -40, 10**30), (2, 66)]
)
def test_diagonals(ctx, secret, length, offsets, rng):
    diagonals = {d: random(rng, length, complex) for d in offsets}
    values = random(rng, length)
    y = fhe.LinearTransform.from_diagonals(ctx, diagonals)(ctx.encrypt(values))
    expected = sum(x * np.roll(values, -d % length) for d, x in diagonals.items())
    assert precision_bits(secret.decrypt(y), expected) > 24


def test_empty_diagonals_need_no_keys(ctx, secret, rng):
    values = random(rng, 16)
    for matrix, steps in [(np.zeros((16, 16)), set()), (np.eye(16) + np.eye(16, k=3), {3})]:
        transform = fhe.LinearTransform(ctx, matrix)
        assert transform.rotation_steps.keys() == steps
        assert precision_bits(secret.decrypt(transform(ctx.encrypt(values))), matrix @ values) > 27


def test_periodic_diagonals_are_stored_once(ctx, secret, rng):
    block, values = random(rng, (4, 4)), random(rng, 2048)
    transform = fhe.LinearTransform(ctx, np.kron(np.eye(512), block))
    y = secret.decrypt(transform(ctx.encrypt(values)))
    assert precision_bits(y, (values.reshape(-1, 4) @ block.T).ravel()) > 25
    assert transform._encoded(5).plaintexts.words.shape[1:] == (7, 1, 8)


def test_hidden_slots_of_a_result_stay_among_its_values(ctx, secret):
    """Zeros there would be far outside the domain, and overflow."""
    poly = np.polynomial.Chebyshev.basis(7, domain=[1000, 1002])
    matrix = np.diag([1000.5, 1001, 1001.5])
    for transform in (
        fhe.LinearTransform(ctx, matrix),
        fhe.LinearTransform.from_diagonals(ctx, {0: matrix.diagonal()}),
    ):
        y = fhe.polyval(poly, transform(ctx.encrypt(np.ones(3), level=4)))
        assert precision_bits(secret.decrypt(y), poly(matrix.diagonal())) > 15


@pytest.mark.parametrize("keyswitch", ["hybrid", "klss"])
def test_keys_reach_only_the_declared_level_until_more_is_asked(device, keyswitch, rng):
    ctx = fhe.Context(insecure(6, dnum=4), device, keyswitch=keyswitch)
    matrix, values = random(rng, (4, 32)), random(rng, 32)
    transform = fhe.LinearTransform(ctx, matrix, level=2)
    secret = ctx.keygen(transform)
    keys, x = ctx._evaluator.keys, ctx.encrypt(values)
    assert all(2 * key.words.size < keys.conjugation.words.size for key in keys.rotations.values())
    assert transform(x).level == 1
    assert precision_bits(secret.decrypt(transform(x)), matrix @ values) > 25
    assert precision_bits(secret.decrypt(x.at_level(2).rotate(1)), np.roll(values, -1)) > 27
    with pytest.raises(fhe.MissingKeyError, match="step of 1 at level 6"):
        x.rotate(1)
    ctx.add_keys(secret, rotations=[1])
    assert precision_bits(secret.decrypt(x.rotate(1)), np.roll(values, -1)) > 27


def test_bad_operands(ctx, device):
    transform = fhe.LinearTransform(ctx, np.ones((2, 4)))
    with pytest.raises(fhe.DepthError, match=r"needs 1 level.*has 0.*depth=6"):
        transform(ctx.encrypt(np.ones(4), level=0))
    with pytest.raises(ValueError, match="length 4, not 3"):
        transform(ctx.encrypt(np.ones(3)))
    with pytest.raises(TypeError, match="Ciphertext"):
        transform(np.ones(4))
    other = fhe.Context(insecure(1), device)
    other.keygen(rotations=[])
    with pytest.raises(fhe.KeyMismatchError):
        transform(other.encrypt(np.ones(4)))
    with pytest.raises(fhe.MissingKeyError, match=r"add_keys\(secret, transform\)"):
        fhe.LinearTransform(other, np.ones((2, 4)))(other.encrypt(np.ones(4)))


@pytest.mark.parametrize(
    ("matrix", "error", "message"),
    [
        ([[1, np.nan]], ValueError, r"\[0, 1\] is nan"),
        ([1, 2], ValueError, "two dimensions"),
        (np.ones((1, 4096)), ValueError, "2048 slots"),
        ([["a"]], TypeError, "not a number"),
        ({}, ValueError, "one or more"),
        ({0: [1], 1: [1, 2]}, ValueError, "equal length"),
        ({0.5: [1]}, TypeError, "offset"),
    ],
)
def test_bad_matrices(ctx, matrix, error, message):
    make = fhe.LinearTransform.from_diagonals if isinstance(matrix, dict) else fhe.LinearTransform
    with pytest.raises(error, match=message):
        make(ctx, matrix)
