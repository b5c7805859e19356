"""A result is right, or its owner is told. An unexpected AccuracyWarning fails a test."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import insecure, precision_bits
from support.files import load, saved

import fhe_gpu as fhe
from benchmarks import accuracy
from fhe_gpu import functions

RNG = np.random.default_rng(5)
INCOMES, AGES = RNG.uniform(1e4, 2e5, 1000), RNG.integers(18, 91, 1000)


def keyed(params, device):
    ctx = fhe.Context(params, device)
    return ctx, ctx.keygen()


def toy(plan):
    """The plan's depth and scale, in a small ring."""
    own = plan.parameters
    return fhe.Parameters(
        own.depth, scale_bits=own.scale_bits, bootstrap=own.bootstrap, log_n=12, security=None
    )


def worst(found, expected, least=0):
    """A softmax's stated bits are those of 1, its largest value on any interval."""
    return abs(found - expected).max() / max(abs(np.asarray(expected)).max(), least)


def wide_softmax(x):
    return functions.softmax(x) if isinstance(x, fhe.EncryptedArray) else special.softmax(x, -1)


def log_softmax(x):
    return (
        functions.log_softmax(x)
        if isinstance(x, fhe.EncryptedArray)
        else special.log_softmax(x, -1)
    )


def fifty_rounds(x):
    for _ in range(50):
        x = x * 1.01
    return x


MASK = np.array([True, False, True])
# Each is a function, values, their interval, and the bits that the result must have.
CASES = {
    "x / x": (lambda x: x / x, RNG.uniform(1e6, 1e7, 50), (1e6, 1e7), 15),
    "1 / x, each": (
        lambda x: (1 / x) * np.geomspace(1, 1e4, 50),
        np.geomspace(1, 1e4, 50),
        (1, 1e4),
        15,
    ),
    "large over large": (lambda x: x / 1e13, np.array([1e13, 5e12]), (0, 1e13), 22),
    "a column": (lambda x: x[:, 0] / 1e10, np.full((4, 3), 1e10), (0, 1e10), 22),
    "tiny": (lambda x: (x * x).mean(), RNG.uniform(0, 1e-9, 50), (0, 1e-9), 20),
    "a square": (lambda x: x * x, np.array([1000.0]), (0, 1000), 22),
    "a dot": (lambda x: x @ x, RNG.uniform(1e6, 1e9, 1000), (1e6, 1e9), 20),
    "incomes": (np.var, INCOMES, (0, 2e5), 18),
    "timestamps": (np.var, RNG.uniform(1.7e9, 1.7e9 + 3600, 99), (1.7e9, 1.7e9 + 3600), 18),
    "a far default": (lambda x: np.where(MASK, x, -1e15)[::2], np.full(3, 0.5), (0, 1), 22),
    "equal logits": (wide_softmax, np.full(1000, 6.0), (-6, 6), 14),
    "root": (np.sqrt, np.r_[0, np.geomspace(1e-9, 100, 50)], (0, 100), 15),
    "roots of columns": (np.sqrt, np.array([[0.1, 3e3, 5]]), (0, [0.1875, 3584, 5.5]), 14),
    "half power": (lambda x: (x @ x) ** 0.5, RNG.uniform(-1, 1, 9), (-1, 1), 14),
    "deviation": (np.std, INCOMES[:64], (0, 2e5), 14),
    "norm": (np.linalg.norm, RNG.uniform(-1e5, 1e5, (4, 3)), (-1e5, 1e5), 14),
    "inverse root": (lambda x: x**-0.5, np.geomspace(1, 1e4, 50), (1, 1e4), 16),
    "log_softmax": (log_softmax, RNG.uniform(-2, 2, (3, 10)), (-2, 2), 15),
}
DEEP = {
    "a view": (lambda x: x[1] * 0.3, np.array([[1e10, 2e10], [8e10, 1e9]]), (0, 1e11), 18),
    "ten logits": (wide_softmax, RNG.uniform(-6, 6, (2, 10)), (-6, 6), 16),
    "fifty rounds": (fifty_rounds, np.array([1e5, 3e3]), (0, 1e5), 16),
    "wide softmax": (
        wide_softmax,
        np.c_[RNG.uniform(-100, 100, 1000), np.full(1000, -100.0)].T,
        (-100, 100),
        16,
    ),
    "wide log_softmax": (log_softmax, RNG.uniform(-100, 100, 1000), (-100, 100), 16),
}


@pytest.mark.parametrize("name", CASES)
def test_ordinary_data_is_right_and_its_error_is_known(device, name):
    function, values, interval, bits = CASES[name]
    plan, expected = fhe.plan(function, values.shape, interval=interval), function(values)
    assert worst(plan.simulate(values), expected) < 2.0**-bits
    ctx, secret = keyed(toy(plan), device)
    y = function(fhe.array(ctx, values, interval=interval))
    assert worst(found := secret.decrypt(y), expected) < 2.0**-bits
    assert np.all(abs(found - expected) <= y.error)


@pytest.mark.parametrize("name", DEEP)
def test_plans_with_bootstraps_choose_their_precision(name):
    function, values, interval, bits = DEEP[name]
    plan = fhe.plan(function, values, interval=interval, bootstrap=True)
    assert worst(plan.result, function(values), 1) < 2.0**-bits
    assert (plan.parameters.scale_bits > 40) == ("logits" in name or "softmax" in name)


@pytest.mark.gpu
@pytest.mark.parametrize("name", DEEP)
def test_with_bootstraps(name):
    function, values, interval, bits = DEEP[name]
    plan = fhe.plan(function, values.shape, interval=interval, bootstrap=True)
    ctx, secret = keyed(toy(plan), "cuda")
    y = function(fhe.array(ctx, values, interval=interval))
    assert worst(found := secret.decrypt(y), function(values), 1) < 2.0**-bits
    assert np.all(abs(found - function(values)) <= y.error)


@pytest.mark.parametrize("block", range(4))
def test_random_programs_are_right_or_reported(block):
    outcomes = [
        accuracy.outcome(seed, "cpu") for seed in range(5000 + 24 * block, 5024 + 24 * block)
    ]
    found = accuracy.summary(outcomes)
    assert found["silently wrong"] == found["of those, error above the estimate"] == 0
    assert found["of those, right with no warning"] >= found["with intervals or samples"] - 2
    assert found["estimate over the error, median bits"] < 4


@pytest.fixture(scope="module")
def deep(device):
    return keyed(insecure(18), device)


def test_each_column_has_its_own_interval(deep):
    (ctx, secret), table = deep, np.c_[AGES, INCOMES]
    x = fhe.array(ctx, table, interval=([0, 0], [120, 1e6]))
    assert [end.tolist() for end in x.interval] == [0, [120, 1e6]]
    assert secret.decrypt((x[:, 0] > 65).sum()) == (AGES > 65).sum()
    means = x.mean(0)
    assert np.all(abs(secret.decrypt(means) - table.mean(0)) < means.error)
    assert np.all(means.error < 1e-6 * table.mean(0))
    with pytest.raises(ValueError, match=r"beyond the interval \(0, 60\) of values\["):
        fhe.array(ctx, table, interval=(0, [60, 10**6]))
    with pytest.raises(ValueError, match="must broadcast"):
        x.within(0, [1, 2, 3])


@pytest.mark.parametrize("kind", [int, float])
def test_comparisons_of_whole_numbers_are_exact(deep, kind):
    (ctx, secret), ages = deep, np.arange(100).astype(kind)
    x = fhe.array(ctx, ages, interval=(0, 100))
    for rule in (
        lambda x: x >= 30,
        lambda x: (x > 30) & ~(x >= 65),
        lambda x: (x < 3) | (x == 7),
        lambda x: (x != 7) ^ (x <= 7),
    ):
        assert secret.decrypt(rule(x)).tolist() == rule(ages).tolist()
    with pytest.raises(TypeError, match="Compare first"):
        x & x


def test_a_plan_tells_large_whole_numbers_apart():
    values = np.array([29_999, 30_000, 30_001, 0])
    plan = fhe.plan(lambda x: x >= 30_000, values, interval=(0, 60_000))
    assert abs(plan.result - [0, 1, 1, 0]).max() < 1e-4


def test_whole_numbers_that_are_too_far_apart_to_compare_are_reported(deep):
    ctx, secret = deep
    with pytest.warns(fhe.AccuracyWarning, match="too far apart"):
        secret.decrypt(fhe.array(ctx, [500_001, 500_000], interval=(0, 10**6)) > 500_000)


def test_nothing_that_is_sent_shows_the_size_of_values_with_no_interval(ctx):
    headers = set()
    for value in (0.9, 30):
        y = (fhe.array(ctx, [value, 0.1]) ** 2).within(0, 1e4)
        assert y.error is pickle.loads(pickle.dumps(y))._held.port.error is None
        headers.add((data := saved(y))[: 8 + int.from_bytes(data[:8], "little")])
    assert len(headers) == 1


def test_keys_planned_from_a_shape_serve_whole_numbers_that_need_fewer_levels():
    plan = fhe.plan(lambda x: (x >= 3).sum(), (8,), interval=(0, 7))
    ctx = fhe.Context(toy(plan), "cpu")
    secret = ctx.keygen(plan)
    assert secret.decrypt((fhe.array(ctx, np.arange(8), interval=(0, 7)) >= 3).sum()) == 5


def test_a_near_tie_is_reported(deep):
    ctx, secret = deep
    with pytest.warns(fhe.AccuracyWarning, match="too close"):
        secret.decrypt(fhe.array(ctx, [0.5003, 0.9], interval=(0, 1)) > 0.5)


@pytest.mark.parametrize(
    "values", [[1, 0, 0, 0, 1], [0, 1, 1, 0], [0, 0, 1, 1, 0, 1], [[0, 1], [1, 1]]]
)
def test_argmax_takes_the_first_of_a_tie(values):
    plan = fhe.plan(np.argmax, np.array(values, float), interval=(0, 1))
    assert abs(plan.result - np.argmax(values)) < 1e-3


def test_a_wrap_is_reported_at_once_and_on_decryption(device):
    ctx, secret = keyed(insecure(1), device)
    with pytest.warns(fhe.AccuracyWarning, match="may have wrapped"):
        y = fhe.array(ctx, [1000.0]) ** 2
    with pytest.warns(fhe.AccuracyWarning, match="may have wrapped"):
        secret.decrypt(y)
    assert y.error is None
    for twin in (pickle.loads(pickle.dumps(y)), load(saved(y))):
        assert twin._held.private is twin._held.port.error is None


def test_values_that_a_shape_did_not_plan_for_are_reported():
    plan = fhe.plan(np.var, INCOMES.shape)
    ctx, _ = keyed(plan.parameters, "cpu")
    with pytest.raises(ValueError, match="Plan with an interval"):
        plan.encrypt(ctx, INCOMES)
    with pytest.warns(fhe.AccuracyWarning, match="may have wrapped"):
        np.var(fhe.array(ctx, INCOMES))


def test_lost_digits_are_reported(ctx, secret):
    with pytest.warns(fhe.AccuracyWarning, match="lost its digits"):
        secret.decrypt(fhe.array(ctx, [1e-9], interval=(0, 1)))
    with pytest.warns(fhe.AccuracyWarning, match="'exp'.* loses its digits"):
        fhe.plan(np.exp, [-20.0, -19.0], interval=(-20, 20))


@pytest.mark.parametrize("function", [np.tanh, lambda x: x * x, lambda x: 1 / (x + 1.01), abs])
@pytest.mark.parametrize("value", [-1.02, -1.2, -3, -100])
def test_a_value_beyond_a_stated_interval_is_reported(deep, function, value):
    (ctx, secret), values = deep, np.array([0.5, value, 0.1])
    y = function(fhe.array(ctx, values).within(-1, 1))[::2].sum()
    y = load(saved(fhe.jit(lambda x: x + x)(y)), context=ctx)
    with pytest.raises((fhe.AccuracyWarning, fhe.FHEError), match=r"left the interval \[-1, 1\]"):
        secret.decrypt(y)


def test_a_server_can_turn_alarms_off(device):
    ctx = fhe.Context(insecure(6), device, alarms=False)
    secret = ctx.keygen()
    y = fhe.array(ctx, [0.5, 3]).within(-1, 1) ** 2
    assert len(y._ciphertexts) == 1
    assert secret.decrypt(y[0]) == pytest.approx(0.25)
    with pytest.warns(fhe.AccuracyWarning, match=r"outside \[0, 1\]"):
        secret.decrypt(y)


def test_many_alarms_are_added_up(ctx, secret):
    for last, rings in [(0.5, False), (1.5, True)]:
        y = sum(fhe.array(ctx, [0.5, v]).within(-1, 1) for v in [last] + [0.5] * 70)
        assert len(y._ciphertexts) <= 33
        if rings:
            with pytest.warns(fhe.AccuracyWarning, match="left the interval"):
                secret.decrypt(y)
        else:
            assert precision_bits(secret.decrypt(y), np.full(2, 35.5)) > 20


def test_numpy_and_pandas_take_lists_of_encrypted_arrays(ctx, secret, rng):
    a, b = rng.uniform(1, 2, (2, 3, 4))
    x, y = fhe.array(ctx, a), fhe.array(ctx, b)
    frame = pd.DataFrame(rng.uniform(1, 2, (5, 3)))
    for found, expected in [
        (np.mean([x, y], axis=0), (a + b) / 2),
        (np.mean([x, y]), np.mean([a, b])),
        (x + np.sum([x, y], axis=0), 2 * a + b),
        (frame @ x[:, 0], frame.values @ a[:, 0]),
        (frame @ x, frame.values @ a),
    ]:
        assert precision_bits(secret.decrypt(found), expected) > 22
    plan = fhe.plan(lambda x, y: np.mean([x, y], axis=0), a, b)
    assert precision_bits(plan.result, (a + b) / 2) > 22
    for refused in (np.max, np.prod, np.median):
        with pytest.raises(TypeError, match=r"np\.stack"):
            refused([x, y], axis=0)
