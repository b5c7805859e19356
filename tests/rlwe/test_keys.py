"""Contexts, key sets and the errors that concern them."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support import insecure, on_host, precision_bits

import fhe_gpu as fhe


@pytest.fixture
def fresh(device):
    return fhe.Context(insecure(1), device)


def test_the_designed_example_is_secure_and_right(device, rng):
    ctx = fhe.Context(fhe.Parameters(depth=8), device)
    secret = ctx.keygen()
    values = rng.random((4, 4096))
    x = ctx.encrypt(values)
    y = (x * x - 0.5 * x).rotate(3)
    assert ctx.params.security == 128
    assert ctx.device.startswith(device)
    assert precision_bits(secret.decrypt(y), np.roll(values**2 - values / 2, -3, axis=1)) > 22


def test_steps_are_composed_or_missing_until_keys_are_added(fresh):
    secret = fresh.keygen(rotations=[2])
    x = fresh.encrypt(np.arange(8))
    assert precision_bits(secret.decrypt(x.rotate(-2)), np.roll(np.arange(8), 2)) > 26
    with pytest.raises(fhe.MissingKeyError, match=r"step of -3 .*rotations=\[-3\]"):
        x.rotate(-3)
    with pytest.raises(fhe.MissingKeyError):
        x.sum_slots()
    fresh.add_keys(secret, rotations=[-3])
    assert precision_bits(secret.decrypt(x.rotate(-3)), np.roll(np.arange(8), 3)) > 26


def test_circuits_get_the_keys_they_declare_and_no_others(fresh):
    fresh.keygen(SimpleNamespace(rotation_steps=[6, -4, 2048]))
    assert set(fresh._evaluator.keys.rotations) == {6, 2044}


def test_keygen_comes_first_and_only_once(fresh):
    with pytest.raises(fhe.MissingKeyError, match="keygen"):
        fresh.encrypt([1])
    for bad in ({"rotations": 3}, {"rotations": [1.5]}):
        with pytest.raises(TypeError, match="rotation"):
            fresh.keygen(**bad)
    with pytest.raises(TypeError, match="rotations="):
        fresh.keygen([1, 2])
    secret = fresh.keygen(rotations=[])
    with pytest.raises(fhe.FHEError, match="add_keys"):
        fresh.keygen()
    assert precision_bits(secret.decrypt(fresh.encrypt([1])), np.ones(1)) > 28


def test_key_sets_do_not_mix(device):
    first, second = (fhe.Context(insecure(1), device) for _ in range(2))
    secret, _ = first.keygen(rotations=[]), second.keygen(rotations=[])
    x, y = first.encrypt([1]), second.encrypt([1])
    for operation in (
        lambda: secret.decrypt(y),
        lambda: x + y,
        lambda: x * y,
        lambda: x * fhe.Context(insecure(2), device).encode([1]),
        lambda: fhe.stack([x, y]),
        lambda: fhe.ops.tensor(x, y),
        lambda: second.add_keys(secret, rotations=[1]),
    ):
        with pytest.raises(fhe.KeyMismatchError):
            operation()


def test_the_context_does_not_keep_the_secret(fresh):
    secret = fresh.keygen()
    secret.decrypt(secret.encrypt([1]))
    fresh.add_keys(secret, rotations=[3])
    coefficients = weakref.ref(secret._secret.coefficients)
    del secret
    assert coefficients() is None


def test_a_dropped_context_is_freed_without_the_collector(device):
    gc.disable()
    try:
        ctx = fhe.Context(insecure(1), device)
        secret = ctx.keygen()
        secret.decrypt((ctx.encrypt([1, 2]) ** 2).rotate(1))
        backend = weakref.ref(ctx._evaluator.backend)
        del ctx, secret
        assert backend() is None
    finally:
        gc.enable()


def test_no_uniform_half_is_used_twice(ctx, secret):
    keys = ctx._evaluator.keys
    arrays = [keys.encryption, keys.relinearization.words, keys.conjugation.words]
    arrays += [key.words for key in keys.rotations.values()]
    arrays += [owner.encrypt(np.zeros((2, 1)))._words for owner in (ctx, ctx, secret, secret)]
    starts = np.concatenate([on_host(x)[:, :, 1, :4].reshape(-1, 4) for x in arrays])
    assert len(np.unique(starts, axis=0)) == len(starts)


def test_a_secret_key_encryption_carries_gaussian_noise(ctx, secret):
    ring, primes = ctx._evaluator.ring, ctx.params.levels[0]
    words = secret.encrypt(np.zeros((8, 1)), level=0)._words
    with ring.backend:
        phase = ring.multiply(
            primes, words[:, :, 1:], secret._secret.polynomial(primes), words[:, :, :1]
        )
        assert on_host(ring.to_reals(primes, phase)).std() == pytest.approx(3.19, rel=0.03)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "gpu"}, ValueError, "device must be"),
        ({"device": "cuda:99"}, fhe.DeviceError, "cuda:99|driver|cupy|CUDA kernels"),
        ({"ntt": "fast"}, ValueError, "'butterfly'"),
        ({"bconv": None}, ValueError, "'int8'"),
        ({"keyswitch": "bv"}, ValueError, "'klss'"),
        ({"klss_block": 2}, ValueError, "keyswitch"),
        ({"keyswitch": "klss", "klss_block": 0}, fhe.ParameterError, "klss_block"),
    ],
)
def test_bad_contexts(options, error, message):
    with pytest.raises(error, match=message):
        fhe.Context(insecure(1), **options)
