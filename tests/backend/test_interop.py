"""PyTorch, CuPy, streams, threads and machines that lack them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from support import insecure, on_host, precision_bits

import fhe_gpu as fhe


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def gpu():
    ctx = fhe.Context(insecure(2, 14), "cuda")
    return ctx, ctx.keygen(rotations=[1])


def test_tensors_of_any_kind(ctx, secret, torch):
    base = torch.tensor([[0.5, -2.0], [3.0, 1.0]], device=ctx.device)
    kinds = [base.clone().requires_grad_(), base.T, base.bfloat16(), base > 0, (base * 1j).conj()]
    for tensor in [*kinds, base.cpu()]:
        expected = tensor.detach().cpu().to(torch.complex128).resolve_conj().numpy()
        x = ctx.encrypt(tensor)
        assert precision_bits(secret.decrypt(tensor * x), expected**2) > 26
        result = secret.decrypt(x, like="torch")
        assert result.device == base.device
        assert precision_bits(result.cpu().numpy(), expected) > 28


@pytest.mark.gpu
def test_cupy_arrays_stay_on_the_callers_stream(gpu):
    import cupy

    ctx, secret = gpu
    for stream in (cupy.cuda.Stream(non_blocking=True) for _ in range(2)):
        with stream:
            slow = cupy.ones((4096, 4096))
            values = (slow @ slow @ slow)[:2, ::2] / 4096**2 * cupy.linspace(0, 1, 2048)
            result = secret.decrypt(ctx.encrypt(values) * values, like="cupy")
            assert isinstance(result, cupy.ndarray)
            assert precision_bits(result.get()[1], np.linspace(0, 1, 2048) ** 2) > 23
    with pytest.raises(ValueError, match=r"values\[1\] is nan"):
        ctx.encrypt(cupy.array([1, cupy.nan, 5]))


@pytest.mark.gpu
def test_torch_tensors_stay_on_the_callers_stream(gpu, torch):
    ctx, secret = gpu
    with torch.cuda.stream(torch.cuda.Stream()):
        slow = torch.ones(4096, 4096, dtype=torch.float64, device="cuda")
        x = ctx.encrypt((slow @ slow @ slow)[0] / 4096**2)
        result = secret.decrypt((x + x).rotate(1), like="torch") * 2
        assert precision_bits(result.cpu().numpy(), np.full(4096, 4.0)) > 22


@pytest.mark.gpu
def test_device_arrays_are_not_copied(gpu, torch):
    import cupy

    backend, tensor, array = gpu[0]._evaluator.backend, torch.ones(8, device="cuda"), cupy.ones(8)
    assert backend.adopt(tensor).data.ptr == tensor.data_ptr()
    assert backend.adopt(array).data.ptr == array.data.ptr
    assert backend.export(array, "torch").data_ptr() == array.data.ptr


@pytest.mark.gpu
def test_a_ciphertext_moves_between_streams(gpu):
    import cupy

    x = gpu[0].encrypt(np.ones((64, 4)))
    expected, y = (x * x).rotate(1).rotate(1)._words.get(), x
    for step in (lambda y: y * y, lambda y: y.rotate(1), lambda y: y.rotate(1)):
        with cupy.cuda.Stream(non_blocking=True):
            y = step(y)
    assert ((+y).at_level(1) * 1)._words.get().tobytes() == expected.tobytes()


@pytest.mark.gpu
def test_gpu_memory_is_freed_with_its_context():
    import cupy

    def use_a_context():
        ctx = fhe.Context(insecure(10, 16), "cuda")
        ctx.keygen(rotations=[])
        x = ctx.encrypt(np.ones((16, 4)))
        for _ in range(3):
            x = x * x
        return list(ctx._evaluator.backend._pool._blocks), fhe.ops.ntt(
            ctx, cupy.ones((1, 1, 2**16), "u4")
        )

    blocks, kept = use_a_context()
    assert blocks
    assert all(block.memory is None for block in blocks)
    assert kept.get().any()


def test_threads_give_the_words_of_a_serial_run(device):
    ctx = fhe.Context(insecure(3), device)
    ctx.keygen()
    x = ctx.encrypt(np.ones((2, 2048)))

    def work(i):
        return on_host(((x * x + x).rotate(i) * 0.5)._words).tobytes()

    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(work, range(48))) == list(map(work, range(48)))


def test_it_runs_without_cupy_or_torch():
    program = """
import sys
sys.modules["cupy"] = sys.modules["torch"] = None
import fhe_gpu as fhe
ctx = fhe.Context(fhe.Parameters(depth=1))
secret = ctx.keygen(rotations=[])
print(ctx.device, secret.decrypt(ctx.encrypt([3]) ** 2).round(3))
try:
    fhe.Context(ctx.params, "cuda")
except fhe.DeviceError as error:
    print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert lines[0] == "cpu [9.]"
    assert "[cuda] extra" in lines[1] or "no CUDA kernels" in lines[1]


def test_auto_warns_of_a_gpu_that_it_cannot_use():
    with (
        mock.patch.dict(sys.modules, cupy=None),
        mock.patch("fhe_gpu.backend.devices._gpu_is_visible", lambda: True),
        pytest.warns(RuntimeWarning, match="Running on the CPU, because"),
    ):
        assert fhe.Context(insecure(1)).device == "cpu"
