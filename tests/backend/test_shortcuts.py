"""Operations in one native call: their words against the CPU's, and when they decline."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from support import insecure, on_host
from support.twins import seeded, seeded_context

import fhe_gpu as fhe
from fhe_gpu.backend import Limb, gpus
from fhe_gpu.backend.cuda import _Queue

TARGETS = ["emulator", pytest.param("gpu", marks=pytest.mark.gpu)]


def operations(target):
    ctx = seeded_context(insecure(2), target)
    with seeded():  # zeros encode to the same words on every device
        x, batch = ctx.encrypt(np.zeros(8)), ctx.encrypt(np.zeros((2, 8)))
    low, plain, product = x.at_level(1), ctx.encode(np.zeros(8)), fhe.ops.tensor(x, batch)
    relinearized = fhe.ops.relinearize(product)
    return ctx._evaluator.backend, [
        lambda: batch + batch,
        lambda: x - batch,
        lambda: batch - low,
        lambda: batch + plain,
        lambda: x * batch,
        lambda: x.rotate(3),
        lambda: fhe.ops.rescale(product),
        lambda: fhe.ops.rescale(relinearized),
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_they_give_the_words_of_the_cpu_and_profiles_still_see_them(target):
    backend, shortened = operations(target)
    for operation, reference in zip(shortened, operations("cpu")[1], strict=True):
        with fhe.profile() as found:
            watched = operation()
        assert found.operations
        with mock.patch.object(backend, "words", side_effect=AssertionError("the long way")):
            result = operation()
        assert np.array_equal(on_host(result._words), on_host(reference()._words))
        assert np.array_equal(on_host(result._words), on_host(watched._words))


@pytest.fixture
def rig():
    """A rescale's shortcut, whose lock, readiness and memory are the test's."""
    evaluator = seeded_context(insecure(1), "emulator", rotations=None)._evaluator
    backend, rescaling = evaluator.backend, evaluator.device_ring.rescaling(1)
    rig = SimpleNamespace(lock=threading.RLock(), is_ready=mock.Mock(return_value=True))
    rig.malloc = mock.Mock(side_effect=lambda size: np.empty(size, np.uint8))
    rig.kernels, rig.x = backend.kernels, backend.words(evaluator.params.limbs(1), 2, 2)
    rig.shortcuts = type(backend.shortcuts)(
        rig.kernels, rig.lock, rig.is_ready, rig.malloc, np.ndarray, np.uint32
    )
    rig.divide = rig.shortcuts.divide(rescaling.plan, rescaling.scratch_limbs)
    rig.room = rescaling.scratch_limbs * rig.x[0].nbytes
    rig.x.fill(0)
    yield rig
    with ThreadPoolExecutor(1) as other:
        assert other.submit(rig.lock.acquire, False).result(), "the lock was kept"


def test_a_shortcut_that_declines_launches_nothing(rig):
    assert rig.divide(rig.x, rig.room - 1) is None
    with rig.lock, ThreadPoolExecutor(1) as other:
        assert other.submit(rig.divide, rig.x, rig.room).result() is None
    rig.is_ready.return_value = False
    assert rig.divide(rig.x, rig.room) is None
    assert not rig.malloc.called
    rig.is_ready.return_value = True
    rig.malloc.side_effect = [np.empty(rig.x.nbytes, np.uint8), MemoryError]
    assert rig.divide(rig.x, rig.room) is None
    assert rig.kernels.launches == 0


def test_the_lock_is_held_throughout_and_errors_release_it(rig):
    allocate = rig.malloc.side_effect
    rig.is_ready.side_effect = rig.lock._is_owned
    rig.malloc.side_effect = lambda size: rig.lock._is_owned() and allocate(size)
    assert not rig.divide(rig.x, rig.room).any()
    with pytest.raises(ValueError, match="four axes"):
        rig.divide(rig.x[0], rig.room)
    rig.malloc.side_effect = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        rig.divide(rig.x, rig.room)


@pytest.mark.parametrize("target", TARGETS)
def test_a_result_serves_again_only_when_nothing_holds_its_words(target):
    ctx = seeded_context(insecure(1), target, rotations=())
    x, y, backend = ctx.encrypt([1], level=0), ctx.encrypt([2], level=0), ctx._evaluator.backend
    expected = on_host((x + y)._words).copy()
    for hold in [lambda z: z, lambda z: z[:, :, 1:], lambda z: z.reshape(-1)[5:], lambda z: z.data]:
        words = (x + y)._words
        address, held = backend.address(words), hold(words)
        del words
        assert backend.address((x - y)._words) != address
        del held
    backend.shortcuts.drop_spares()
    first = weakref.ref((x - y)._words)
    assert (x + y)._words is first()
    assert np.array_equal(on_host(first()), expected)
    backend.shortcuts.drop_spares()
    assert first() is None


def test_few_results_are_kept_and_no_large_one():
    backend = seeded_context(insecure(1), "emulator", rotations=None)._evaluator.backend
    add = backend.shortcuts.add(backend.kernels.basis([Limb(0, 0)]))
    small, large = backend.words(1, 1, 1), backend.words(1, 1, 513)
    small.fill(0)
    large.fill(0)
    assert large.nbytes > 8 << 20
    result = weakref.ref(add(large, small, False))
    assert result() is None
    results = [add(small, small, False) for _ in range(12)]
    assert len(set(map(backend.address, results))) == 12
    results = list(map(weakref.ref, results))
    assert sum(result() is not None for result in results) == 8


def test_another_stream_or_card_or_a_fork_takes_the_long_way(monkeypatch):
    cuda = mock.Mock()
    queue, stream = _Queue(cuda, 1), cuda.get_current_stream.return_value
    for card, current, last, forked, expected in [
        (1, 7, 7, False, True),
        (0, 7, 7, False, False),
        (1, 0, 7, False, False),
        (1, 2, None, False, False),
        (1, 7, 7, True, False),
    ]:
        cuda.runtime.getDevice.return_value, stream.ptr, queue.handle = card, current, last
        monkeypatch.setattr(gpus.process, "forked", forked)
        assert queue.is_current() is expected


@pytest.mark.parametrize("target", TARGETS)
def test_they_do_not_keep_their_back_end(target):
    ctx = seeded_context(insecure(1), target, rotations=())
    x, backend = ctx.encrypt([1]), weakref.ref(ctx._evaluator.backend)
    (x + x) * x * 1 + x
    del ctx, x
    gc.collect()
    assert backend() is None


@pytest.mark.gpu
def test_a_sum_on_a_new_stream_waits_for_the_old_one():
    import cupy

    x = seeded_context(insecure(4, 16), "gpu").encrypt(np.ones((64, 4)))
    expected = on_host((x * x + x * x)._words)
    for _ in range(3):
        with cupy.cuda.Stream(non_blocking=True):
            square = x * x
        with cupy.cuda.Stream(non_blocking=True):
            assert np.array_equal(on_host((square + square)._words), expected)
