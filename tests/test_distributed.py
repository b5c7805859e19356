"""A real cluster of separate processes on this machine."""

import itertools
import os
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import insecure, precision_bits
from support.files import saved

import fhe_gpu as fhe

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client(device):
    options = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "memory_limit": 0,
    }
    with (
        distributed.LocalCluster(n_workers=2 if device == "cpu" else 1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def plugins(client):
    return client.run(
        lambda dask_worker: {name for name in dask_worker.plugins if "fhe_gpu" in name}
    )


def test_results_equal_the_serial_ones_though_a_worker_is_killed(
    client, ctx, device, tmp_path, rng
):
    x, weights = ctx.encrypt(rng.random((11, 8))), ctx.encrypt(rng.random(8))
    square, parent = fhe.jit(lambda x: x * x), os.getpid()

    def function(x):
        if os.getpid() != parent:
            assert x._evaluator.backend.name.startswith(device)
            with (tmp_path / "log").open("a") as log:
                print(os.getpid(), file=log)
            if len(x) == 1 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return square(x * weights).rotate(3) + 1

    assert saved(fhe.distributed.map(client, function, x, chunk=2, device=device)) == saved(
        function(x)
    )
    calls = (tmp_path / "log").read_text().split()
    assert (tmp_path / "killed").exists()
    assert len(calls) > 6
    assert len(set(calls)) > 1


def test_circuits_run_and_keys_travel_once(client, device, rng):
    ctx, values = fhe.Context(insecure(1, bootstrap=True), "cpu"), rng.random((3, 2)) * 1j
    boot, transform = fhe.Bootstrapper(ctx, slots=2), fhe.LinearTransform(ctx, [[1, 2]])
    secret, x = ctx.keygen(rotations=[1]), ctx.encrypt(values)
    client.wait_for_workers(2 if device == "cpu" else 1)
    before = plugins(client)
    y = fhe.distributed.map(client, transform, x, device=device)
    assert precision_bits(secret.decrypt(y), values @ [[1], [2]]) > 26

    ctx.add_keys(secret, boot)
    with mock.patch.object(client, "register_plugin", wraps=client.register_plugin) as register:
        for _ in range(2):
            y = fhe.distributed.map(client, boot, x.at_level(0), device=device)
            assert precision_bits(secret.decrypt(y), values) > 19
    assert register.call_count == len(boot.rotation_steps)
    assert device != "cpu" or saved(y) == saved(boot(x.at_level(0)))
    fhe.distributed.release(client, ctx)
    assert plugins(client) == before


def test_keys_that_another_client_releases_are_sent_again(client, device, rng):
    ctx, values = fhe.Context(insecure(1), "cpu"), rng.random((4, 2))
    secret, x = ctx.keygen(rotations=[1]), ctx.encrypt(values)
    before, submit = plugins(client), client.submit

    def check(client):
        y = fhe.distributed.map(client, lambda x: (x * x).rotate(1), x, chunk=1, device=device)
        assert precision_bits(secret.decrypt(y), values[:, ::-1] ** 2) > 26

    def releasing_at(numbers):
        """Just before those of the call's submissions."""
        count = itertools.count()

        def interrupted(*args, **kwargs):
            if next(count) in numbers:
                fhe.distributed.release(other, ctx)
            return submit(*args, **kwargs)

        return mock.patch.object(client, "submit", interrupted)

    with distributed.Client(client.scheduler.address, set_as_default=False) as other:
        check(client)
        with mock.patch.object(other, "register_plugin", None):
            check(other)
        fhe.distributed.release(other, ctx)
        check(client)
        with releasing_at([3]):
            check(client)
        with releasing_at(range(99)), pytest.raises(fhe.FHEError, match="keep leaving"):
            check(client)
        check(other)
        for each in (client, other, client):
            fhe.distributed.release(each, ctx)
            assert plugins(client) == before


def test_arrays_are_cut_between_their_ciphertexts_and_joined_for_nothing(
    client, ctx, secret, device, rng
):
    a, b, weights = rng.uniform(-1, 1, (1030, 4)), rng.uniform(0, 900, 1030), rng.random(4)
    x, y = (
        fhe.array(ctx, a, interval=(-1, 1)),
        fhe.array(ctx, b[:, None] * np.ones(4), interval=(0, 900)),
    )

    def function(x, y):
        return {"rows": (x * weights).sum(1), "both": (x * y, None)}

    with mock.patch.object(client, "submit", wraps=client.submit) as submit:
        found = fhe.distributed.map(client, function, {"y": y, "x": x}, chunk=1, device=device)
    assert submit.call_count == 1 + 3
    serial = function(x, y)
    assert (found["rows"].level, found["both"][0].level) == (
        serial["rows"].level,
        serial["both"][0].level,
    )
    assert found["both"][1] is None
    assert abs(secret.decrypt(found["rows"]) - a @ weights).max() < found["rows"].error < 1e-6
    assert precision_bits(secret.decrypt(found["both"][0]), a * b[:, None]) > 14
    assert abs(secret.decrypt(found["both"][0].sum()) - (a * b[:, None]).sum()) < 0.01


@pytest.mark.parametrize(
    ("shape", "view", "function"),
    [
        ((4200, 3), lambda x: x, lambda x: x[:, ::-1] + 1),
        ((5, 2048), lambda x: x[1:], lambda x: x[:, :3]),
        ((2, 2048), lambda x: x.T, lambda x: -x),
        ((3, 2048), lambda x: x[::-1], lambda x: x),
        ((3, 2048), lambda x: x, lambda x: x[:, :2].copy()),
        ((3, 2048), lambda x: x, lambda x: x[:, 0] * x[:, 0]),
    ],
)
def test_any_layout_gives_numpys_result(client, ctx, secret, device, rng, shape, view, function):
    values = rng.uniform(-1, 1, shape)
    x = view(fhe.array(ctx, values, interval=(-1, 1)))
    y = fhe.distributed.map(client, function, x, chunk=1, device=device)
    assert precision_bits(secret.decrypt(y), function(view(values))) > 22


def test_tables_are_cut_by_rows(client, ctx, secret, device, rng):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"price": rng.uniform(1, 9, 4100), "sold": rng.random(4100) < 0.5})
    frame.loc[::7, "price"] = np.nan
    table = fhe.table(ctx, frame, {"price": (0, 10)})

    def function(rows):
        return rows.assign(gross=rows["price"] * 1.25)[rows["sold"]]

    found = fhe.distributed.map(client, function, table, device=device)
    pd.testing.assert_frame_equal(secret.decrypt(found), function(frame), atol=1e-5)
    with pytest.raises(ValueError, match="returned a statistic"):
        fhe.distributed.map(client, lambda rows: rows["sold"].sum(), table, device=device)
    (total,) = fhe.distributed.map(client, lambda rows: rows["sold"].sum(), [table], device=device)
    assert secret.decrypt(total) == frame["sold"].sum()


def test_programs_run_with_keys_that_the_workers_derive(client, device, rng):
    stored = Path(__file__).parent / "stored/2"
    plan, values = fhe.load(stored / "derived-plan.fhe"), rng.random((3, 16))
    ctx = fhe.Context(plan.parameters, "cpu")
    secret, queries = ctx.keygen(plan), [plan.encrypt(ctx, row) for row in values]
    answers = fhe.distributed.map(client, plan, queries, device=device)
    answers.append(fhe.distributed.map(client, plan, queries[0], device=device))
    assert precision_bits(np.array(secret.decrypt(answers)), values[[0, 1, 2, 0]] @ np.tri(16)) > 10
    fhe.distributed.release(client, ctx)


def test_a_network_spreads_its_items(client, device):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model, samples = torch.nn.Linear(6, 3).eval(), torch.rand(5, 6)
    net = fhe.compile(model, samples, parameters=insecure(2))
    ctx = fhe.Context(net.parameters, "cpu")
    secret, x = ctx.keygen(net), net.encrypt(ctx, samples)
    for chunk in (1, 2):
        y = fhe.distributed.map(client, net, x, chunk=chunk, device=device)
        assert precision_bits(secret.decrypt(y), model(samples).detach().numpy()) > 19
        assert device != "cpu" or saved(y) == saved(net(x))
    fhe.distributed.release(client, ctx)


def test_a_secret_key_is_refused_before_anything_is_sent(client, ctx, secret):
    x, holder = ctx.encrypt(np.ones((2, 2))), {"deep": [secret]}
    with mock.patch.multiple(client, submit=None, register_plugin=None):
        for function in (secret.decrypt, lambda x: x * secret.decrypt(x), lambda x, _=holder: x):
            with pytest.raises(TypeError, match="secret key"):
                fhe.distributed.map(client, function, x)


def test_errors_reach_the_caller(client, ctx):
    x, other = ctx.encrypt(np.ones((4, 2))), fhe.Context(insecure(1), "cpu")
    for arguments, options, error, message in [
        ((lambda x: x**64, x), {}, fhe.DepthError, "6 levels"),
        ((lambda x: x[0], x), {}, ValueError, "a vector for each"),
        ((lambda x: other.encrypt([1]), x), {}, fhe.KeyMismatchError, "another key set"),
        ((abs, x[0]), {}, ValueError, "batch"),
        ((abs, [np.ones(2)]), {}, TypeError, "not ndarray"),
        ((max, (x, x[:3])), {}, ValueError, "equally long"),
        ((np.sum, fhe.array(ctx, [1, 2])), {}, ValueError, "a row for each row"),
        ((abs, x), {"chunk": 0}, ValueError, "chunk"),
        ((abs, x), {"device": "cuda:99"}, fhe.DeviceError, None),
    ]:
        with pytest.raises(error, match=message):
            fhe.distributed.map(client, *arguments, **options)
