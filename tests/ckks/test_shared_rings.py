"""Contexts of the same parameters share a device's ring, and nothing of their keys."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from support import insecure, precision_bits

import fhe_gpu as fhe
from fhe_gpu.backend.pool import _Block
from fhe_gpu.circuits import linear
from fhe_gpu.ckks.access import evaluator_of


class Program:
    """Owns an entry of a ring's cache."""


@pytest.fixture(autouse=True)
def _no_collector():
    gc.disable()
    yield
    gc.enable()


def client(device, *circuits):
    ctx = fhe.Context(insecure(2), device)
    return ctx, ctx.keygen(*circuits, rotations=[1])


def test_a_matrix_and_a_plaintext_are_encoded_once_for_all_clients(device, rng):
    server, matrix = fhe.Context(insecure(2), device), rng.uniform(-1, 1, (4, 4))
    transform, bias = fhe.LinearTransform(server, matrix), server.encode([1, 2, 3, 4])
    with mock.patch.object(linear, "encode_diagonals", wraps=linear.encode_diagonals) as encode:
        for values in rng.uniform(-1, 1, (3, 4)):
            ctx, secret = client(device, transform)
            found = secret.decrypt(transform(ctx.encrypt(values)) + bias)
            assert precision_bits(found, matrix @ values + [1, 2, 3, 4]) > 22
    assert encode.call_count == 1


def test_clients_of_one_ring_cannot_mix_or_read_their_ciphertexts(device):
    (one, secret), (other, _) = client(device), client(device)
    assert evaluator_of(one).device_ring is evaluator_of(other).device_ring
    x, y = one.encrypt([1]), other.encrypt([1])
    for mix in (lambda: x + y, lambda: x * y, lambda: secret.decrypt(y)):
        with pytest.raises(fhe.KeyMismatchError):
            mix()


@pytest.mark.parametrize(
    ("params", "options"), [(insecure(3), {}), (insecure(2), {"keyswitch": "klss"})]
)
def test_a_plaintext_is_refused_by_another_ring(device, params, options):
    plain, ctx = (
        fhe.Context(insecure(2), device).encode([1]),
        fhe.Context(params, device, **options),
    )
    ctx.keygen(rotations=[])
    with pytest.raises(fhe.KeyMismatchError, match="Encode it with this one"):
        ctx.encrypt([1]) * plain


def test_keys_go_with_their_context_and_the_ring_with_the_last(device):
    first, (last, secret) = client(device)[0], client(device)
    first.encrypt([1, 2]).rotate(1)
    key = weakref.ref(evaluator_of(first).keys.relinearization.words)
    backend = weakref.ref(evaluator_of(first).backend)
    del first
    assert key() is None
    assert precision_bits(secret.decrypt(last.encrypt([1, 2]).rotate(1)), np.array([2, 1])) > 22
    del last, secret
    assert backend() is None


@pytest.mark.gpu
def test_a_clients_keys_go_back_to_the_driver():
    server = fhe.Context(insecure(2), "cuda")
    ctx, secret = client("cuda")
    (ctx.encrypt([1, 2]) ** 2).rotate(1)
    pools = [weakref.ref(pool) for pool in evaluator_of(server).backend._key_pools]
    (blocks,) = [list(pool()._blocks) for pool in pools if pool().used_bytes()]
    assert all(block.memory is not None for block in blocks)
    del ctx, secret
    assert [block.memory for block in blocks] == [None] * len(blocks)


@pytest.mark.gpu
@pytest.mark.parametrize("shares_a_ring", [True, False])
@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_clients_that_come_and_go_leave_no_blocks(shares_a_ring, in_a_cycle):
    server, counts = fhe.Context(insecure(2 if shares_a_ring else 1), "cuda"), []
    for _ in range(8):
        ctx, secret = client(server.device)
        (ctx.encrypt([1, 2]) ** 2).rotate(1)
        owner = [ctx, secret]
        owner.append(owner if in_a_cycle else None)
        del ctx, secret, owner
        gc.collect()
        counts.append(sum(type(each) is _Block for each in gc.get_objects()))
    assert 0 < counts[-1] <= counts[2]


def test_a_rings_cache_goes_with_its_owner_or_with_the_last_context(device):
    first, last = (fhe.Context(insecure(2), device) for _ in range(2))
    kept, dropped = Program(), Program()
    for program in (kept, dropped):
        evaluator_of(first).ring_cache[program] = first.encode([1, 2])
    backend = weakref.ref(evaluator_of(first).backend)
    del first, program, dropped
    assert list(evaluator_of(last).ring_cache) == [kept]
    del last
    assert backend() is None


def test_threads_open_one_ring_and_record_graphs_for_their_own_keys(device):
    start, function = threading.Barrier(4), fhe.jit(lambda x: (x * x).rotate(1))

    def serve(i):
        start.wait(60)
        ctx, secret = client(device)
        found = [secret.decrypt(function(ctx.encrypt([i, j]))) for j in range(3)]
        assert precision_bits(np.array(found), np.array([[j * j, i * i] for j in range(3)])) > 20
        return ctx

    with ThreadPoolExecutor(4) as pool:
        assert len({evaluator_of(ctx).device_ring for ctx in pool.map(serve, range(4))}) == 1
