"""A plan's parameters and keys are enough, and no more than enough."""

from unittest import mock

import numpy as np
import pytest
from support import precision_bits

import fhe_gpu as fhe
from fhe_gpu.rlwe import PublicKeys

WEIGHTS = np.random.default_rng(1).uniform(-1, 1, (30, 3))


def model(x, bias):
    return fhe.functions.sigmoid(x @ WEIGHTS + bias, (-8, 8), bits=6).mean(axis=0)


def run(plan, function, device, *values, **options):
    """With the keys that were used, by step and at their highest level.

    Only a bootstrap composes steps, when it derives its aggregated keys.
    """
    ctx, used, route = fhe.Context(plan.parameters, device, progress=False), {}, PublicKeys.route
    secret = ctx.keygen(plan)

    def spy(keys, steps, slots, level):
        found = route(keys, steps, slots, level)
        assert len(found) <= 1 or (plan.bootstraps and level > plan.parameters.depth)
        for step in (step for step, key in keys.rotations.items() if any(key is x for x in found)):
            used[step] = max(level, used.get(step, 0))
        return found

    with mock.patch.object(PublicKeys, "route", spy):
        result = function(*(fhe.array(ctx, x, **options) for x in values))
    assert plan.key_bytes == sum(key.words.nbytes for key in ctx._evaluator.keys.named.values())
    return result, secret.decrypt(result), used


def test_time_and_memory_follow_the_work():
    one, four = (fhe.plan(lambda x: x * x, (count << 20,)) for count in (1, 4))
    assert four.seconds == pytest.approx(4 * one.seconds, rel=0.05, abs=4e-4)
    argument = 16 * one.parameters.limbs(1) << 20
    assert one.key_bytes == four.key_bytes
    assert 2 * argument < one.peak_bytes - one.key_bytes < 40 * argument
    assert four.peak_bytes - four.key_bytes == 4 * (one.peak_bytes - one.key_bytes)


def test_a_function_under_jit_needs_the_same():
    plain, jitted = (fhe.plan(function, (64, 30), 3) for function in (model, fhe.jit(model)))
    assert (jitted.parameters, jitted.rotation_steps) == (plain.parameters, plain.rotation_steps)
    assert jitted.seconds == plain.seconds > 0


def test_a_levelled_plan(device, rng):
    values = rng.uniform(-1, 1, (64, 30)), rng.uniform(-1, 1, 3)
    plan, sampled = fhe.plan(model, (64, 30), 3), fhe.plan(model, *values)
    assert plan.parameters == sampled.parameters == fhe.Parameters(plan.depth)
    assert (plan.result, plan.bootstraps, sampled.problems) == (None, 0, [])
    encrypted, result, used = run(plan, model, device, *values)
    assert encrypted.level == 0
    assert used.keys() == plan.rotation_steps.keys()
    assert all(0 <= plan.rotation_steps[step] - level <= 1 for step, level in used.items())
    assert precision_bits(result, sampled.result) > 22
    assert (
        precision_bits(result, (1 / (1 + np.exp(-values[0] @ WEIGHTS - values[1]))).mean(axis=0))
        > 6
    )


def test_a_long_sum_gets_a_level_that_holds_it():
    plans = [
        fhe.plan(np.sum, (1000,)),
        fhe.plan(np.sum, (10**6,)),
        fhe.plan(np.sum, (1000,), interval=(0, 1000)),
    ]
    assert [(plan.depth, plan.parameters.depth) for plan in plans] == [(0, 0), (0, 1), (0, 0)]


def deep(x):
    for _ in range(45):
        x = (1 - x * x).within(0, 1)
    return x


def test_a_deep_function_bootstraps_unless_told_not_to():
    plan = fhe.plan(deep, (8,))
    assert (plan.depth, plan.bootstraps, plan.parameters) == (
        45,
        3,
        fhe.Parameters(13, bootstrap=True),
    )
    assert fhe.plan(deep, (8,), bootstrap=False).parameters == fhe.Parameters(45)
    with pytest.raises(fhe.ParameterError, match="depth 90"):
        fhe.plan(lambda x: deep(deep(x)), (8,), bootstrap=False)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:the result is zero")  # eagerly, a loop has its worst case
def test_a_plan_that_bootstraps(rng):
    values = rng.uniform(0, 0.5, 8)
    plan = fhe.plan(deep, values)
    _, result, used = run(plan, deep, "cuda", values)
    assert used.keys() == plan.rotation_steps.keys()
    assert precision_bits(result, plan.result) > 18


def test_samples_show_what_leaves_an_interval():
    def function(x):
        return {"y": [np.exp(x.within(0, 4))], "z": x**3}

    assert fhe.plan(function, [1, 2]).problems == []
    assert precision_bits(fhe.plan(function, [1, 2]).result["y"][0], np.exp([1, 2])) > 10
    with pytest.warns(fhe.AccuracyWarning, match="the plan has problems"):
        assert (
            "exp expects values in [0, 4], but gets [1, 5]" in fhe.plan(function, [1, 5]).problems
        )
    assert fhe.plan(lambda x: x**3, [100.0]).result == pytest.approx(1e6)


def test_a_loop_that_damps_its_errors_is_no_problem():
    def damped(x):
        for _ in range(30):
            x = (0.75 - x * x / 2 - x / 4).within(-1, 1)
        return x

    plan = fhe.plan(damped, (8,), interval=(0, 1), scale_bits=40)
    assert (plan.problems, plan.error < 2**-12) == ([], True)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [((), TypeError), (((2,), [1.0]), TypeError), (((0, 2),), ValueError), (((1.5,),), TypeError)],
)
def test_bad_shapes(arguments, error):
    with pytest.raises(error):
        fhe.plan(lambda *x: x, *arguments)
