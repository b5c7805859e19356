"""The scheduler changes the order and the grouping of a graph's work, and never its words."""

import random

import numpy as np
import pytest
from support import insecure, on_host
from support.twins import card_of, seeded_context

import fhe_gpu as fhe
from fhe_gpu.backend.graph import slicing

TARGETS = ["cpu", "emulator", pytest.param("gpu", marks=pytest.mark.gpu)]


def replaying(target, params, **options):
    """Off the GPU, streams take turns at random, within what their waits allow."""
    ctx = seeded_context(params, target, rotations=(1, 3), **options)
    backend = ctx._evaluator.backend
    backend.replays = True
    if target != "gpu":
        backend.capture = lambda launches: lambda: run_out_of_order(backend, launches)
    return ctx


def run_out_of_order(backend, launches):
    left, choose = list(range(len(launches))), random.Random(0)
    while left:
        heads = {launches[i].stream: i for i in reversed(left)}.values()
        ready = [i for i in heads if not set(launches[i].waits) & set(left)]
        i = max(ready) if choose.random() < 0.8 else choose.choice(ready)
        launches[i].call.run(backend.kernels)
        left.remove(i)


def replayed(ctx, function, *inputs):
    """Checks a replay on the inputs against the function itself, and gives the graph's launches."""
    jitted = fhe.jit(function)
    jitted(*(x * 2 for x in inputs))
    for found, expected in zip(jitted(*inputs), function(*inputs), strict=True):
        assert np.array_equal(on_host(found._words), on_host(expected._words))
    (known,) = ctx._evaluator.graphs.values()
    return next(iter(known.values())).graph.launches


def switches(launches):
    return [launch.call.items for launch in launches if launch.call.switches_key]


@pytest.fixture
def eager_slicing(monkeypatch):
    """Test rings fit any cache, so the model would never slice them."""

    def size(run, _):
        return run[0].items if run[0].mixes_items else min(run[0].items, 2)

    monkeypatch.setattr(slicing, "_best_size", size)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("scheduler", [True, False])
def test_independent_switches_with_one_key_become_a_batch(target, scheduler, rng):
    ctx = replaying(target, insecure(2), scheduler=scheduler)
    inputs = [ctx.encrypt(rng.random(shape)) for shape in [8, (2, 8), 8]]

    def function(*xs):
        return [((x + 1).rotate(1) * x).rotate(3) for x in xs]

    found = switches(replayed(ctx, function, *inputs))
    assert found == ([4, 4, 4] if scheduler else [1, 1, 1, 2, 2, 2, 1, 1, 1])


@pytest.mark.parametrize("target", TARGETS[1:])
def test_so_do_those_of_klss(target, rng):
    ctx = replaying(target, insecure(1), keyswitch="klss")
    if card_of(target).shared_memory < 99 << 10:
        pytest.skip("KLSS takes separate kernels in so little shared memory")
    inputs = [ctx.encrypt(rng.random(8)) for _ in "xy"]
    assert switches(replayed(ctx, lambda *xs: [(x + 1).rotate(1) + x for x in xs], *inputs)) == [2]


@pytest.mark.parametrize("target", TARGETS[1:])
def test_switches_that_depend_on_each_other_or_cross_their_operands_stay_apart(target, rng):
    ctx = replaying(target, insecure(2))
    x, y = (ctx.encrypt(rng.random(8)) for _ in "xy")
    launches = replayed(ctx, lambda x, y: [x.rotate(1).rotate(1), x * y, y * x], x, y)
    assert switches(launches) == [1, 1, 1, 1]


@pytest.mark.parametrize("target", TARGETS[::2])
def test_a_batch_beyond_the_cache_goes_through_in_slices(target, rng):
    ctx = replaying(target, insecure(8, log_n=16))
    x = ctx.encrypt(rng.random((13, 8)))
    launches = replayed(ctx, lambda x: [(x * 3 + x) * 2 - x], x)
    assert [launch.call.kernel for launch in launches[:5]] == ["combine", "add"] * 2 + ["combine"]
    assert sum(launch.call.items for launch in launches) == 4 * len(x)
    assert max(launch.call.out.nbytes for launch in launches) < 20 << 20


def test_a_consumer_follows_its_producer(rng):
    ctx = replaying("cpu", insecure(1))

    def function(*xs):
        doubled = [x * 2 for x in xs]
        return [x + x for x in doubled]

    launches = replayed(ctx, function, *(ctx.encrypt(rng.random(8)) for _ in range(4)))
    assert [launch.call.kernel for launch in launches] == ["combine", "add"] * 4


@pytest.mark.parametrize("target", TARGETS[1:])
def test_independent_work_overlaps_and_a_chain_keeps_to_one_stream(target, rng):
    ctx = replaying(target, insecure(2))
    x = ctx.encrypt(rng.random(8))
    assert {launch.stream for launch in replayed(ctx, lambda x: [x.rotate(1) + x * x], x)} == {0, 1}
    chain = replayed(ctx, lambda x: [(x * x).rotate(1) + 1], x)
    assert not any(launch.stream or launch.waits for launch in chain)


@pytest.mark.usefixtures("eager_slicing")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("target", TARGETS)
def test_random_programs_keep_their_words(target, seed, rng):
    ctx = replaying(
        target,
        insecure(3, dnum=2),
        keyswitch="klss" if seed == 5 and target != "emulator" else "hybrid",
    )
    constant = ctx.encrypt(rng.random((3, 8)))
    moves = [
        lambda x, y: x + y,
        lambda x, y: x * 3 - y,
        lambda x, y: x * y if min(x.level, y.level) else x - y,
        lambda x, y: x * x if x.level else y,
        lambda x, y: x.rotate(1),
        lambda x, y: y.rotate(1),
        lambda x, y: x[::-1],
        lambda x, y: x[1:2] if len(x) > 1 else x + constant,
        lambda x, y: fhe.stack([x[0], y[-1], x[-1]]),
        lambda x, y: x[[-1, 0, len(x) // 2]],
    ]

    def function(*inputs):
        values, choose = list(inputs), random.Random(seed)
        for _ in range(20 if target == "emulator" else 120):
            values.append(choose.choice(moves)(*choose.choices(values[-8:], k=2)))
        return values[::7] + values[-3:]

    replayed(ctx, function, *(ctx.encrypt(rng.random((n, 8))) for n in (3, 1, 3, 1)))
