"""Bootstrapping on a small ring, and on a GPU also at full size."""

import math
from functools import lru_cache, partial
from unittest import mock

import numpy as np
import pytest
from scipy import stats
from support import insecure, precision_bits

import fhe_gpu as fhe
from fhe_gpu.circuits.series import Scaled
from fhe_gpu.rns import Ring
from fhe_gpu.rns.mod_raise import ModRaise


@lru_cache(maxsize=1)
def setting(device, depth=2, scale_bits=40, keyswitch="auto", **options):
    ctx = fhe.Context(
        insecure(depth, scale_bits=scale_bits, bootstrap=True), device, keyswitch=keyswitch
    )
    ctx._evaluator.backend.replays = True
    boot = fhe.Bootstrapper(ctx, **options)
    return ctx, ctx.keygen(boot), boot


def square(rng, *shape):
    return rng.uniform(-1, 1, shape) + 1j * rng.uniform(-1, 1, shape)


def check(ctx, secret, boot, values, bits, level=None, bound=1):
    x = ctx.encrypt(values, level=boot.min_level(bound) if level is None else level)
    y = boot(x, bound=bound)
    assert (y.level, y.shape, y.dtype) == (boot.level, x.shape, x.dtype)
    assert precision_bits(secret.decrypt(y) / bound, values / bound) > bits
    assert precision_bits(secret.decrypt(x) / bound, values / bound) > bits + 2


@pytest.mark.parametrize(
    "options", [{}, {"slim": True}, {"minimal_keys": True}, {"keyswitch": "klss"}], ids=str
)
def test_any_input_within_the_bound(device, options, rng):
    n = 2048
    for values in (
        square(rng, n),
        rng.random(n),
        np.ones(n),
        np.full(n, -1 + 1j),
        np.eye(1, n)[0],
        np.zeros(n),
        np.ones(3),
    ):
        check(*setting(device, **options), values, 19)


@pytest.mark.parametrize("slim", [False, True])
@pytest.mark.parametrize("slots", [1 << bits for bits in range(11)])
def test_every_slot_count(device, slots, slim, rng):
    for values in (square(rng, slots), np.ones(slots)):
        check(*setting(device, slots=slots, slim=slim), values, 19)


@pytest.mark.parametrize("options", [{}, {"slim": True}, {"zero_mean": True}], ids=str)
def test_batches_of_real_and_complex_vectors(device, options, rng):
    ctx, secret, boot = setting(device, **options)
    with mock.patch.object(boot, "_at_once", 2):
        for values in (square(rng, 3, 2048), rng.uniform(-1, 1, (7, 2048))):
            check(ctx, secret, boot, values, 19)


def test_real_vectors_halve_eval_mod_and_pairs_share_all_stages(rng):
    ctx, _, boot = setting.__wrapped__("cpu")
    stages = fhe.circuits.bootstrap.stages
    for values, polynomials in [(square(rng, 4), 2), (rng.random(4), 1), (rng.random((2, 4)), 2)]:
        with mock.patch.object(stages, "eval_mod", wraps=stages.eval_mod) as eval_mod:
            boot(ctx.encrypt(values))
        assert [call.args[1].words.shape[1] for call in eval_mod.call_args_list] == [polynomials]


@pytest.mark.parametrize("options", [{}, {"minimal_keys": True}, {"zero_mean": True}], ids=str)
def test_complex_vectors_with_slots_to_spare_take_one_eval_mod(options, rng):
    stages = fhe.circuits.bootstrap.stages
    with mock.patch.object(stages, "eval_mod", wraps=stages.eval_mod) as eval_mod:
        check(*setting("cpu", slots=256, **options), square(rng, 3, 256), 19)
    assert [call.args[1].words.shape[1] for call in eval_mod.call_args_list] == [3]


@pytest.mark.parametrize("slim", [False, True])
def test_every_level_and_larger_bounds(device, slim, rng):
    ctx, secret, boot = setting(device, slim=slim)
    assert (boot.min_level(), boot.level) == ((3, 5) if slim else (0, 2))
    for level in range(boot.min_level(), 6):
        check(ctx, secret, boot, square(rng, 2048), 19, level)
    for bound in (1.1, 2000, 1e12):
        check(ctx, secret, boot, rng.uniform(bound / 2, bound, 2048), 19, bound=bound)
        with pytest.raises(fhe.DepthError, match=f"needs level {boot.min_level(bound)}"):
            boot(ctx.encrypt([1], level=boot.min_level(bound) - 1), bound=bound)


@pytest.mark.parametrize(("scale_bits", "bits"), [(30, 15), (35, 19), (45, 19), (50, 19), (60, 19)])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_other_scales_and_depths(device, scale_bits, bits, depth, rng):
    check(*setting(device, depth, scale_bits), square(rng, 2048), bits)


@pytest.mark.parametrize("slim", [False, True])
def test_two_passes(device, slim, rng):
    arguments = setting(device, scale_bits=50, passes=2, slim=slim)
    for values in (square(rng, 2048), np.ones(2048), rng.random((2, 2048))):
        check(*arguments, values, 33)
    check(*arguments, rng.uniform(0, 100, 2048), 33, bound=100)


def test_a_computation_goes_on_past_the_depth_inside_jit(device, rng):
    ctx, secret, boot = setting(device)
    step = fhe.jit(lambda x: boot(x * (1 - x) * 2.5))
    values = rng.uniform(0.1, 0.9, 2048)
    x = ctx.encrypt(values)
    for _ in range(5):
        x, values = step(x), values * (1 - values) * 2.5
    assert precision_bits(secret.decrypt(x), values) > 19
    with pytest.raises(fhe.DepthError, match="Bootstrap first"):
        x * x * x * x


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("options", "bits"), [({}, 19), ({"slim": True}, 19), ({"slots": 256}, 19)], ids=str
)
def test_at_full_size(options, bits, rng):
    ctx = fhe.Context(fhe.Parameters(13, bootstrap=True), "cuda")
    boot = fhe.Bootstrapper(ctx, **options)
    secret = ctx.keygen(boot)
    for values in (square(rng, boot.slots), square(rng, boot.slots), np.ones(boot.slots)):
        check(ctx, secret, boot, values, bits)


def test_eval_mod_is_accurate_on_its_whole_range():
    ctx, secret, _ = setting("cpu")
    module, params, ring = fhe.circuits.bootstrap.eval_mod, ctx.params, ctx._evaluator.ring
    t = np.resize(np.arange(-16, 17), 64) + np.linspace(-1, 1, 64) / 256
    level, plain = params._top + 8, ctx.encode((t - module.SHIFT) / module.RADIUS)
    scale, primes = params._divisor(level), params.levels[level]
    message = ring.from_reals(primes, ctx._evaluator.encoder.spread(plain._coefficients, scale))
    x = Scaled(ctx._evaluator.encrypt(level, message), level, scale)
    words = module.eval_mod(ctx._evaluator, x, 2**12 * params._scales[-1])
    sine = secret.decrypt(fhe.Ciphertext(ctx._evaluator, words, params._top, plain._layout)) / 2**12
    errors = abs(sine - np.sin(2 * np.pi * t)) / (2 * np.pi)
    assert errors.max() < 2**-27
    assert errors[abs(t) < 9.5].max() < 2**-33


def test_thirteen_levels_fit_a_secure_ring_of_2_to_the_16():
    params = fhe.Parameters(13, bootstrap=True)
    assert (params.depth, params.log_n, params.security) == (13, 16, 128)
    assert math.prod(set(params.special).union(*params.levels)) < 2**1747


def test_the_sparse_secret_masks_one_key_at_a_small_modulus():
    params, sparse, masks = insecure(1, bootstrap=True), [], []
    draw, mask = Ring.sparse_ternary, fhe.rlwe.keygen.mask

    def spy(ring, primes, secret, payload, seed):
        masks.append((primes, np.count_nonzero(ring.to_reals(primes[:1], secret[:1]))))
        return mask(ring, primes, secret, payload, seed)

    with (
        mock.patch.object(Ring, "sparse_ternary", lambda *a: sparse.append(draw(*a)) or sparse[-1]),
        mock.patch("fhe_gpu.rlwe.keygen.mask", spy),
    ):
        ctx = fhe.Context(params, "cpu")
        ctx.keygen(rotations=[1])
    assert np.count_nonzero(sparse) == np.abs(sparse).sum() == 32
    ((primes, _),) = [(primes, weight) for primes, weight in masks if weight < 2000]
    assert math.prod(primes) < 2**121
    assert len(ctx._evaluator.keys.named["to_sparse"].words) == len(primes)


def test_raising_wraps_as_often_as_the_failure_probability_assumes():
    ctx, secret, boot = setting("cpu")
    ring, keys, params = ctx._evaluator.ring, ctx._evaluator.keys, ctx.params
    x = ModRaise(ring, params, 0)(
        ctx.encrypt(np.zeros((8, 1)), level=0)._words, keys.named["to_sparse"]
    )
    x = ModRaise(ring, params, len(params.levels) - 1)(x, keys.named["from_sparse"])[:6]
    primes = params.levels[-1][:6]
    t = ring.to_reals(
        primes, ring.multiply(primes, x[:, :, 1:], secret._secret.polynomial(primes), x[:, :, :1])
    )
    t /= math.prod(params.levels[0])
    assert abs(t - t.round()).max() < 2**-45
    assert t.var() == pytest.approx(33 / 12, rel=0.05)
    assert boot.failure_probability == pytest.approx(
        4096 * 2 * stats.irwinhall(33).cdf(0.5), rel=1e-6, abs=0
    )
    assert "2^-142.7" in repr(boot)


@pytest.mark.parametrize("progress", [True, False])
def test_long_set_up_shows_a_bar_unless_told_not_to(progress, capsys):
    def set_up():
        ctx = fhe.Context(insecure(1, bootstrap=True), "cpu", progress=progress)
        ctx.keygen(fhe.Bootstrapper(ctx, slots=2))
        return capsys.readouterr()

    bar = fhe.progress._Bar
    with mock.patch.object(fhe.progress, "_Bar", lambda *a, **k: bar(*a, **k | {"delay": 0})):
        out, err = set_up()
    assert out == ""
    assert ("keys" in err and "bootstrapping tables" in err) if progress else err == ""


def test_refusals(device, ctx):
    parameters = partial(fhe.Parameters, bootstrap=True)
    own, _, boot = setting(device, slots=4)
    keyless = fhe.Context(own.params, device)
    keyless.keygen(rotations=[1])
    x = own.encrypt([1])
    for call, error, message in [
        (lambda: parameters(0), fhe.ParameterError, "depth of 1"),
        (lambda: parameters(3, log_n=15), fhe.ParameterError, "bootstrapping needs.*868"),
        (lambda: parameters(3, security=192), fhe.ParameterError, "security=128"),
        (lambda: parameters(80), fhe.ParameterError, "lower the depth"),
        (lambda: parameters(3, bootstrap="no"), TypeError, "True or False"),
        (lambda: fhe.Bootstrapper(ctx), fhe.ParameterError, "bootstrap=True"),
        (lambda: fhe.Bootstrapper(own, slots=3), ValueError, "power of two"),
        (lambda: fhe.Bootstrapper(own, passes=2), fhe.ParameterError, "scale_bits=50"),
        (lambda: boot(own.encrypt(np.ones(5))), ValueError, "slots=8"),
        (lambda: boot(x, bound=np.nan), ValueError, "bound"),
        (lambda: boot(x, bound=0), ValueError, "bound"),
        (lambda: boot(x, bound="1"), TypeError, "bound"),
        (lambda: boot(ctx.encrypt([1])), fhe.KeyMismatchError, "another context"),
        (lambda: fhe.Context(insecure(1), device).keygen(boot), ValueError, "for this context"),
        (
            lambda: fhe.Bootstrapper(keyless, slots=4)(keyless.encrypt([1])),
            fhe.MissingKeyError,
            r"add_keys\(secret, bootstrapper\)",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()
