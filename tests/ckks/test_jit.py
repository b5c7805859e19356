"""Replays give what the function gives. The CPU replays too when a test tells it to."""

import gc
import operator
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support import insecure, on_host, precision_bits
from support.files import load, saved

import fhe_gpu as fhe


def replaying(device, **options):
    ctx = fhe.Context(insecure(5), device, **options)
    ctx._evaluator.backend.replays = True
    return ctx, ctx.keygen()


@pytest.fixture(scope="module")
def _keyed(device):
    return replaying(device)


def words(x):
    return x.shape, x.level, x.dtype, on_host(x._words).tobytes()


@pytest.mark.parametrize("keyswitch", ["hybrid", "klss"])
def test_replays_equal_the_function_and_earlier_results_stay(device, keyswitch, rng):
    ctx, _ = replaying(device, keyswitch=keyswitch)
    transform, weights = fhe.LinearTransform(ctx, rng.random((8, 8))), rng.random(8)
    constant, runs = ctx.encrypt(weights), []

    def function(x, *, pair):
        runs.append(x)
        y = fhe.polyval(np.polynomial.Chebyshev([1, 2, 3, 0.5]), transform(x * weights) / 8)
        mixed = fhe.stack([y[1], pair[0].rotate(3) * constant, *x[::-1], *x[[1, 1]]])
        return {"mixed": mixed, "others": [pair[1], constant, y.sum_slots()], "note": 7}

    jitted = fhe.jit(function)
    calls = [
        (ctx.encrypt(rng.random((2, 8))), [ctx.encrypt(rng.random(8)) for _ in "ab"])
        for _ in range(3)
    ]
    results = [jitted(x, pair=pair) for x, pair in calls]
    assert len(runs) == 1
    assert words(runs[0]) == words(calls[0][0])
    for (x, pair), result in zip(calls, results, strict=True):
        expected = function(x, pair=pair)
        assert words(result["mixed"]) == words(expected["mixed"])
        assert list(map(words, result["others"])) == list(map(words, expected["others"]))
        assert result["note"] == 7


def test_each_signature_has_its_own_graph(ctx, secret):
    runs = []

    @fhe.jit
    def function(x, factor):
        runs.append(None)
        return x * factor

    factor = np.array([2.0, 3.0])
    cases = [
        ([1, 2], 5, 2),
        ([1, 2], 4, 2),
        ([[1, 2]], 5, 2),
        ([1j, 2], 5, 2),
        ([1, 2], 5, 2.5),
        ([1, 2], 5, factor),
    ]
    for values, level, by in cases * 2:
        y = function(ctx.encrypt(values, level=level), by)
        assert precision_bits(secret.decrypt(y), np.multiply(values, by)) > 26
    assert len(runs) == len(cases)
    factor[0] = -1
    assert precision_bits(secret.decrypt(function(ctx.encrypt([1, 1]), factor)), factor) > 26


@dataclass
class Amplifier:
    gain: int = 2

    def __call__(self, x):
        return x * self.gain


def stateful_callables(ctx):
    """Each multiplies by 2, and comes with what makes that 3."""

    class Subclass(fhe.LinearTransform):
        gain = 2

        def __call__(self, x):
            return x * self.gain

    def enclosing(x):
        return x * gain

    def set_gain():
        nonlocal gain
        gain = 3

    def scaled(x, by=2):
        return x * by

    gain, array, options = 2, np.array([2.0]), {"by": 2}
    first, second, third, fourth = Amplifier(), Amplifier(), Amplifier(), Subclass(ctx, [[1]])
    held, poly = [ctx.encrypt([2])], np.polynomial.Polynomial([0, 2])
    return [
        (first, partial(setattr, first, "gain", 3)),
        (second.__call__, partial(setattr, second, "gain", 3)),
        (lambda x: third(x), partial(setattr, third, "gain", 3)),
        (fourth, partial(setattr, fourth, "gain", 3)),
        (enclosing, set_gain),
        (partial(operator.mul, array), partial(array.fill, 3)),
        (lambda x, options=options: x * options["by"], partial(options.update, by=3)),
        (scaled, partial(setattr, scaled, "__defaults__", (3,))),
        (lambda x: x * held[-1], lambda: held.__setitem__(0, ctx.encrypt([3]))),
        (partial(fhe.polyval, poly), partial(poly.coef.put, 1, 3)),
    ]


def test_a_change_within_a_callable_argument_is_followed(ctx, secret):
    apply, x = fhe.jit(lambda x, function: function(x)), ctx.encrypt([1])
    for function, change in stateful_callables(ctx):
        found = [apply(x, function), apply(x, function)]
        change()
        found += [apply(x, function), apply(x, function)]
        assert [round(secret.decrypt(y)[0], 5) for y in found] == [2, 2, 3, 3], function


def test_functions_and_circuits_as_arguments_are_replayed(ctx, secret):
    runs, x, two = [], ctx.encrypt([1]), ctx.encrypt([2])
    apply = fhe.jit(lambda x, function: runs.append(None) or function(x))
    functions = [
        fhe.LinearTransform(ctx, [[2]]),
        lambda x: x * two,
        two.__mul__,
        fhe.jit(lambda x: x + x),
        partial(operator.mul, 2),
        partial(fhe.polyval, np.polynomial.Polynomial([0, 2])),
    ]
    for function in functions * 2:
        assert round(secret.decrypt(apply(x, function))[0], 5) == 2
    assert len(runs) == len(functions)


def test_what_a_function_loads_is_a_constant(ctx, secret):
    files = [saved(y) for y in (secret.encrypt([2]), ctx.encrypt([3]), fhe.array(secret, [5]))]

    @fhe.jit
    def function(x):
        seeded, public, array = (load(data, context=ctx) for data in files)
        return x * seeded + public, seeded, array * 2

    for value in (1, 2, 3):
        found = [round(secret.decrypt(y)[0], 5) for y in function(ctx.encrypt([value]))]
        assert found == [2 * value + 3, 2, 10]


def test_one_ciphertext_in_two_roles_is_told_apart(ctx, secret):
    x, y = ctx.encrypt([2]), ctx.encrypt([5])
    function = fhe.jit(lambda a, b: a - 2 * b + 10 * x)
    assert [round(secret.decrypt(function(*pair))[0]) for pair in [(x, x), (y, x), (x, y)]] == [
        18,
        21,
        12,
    ]


def test_encryption_is_fresh_on_every_replay(ctx, secret):
    function = fhe.jit(lambda x: (ctx.encrypt([3]), secret.encrypt([4]), x + ctx.encrypt([5])))
    x = ctx.encrypt([1])
    results = [y for _ in range(3) for y in function(x)]
    assert len({on_host(y._words)[0, 0, 1, :8].tobytes() for y in results}) == 9
    assert [round(secret.decrypt(y)[0], 5) for y in results] == [3, 4, 6] * 3


def test_nested_functions_and_threads(ctx, rng):
    inner = fhe.jit(lambda x: x * x)
    outer = fhe.jit(lambda x: inner(inner(x).rotate(1)))
    inputs = [ctx.encrypt(rng.random(4)) for _ in range(24)]
    with ThreadPoolExecutor(1 if ctx.device == "cpu" else 8) as pool:  # only a GPU locks its arena
        found = list(pool.map(lambda x: [words(outer(x)), words(inner(x))], inputs))
    assert found == [[words((x * x).rotate(1) ** 2), words(x * x)] for x in inputs]


def test_intermediates_share_memory_and_go_with_their_context(device):
    ctx, secret = replaying(device)

    @fhe.jit
    def function(x):
        for _ in range(100):
            x = x + x
        return x

    gc.disable()
    try:
        size = function(ctx.encrypt([0])).nbytes
        arena, backend = ctx._evaluator.backend._arena, weakref.ref(ctx._evaluator.backend)
        assert len(arena()) <= 3 * size
        del ctx, secret
        assert (arena(), backend()) == (None, None)
    finally:
        gc.enable()


def test_what_a_replay_would_get_wrong_is_refused(ctx, secret, device):
    x = ctx.encrypt([2])

    def in_another_thread(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: x + x).result()

    other, _ = replaying(device)
    for function, arguments, error, message in [
        (lambda x: x * secret.decrypt(x), [x], fhe.FHEError, "decrypt cannot"),
        (in_another_thread, [x], fhe.FHEError, "another thread"),
        (lambda x: SimpleNamespace(y=x), [x], TypeError, "returned a SimpleNamespace"),
        (lambda x, state: x, [x, SimpleNamespace()], TypeError, "SimpleNamespace argument"),
        (lambda x, settings: x, [x, gc], TypeError, "module argument"),
        (lambda x: other.encrypt([1]), [x], fhe.KeyMismatchError, "single context"),
        (lambda x: x**64, [x], fhe.DepthError, "levels"),
    ]:
        with pytest.raises(error, match=message):
            fhe.jit(function)(*arguments)
    assert precision_bits(secret.decrypt(fhe.jit(lambda x: x * x)(x)), np.array([4])) > 27


def test_the_cpu_runs_the_function_every_time():
    ctx, runs = fhe.Context(insecure(1), "cpu"), []
    ctx.keygen(rotations=[])
    function = fhe.jit(lambda x: runs.append(x))
    for _ in range(2):
        function(ctx.encrypt([1]))
    assert len(runs) == 2


@pytest.mark.gpu
def test_a_replay_follows_the_callers_stream(rng):
    import cupy

    ctx, _ = replaying("cuda")
    function = fhe.jit(lambda x: (x * x).rotate(1))
    inputs = [ctx.encrypt(rng.random((64, 4))) for _ in range(4)]
    results = []
    for x in inputs:
        with cupy.cuda.Stream(non_blocking=True):
            results.append(function(x))
    assert [words(y * 1) for y in results] == [words((x * x).rotate(1)) for x in inputs]
