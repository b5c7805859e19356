"""fhe.ops."""

import numpy as np
import pytest
from support import on_host, precision_bits

import fhe_gpu as fhe


@pytest.mark.parametrize("keyswitch", ["hybrid", "klss"])
def test_low_levels_switch_keys_with_fewer_special_primes_and_lose_nothing(device, keyswitch, rng):
    ctx = fhe.Context(
        fhe.Parameters(9, log_n=12, dnum=2, security=None), device, keyswitch=keyswitch
    )
    secret, values, params = ctx.keygen(rotations=[1]), rng.uniform(-1, 1, 2048), ctx.params
    counts = [len(params._special_at(level)) for level in range(10)]
    assert (counts[0], counts[-1]) == (3, len(params.special))
    for level in range(10):
        x = secret.encrypt(values, level=level)
        assert precision_bits(secret.decrypt(x.rotate(1)), np.roll(values, -1)) > 26


def test_the_steps_of_a_product(ctx, secret, rng):
    a, b = rng.uniform(-1, 1, (2, 3, 100))
    x, y = ctx.encrypt(a), ctx.encrypt(b, level=3)
    product = fhe.ops.tensor(x, y)
    assert (fhe.ops.rescale(product)._words == (x * y)._words).all()
    relinearized = fhe.ops.relinearize(product)
    assert 3 * relinearized.nbytes == 2 * product.nbytes
    assert precision_bits(secret.decrypt(fhe.ops.rescale(relinearized)), a * b) > 25
    difference = fhe.ops.tensor(y, a) - product + relinearized
    assert precision_bits(secret.decrypt(fhe.ops.rescale(difference)), a * b) > 25


def test_sum_of_products_costs_one_level(ctx, secret, rng):
    a, b = rng.uniform(-1, 1, (2, 3, 64))
    ys = [ctx.encrypt(b[0], level=2), ctx.encode(b[1]), b[2]]
    total = fhe.ops.sum_of_products(ctx.encrypt(a), ys)
    assert total.level == 1
    assert precision_bits(secret.decrypt(total), (a * b).sum(axis=0)) > 25


def test_hoisted_rotations_equal_single_ones(ctx, rng):
    x = ctx.encrypt(rng.uniform(-1, 1, (2, 2048)))
    steps = [1, 0, -8, 11, 1, 2048]
    for step, rotated in zip(steps, fhe.ops.rotate_many(x, steps), strict=True):
        assert (rotated._words == x.rotate(step)._words).all()
    assert fhe.ops.rotate_many(x, []) == []


def test_ntt_turns_negacyclic_products_into_word_products(ctx, rng):
    xp, q = ctx._evaluator.backend.xp, ctx.params.levels[-1][0]
    a, b = rng.integers(0, q, 4096), rng.integers(0, 1000, 4096)
    full = np.append(np.convolve(a, b), 0)
    x = on_host(fhe.ops.ntt(ctx, xp.asarray([[a, b]], dtype=np.uint32))).astype(np.uint64)
    product = xp.asarray(x[:, :1] * x[:, 1:] % q, dtype=np.uint32)
    assert (on_host(fhe.ops.intt(ctx, product))[0, 0] == (full[:4096] - full[4096:]) % q).all()


def test_misuse(ctx, secret):
    xp, x = ctx._evaluator.backend.xp, ctx.encrypt([1, 2])
    product = fhe.ops.tensor(x, x)
    for error, operation in [
        (TypeError, lambda: secret.decrypt(product)),
        (TypeError, lambda: x + product),
        (TypeError, lambda: product + x),
        (TypeError, lambda: fhe.ops.rescale(x)),
        (ValueError, lambda: product + fhe.ops.tensor(x, x.at_level(2))),
        (ValueError, lambda: fhe.ops.sum_of_products([x], [])),
        (fhe.DepthError, lambda: fhe.ops.tensor(x, x.at_level(0))),
        (TypeError, lambda: fhe.ops.ntt(ctx, xp.zeros((1, 1, 4096)))),
        (ValueError, lambda: fhe.ops.ntt(ctx, xp.zeros((1, 1, 2048), np.uint32))),
        (ValueError, lambda: fhe.ops.intt(ctx, xp.zeros((99, 1, 4096), np.uint32))),
    ]:
        with pytest.raises(error):
            operation()
