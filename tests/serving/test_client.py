"""Clients, against servers in a thread of this process."""

import gc
import os
import secrets
import socket
import stat
import subprocess
import sys
import weakref
from collections import UserDict
from contextlib import contextmanager
from unittest import mock

import httpx
import numpy as np
import pytest
from support import insecure, precision_bits
from support.files import saved
from support.servers import status_on

import fhe_gpu as fhe
from fhe_gpu.cli import main
from fhe_gpu.rlwe import KeySet
from fhe_gpu.serving import Client, Server, ServerError
from fhe_gpu.serving.connection import Connection
from fhe_gpu.serving.engine import Engine

X, SHIFT = np.linspace(0, 1, 6), np.zeros(3)


@pytest.fixture
def serve(device, tmp_path):
    def serve(program, **options):
        return Server(
            program, **{"port": 0, "device": device, "store": tmp_path / "store"} | options
        )

    return serve


@contextmanager
def no_collection():
    """So that only what has no cycles is freed."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def status(server):
    return httpx.get(f"{server.url}/v1/status", trust_env=False).json()


@pytest.fixture(scope="module")
def model():
    torch = pytest.importorskip("torch")

    class Two(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(4, 2)

        def forward(self, values, mask):
            logits = self.linear(values * mask)
            return {"logits": logits, "squares": logits * logits}

    torch.manual_seed(0)
    samples = {"values": torch.rand(11, 4), "mask": torch.rand(11, 4)}
    return Two().eval(), samples


@pytest.mark.parametrize("pack", [1, 4])
def test_a_batch_of_any_size_with_named_arguments_and_results(serve, model, pack):
    module, samples = model
    net = fhe.compile(module, samples, pack=pack, parameters=insecure(5))
    values, mask = (x.numpy() for x in samples.values())
    with serve(net, batch=4) as server:
        with pytest.raises(fhe.ParameterError, match=r"not rated for 128-bit.*security=None"):
            Client(server.url)
        with Client(server.url, security=None) as client:
            for found in [
                client.predict(**samples),
                client.predict((values.tolist(), mask)),
                client.predict({name: x[:3] for name, x in samples.items()}),
            ]:
                for name, expected in module(**samples).items():
                    rows = 11 if len(found[name]) > 3 else 3
                    assert precision_bits(found[name], expected.detach().numpy()[:rows]) > 17
            with pytest.raises(ValueError, match="must have the shape"):
                client.predict(values, mask[:9])

            # A failed decryption holds no query back.
            with (
                mock.patch.object(fhe.SecretKey, "decrypt", side_effect=fhe.FHEError("overflow")),
                mock.patch.object(Connection, "predict", wraps=client._connection.predict) as sent,
                pytest.raises(fhe.FHEError, match="overflow"),
            ):
                client.predict(samples)
            assert sent.call_count == 3


def test_token_ids_are_looked_up_by_the_client(serve):
    torch = pytest.importorskip("torch")

    class Bag(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = torch.nn.Embedding(50, 4), torch.nn.Linear(4, 2)

        def forward(self, input_ids, attention_mask):
            return self.head((self.words(input_ids) * attention_mask.unsqueeze(-1)).sum(1))

    torch.manual_seed(0)
    model = Bag().eval()
    tokens = {
        "input_ids": torch.randint(50, (5, 3)),
        "attention_mask": torch.ones(5, 3).tril().long(),
    }
    net = fhe.compile(model, tokens, parameters=insecure(4))
    with serve(net, batch=2) as server, Client(server.url, security=None) as client:
        found = client.predict(UserDict(tokens))  # as a tokenizer gives them
        assert precision_bits(found, model(**tokens).detach().numpy()) > 17


def test_a_frame_goes_in_and_pandas_statistics_come_out(serve, rng):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"a": rng.uniform(0, 9, 50), "b": rng.uniform(-1, 1, 50)})

    def function(rows):
        return rows.sum(), rows["a"] * 2

    plan = fhe.plan(function, frame, intervals={"a": (0, 9), "b": (-1, 1)}, complete=True)
    with serve(plan) as server, Client(server.url) as client:
        for found, expected in zip(client.predict(frame), function(frame), strict=True):
            pd.testing.assert_series_equal(found, expected, atol=1e-4)


def test_weights_are_encoded_once_and_evicted_keys_are_freed(serve, plan, function):
    loaded, load = [], Engine.load

    def noting(self, path):
        ctx = load(self, path)
        loaded.append(weakref.ref(ctx._evaluator.key_set))
        return ctx

    target = "fhe_gpu.runtime.weights.encode_diagonals"
    with (
        mock.patch.object(Engine, "load", noting),
        mock.patch(target, wraps=fhe.circuits.bsgs.encode_diagonals) as encode,
        serve(plan, key_memory=plan.key_bytes) as server,
        Client(server.url) as first,
        Client(server.url) as second,
    ):
        counts = []
        with no_collection():
            for client in (first, second, second, first):
                scores = client.predict(X, SHIFT)["scores"]
                assert precision_bits(scores, function(X, SHIFT)["scores"]) > 20
                counts.append(encode.call_count)
            assert [key_set() is not None for key_set in loaded] == [False] * 4 + [True]
        assert counts[0] > 0
        assert len(set(counts)) == 1


def test_keys_that_fail_to_load_are_freed_at_once(serve, plan):
    ctx, loading, restore = fhe.Context(plan.parameters, "cpu"), [], KeySet.restore
    ctx.keygen(plan)

    def noting(self, *arguments):
        loading.append(weakref.ref(self))
        restore(self, *arguments)

    with serve(plan) as server, mock.patch.object(KeySet, "restore", noting), no_collection():
        response = httpx.put(
            f"{server.url}/v1/keys",
            content=saved(ctx)[:-32] + bytes(32),
            headers={"X-Ticket": secrets.token_hex(32)},
            trust_env=False,
        )
        assert "checksum" in response.json()["detail"]
        assert [key_set() for key_set in loading] == [None]


def test_a_folder_keeps_the_secret_and_the_interface(serve, plan, tmp_path):
    folder = tmp_path / "home" / "keys"
    with serve(plan) as server:
        Client(server.url, folder=folder).close()
        (secret,) = folder.glob("*/secret.fhe")
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
        before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
        with (
            mock.patch.object(fhe.Context, "keygen", None),
            Client(server.url, folder=folder) as client,
        ):
            assert abs(client.predict(X, SHIFT)["parts"][0] - 3) < 1e-6
            client.delete_keys()
            client.delete_keys()
            assert status(server)["key_sets"] == 0
            assert abs(client.predict(X, SHIFT)["parts"][0] - 3) < 1e-6
        assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
        assert status(server)["key_sets"] == 1
        with pytest.raises(ValueError, match="closed"):
            client.predict(X, SHIFT)

    # Another program gets another secret, and the first stays.
    with serve(fhe.plan(np.sum, (4,), interval=(0, 1))) as server:
        assert np.isclose(Client(server.url, folder=folder).predict([0, 1, 1, 0.5]), 2.5)
    assert len(list(folder.glob("*/secret.fhe"))) == 2


def test_a_client_that_is_dropped_leaves_nothing(serve, plan):
    with serve(plan) as server:
        client = Client(server.url)
        folder = client._wallet.keys_file.parent
        assert [path.name for path in folder.iterdir()] == ["keys.fhe"]
        assert status(server)["key_sets"] == 1
        del client
        assert status(server)["key_sets"] == 0
        assert not folder.exists()


def test_what_a_server_proposes_is_checked_before_any_key_is_made(serve, plan):
    with serve(plan) as server, mock.patch.object(fhe.Context, "keygen", None):
        with pytest.raises(fhe.ParameterError, match="192-bit"):
            Client(server.url, security=192)
        with pytest.raises(fhe.ParameterError, match=f"{plan.upload_bytes:,} bytes"):
            Client(server.url, upload_bytes=plan.upload_bytes - 1)
        with pytest.raises(ServerError, match="404"):
            Client(server.url + "/elsewhere")

    # Parameters that only claim their security are rated by their primes.
    weak = fhe.plan(np.square, (4,), interval=(0, 1))
    claiming = insecure(4)
    vars(claiming)["security"] = 128
    vars(weak.interface)["parameters"] = claiming
    with serve(weak) as server, pytest.raises(fhe.ParameterError, match="not rated"):
        Client(server.url)


def test_an_answer_of_other_shapes_is_not_decrypted(serve, plan):
    with (
        serve(plan) as server,
        Client(server.url) as client,
        mock.patch("fhe_gpu.serving.engine.answer", lambda program, query, items: query[0]),
        mock.patch.object(fhe.SecretKey, "decrypt", None),
        pytest.raises(fhe.FormatError, match="shapes"),
    ):
        client.predict(X, SHIFT)


def test_idle_keys_give_way_and_a_stalled_request_loses_its_place(serve, plan):
    with serve(plan, key_sets=1, timeout=0.5) as server:
        address = "127.0.0.1", httpx.URL(server.url).port
        with socket.create_connection(address, timeout=60) as connection:
            head = f"PUT /v1/keys HTTP/1.1\r\nHost: localhost\r\nX-Ticket: {secrets.token_hex(32)}"
            connection.sendall(f"{head}\r\nContent-Length: 9\r\n\r\n".encode())
            assert status_on(connection) == 408
    with serve(plan, key_sets=1) as server, Client(server.url) as first:
        with pytest.raises(ServerError, match="limit of 1") as caught:
            Client(server.url)
        assert caught.value.status == 507
        os.utime(next(server.store.glob("*.keys")), (0, 0))
        Client(server.url).close()
        assert abs(first.predict(X, SHIFT)["parts"][0] - 3) < 1e-6


def test_with_no_token_it_answers_only_on_loopback(serve, plan):
    with mock.patch("socket.create_server", None):
        for host in ("0.0.0.0", "", "::", "example.invalid"):
            with pytest.raises(ValueError, match="needs a token"):
                serve(plan, host=host)
        with pytest.raises(ValueError, match="a token must be"):
            serve(plan, host="0.0.0.0", token="")
    with serve(plan) as server:
        headers = {"Host": "example.invalid"}
        response = httpx.get(f"{server.url}/v1/status", headers=headers, trust_env=False)
        assert response.status_code == 403


def test_bad_settings_are_refused(serve, plan, tmp_path, capsys):
    with serve(plan) as server:
        with pytest.raises(ServerError, match="another server keeps its keys"):
            serve(plan)
        with pytest.raises(ServerError, match="Take another port"):
            serve(plan, port=httpx.URL(server.url).port, store=tmp_path)
    with pytest.raises(ServerError, match="has stopped"):
        server.run()
    for options in [{"queue": 0}, {"timeout": float("nan")}, {"key_memory": -1}, {"port": 1 << 16}]:
        with pytest.raises(ValueError, match=next(iter(options))):
            serve(plan, **options)
    with pytest.raises(TypeError, match="plan or a network"):
        serve(plan.interface)
    with pytest.raises(ValueError, match="url must be like"):
        Client("127.0.0.1:8000")

    plan.interface.save(tmp_path / "interface.fhe")
    assert main(["serve", str(tmp_path / "interface.fhe")]) == 1
    assert "holds a 'program interface'" in capsys.readouterr().err


def test_a_client_needs_no_gpu_no_pytorch_and_no_server_library(serve, plan):
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["torch", "cupy", "fastapi", "uvicorn", "sklearn"]))
        import fhe_gpu as fhe
        assert "httpx" not in sys.modules
        client = fhe.serving.Client(sys.argv[1])
        print(round(float(client.predict([0.5] * 6, [0, 0, 0])["parts"][0]), 4))
    """
    with serve(plan) as server:
        assert subprocess.check_output([sys.executable, "-c", code, server.url]) == b"3.0\n"
        assert status(server)["key_sets"] == 0
