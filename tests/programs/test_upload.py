"""Programs under a limit on the file of their keys."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from support import insecure, precision_bits
from support.files import load, saved

import fhe_gpu as fhe
from fhe_gpu.programs.queries import answer
from fhe_gpu.programs.upload import within_upload

WEIGHTS = np.random.default_rng(2).uniform(-1, 1, (2, 32, 32)) / 6
VALUES = np.random.default_rng(3).uniform(-1, 1, 32)


def function(x):
    y = (x @ WEIGHTS[0]) ** 2 @ WEIGHTS[1]
    return y - y.mean()


def planned(limit=None):
    return fhe.plan(function, VALUES.shape, interval=(-1, 1), upload_bytes=limit)


def least_of(refused):
    with pytest.raises(fhe.ParameterError, match="do not fit") as caught:
        refused()
    return int(re.search(r"upload_bytes=(\d+)", str(caught.value))[1])


def served(program, values, device):
    """Through the files that a client and a server exchange. The result, and the keys' size."""
    interface, program = load(saved(program.interface)), load(saved(program))
    client = fhe.Context(interface.parameters, "cpu")
    secret, keys = client.keygen(interface), saved(client)
    query = load(saved(interface.encrypt(secret, values)), context=load(keys, device=device))
    result = answer(program, query, None)
    assert result.level == 0
    return secret.decrypt(result), len(keys)


@pytest.fixture(scope="module")
def free():
    return planned()


def test_keys_that_fit_stay_as_they_are(free):
    plan = planned(float(free.upload_bytes))
    assert (plan.parameters, plan.rotation_steps) == (free.parameters, free.rotation_steps)
    assert (plan.seconds, plan.error) == (free.seconds, free.error)


def test_a_refusal_gives_the_least_that_would_do(free):
    least = least_of(lambda: planned(1000))
    assert least_of(lambda: within_upload(free, least - 1)) == least < free.upload_bytes / 4
    assert planned(least).upload_bytes == least


def test_each_limit_is_met_with_right_results_and_an_honest_error(free, device):
    least, plans = least_of(lambda: within_upload(free, 0)), []
    for limit in np.geomspace(least, free.upload_bytes / 2, 3).round().astype(int):
        plans.append(plan := within_upload(free, limit))
        result, size = served(plan, VALUES, device)
        assert size == plan.upload_bytes <= limit
        assert plan.parameters.security == 128
        assert abs(result - function(VALUES)).max() < plan.error < 2**-12
    assert plans[0].seconds > plans[-1].seconds < 1.6 * free.seconds
    assert plans[0].error > plans[-1].error > free.error
    assert plans[-1].key_bytes > 2 * plans[-1].upload_bytes  # some are derived
    assert pickle.loads(pickle.dumps(plans[-1])).upload_bytes == plans[-1].upload_bytes
    assert free.upload_bytes == planned().upload_bytes


def test_a_network_bootstraps_with_derived_keys(device):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3)]
    model, samples = torch.nn.Sequential(*layers).eval(), torch.rand(16, 8)
    params = insecure(6, bootstrap=True, dnum=4)
    free = fhe.compile(model, samples, parameters=params)
    limit = free.upload_bytes * 3 // 4
    net = fhe.compile(model, samples, parameters=params, upload_bytes=limit)
    assert net.parameters == params
    assert net.rotation_steps.plan.level == len(params.levels) - 1
    result, size = served(net, samples[:1], device)
    assert size <= limit
    assert abs(result - model(samples[:1]).detach().numpy()).max() < net.error < 0.05


def test_stored_master_keys_and_a_stored_plan_that_asks_for_some(device):
    folder, values = Path(__file__).parents[1] / "stored/2", np.arange(16) / 16
    ctx = fhe.load(folder / "derived-context.fhe", device=device, allow_insecure=True)
    secret = fhe.load(folder / "derived-secret.fhe", context=ctx)
    assert precision_bits(secret.decrypt(ctx.encrypt(values).rotate(3)), np.roll(values, -3)) > 15
    plan = fhe.load(folder / "derived-plan.fhe")
    assert plan.rotation_steps.plan.derived
    assert precision_bits(served(plan, values, device)[0], values @ np.tri(16)) > 11


@pytest.mark.parametrize(("limit", "error"), [(-1, ValueError), (0.5, TypeError), ("1", TypeError)])
def test_a_limit_is_a_number_of_bytes(limit, error):
    with pytest.raises(error, match="upload_bytes"):
        fhe.plan(abs, (1,), upload_bytes=limit)
