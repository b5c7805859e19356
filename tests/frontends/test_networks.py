"""Compiled networks, against PyTorch."""

from collections import OrderedDict

import numpy as np
import pytest
from support import insecure, precision_bits
from support.models import IMAGE, MODELS, F, Function, compiled, nn, normalised, residual, torch

import fhe_gpu as fhe


def check(net, batch, expected, device, bits):
    ctx, largest = fhe.Context(net.parameters, device), abs(expected).max()
    ctx._evaluator.backend.replays = True
    secret, simulated = ctx.keygen(net), net.simulate(batch)
    assert precision_bits(simulated / largest, expected / largest) > 8
    for items in (slice(None), slice(None, None, -1)):
        found = secret.decrypt(net(net.encrypt(ctx, batch.numpy()[items])))
        assert precision_bits(found / largest, simulated[items] / largest) > bits
        assert precision_bits(found / largest, expected[items] / largest) > 8
        assert abs(found - expected[items]).max() < 4 * net.error


@pytest.mark.parametrize("name", MODELS)
def test_each_layer(device, name):
    check(*compiled(*MODELS[name], parameters=insecure(30)), device, 17)


@pytest.mark.parametrize(("name", "pack"), [("unequal strides", 4), ("lstm", 64), ("linear", 2048)])
def test_packed_items_share_their_ciphertexts(device, name, pack):
    net, batch, expected = compiled(*MODELS[name], parameters=insecure(30), pack=pack)
    check(net, batch, expected, device, 17)
    ctx = fhe.Context(net.parameters, device)
    ctx.keygen(rotations=[])
    assert net.encrypt(ctx, batch).nbytes == net.encrypt(ctx, batch[:1]).nbytes


def test_spare_packed_places_stay_within_the_ranges():
    samples = 100 + torch.rand(8, 4)
    net = fhe.nn.compile(
        Function(lambda x: torch.tanh(4 * (x - 100))), samples, pack=4, parameters=insecure(9)
    )
    check(net, samples[:3], torch.tanh(4 * (samples[:3] - 100)).numpy(), "cpu", 17)


@pytest.mark.parametrize(("depth", "levels", "bootstraps"), [(14, 40, 2), (9, 43, 6)])
def test_a_residual_network_with_bootstrapping(device, depth, levels, bootstraps):
    net, batch, expected = compiled(residual, (3, 8, 8), parameters=insecure(depth, bootstrap=True))
    check(net, batch, expected, device, 13)
    *_, total, _ = net.summary().splitlines()
    assert total.split()[:2] == ["total", str(levels)]
    assert int(total.split()[3]) <= bootstraps


def narrowing():
    wide = nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.ReLU()
    narrow = nn.Conv2d(8, 2, 4, 4), nn.ReLU(), nn.Conv2d(2, 2, 1, bias=False), Function(torch.abs)
    return nn.Sequential(*wide, *narrow)


def test_inputs_start_above_the_depth_and_short_vectors_get_smaller_bootstraps(
    device, tmp_path, monkeypatch
):
    monkeypatch.setattr("fhe_gpu.compiler.search._A_KEY_BYTE", 0)
    params = insecure(13, bootstrap=True, scale_bits=35)
    net, batch, expected = compiled(narrowing, (1, 16, 16), parameters=params)
    net.save(tmp_path / "net")
    net = fhe.load(tmp_path / "net", allow_insecure=True)
    assert net.interface.level == 16
    assert {step.detail.kind.slots for step in net._compiled.schedule.bootstraps} == {2048, 512}
    ctx, largest = fhe.Context(params, device), abs(expected).max()
    found = ctx.keygen(net).decrypt(net(net.encrypt(ctx, batch[:1])))
    assert precision_bits(found / largest, expected[:1] / largest) > 8
    assert precision_bits(found / largest, net.simulate(batch[:1]) / largest) > 12


def test_the_scale_is_smaller_if_its_noise_is_far_below_the_error_of_the_relus():
    net, batch, expected = compiled(narrowing, (1, 32, 32))
    assert (net.parameters.scale_bits, net.parameters.security) == (35, 128)
    largest = abs(expected).max()
    assert precision_bits(net.simulate(batch) / largest, expected / largest) > 9


def test_parameters_are_secure_and_bootstrap_only_if_needed():
    shallow, deep = compiled(*MODELS["unequal strides"])[0], compiled(residual, (3, 8, 8))[0]
    assert shallow.parameters == fhe.Parameters(3)
    assert (deep.parameters.bootstrap, deep.parameters.security) == (True, 128)


def test_simulation_names_the_layer_that_an_input_outgrows():
    named, batch, _ = compiled(lambda: nn.Sequential(OrderedDict([("<b>", nn.Tanh())])), (4,))
    with pytest.warns(RuntimeWarning, match="input 1 reaches .* layer '<b>'"):
        named.simulate(batch * torch.tensor([[1], [100], [1]]))
    assert "&lt;b&gt;" in named.summary()._repr_html_()


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.LPPool3d(2, 2), r"'1' \(LPPool3d.*not supported.*Replace it"),
        (Function(lambda x: x.sort().values), r"'1' \(Function, operator sort"),
        (Function(lambda x: x.floor()), "'1' .* it jumps at"),
        (Function(lambda x: 1 / x), "'1' divides by values from -.* away from zero"),
        (Function(lambda x: x - x.mean(0)), "each item on its own"),
        (Function(lambda x: x.sum()), "batch on their first axis"),
        (Function(lambda x: x**0.5), "'1' gives values that are not finite"),
        (Function(lambda x: x.abs() ** x), "exponent"),
        (Function(lambda x: x if x.sum() > 0 else -x), "must not depend on its input"),
        (nn.Linear(3, 3), "fails on the samples"),
        (nn.Embedding(3, 3), r"'1' \(Embedding"),
    ],
)
def test_what_cannot_run_is_refused_by_name(layer, message):
    with pytest.raises(ValueError, match=message):
        fhe.nn.compile(nn.Sequential(nn.Identity(), layer).eval(), torch.randn(4, *IMAGE))


def test_bad_uses(ctx):
    net, batch, _ = compiled(*MODELS["linear"], pack=2, parameters=insecure(1))
    own = fhe.Context(net.parameters, "cpu")
    own.keygen(rotations=[])
    for call, error, message in [
        (lambda: fhe.nn.compile(nn.Sequential(nn.Dropout()), batch), ValueError, "eval"),
        (
            lambda: fhe.nn.compile(nn.ReLU(), batch, parameters=insecure(3)),
            fhe.DepthError,
            "15 levels",
        ),
        (
            lambda: fhe.nn.compile(nn.ReLU(), batch, parameters=fhe.Parameters(15, scale_bits=30)),
            fhe.ParameterError,
            "scale_bits=35",
        ),
        (lambda: fhe.nn.compile(abs, batch), TypeError, "Module"),
        (lambda: net.encrypt(ctx, batch), fhe.ParameterError, "net.parameters"),
        (lambda: net.encrypt(own, batch[0]), ValueError, "items, 20"),
        (lambda: net.encrypt(own, batch), ValueError, "2 items at a time"),
        (lambda: net(fhe.array(own, batch[:2])), ValueError, "net.encrypt"),
        (lambda: net(net.encrypt(own, batch[:2])), fhe.MissingKeyError, "add_keys"),
    ]:
        with pytest.raises(error, match=message):
            call()


class Both(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.unused = nn.Linear(5, 3), nn.Embedding(9, 2)

    def forward(self, x, gate):
        y = self.linear(x)
        return {"gated": y * gate.sigmoid(), "parts": (y, None, [gate.sum(1)])}


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("pack", [1, 4])
def test_several_inputs_and_outputs_keep_their_nests(device, by_name, pack):
    torch.manual_seed(0)
    model, x, gate = Both().eval(), torch.randn(20, 5), torch.randn(20, 3)
    samples = {"gate": gate, "x": x} if by_name else (x, gate)
    net = fhe.compile(model, samples, pack=pack, parameters=insecure(7))
    ctx = fhe.Context(net.parameters, device)
    secret, expected = ctx.keygen(net), model(x[:3], gate[:3])
    encrypted = net.encrypt(ctx, x=x[:3], gate=gate[:3])
    assert type(encrypted) is (dict if by_name else tuple)
    for result in (net(encrypted), net(**encrypted) if by_name else net(*encrypted)):
        found = secret.decrypt(result)
        assert found["parts"][1] is None
        assert precision_bits(found["gated"], expected["gated"].detach().numpy()) > 10
        assert precision_bits(found["parts"][0], expected["parts"][0].detach().numpy()) > 20
        assert precision_bits(found["parts"][2][0], gate[:3].sum(1).numpy()) > 20
    assert net.error["parts"][0] < 1e-5 < net.error["gated"] < 1e-3
    with pytest.raises(TypeError, match="takes the arguments"):
        net.encrypt(ctx, x[:3])
    with pytest.raises(ValueError, match=r"\(items, [35]\)"):
        net.encrypt(ctx, x=x[:3], gate=gate[:2])


def pruned(layer):
    from torch.nn.utils import prune

    return prune.l1_unstructured(layer, "weight", 0.5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "change",
    [
        pruned,
        nn.utils.weight_norm,
        nn.utils.parametrizations.weight_norm,
        nn.utils.spectral_norm,
        lambda layer: layer.bfloat16(),
        lambda layer: layer.double(),
    ],
)
def test_weights_in_other_forms(change):
    torch.manual_seed(0)
    model = nn.Sequential(change(nn.Linear(6, 4))).eval()
    samples = torch.randn(8, 6).to(model[0].bias.dtype)
    before = model(samples).detach()
    net = fhe.compile(model, samples, parameters=insecure(1))
    expected = F.linear(samples.double(), model[0].weight.double(), model[0].bias.double())
    check(net, samples.double(), expected.detach().numpy(), "cpu", 20)
    assert torch.equal(model(samples), before)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_is_refused():
    with pytest.raises(ValueError, match="the model is TorchScript"):
        fhe.compile(torch.jit.trace(nn.Tanh(), torch.ones(2)), torch.ones(3, 2))


def test_bad_weights_and_ranges_name_their_layer():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3), nn.Tanh()).eval()
    with pytest.raises(ValueError, match=r"layer '1' gets values up to .* no polynomial"):
        fhe.compile(model, 1000 * torch.randn(50, 3))
    model[2].weight.data[1, 1] = np.nan
    with pytest.raises(ValueError, match="layer '2' gives values that are not finite"):
        fhe.compile(model, torch.randn(5, 3))


def test_large_outputs_take_no_more_levels():
    net, batch, expected = compiled(*MODELS["large outputs"])
    assert net.parameters.depth == 1
    check(net, batch, expected, "cpu", 20)


@pytest.mark.parametrize(
    ("layer", "shape", "most"),
    [
        (nn.Conv2d(4, 4, 3, padding=1), (4, 14, 14), 36),
        (nn.Conv2d(4, 4, 3, padding=1), (4, 16, 16), 36),
        (nn.AvgPool1d(4), (1, 32000), 4),
    ],
)
def test_diagonals_are_in_proportion_to_the_work(layer, shape, most):
    net = fhe.compile(layer, torch.randn(2, *shape))
    (step,) = (step for step in net._compiled.circuit.steps if step.op == "linear")
    assert step.detail.diagonal_count <= most


def test_batch_norm_without_weights():
    make = lambda: nn.Sequential(normalised(nn.BatchNorm2d, 4), nn.BatchNorm2d(4, affine=False))  # noqa: E731
    check(*compiled(make, IMAGE, parameters=insecure(1)), "cpu", 20)


def test_a_networks_methods_take_their_released_keywords(tmp_path):
    net, batch, expected = compiled(*MODELS["linear"])
    ctx = fhe.Context(net.parameters, "cpu")
    secret = ctx.keygen(net)
    net.save(file=tmp_path / "net")
    twin = fhe.load(tmp_path / "net")
    assert isinstance(twin, fhe.nn.Network) and twin.summary() == net.summary()
    for owner in (net, twin.interface):
        found = secret.decrypt(twin(x=owner.encrypt(ctx=ctx, batch=batch)))
        assert precision_bits(found, expected) > 20
    assert precision_bits(net.simulate(batch=batch), expected) > 20
