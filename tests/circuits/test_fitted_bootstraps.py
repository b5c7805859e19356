"""Bootstraps for fewer bits, levels or slots, under the keys of the default."""

import pickle
from functools import lru_cache
from unittest import mock

import numpy as np
import pytest
from support import insecure, precision_bits

import fhe_gpu as fhe
from fhe_gpu.circuits.bootstrap.aggregated import aggregated_key_bytes
from fhe_gpu.circuits.bootstrap.chain import chain_of
from fhe_gpu.circuits.bootstrap.variant import Variant
from fhe_gpu.params.access import key_primes


@lru_cache(maxsize=1)
def keyed(device, scale_bits=40, slots=None, keyswitch="auto"):
    params = insecure(3, scale_bits=scale_bits, bootstrap=True)
    ctx = fhe.Context(params, device, keyswitch=keyswitch)
    ctx._evaluator.backend.replays = True
    return ctx, ctx.keygen(fhe.Bootstrapper(ctx, slots=slots))


def worst_bits(ctx, secret, boot, rng):
    n = boot.slots
    corners = rng.choice([-1, 1], n) + 1j * rng.choice([-1, 1], n)
    found = []
    for values in (corners, np.ones(n), np.stack([np.ones(n), rng.uniform(-1, 1, n)])):
        y = boot(ctx.encrypt(values, level=boot.min_level()))
        assert y.level == boot.level
        found.append(precision_bits(secret.decrypt(y), values))
    return min(found)


@pytest.mark.parametrize("slim", [False, True])
@pytest.mark.parametrize(("bits", "level"), [(8, 1), (12, 3), (14, 2), (17, None), (None, 1)])
def test_the_default_keys_give_the_bits_and_the_level(device, bits, level, slim, rng):
    ctx, secret = keyed(device)
    boot = fhe.Bootstrapper(ctx, bits=bits, level=level, slim=slim)
    assert (boot.min_level(), boot.level) == (2 * slim, level or 3 + 3 * slim)
    assert boot.failure_probability == fhe.Bootstrapper(ctx).failure_probability
    assert worst_bits(ctx, secret, boot, rng) > (bits or 20)


@pytest.mark.parametrize(
    "options", [{"scale_bits": 30}, {"scale_bits": 55}, {"keyswitch": "klss"}], ids=str
)
def test_other_scales_and_engines(device, options, rng):
    ctx, secret = keyed(device, slots=64, **options)
    boot = fhe.Bootstrapper(ctx, slots=64, bits=13, level=2)
    assert worst_bits(ctx, secret, pickle.loads(pickle.dumps(boot)), rng) > 13


def test_a_result_is_an_ordinary_ciphertext_that_can_go_round_again(device, rng):
    ctx, secret = keyed(device, slots=16)
    boot = fhe.Bootstrapper(ctx, slots=16, bits=16, level=2)
    step, values = fhe.jit(lambda x: boot(x * (1 - x) * 2.5)), rng.uniform(0.1, 0.9, 16)
    x = ctx.encrypt(values)
    for _ in range(3):
        x, values = step(x), values * (1 - values) * 2.5
    assert precision_bits(secret.decrypt(x), values) > 15
    large = rng.uniform(-100, 100, 16)
    assert precision_bits(secret.decrypt(boot(ctx.encrypt(large), 100)) / 100, large / 100) > 16


@pytest.mark.parametrize("options", [{}, {"bits": 14, "level": 1}], ids=str)
def test_few_slots_still_take_the_keys_that_format_1_stored(device, options, rng):
    class Released:
        rotation_steps = Variant(16).rotation_steps(params := insecure(2, bootstrap=True))

    ctx = fhe.Context(Released.params, device)
    secret, boot = ctx.keygen(Released()), fhe.Bootstrapper(ctx, slots=16, **options)
    assert not boot.rotation_steps.keys() <= Released.rotation_steps.keys()
    assert worst_bits(ctx, secret, boot, rng) > options.get("bits", 20)


@pytest.mark.parametrize("composed", [False, True])
def test_all_slots_still_take_the_keys_of_four_ordinary_matrices(composed, rng):
    class Released:
        rotation_steps = Variant(2048).rotation_steps(params := insecure(1, bootstrap=True))
        if composed:
            del rotation_steps[768]

    ctx = fhe.Context(Released.params, "cpu")
    secret, boot = ctx.keygen(Released()), fhe.Bootstrapper(ctx)
    assert not ctx._evaluator.keys.can_compose(boot.rotation_steps, 2048)
    values = rng.uniform(-1, 1, 2048)
    assert precision_bits(secret.decrypt(boot(ctx.encrypt(values))), values) > 20


def test_each_key_set_derives_its_own_keys_once(rng):
    params, values = insecure(1, bootstrap=True), rng.uniform(-1, 1, 64)
    contexts = [fhe.Context(params, "cpu") for _ in range(2)]
    boot = fhe.Bootstrapper(contexts[0], slots=64)
    for ctx in contexts:
        secret, key_set = ctx.keygen(fhe.Bootstrapper(ctx, slots=64)), ctx._evaluator.key_set
        with mock.patch.object(key_set, "allocate", wraps=key_set.allocate) as allocate:
            x = boot(boot(ctx.encrypt(values)) * 1j)
        assert precision_bits(secret.decrypt(x), values * 1j) > 21
        derived = sum(call.args[0] * 8 << 12 for call in allocate.call_args_list)
        assert derived == aggregated_key_bytes(params, boot._variant)


@pytest.mark.parametrize("slots", [16, 256])
def test_small_values_in_few_slots_keep_the_precision_of_the_whole_chain(slots):
    params = fhe.Parameters(13, bootstrap=True)
    whole, fast = chain_of(params, Variant(slots)), Variant.fastest(params, 1, slots)
    for level in (None, 6):
        assert chain_of(params, fast._replace(level=level)).floor < min(
            1.06 * whole.floor, 2**-21.7
        )


@pytest.mark.parametrize(("depth", "scale_bits"), [(13, 40), (1, 40), (14, 35), (8, 50), (5, 57)])
def test_less_takes_fewer_primes_and_only_those_of_the_keys(depth, scale_bits):
    params = fhe.Parameters(depth, scale_bits=scale_bits, bootstrap=True)
    whole, counts = Variant.fastest(params, 1, params.slots), []
    for level, bits in [(depth, None), (depth, 12), (1, 12)]:
        path = chain_of(params, whole._replace(level=level, bits=bits)).path
        counts.append(len(path.levels[-1]))
        for place, of_key in zip(path.matrices, whole.key_levels(params), strict=True):
            assert set(path.levels[place]) <= set(key_primes(params, of_key))
    assert len(params.levels[-1]) >= counts[0] > counts[1] >= counts[2] + depth - 1


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options",
    [{"bits": 14, "level": 6}, {"bits": 17, "slim": True}, {"bits": 11}, {"slots": 16}],
    ids=str,
)
def test_at_full_size(options, rng):
    ctx = fhe.Context(fhe.Parameters(13, bootstrap=True), "cuda")
    boot = fhe.Bootstrapper(ctx, **options)
    assert worst_bits(ctx, ctx.keygen(boot), boot, rng) > options.get("bits", 20)


def test_refusals():
    ctx, coarse, fine = (
        fhe.Context(insecure(2, scale_bits=bits, bootstrap=True), "cpu") for bits in (40, 30, 50)
    )
    for context, options, error, message in [
        (ctx, {"bits": 21}, ValueError, "are 8 and 20"),
        (ctx, {"bits": 14.0}, TypeError, "bits"),
        (ctx, {"level": 0}, ValueError, "are 1 and 2"),
        (ctx, {"level": 6, "slim": True}, ValueError, "are 1 and 5"),
        (coarse, {"bits": 20}, fhe.ParameterError, "keep 1[5-7] bits.*larger scale_bits"),
        (fine, {"bits": 20, "passes": 2}, ValueError, "Leave out bits"),
    ]:
        with pytest.raises(error, match=message):
            fhe.Bootstrapper(context, **options)
