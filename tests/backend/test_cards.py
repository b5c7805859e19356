"""Cards, builds and copies of CuPy that lack something; threads' streams; the cache of memory."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from support import insecure, precision_bits
from support.twins import card_of

import fhe_gpu as fhe
from fhe_gpu.backend import gpus
from fhe_gpu.backend.tuning import SHIPPED, Tuning
from fhe_gpu.cli import main
from fhe_gpu.cli.tune import fastest

T4 = gpus.Gpu(0, "Tesla T4", 15 << 30, 75, False, False, 64 << 10)
FP64_KEYWORDS = ["ntt", "bconv", "inner_product", "gemm"]


@pytest.fixture
def machine(monkeypatch):
    """A T4, as CuPy and the extension describe it."""
    card = {"name": b"Tesla T4", "major": 7, "minor": 5, "totalGlobalMem": 15 << 30}
    cupy, extension = mock.MagicMock(), mock.Mock(Error=LookupError, toolkit="13.0")
    cupy.cuda.runtime = SimpleNamespace(
        getDeviceCount=lambda: 1, getDevice=lambda: 0, getDeviceProperties=lambda _: card
    )
    extension.abilities.return_value = T4[3:]
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "fhe_gpu_kernels.cuda", extension)
    monkeypatch.setattr(gpus, "process", gpus._Process())
    monkeypatch.delenv("FHE_GPU_SHARED_KB", raising=False)
    return SimpleNamespace(card=card, extension=extension)


def test_turing_is_the_oldest_card(machine):
    assert gpus.find_gpu(None) == T4
    machine.card["minor"] = 0
    with pytest.raises(fhe.DeviceError, match=r"capability 7\.0.*need 7\.5"):
        gpus.find_gpu(None)


def test_kernels_that_do_not_load_are_reported_with_the_cure(machine):
    machine.extension.abilities.side_effect = LookupError("no kernel image")
    with pytest.raises(fhe.DeviceError, match=r"(?s)no kernel image.*CUDA 13\.0.*75.*Reinstall"):
        fhe.Context(insecure(1), "cuda")


def test_the_cap_only_lowers_shared_memory(machine, monkeypatch):
    for setting, kilobytes in [("48", 48), ("99", 64), ("", 64)]:
        monkeypatch.setenv("FHE_GPU_SHARED_KB", setting)
        assert gpus.find_gpu(None).shared_memory == kilobytes << 10
    for setting in ("47", "-64", "64.0", "64KB"):
        monkeypatch.setenv("FHE_GPU_SHARED_KB", setting)
        with pytest.raises(ValueError, match=f"FHE_GPU_SHARED_KB.*{setting}"):
            fhe.Context(insecure(1))


@pytest.mark.parametrize("device_name", ["auto", "cuda"])
@pytest.mark.parametrize("keyword", FP64_KEYWORDS)
def test_an_engine_that_turing_lacks_is_refused_by_name(machine, keyword, device_name):
    with pytest.raises(fhe.DeviceError, match=f'^{keyword}="fp64" cannot run on Tesla T4'):
        fhe.Context(insecure(1), device_name, **{keyword: "fp64"})


@pytest.mark.gpu
@pytest.mark.parametrize("keyword", FP64_KEYWORDS)
def test_fp64_engines_work_or_are_refused_as_the_build_says(keyword):
    if card_of("gpu").architecture < 80:
        with pytest.raises(fhe.DeviceError, match=f'{keyword}="fp64"'):
            fhe.Context(insecure(1), **{keyword: "fp64"})
    else:
        ctx = fhe.Context(insecure(1), **{keyword: "fp64"})
        secret = ctx.keygen(rotations=[])
        assert precision_bits(secret.decrypt(ctx.encrypt([3]) ** 2), np.array([9])) > 24


def test_tuned_choices_give_way_to_what_the_build_lacks():
    shipped = Tuning(**json.loads(SHIPPED.read_text())["NVIDIA H100 80GB HBM3"]["16"])
    assert shipped.within(T4._replace(has_fp64_mma=True)) == shipped != shipped.within(T4)
    stored = Tuning(rows="fp64", columns="int8", bconv="fp64", fp64_fill=100)
    assert stored.within(T4) == Tuning(columns="int8")

    def time_of(tuning):
        tuning.require_of(T4)
        return 1 - (tuning.rows == "int8") / 2

    assert fastest(time_of, has_fp64_mma=False).rows == "int8"


@pytest.mark.gpu
@pytest.mark.parametrize("kilobytes", ["64", "99"])
def test_twenty_levels_under_the_cap(kilobytes, monkeypatch, rng):
    monkeypatch.setenv("FHE_GPU_SHARED_KB", kilobytes)
    ctx, values = fhe.Context(fhe.Parameters(depth=20), "cuda"), rng.uniform(-1, 1, 64)
    secret, x = ctx.keygen(rotations=[]), ctx.encrypt(values)
    ones = ctx.encrypt(np.ones(64))
    for _ in range(20):
        x = x * ones
    assert precision_bits(secret.decrypt(x), values) > 17


def test_info_repeats_why_the_build_has_no_cuda(monkeypatch, tmp_path, capsys):
    (tmp_path / "why_no_cuda.txt").write_text("nvcc rejects GCC 99")
    monkeypatch.setitem(sys.modules, "fhe_gpu_kernels.cuda", None)
    monkeypatch.setattr(gpus.resources, "files", lambda _: tmp_path)
    assert main(["info"]) == 0
    assert "no CUDA kernels: nvcc rejects GCC 99" in capsys.readouterr().out


def run(program, **environment):
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, text=True, env=os.environ | environment).splitlines()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("nvrtc.getVersion = nvrtc.createProgram = missing", "libnvrtc.so"),
        ("nvrtc.createProgram = lambda s, *a: create('#include <lost.h>\\n' + s, *a)", "lost.h"),
    ],
    ids=["library", "headers"],
)
def test_a_cupy_that_cannot_compile_is_found_at_the_start(damage, cause, tmp_path):
    program = f"""
import warnings, fhe_gpu as fhe
from cupy_backends.cuda.libs import nvrtc
create = nvrtc.createProgram
def missing(*_):
    raise RuntimeError("CuPy failed to load libnvrtc.so")
{damage}
try:
    fhe.Context(fhe.Parameters(1), "cuda")
except fhe.DeviceError as error:
    print(error)
with warnings.catch_warnings(record=True) as caught:
    print(fhe.Context(fhe.Parameters(1)).device, caught[-1].message)
"""
    refusal, fallback = run(program, CUPY_CACHE_DIR=str(tmp_path))
    assert cause in refusal
    assert "needs NVRTC" in refusal
    assert fallback.startswith("cpu Running on the CPU, because CuPy cannot compile")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("setting", "stream"), [("1", "nullcontext()"), ("0", "cupy.cuda.Stream.ptds")]
)
def test_threads_on_their_own_default_streams_keep_the_order_of_their_calls(setting, stream):
    program = f"""
import cupy, fhe_gpu as fhe
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
ctx = fhe.Context(fhe.Parameters(1), "cuda")
secret = ctx.keygen(rotations=[])
spin = cupy.RawKernel(
    'extern "C" __global__ void f() {{ for (auto t = clock64(); clock64() - t < 1 << 28;); }}', "f"
)
def late(x):
    with {stream}:
        spin((1,), (1,), ())
        return x + x
def read(y):
    with {stream}:
        return round(float(secret.decrypt(y + y)[0]))
with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
    for x in [ctx.encrypt([i]) for i in range(1, 5)]:
        print(other.submit(read, one.submit(late, x).result()).result())
"""
    assert run(program, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM=setting) == ["4", "8", "12", "16"]


@pytest.mark.gpu
def test_a_thread_synchronises_the_device_while_another_records_graphs():
    import cupy

    ctx, done = fhe.Context(insecure(2), "cuda"), threading.Event()
    secret, x = ctx.keygen(rotations=[1]), ctx.encrypt([1, 2])

    def synchronise():
        while not done.is_set():
            cupy.cuda.runtime.deviceSynchronize()

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(synchronise)
        try:
            for _ in range(10):
                graph = fhe.jit(lambda x: sum((x * x).rotate(1) for _ in range(20)))
                results = [graph(x), graph(x)]
        finally:
            done.set()
        other.result()
    assert precision_bits(secret.decrypt(results[1]), np.array([80, 20])) > 20


@pytest.mark.gpu
def test_growing_batches_leave_a_bounded_cache_which_can_be_freed():
    ctx = fhe.Context(insecure(8, 15), "cuda")
    secret, pool = ctx.keygen(rotations=[]), ctx._evaluator.backend._pool._pool

    def square(items):
        x = ctx.encrypt(np.full((items, 4), 3))
        return secret.decrypt(x * x)

    square(96)
    needed = pool.total_bytes()
    ctx.free_cache()
    assert pool.total_bytes() < needed / 100
    for items in range(2, 97, 2):
        square(items)
        assert pool.total_bytes() < 3 * needed
    for _ in range(2):
        square(96)
    with mock.patch("fhe_gpu.backend.pool._Block", side_effect=AssertionError("a new block")):
        assert precision_bits(square(96), np.full((96, 4), 9)) > 20


def test_freeing_the_cache_keeps_ciphertexts_and_graphs(ctx, secret):
    x, square = ctx.encrypt([2, 3]), fhe.jit(lambda x: x * x)
    y = square(x)
    ctx.free_cache()
    assert precision_bits(secret.decrypt(square(x) + y), np.array([8, 18])) > 24
