"""Programs in files, of today's format and of the earlier one."""

import io
import json
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support import insecure, precision_bits
from support.files import edited, load, saved
from support.models import MODELS, compiled, nn, residual, torch

import fhe_gpu as fhe
from fhe_gpu.ckks.stored import saving
from fhe_gpu.files import Tensor

STORED = Path(__file__).parents[1] / "stored"
ROWS = np.cos(np.arange(8 * 48.0)).reshape(8, 2, 4, 6)


def small_model():
    """The one in the samples called packed-network."""
    model = nn.Sequential(nn.Conv2d(2, 3, 2, 2), nn.Tanh(), nn.Flatten(), nn.Linear(18, 2))
    for i, weight in enumerate(model.parameters(), 1):
        weight.data = torch.sin(torch.arange(weight.numel()) * float(i)).reshape(weight.shape) / 4
    return model.eval()


class Attending(nn.Module):
    """The one in the sample called text-network, which was compiled for ``TEXTS``."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding.from_pretrained(torch.sin(torch.arange(20.0)).reshape(5, 4))

    def forward(self, ids):
        x, mask = self.table(ids), (ids != 0)[:, None]
        return nn.functional.scaled_dot_product_attention(x, x, x, mask)


TEXTS = np.array([[1, 2, 3], [4, 0, 0], [2, 2, 0], [3, 1, 4]])


def small_function(x, y):
    """The one in the sample called plan."""
    z = (x @ np.arange(6.0).reshape(3, 2) / 8 - y).within(-4, 4)
    return {"mean": (z * z * 1j).mean(0), "rest": (np.concatenate([x, y], 1)[::-1], 7)}


def test_a_stored_network_prepares_its_token_ids(device):
    net = fhe.load(STORED / "2" / "text-network.fhe", allow_insecure=True)
    ctx, expected = fhe.Context(net.parameters, device), Attending()(torch.tensor(TEXTS[1:3]))
    found = ctx.keygen(net).decrypt(net(net.encrypt(ctx, TEXTS[1:3])))
    assert abs(found - expected.numpy()).max() < 2**-8


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_stored_network_runs_with_the_keys_of_its_stored_interface(device, version):
    net, interface = (
        fhe.load(STORED / version / f"packed-{name}.fhe", allow_insecure=True)
        for name in ("network", "interface")
    )
    assert (interface.input_shape, interface.output_shape, interface.pack) == ((2, 4, 6), (2,), 2)
    ctx = fhe.Context(interface.parameters, device)
    secret, expected = ctx.keygen(interface), small_model()(torch.tensor(ROWS[:2]).float())
    for twin in (net, load(saved(net))):
        assert (twin.rotation_steps, twin.interface.level) == (
            interface.rotation_steps,
            interface.level,
        )
        found = secret.decrypt(twin(interface.encrypt(ctx, ROWS[:2])))
        assert precision_bits(found, expected.detach().numpy()) > 10


def test_a_stored_plan(device, rng):
    plan = fhe.load(STORED / "2/plan.fhe")
    ctx, x, y = fhe.Context(plan.parameters, device), *np.hsplit(rng.uniform(-1, 1, (5, 5)), [3])
    found = ctx.keygen(plan).decrypt(plan(plan.encrypt(ctx, x, y)))
    z = x @ np.arange(6.0).reshape(3, 2) / 8 - y
    assert precision_bits(found["mean"], 1j * (z * z).mean(0)) > 20
    assert precision_bits(found["rest"][0], np.c_[x, y][::-1]) > 20
    assert found["rest"][1] == 7
    with pytest.raises(ValueError, match="beyond the interval"):
        plan.encrypt(ctx, x, y + 2)


def test_a_file_is_about_the_size_of_the_weights():
    model = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.SiLU(), nn.Conv2d(32, 32, 3)).eval()
    weights = 4 * sum(x.numel() for x in model.parameters())
    assert len(saved(fhe.compile(model, torch.randn(2, 32, 28, 28)))) < 1.3 * weights


def test_a_stored_network_keeps_its_bootstraps(tmp_path, monkeypatch):
    net = compiled(residual, (3, 8, 8), parameters=insecure(9, bootstrap=True))[0]
    net.save(tmp_path / "net")
    monkeypatch.delattr("fhe_gpu.compiler.compiled.cheapest")
    for twin in (fhe.load(tmp_path / "net", allow_insecure=True), pickle.loads(pickle.dumps(net))):
        assert twin.summary() == net.summary()
        assert twin.rotation_steps == net.rotation_steps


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
    data = (STORED / "1/bootstrap-network.fhe").read_bytes()
    with pytest.raises(fhe.FormatError):
        load(edited(data, lambda _, described, __: described.update(bootstraps=bootstraps)))


def fields_of(x, path=()):
    if isinstance(x, dict | list):
        for key in x if isinstance(x, dict) else range(len(x)):
            yield (*path, key)
            yield from fields_of(x[key], (*path, key))


@pytest.mark.parametrize(
    "name", ["2/packed-network", "2/packed-interface", "2/text-network", "2/plan", "1/network"]
)
def test_an_altered_description_loads_or_is_refused(name, rng):
    data, refused = (STORED / f"{name}.fhe").read_bytes(), 0
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    described = json.loads(header["__metadata__"]["description"])
    paths = [path for path in fields_of(described) if path[0] != "parameters"]
    for i in rng.integers(len(paths), size=250):
        value = [-1, 0, 3, 10**12, 0.5, None, "shell", [], [[]], {}][rng.integers(10)]

        def change(_, entry, __, path=paths[i], value=value):
            for key in path[:-1]:
                entry = entry[key]
            entry[path[-1]] = value

        try:
            load(edited(data, change))
        except fhe.FormatError:
            refused += 1
    assert refused > 125


def test_an_altered_matrix_is_refused():
    data = (STORED / "1/network.fhe").read_bytes()
    with pytest.raises(fhe.FormatError, match="malformed"):
        load(edited(data, lambda *parts: parts[2].__setitem__(0, 9)))
    data = (STORED / "2/packed-network.fhe").read_bytes()
    with pytest.raises(fhe.FormatError, match="malformed"):
        load(edited(data, lambda *parts: parts[2].__setitem__(0, 99)))


def test_a_small_file_of_a_network_with_huge_diagonals_is_refused():
    n, file = 2**15, io.BytesIO()
    steps = [["input", "", n, [], [], 0], ["linear", "", n, [0], [n], n]]
    details = {"input_shape": [n], "output_shape": [n], "pack": 1, "steps": steps}
    parts = {
        "1.0.starts": ("U32", np.arange(n + 1, dtype=np.uint32)),
        "1.0.columns": ("U32", np.zeros(n, np.uint32)),
        "1.0.weights": ("F32", np.ones(n, np.float32)),
        "1.numbers": ("F64", np.zeros(n)),
    }
    tensors = [Tensor(name, dtype, x.shape) for name, (dtype, x) in parts.items()]
    with saving(file, "network", insecure(1, 16), None, tensors, details) as writer:
        for _, x in parts.values():
            writer.write(x)
    tracemalloc.start()
    try:
        with pytest.raises(fhe.FormatError, match=r"1,073,741,824 values.*limit is 537,395,200"):
            load(file.getvalue())
        assert tracemalloc.get_traced_memory()[1] < 32 * len(file.getvalue())
    finally:
        tracemalloc.stop()


def test_a_stored_array_with_its_scale_and_alarm(device):
    secret = fhe.load(STORED / "1/secret.fhe", allow_insecure=True, device=device)
    x = fhe.load(STORED / "2/array.fhe", allow_insecure=True, device=device)
    assert (x.interval[1].tolist(), len(x._ciphertexts)) == ([100, 1.7e9 + 50], 2)
    assert np.all(abs(secret.decrypt(x) - [[30.5, 1.7e9 + 7], [64, 1.7e9 + 21]]) < x.error)
    assert x.error.max() < 0.01
