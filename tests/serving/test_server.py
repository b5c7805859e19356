"""A real server process on loopback, and what its clients may get wrong."""

import io
import secrets
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from support import insecure, precision_bits
from support.files import edited, load, saved
from support.servers import Served, status_on

import fhe_gpu as fhe
from fhe_gpu.serving import ServerError

TOKEN, KEY_SETS, QUEUE = "open-sesame", 6, 8
PAIR = b'["tuple", [["array", null], ["array", null]]]\n'


@pytest.fixture(scope="module")
def _process(plan, device, tmp_path_factory):
    limits = "--key-sets", KEY_SETS, "--queue", QUEUE, "--key-memory", 2 * plan.key_bytes
    folder = tmp_path_factory.mktemp("served")
    with Served(plan, folder, device, *map(str, limits), token=TOKEN) as served:
        yield served


@pytest.fixture
def served(_process):
    """Each test leaves it empty, and with no error in its log."""
    yield _process
    _process.wait_for(key_sets=0, queued=0)
    assert [path.name for path in _process.store.iterdir()] == ["lock"]
    assert "Traceback" not in _process.log.read_text()


@pytest.fixture
def check(function, rng):
    def check(client):
        x, shift = rng.uniform(-1, 1, 6), rng.uniform(-1, 1, 3)
        found, expected = client.predict(x, shift=shift), function(x, shift)
        total, [lower], nothing = found["parts"]
        assert (list(found), nothing) == (list(expected), None)
        assert precision_bits(found["scores"], expected["scores"]) > 20
        assert precision_bits(np.append(lower, total), np.append(x - 1, x.sum())) > 20

    return check


class ByHand:
    """A client that follows the protocol with files and plain requests."""

    def __init__(self, served):
        self.http, self.ticket = served.http, secrets.token_hex(32)
        self.interface = load(self.http.get("/v1/interface").content, allow_insecure=False)
        self.ctx = fhe.Context(self.interface.parameters, "cpu")
        self.secret = self.ctx.keygen(self.interface)
        self.keys = saved(self.ctx)
        self.arrays = self.interface.encrypt(self.secret, np.zeros(6), [0.25, 0.5, 0.75])
        self.query = PAIR + b"".join(map(saved, self.arrays))

    def send(self, method, path, content=None):
        headers = {"X-Ticket": self.ticket}
        return self.http.request(method, f"/v1/{path}", content=content, headers=headers)

    def check(self):
        answer = io.BytesIO(self.send("POST", "predict", self.query).raise_for_status().content)
        assert answer.readline().startswith(b'["dict", [[["value", "scores"], ["array", null]]')
        scores = fhe.load(answer, context=self.ctx)
        assert scores.level == 0
        assert precision_bits(self.secret.decrypt(scores), np.array([0.25, 0.5, 0.75])) > 20


@pytest.fixture
def by_hand(served):
    client = ByHand(served)
    assert len(client.keys) == served.status()["upload_bytes"]
    assert client.send("PUT", "keys", client.keys).status_code == 204
    yield client
    client.check()
    assert client.send("DELETE", "keys").status_code == 204


def test_concurrent_clients_with_more_keys_than_the_device_holds(served, check):
    def session(_):
        with served.client() as client:
            for _ in range(4):
                check(client)
                assert served.status()["key_sets_on_device"] <= 2

    with ThreadPoolExecutor(KEY_SETS) as pool:
        list(pool.map(session, range(KEY_SETS)))
    with served.client() as client, ThreadPoolExecutor(3) as pool:
        list(pool.map(check, [client] * 3))


@pytest.mark.parametrize("token", [None, "open-sesam", "OPEN-SESAME"])
def test_a_wrong_token_gets_nothing(served, by_hand, token):
    with pytest.raises(ServerError, match="token is missing or wrong") as caught:
        served.client(token=token)
    assert caught.value.status == 401
    headers = {"X-Ticket": by_hand.ticket, "Authorization": f"Bearer {token}" if token else ""}
    for path, methods in served.http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            assert served.http.request(method, path, headers=headers).status_code == 401


def test_no_client_reaches_the_keys_of_another(served, by_hand):
    other = ByHand(served)
    for request in [("GET", "keys"), ("DELETE", "keys"), ("POST", "predict", by_hand.query)]:
        assert other.send(*request).status_code == 404

    # Not even with a key set that claims the same identity.
    identity = by_hand.ctx._evaluator.identity
    twin = edited(other.keys, lambda _, fields, __: fields.update(key_set=identity))
    for keys, status in [(twin, 200), (other.keys, 400)]:
        assert other.send("PUT", "keys", keys).status_code == 204
        response = other.send("POST", "predict", by_hand.query)
        assert response.status_code == status
        assert response.content != by_hand.send("POST", "predict", by_hand.query).content
        by_hand.check()
    assert "another key set" in response.json()["detail"]
    assert other.send("DELETE", "keys").status_code == 204

    (stored,) = served.store.glob("*.keys")
    assert by_hand.ticket not in stored.name
    for other.ticket, status in [(stored.stem, 404), ("../lock", 422), ("", 422)]:
        assert other.send("DELETE", "keys").status_code == status


def test_bad_uploads_are_refused_with_the_cause_and_replace_nothing(served, by_hand):
    keys, few = by_hand.keys, fhe.Context(by_hand.ctx.params, "cpu")
    few.keygen(rotations=[])
    weak = fhe.Context(insecure(0), "cpu")
    weak.keygen(rotations=[])

    def too_large(_, __, body):
        body[-4:] = b"\xff" * 4

    for data, cause in [
        (b"", "truncated"),
        (b"just some text", "not a file that fhe_gpu saved"),
        (keys[:-1000], "truncated"),
        (keys[:-1] + bytes([keys[-1] ^ 1]), "checksum"),
        (keys + b"more", "goes on after"),
        (edited(keys, too_large), "not below its prime"),
        (saved(by_hand.arrays[0]), "holds a 'array'"),
        (saved(few), "not the program's parameters and keys"),
        (saved(weak), "not the program's parameters and keys"),
    ]:
        response = by_hand.send("PUT", "keys", data)
        assert response.status_code == 400
        assert cause in response.json()["detail"]


def test_bad_queries_are_refused_with_the_cause(served, by_hand):
    query, (x, shift), ctx = by_hand.query, by_hand.arrays, by_hand.secret
    loose = fhe.array(ctx, np.zeros(6), interval=(-1000, 3000))
    for data, cause in [
        (b"", "line of JSON"),
        (b"[" * 50_000, "line of JSON"),
        (b'["set", []]\n', "line of JSON"),
        (query[:-100], "truncated"),
        (query + b"?", "goes on after"),
        (query[:-1] + bytes([query[-1] ^ 1]), "checksum"),
        (b'["array", null]\n' + saved(x), "takes the arguments"),
        (b'["tuple", [["value", 1], ["value", 2]]]\n', "must be an encrypted array"),
        (PAIR + saved(shift) + saved(x), "must have the shape"),
        (PAIR + saved(loose) + saved(shift), "not laid out"),
        (PAIR + saved(ctx.encrypt([1])) + saved(shift), "holds a 'ciphertext'"),
    ]:
        response = by_hand.send("POST", "predict", data)
        assert response.status_code == 400
        assert cause in response.json()["detail"]
    headers = {"X-Ticket": by_hand.ticket, "X-Interface": '"of yesterday"'}
    assert served.http.post("/v1/predict", content=query, headers=headers).status_code == 412


@pytest.mark.parametrize("request_line", [("PUT", "/v1/keys"), ("POST", "/v1/predict")])
def test_an_oversized_body_is_refused_before_it_is_sent(served, by_hand, request_line):
    with served.begun(*request_line, by_hand.ticket, 1 << 40) as connection:
        assert status_on(connection) == 413
    method, path = request_line
    assert by_hand.send(method, path[4:], iter([b"of unknown length"])).status_code == 411


def test_dropped_connections_leave_nothing_behind(served, by_hand):
    keys, query = by_hand.keys, by_hand.query
    with (
        served.begun("PUT", "/v1/keys", by_hand.ticket, len(keys), keys[: len(keys) // 2]),
        served.begun("POST", "/v1/predict", by_hand.ticket, len(query), query[:1000]),
    ):
        served.wait_for(queued=2)
        assert len(list(served.store.glob("*.upload"))) == 1
        assert by_hand.send("PUT", "keys", keys).status_code == 409
        by_hand.check()
    served.wait_for(queued=0)


def test_a_full_queue_refuses_at_once(served, by_hand):
    with ExitStack() as stack:
        for _ in range(QUEUE):
            stack.enter_context(served.begun("POST", "/v1/predict", by_hand.ticket, 1000))
        served.wait_for(queued=QUEUE)
        response = by_hand.send("POST", "predict", by_hand.query)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    served.wait_for(queued=0)


def test_a_full_store_refuses_new_keys_before_they_are_sent(served, by_hand):
    with ExitStack() as stack:
        for _ in range(KEY_SETS - 1):
            stack.enter_context(served.begun("PUT", "/v1/keys", secrets.token_hex(32), 1000))
        served.wait_for(queued=KEY_SETS - 1)
        with served.begun("PUT", "/v1/keys", secrets.token_hex(32), 1000) as connection:
            assert status_on(connection) == 507
        with pytest.raises(ServerError, match=f"limit of {KEY_SETS} key sets"):
            served.client()
        assert by_hand.send("PUT", "keys", by_hand.keys).status_code == 204
    served.wait_for(queued=0)


def test_the_description_has_every_route_with_its_refusals(served):
    paths = served.http.get("/openapi.json").json()["paths"]
    assert {path: set(methods) for path, methods in paths.items()} == {
        "/v1/status": {"get"},
        "/v1/interface": {"get"},
        "/v1/keys": {"get", "put", "delete"},
        "/v1/predict": {"post"},
    }
    predict = paths["/v1/predict"]["post"]
    assert {"200", "400", "401", "404", "413", "503"} <= predict["responses"].keys()
    assert "application/octet-stream" in predict["requestBody"]["content"]


def test_a_killed_server_restarts_with_its_keys(served, check, tmp_path):
    with served.client(folder=tmp_path) as client:
        (stored,) = served.store.glob("*.keys")
        uploaded = stored.stat().st_ino
        with served.begun("PUT", "/v1/keys", secrets.token_hex(32), 9999, b"half of it"):
            served.wait_for(queued=1)
            served.kill()
        with pytest.raises(ServerError, match="did not answer") as caught:
            check(client)
        assert caught.value.status is None
        served.start(served.port)
        served.wait_for(key_sets=1, key_sets_on_device=0)
        check(client)
    with served.client(folder=tmp_path) as client:
        check(client)
        assert stored.stat().st_ino == uploaded

        # Keys that were damaged on its disk go again.
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait(60) == 0
        stored.write_bytes(stored.read_bytes()[:-1])
        served.kill()
        served.start(served.port)
        check(client)
        client.delete_keys()
