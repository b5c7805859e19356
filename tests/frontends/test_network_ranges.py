"""A network's result is within its tolerance, or its owner is told."""

import warnings

import numpy as np
import pytest
from support import insecure
from support.models import Function, nn, torch

import fhe_gpu as fhe


def run(net, batch, device):
    ctx = fhe.Context(net.parameters, device)
    secret = ctx.keygen(net)
    return secret.decrypt(net(net.encrypt(ctx, batch)))


@pytest.mark.parametrize(("activation", "depth"), [(nn.Tanh, 14), (nn.ReLU, 29)])
def test_inputs_of_1_to_100_times_the_calibrated_size(device, activation, depth):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(6, 8), activation(), nn.Linear(8, 8), activation(), nn.Linear(8, 3)
    )
    samples = torch.randn(200, 6)
    net = fhe.compile(model.eval(), samples, parameters=insecure(depth))
    ctx = fhe.Context(net.parameters, device)
    secret, told = ctx.keygen(net), []
    for gain in (1, 1.5, 2, 2.5, 3, 4, 6, 10, 30, 100):
        batch = samples[:1] * gain
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore", fhe.AccuracyWarning
            )  # the alarms must tell by themselves
            y = net(net.encrypt(ctx, batch))
        try:
            assert abs(secret.decrypt(y) - model(batch).detach().numpy()).max() < 0.01
        except (fhe.AccuracyWarning, fhe.FHEError) as report:
            assert "calibrated range of the layer" in str(report)
            told.append(gain)
    assert 1 not in told and 100 in told
    with pytest.warns(fhe.AccuracyWarning, match="beyond its calibrated range"):
        net.encrypt(ctx, samples[:1] * 100)


def test_six_squarings(device):
    samples = torch.linspace(0.5, 0.953, 32).reshape(8, 4)
    net = fhe.compile(Function(lambda x: (((((x * x) ** 2) ** 2) ** 2) ** 2) ** 2), samples)
    assert abs(run(net, samples[-2:], device) - samples[-2:].double().numpy() ** 64).max() < 1e-5


def test_a_dead_channel_costs_the_others_no_precision(device):
    torch.manual_seed(0)
    model, samples = (
        nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)).eval(),
        torch.randn(64, 6),
    )
    model[0].bias.data[2] = -300
    net, expected = (
        fhe.compile(model, samples, parameters=insecure(15)),
        model(samples[:4]).detach(),
    )
    assert abs(run(net, samples[:4], device) - expected.numpy()).max() < 2**-7 * abs(expected).max()


def test_compile_says_when_its_own_samples_come_out_wrong():
    model = Function(lambda x: (x - 1).relu() + x.relu() / 1000)
    with pytest.warns(fhe.AccuracyWarning, match="on its own samples"):
        fhe.compile(model, torch.rand(16, 4), bits=4, parameters=insecure(20))


def test_chances_for_scores_of_1_to_100_times_the_size(device):
    ctx, model = fhe.Context(insecure(9), device), fhe.workloads.LogisticRegression()
    model.coef_, model.intercept_ = np.array([[3.0, -2.0]]), np.array([0.5])
    secret, told = ctx.keygen(), []
    for gain in (1, 2, 3, 3.2, 3.5, 4, 6, 10, 100):
        rows = np.array([[1, -1], [0.1, 0.2]]) * gain
        try:
            found = secret.decrypt(model.predict_proba(fhe.array(ctx, rows)))
            assert abs(found - model.predict_proba(rows)).max() < 2**-9
        except (fhe.AccuracyWarning, fhe.FHEError) as report:
            assert "left the interval [-16, 16]" in str(report)
            told.append(gain)
    assert told[0] > 3 and told[-1] == 100
