"""Compiled networks, against PyTorch."""

import pickle
import subprocess
import sys
from collections import OrderedDict
from itertools import compress, product
from pathlib import Path

import numpy as np
import pytest
from support import insecure, precision_bits
from support.files import edited, load, saved

import fhe_gpu as fhe
from fhe_gpu.nn import schedule
from fhe_gpu.nn.program import Program, Step

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def normalised(kind, channels):
    layer = kind(channels)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        tensor.data.uniform_(0.5, 1.5)
    return layer


def residual():
    def forward(x, stem, first, second, head):
        x = F.relu(stem(x))
        shortcut = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 2, 2))
        x = F.relu(second(F.relu(first(x))) + shortcut)
        return head(F.avg_pool2d(x, x.size(3)).view(x.size(0), -1))

    second = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), normalised(nn.BatchNorm2d, 8))
    return Function(
        forward, nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 8, 3, 2, 1), second, nn.Linear(8, 5)
    )


IMAGE = (4, 7, 9)
MODELS = {
    "linear": (
        lambda: nn.Sequential(nn.Linear(20, 7), nn.Dropout(), nn.Linear(7, 3, bias=False)),
        (20,),
    ),
    "linear on rows": (lambda: nn.Linear(9, 2), IMAGE),
    "1 x k kernel": (lambda: nn.Conv2d(4, 3, (1, 4), padding=(0, 2)), IMAGE),
    "unequal strides": (
        lambda: nn.Sequential(
            nn.Conv2d(4, 6, 3, (1, 2)), Function(torch.square), nn.Conv2d(6, 2, 2, (3, 1))
        ),
        IMAGE,
    ),
    "dilation and groups": (
        lambda: nn.Conv2d(4, 6, 3, dilation=2, groups=2, padding="same"),
        IMAGE,
    ),
    "conv1d": (
        lambda: nn.Sequential(
            nn.Conv1d(3, 4, 5, 2, 1), normalised(nn.BatchNorm1d, 4), nn.Tanh(), nn.AvgPool1d(2)
        ),
        (3, 21),
    ),
    "average": (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), IMAGE),
    "adaptive": (
        lambda: Function(lambda x: F.adaptive_avg_pool2d(x, (3, 2)) - F.adaptive_avg_pool2d(x, 1)),
        IMAGE,
    ),
    "squeezed": (lambda: Function(lambda x: F.adaptive_avg_pool2d(x, 1).squeeze()), IMAGE),
    "max": (lambda: nn.MaxPool2d(2, padding=1), IMAGE),
    "max1d": (lambda: nn.MaxPool1d(2), (3, 10)),
    "slices and joins": (
        lambda: Function(
            lambda x: torch.cat([x[:, 1:, ::3].flatten(1), 2 - x.mean((2, 3)) / 3], 1)
        ),
        IMAGE,
    ),
    "relu": (lambda: nn.ReLU(inplace=True), IMAGE),
    "silu": (nn.SiLU, IMAGE),
    "gelu": (nn.GELU, (30,)),
    "gate": (lambda: Function(lambda x: x * torch.sigmoid(x.sum((2, 3), keepdim=True) / 9)), IMAGE),
    "rnn": (lambda: Function(lambda x, rnn: rnn(x)[0], nn.RNN(3, 5, batch_first=True)), (3, 3)),
    "lstm": (
        lambda: Function(lambda x, lstm: lstm(x)[1][0][-1], nn.LSTM(3, 5, batch_first=True)),
        (2, 3),
    ),
    "several ciphertexts": (
        lambda: nn.Sequential(nn.Conv2d(3, 5, 3, padding=1), Function(lambda x: x**2)),
        (3, 32, 30),
    ),
}


def compiled(make, shape, **options):
    torch.manual_seed(0)
    model, samples = make().eval(), torch.randn(16, *shape)
    with torch.no_grad():
        expected = model(samples[:3].clone()).numpy()
    return fhe.nn.compile(model, samples, **options), samples[:3], expected


def check(net, batch, expected, device, bits):
    ctx, largest = fhe.Context(net.parameters, device), abs(expected).max()
    ctx._evaluator.backend.replays = True
    secret, simulated = ctx.keygen(net), net.simulate(batch)
    assert precision_bits(simulated / largest, expected / largest) > 8
    for items in (slice(None), slice(None, None, -1)):
        found = secret.decrypt(net(net.encrypt(ctx, batch.numpy()[items])))
        assert precision_bits(found / largest, simulated[items] / largest) > bits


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


@pytest.mark.parametrize(("depth", "bootstraps"), [(14, 3), (9, 6)])
def test_a_residual_network_with_bootstrapping(device, depth, bootstraps):
    net, batch, expected = compiled(residual, (3, 8, 8), parameters=insecure(depth, bootstrap=True))
    check(net, batch, expected, device, 13)
    *_, total, _ = net.summary().splitlines()
    assert total.split()[:2] == ["total", "43"]
    assert int(total.split()[3]) <= bootstraps


@pytest.mark.parametrize("seed", range(8))
def test_bootstraps_go_where_an_exhaustive_search_puts_them(seed):
    rng, depth = np.random.default_rng(seed), 3
    steps = [Step("input", "", 1)]
    for i in range(1, 7):
        steps.append(Step("product", "", 1, (i - 1, int(rng.integers(i)))))
    program, weights = Program(steps, (1,), (1,)), rng.random(7)

    def seconds(bootstraps):
        try:
            tasks = schedule.scheduled(program, depth, bootstraps)[1:]
        except fhe.DepthError:
            return np.inf
        return sum(2 if task.is_bootstrap else weights[task.step] * task.level for task in tasks)

    places = sorted({(i, j) for i, step in enumerate(steps) for j in step.sources if j})
    least = min(
        seconds(tuple(compress(places, mask))) for mask in product([0, 1], repeat=len(places))
    )
    found = schedule.cheapest(program, depth, lambda i, level: weights[i] * level, lambda _: 2)
    assert found.seconds == pytest.approx(least) == seconds(found.bootstraps)


def test_a_stored_network_keeps_its_bootstraps(tmp_path, monkeypatch):
    net = compiled(residual, (3, 8, 8), parameters=insecure(9, bootstrap=True))[0]
    net.save(tmp_path / "net")
    monkeypatch.delattr("fhe_gpu.nn.costs.cheapest")
    for twin in (fhe.load(tmp_path / "net", allow_insecure=True), pickle.loads(pickle.dumps(net))):
        assert twin.summary() == net.summary()
        assert twin.rotation_steps == net.rotation_steps


def test_parameters_are_secure_and_bootstrap_only_if_needed():
    shallow, deep = compiled(*MODELS["unequal strides"])[0], compiled(residual, (3, 8, 8))[0]
    assert shallow.parameters == fhe.Parameters(3)
    assert (deep.parameters.bootstrap, deep.parameters.security) == (True, 128)


def test_simulation_names_the_layer_that_an_input_outgrows():
    named, batch, _ = compiled(lambda: nn.Sequential(OrderedDict([("<b>", nn.Tanh())])), (4,))
    with pytest.warns(RuntimeWarning, match="input 1 reaches .* layer '<b>'"):
        named.simulate(batch * torch.tensor([[1], [100], [1]]))
    assert "&lt;b&gt;" in named.summary()._repr_html_()


def test_a_client_needs_neither_weights_nor_pytorch(tmp_path):
    net, batch, expected = compiled(*MODELS["unequal strides"])
    net.interface.save(tmp_path / "interface")
    np.save(tmp_path / "batch.npy", batch.numpy())
    client = """
import sys
sys.modules["torch"] = sys.modules["scipy"] = None
import numpy as np, fhe_gpu as fhe
interface = fhe.load("interface")
ctx = fhe.Context(interface.parameters, "cpu")
secret = ctx.keygen(interface)
secret.save("secret"), ctx.save("context")
interface.encrypt(secret, np.load("batch.npy")).save("question")
"""
    subprocess.check_call([sys.executable, "-c", client], cwd=tmp_path)
    assert (tmp_path / "interface").stat().st_size < 2000
    question = fhe.load(tmp_path / "question", context=fhe.load(tmp_path / "context"))
    for copy in (load(saved(net)), pickle.loads(pickle.dumps(net))):
        assert saved(copy) == saved(net)
        assert precision_bits(fhe.load(tmp_path / "secret").decrypt(copy(question)), expected) > 17


@pytest.mark.parametrize(
    "bootstraps", [[], [[2, 1]], [[4, 1]], [[99, 1]], [[1, 0]], [[2]], 5, None]
)
def test_altered_bootstraps_are_refused(bootstraps):
    data = (Path(__file__).with_name("stored") / "1/bootstrap-network.fhe").read_bytes()
    with pytest.raises(fhe.FormatError):
        load(edited(data, lambda _, described, __: described.update(bootstraps=bootstraps)))


def test_altered_networks_are_refused():
    net = compiled(*MODELS["conv1d"])[0]
    for field, value in [(0, "shell"), (2, 10**9), (3, [5]), (4, [0]), (5, 1)]:
        with pytest.raises(fhe.FormatError):
            load(
                edited(
                    saved(net), lambda _, d, __, f=field, v=value: d["steps"][1].__setitem__(f, v)
                )
            )
    for data in (saved(net), saved(net.interface)):
        for change in (
            lambda _, d, __: d.update(pack=3),
            lambda _, d, __: d.update(input_shape=[0]),
        ):
            with pytest.raises(fhe.FormatError):
                load(edited(data, change))
    with pytest.raises(fhe.FormatError, match="malformed"):
        load(edited(saved(net), lambda *parts: parts[2].__setitem__(0, 9)))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Softmax(1), r"'1' \(Softmax"),
        (nn.ConvTranspose2d(4, 4, 2), r"'1' \(ConvTranspose2d.*transposed"),
        (nn.MaxPool2d(2, ceil_mode=True), "rounds its size up"),
        (Function(lambda x: x / (1 + x * x)), "divisor"),
        (Function(lambda x: x - x.mean(0)), "each item on its own"),
        (Function(lambda x: (x, x)), "one tensor"),
        (Function(lambda x: x if x.sum() > 0 else -x), "must not depend on its input"),
        (nn.Linear(3, 3), "fails on the samples"),
        (nn.Embedding(3, 3), r"'1' \(Embedding"),
        (Function(lambda x: x * 1e6), "Scale them down"),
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
