"""Approximations, against SciPy and NumPy."""

import numpy as np
import pytest
from scipy import special
from support import insecure, precision_bits

import fhe_gpu as fhe
from fhe_gpu import functions
from fhe_gpu.circuits.approximation import sign_polynomials


@pytest.fixture(scope="module")
def deep(device):
    ctx = fhe.Context(insecure(17), device)
    return ctx, ctx.keygen()


@pytest.fixture(scope="module")
def refreshing(device):
    ctx = fhe.Context(insecure(13, bootstrap=True), device)
    return ctx, ctx.keygen()


# The levels are those of docs/arrays.md.
@pytest.mark.parametrize(
    ("function", "exact", "interval", "levels"),
    [
        (functions.sigmoid, special.expit, (-8, 8), 5),
        (np.tanh, np.tanh, (-3, 4), 6),
        (np.exp, np.exp, (-4, 4), 5),
        (np.log, np.log, (1, 100), 7),
        (functions.gelu, lambda x: x * special.ndtr(x), (-8, 8), 5),
        (np.sqrt, np.sqrt, (1, 100), 6),
        (functions.rsqrt, lambda x: x**-0.5, (1, 100), 7),
        (lambda x: 1 / x, lambda x: 1 / x, (1, 100), 7),
        (np.reciprocal, np.reciprocal, (-2000, -1000), 4),
        (lambda x: functions.approximate(np.cbrt, x), np.cbrt, (1000, 2000), 4),
    ],
)
def test_smooth_functions_and_their_sums(deep, function, exact, interval, levels):
    ctx, secret = deep
    values = np.linspace(*interval, 301)
    y, largest = function(fhe.array(ctx, values, interval=interval)), abs(exact(values)).max()
    assert 17 - y.level == levels
    assert precision_bits(secret.decrypt(y) / largest, exact(values) / largest) > 16
    assert abs(secret.decrypt(y.sum()) - exact(values).sum()) < 301 * largest * 2**-16


def with_noise(ctx, secret, values, noise):
    """Encrypted small and scaled up, which scales the noise, imaginary part and all."""
    gain = round(noise / abs(secret.decrypt(fhe.array(ctx, values)) - values).max())
    return (fhe.array(ctx, values / gain, interval=(-1, 1)) * gain).within(-1, 1)


def test_a_sign_withstands_noise_as_large_as_its_gap(device):
    ctx = fhe.Context(insecure(24), device)
    secret, values = ctx.keygen(), np.r_[-0.9:-0.1:256j, 0.1:0.9:256j]
    x = with_noise(ctx, secret, values, 2.0**-11)
    assert precision_bits(secret.decrypt(functions.sign(x, bits=14)), np.sign(values)) > 14


def test_a_coarse_sign_leaks_no_noise_into_what_shares_its_bootstrap(refreshing, rng):
    ctx, secret = refreshing
    values = rng.uniform(-1, 1, 512) * 2.0 ** -rng.integers(1, 17, 512)
    y = functions.relu(with_noise(ctx, secret, values, 2.0**-14), bits=8)
    assert precision_bits(secret.decrypt(y), np.maximum(values, 0)) > 11


def test_ties_leak_no_noise_into_what_shares_a_later_bootstrap(device):
    ctx = fhe.Context(insecure(16, bootstrap=True, scale_bits=35), device)
    secret, values = ctx.keygen(), np.outer([0, 0.5], np.resize([1, -1], 2048))
    y = functions.sign(fhe.array(ctx, values, interval=(-1, 1)))
    for _ in range(8):
        y = y * np.full(2048, 0.99)
    assert precision_bits(secret.decrypt(y)[1], np.sign(values[1]) * 0.99**8) > 16.5


def test_a_sort_of_near_ties_withstands_noise_as_large_as_its_gap(refreshing, rng):
    ctx, secret = refreshing
    spreads = 2.0 ** -rng.integers(10, 15, (256, 1))
    values = rng.choice([-0.8, 0.8], (256, 4)) + rng.normal(size=(256, 4)) * spreads
    x = with_noise(ctx, secret, values, 2.0**-13)
    assert precision_bits(secret.decrypt(np.sort(x)), np.sort(values)) > 11


def test_precision_is_as_asked_and_padding_stays_inside(deep):
    ctx, secret = deep
    values = np.linspace(1000, 1016, 5)
    x = fhe.array(ctx, np.stack([values, 0 * values], axis=1)).sum(axis=1)
    results = [functions.approximate(np.sin, x, (1000, 1016), bits=bits) for bits in (4, 22)]
    assert results[0].level > results[1].level
    assert [4 < precision_bits(secret.decrypt(y), np.sin(values)) < 12 for y in results] == [
        True,
        False,
    ]
    assert precision_bits(secret.decrypt(results[1]), np.sin(values)) > 21
    cubic = np.polynomial.Polynomial([1, 2, 3, 4], domain=[1000, 1016])
    assert precision_bits(secret.decrypt(fhe.polyval(cubic, x).sum()), cubic(values).sum()) > 20


def test_division_and_softmax(deep, rng):
    ctx, secret = deep
    a, b = rng.uniform(-2, 2, (4, 10)), rng.uniform(1, 3, 10)
    x, y = fhe.array(ctx, a, interval=(-2, 2)), fhe.array(ctx, b, interval=(1, 3))
    assert precision_bits(secret.decrypt(x / y), a / b) > 15
    for axis in (0, -1):
        assert (
            precision_bits(
                secret.decrypt(functions.softmax(x, axis=axis)), special.softmax(a, axis)
            )
            > 16
        )


@pytest.mark.parametrize(("gap", "error"), [(1, 2), (10, 11), (12.5, 17), (18, 28)])
def test_sign_polynomials_meet_their_bounds(gap, error):
    x = y = np.r_[np.geomspace(2**-25, 1, 10**5), np.linspace(0, 1.0009, 10**5)]
    for poly in sign_polynomials(gap, error):
        y = poly(y)
        assert 0 - 1e-12 <= y.min() <= y.max() <= 1 + 2.0**-error + 1e-5
    assert abs(y[x >= 2.0**-gap] - 1).max() <= 1.01 * 2.0**-error


@pytest.mark.parametrize(
    ("program", "levels"),
    [
        (lambda x, _: np.sign(x), 16),
        (lambda x, y: x > y, 16),
        (lambda x, _: x <= 0.5, 16),
        (lambda x, _: abs(x), 16),
        (lambda x, _: np.maximum(x, 0) if isinstance(x, np.ndarray) else functions.relu(x), 16),
        (np.maximum, 16),
        (lambda x, _: np.minimum(np.linspace(-1, 1, 99), x), 16),
    ],
)
def test_functions_of_the_sign(deep, program, levels, rng):
    ctx, secret = deep
    a, b = rng.permutation(np.linspace(-3, 3, 100)[:99]), np.linspace(-2.99, 2.98, 99)
    y = program(*(fhe.array(ctx, v, interval=(-3, 3)) for v in (a, b)))
    assert 17 - y.level == levels
    assert precision_bits(secret.decrypt(y), program(a, b) * 1.0) > 9


@pytest.mark.parametrize(("bits", "levels"), [(3, 6), (4, 7), (8, 12), (11, 16)])
def test_a_relu_takes_no_more_levels_than_its_sign(deep, bits, levels):
    ctx, secret = deep
    values = np.r_[np.geomspace(2**-16, 1, 256), -np.geomspace(2**-16, 1, 256)]
    x = fhe.array(ctx, values, interval=(-1, 1))
    y, sign = functions.relu(x, bits=bits), functions.sign(x, bits=bits)
    assert 17 - y.level == 17 - sign.level == levels
    expected = values
    for poly in sign_polynomials(bits, bits + 1):
        expected = poly(expected)
    found = secret.decrypt(y)
    assert precision_bits(found, values * (1 + expected) / 2) > 24
    assert precision_bits(found, np.maximum(values, 0)) > bits + 2


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.max(axis=1),
        lambda x: np.min(x, keepdims=True),
        lambda x: x.argmax(),
        lambda x: np.argmin(x, 0),
        lambda x: x.clip(1, max=3),
    ],
)
def test_maxima_with_bootstrapping(refreshing, program, rng):
    ctx, secret = refreshing
    values = rng.permutation(6).reshape(2, 3) * 0.6 + 1
    assert (
        precision_bits(
            secret.decrypt(program(fhe.array(ctx, values, interval=(0, 4)))), program(values)
        )
        > 8
    )


def test_sorting_with_ties(refreshing):
    ctx, secret = refreshing
    values = np.array([[5, -3, 5, 4.9999, 0, -3.001], [1, 2, 3, 4, 5, -5]])
    result = np.sort(fhe.array(ctx, values, interval=(-5, 5)))
    assert precision_bits(secret.decrypt(result) / 10, np.sort(values) / 10) > 12


@pytest.mark.parametrize("share", [1, 2])
def test_half_a_vector_sorts_with_the_keys_of_either_bootstrap(device, share, rng):
    ctx = fhe.Context(insecure(13, bootstrap=True), device)
    secret = ctx.keygen(fhe.Bootstrapper(ctx, slots=ctx.slots // share), rotations=[1, 2, -1, -2])
    values = rng.choice([0, 0.5, 0.9], (ctx.slots // 8, 4))
    values += rng.random(values.shape) * 2.0 ** -rng.integers(9, 16, (len(values), 1))
    result = np.sort(fhe.array(ctx, values, interval=(0, 1)))
    assert precision_bits(secret.decrypt(result), np.sort(values)) > 15


def sorted_in_the_clear(values, **options):
    plan = fhe.plan(
        lambda x: functions.sort(x, **options),
        values,
        interval=(0, 1),
        bootstrap=True,
        scale_bits=40,
    )
    assert plan.problems == []
    assert abs(plan.result - np.sort(values, options.get("axis", -1))).max() <= plan.error
    return plan


@pytest.mark.parametrize(
    ("shape", "axis"), [((1,), 0), ((40_000,), -1), ((700, 50), 0), ((170, 200), 1), ((5, 7), 0)]
)
def test_sorting_networks_in_the_clear(shape, axis, rng):
    values = rng.random(shape) ** 3
    result = sorted_in_the_clear(values, axis=axis).result
    assert precision_bits(result, np.sort(values, axis=axis)) > 13.5


def test_sorting_takes_one_bootstrap_a_round(rng):
    values = rng.random(2**14)
    plan = sorted_in_the_clear(values)
    assert plan.bootstraps <= 14 * 15 // 2
    assert precision_bits(plan.result, np.sort(values)) > 14.4


@pytest.mark.parametrize("bits", [5, 12])
def test_sorting_keeps_its_bound_among_near_ties(bits, rng):
    spreads = 2.0 ** -np.linspace(bits - 4, bits + 3, 128)[:, None]
    values = rng.choice([0, 0.5], (128, 32)) + spreads * rng.random((128, 32))
    result = sorted_in_the_clear(values, bits=bits).result
    assert precision_bits(result, np.sort(values)) > bits + 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: functions.log(x, (0, 1)), ValueError, "not finite at 0"),
        (lambda x: functions.log(x, (1e-9, 1)), ValueError, "fewer bits"),
        (lambda x: functions.softmax(x, (-1e4, 1e4)), ValueError, "4096 wide"),
        (lambda x: functions.sign(x, (-1, 1), bits=30), ValueError, "18 at most"),
        (lambda x: functions.exp(x * 1j, (0, 1)), TypeError, "real"),
        (lambda x: functions.exp(x, 3), TypeError, "two numbers"),
        (lambda x: functions.relu([1.0], (0, 1)), TypeError, "fhe.array"),
        (lambda x: functions.sign(x, (-1, 1)), fhe.DepthError, "sign needs 15 levels"),
        (lambda x: functions.sort(x, (0, 1)), fhe.DepthError, "sort needs 21 levels"),
    ],
)
def test_refusals(ctx, call, error, message):
    with pytest.raises(error, match=message):
        call(fhe.array(ctx, [0.5, 1]))


@pytest.mark.parametrize("function", [np.sort, np.sign, np.abs, np.argmax])
def test_signs_are_refused_where_noise_would_make_them_diverge(function):
    ctx = fhe.Context(fhe.Parameters(1, scale_bits=30, log_n=14), "cpu")
    ctx.keygen(rotations=[1])
    with pytest.raises(fhe.ParameterError, match=r"leaves 15\. Use scale_bits=35"):
        function(fhe.array(ctx, [0.5, 0.25], interval=(0, 1)))
    with pytest.raises(fhe.ParameterError, match="scale_bits=35"):
        fhe.plan(function, (64,), interval=(0, 1), scale_bits=30)
