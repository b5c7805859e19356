"""Pickles, workers, interrupts and memory."""

import copy
import itertools
import multiprocessing
import pickle
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import insecure, precision_bits
from support.files import load, saved

import fhe_gpu as fhe


def square_and_encrypt(ctx, x):
    return (x * x).rotate(1), ctx.encrypt([5])


def in_workers(kind, tasks):
    if kind == "joblib":
        joblib = pytest.importorskip("joblib")
        return joblib.Parallel(2)(joblib.delayed(square_and_encrypt)(*task) for task in tasks)
    with multiprocessing.get_context(kind).Pool(2) as pool:
        return pool.starmap_async(square_and_encrypt, tasks, chunksize=1).get(120)


@pytest.mark.parametrize("kind", ["spawn", "fork", "joblib"])
def test_workers_compute_alike_and_encrypt_afresh(device, kind):
    ctx = fhe.Context(insecure(1), device)
    secret, x = ctx.keygen(rotations=[1]), ctx.encrypt([2, 3])
    if (device, kind) == ("cuda", "fork"):
        with pytest.raises(fhe.DeviceError, match=r"forked.*spawn"):
            in_workers(kind, [(ctx, x)])
        return
    squares, fresh = zip(*in_workers(kind, [(ctx, x)] * 4), square_and_encrypt(ctx, x), strict=True)
    assert len(set(map(saved, squares))) == 1
    assert len(set(map(saved, fresh))) == 5
    assert precision_bits(secret.decrypt(sum(fresh)), np.array([25])) > 26


def test_a_pickle_that_a_forked_worker_cannot_open_fails_on_use(ctx):
    data = pickle.dumps([ctx, ctx.encrypt([1])])
    with mock.patch.multiple(
        "fhe_gpu.ckks.evaluator", _live=[], open_backend=mock.Mock(side_effect=fhe.errors.ForkError)
    ):
        context, x = pickle.loads(data)
    for call in (lambda: x * 2, lambda: context.encrypt([1])):
        with pytest.raises(fhe.DeviceError, match="spawn"):
            call()


@pytest.mark.parametrize("alive", [True, False])
def test_everything_pickles_and_copies(device, alive):
    ctx = fhe.Context(insecure(2, bootstrap=True), device)
    boot, transform = fhe.Bootstrapper(ctx, slots=2), fhe.LinearTransform(ctx, [[0, 1], [2, 0]])
    secret, x = ctx.keygen(boot, transform), ctx.encrypt([0.5, 0.25])
    objects = [ctx, secret, x, ctx.encode([1, -1]), fhe.ops.tensor(x, x), boot, transform]

    def use(ctx, secret, x, plain, product, boot, transform):
        y = transform(boot(fhe.ops.rescale(product) * plain + x))
        assert precision_bits(secret.decrypt(y + ctx.encrypt([1, 1])), np.array([1.1875, 2.5])) > 19
        return saved(y)

    expected, data = use(*objects), pickle.dumps(objects)
    assert use(*copy.deepcopy(objects)) == expected
    if not alive:
        del ctx, boot, transform, secret, x, objects
    assert use(*pickle.loads(data)) == expected


def test_the_example_client_and_server(device, tmp_path):
    def run(name, *arguments):
        script = Path(__file__).parents[2] / "examples" / name
        return subprocess.check_output([sys.executable, script, *arguments], text=True)

    run("client.py", "send", tmp_path)
    (tmp_path / "secret.fhe").rename(tmp_path / "hidden")
    assert f"Answered on {device}" in run("server.py", tmp_path, "--device", device)
    (tmp_path / "hidden").rename(tmp_path / "secret.fhe")
    assert float(re.findall("error: (.*)", run("client.py", "receive", tmp_path))[0]) < 2e-5
    (tmp_path / "context.fhe").unlink()


def test_threads_can_make_the_first_calls_of_a_process(device):
    program = f"""
import io, fhe_gpu as fhe
from concurrent.futures import ThreadPoolExecutor
ctx = fhe.Context(fhe.Parameters(2), {device!r})
secret = ctx.keygen(rotations=[1])
x = ctx.encrypt([1, 2])
def work(_):
    return secret.decrypt((x * x * [3, 4]).rotate(1)).tobytes()
with ThreadPoolExecutor(24) as pool:
    print(set(pool.map(work, range(24))) == {{work(0)}})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"


def interrupting(after):
    calls = itertools.count(1)

    def watcher(backend, call, proceed):
        if next(calls) == after:
            raise KeyboardInterrupt
        proceed()

    return watcher


@pytest.mark.parametrize("after", [3, 20, 45])
def test_an_interrupt_changes_nothing(device, after):
    ctx = fhe.Context(insecure(1, bootstrap=True), device)
    boot, backend = fhe.Bootstrapper(ctx, slots=2), ctx._evaluator.backend
    backend.replays = True

    def again_after_an_interrupt(work):
        with (
            backend.watched_by(interrupting(after)),
            pytest.raises(KeyboardInterrupt),
        ):
            work()
        return work()

    secret = again_after_an_interrupt(lambda: ctx.keygen(rotations=[]))
    again_after_an_interrupt(lambda: ctx.add_keys(secret, boot))
    x = ctx.encrypt([0.5, -1])
    for y in (again_after_an_interrupt(lambda: boot(x)), boot(x)):
        assert precision_bits(secret.decrypt(y), np.array([0.5, -1])) > 19


def test_flooding_adds_fresh_gaussian_noise_of_the_stated_width(ctx, secret):
    stats = pytest.importorskip("scipy.stats")
    x = ctx.encrypt(np.ones((4, 2048)))
    exact = secret.decrypt(x)
    first, second = (secret.decrypt(x, flood_bits=12) - exact for _ in range(2))
    assert first.std() == pytest.approx(2**12 * (exact - 1).std(), rel=0.1)
    assert stats.normaltest(first.ravel()).pvalue > 1e-7
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.07
    for bad, error in [(0, ValueError), (99, ValueError), (1.5, TypeError), (True, TypeError)]:
        with pytest.raises(error, match="flood_bits"):
            secret.decrypt(x, flood_bits=bad)


@pytest.mark.gpu
def test_running_out_of_memory_says_how_much_and_is_survived():
    ctx = fhe.Context(insecure(4, 14), "cuda")
    secret, x = ctx.keygen(rotations=[]), ctx.encrypt(np.full((64, 1), 3))
    pool = ctx._evaluator.backend._pool._pool
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 2 * x.nbytes)
    kept = []
    with pytest.raises(
        fhe.DeviceError, match=f"{x.nbytes / 2**20:.0f} MiB more were needed"
    ) as caught:
        kept.extend(x + x for _ in range(100))
    assert isinstance(caught.value, MemoryError)
    with pytest.raises(fhe.DeviceError, match="1,048,576 MiB"), ctx._evaluator.backend:
        pool.set_limit(0)
        ctx._evaluator.backend.allocate((2**40,), np.uint8)
    kept.clear()
    pool.set_limit(pool.total_bytes())
    product = x * x  # its scratch space no longer fits, so the batch is split
    pool.set_limit(0)
    assert precision_bits(secret.decrypt(product), np.full((64, 1), 9)) > 28


@pytest.mark.gpu
def test_memory_levels_off_with_two_contexts_in_a_long_loop():
    contexts = [fhe.Context(insecure(2, log_n), "cuda") for log_n in (12, 14)]
    inputs = [ctx.keygen(rotations=[1]).encrypt([1, 2]) for ctx in contexts]
    sizes = []
    for _ in range(300):
        for x in inputs:
            (x * x).rotate(1) * [3, 4]
        sizes.append([ctx._evaluator.backend._pool._pool.total_bytes() for ctx in contexts])
    assert sizes[-1] == sizes[5]


@pytest.mark.gpu
@pytest.mark.parametrize("key_memory", [0, 10 << 20])
def test_keys_in_host_memory_give_the_same_words(key_memory):
    resident = fhe.Context(insecure(2, bootstrap=True), "cuda")
    boot = fhe.Bootstrapper(resident, slots=8)
    secret, x = resident.keygen(boot), resident.encrypt(np.ones((3, 8)) / 2)
    lean = load(saved(resident), device="cuda", key_memory=key_memory)
    assert lean._evaluator.key_set.allocate.pool.used_bytes() <= key_memory
    assert resident._evaluator.key_set.allocate.pool.used_bytes() > 30 << 20
    assert saved(lean) == saved(resident)
    lean.add_keys(secret, rotations=[5])
    y = load(saved(x), context=lean)
    assert saved((y * y).rotate(1)) == saved((x * x).rotate(1))
    refresh = fhe.Bootstrapper(lean, slots=8)
    for _ in range(2):
        assert precision_bits(secret.decrypt(refresh(y).rotate(5)), np.ones((3, 8)) / 2) > 19
