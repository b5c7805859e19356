import numpy as np
import pytest
from support import insecure, on_host

import fhe_gpu as fhe


def test_it_counts_the_calls_bytes_and_multiplies_of_the_block_alone(ctx, rng):
    x = ctx.encrypt(rng.random((3, 8)))
    with fhe.profile() as found:
        x + x + x
        x * 0.5
    x + x
    operations = found.operations
    assert {name: usage.calls for name, usage in operations.items()} == {
        "add or copy": 2,
        "sum of products": 1,
        "rescale": 1,
    }
    assert (operations["add or copy"].bytes, operations["add or copy"].multiplies) == (
        6 * x.nbytes,
        0,
    )
    times = [usage.seconds for usage in operations.values()]
    assert times == sorted(times, reverse=True)
    assert times[-1] > 0
    titles, *_, total = repr(found).splitlines()
    assert (titles.split()[:2], total.split()[:2], total.split()[3]) == (
        ["calls", "ms"],
        ["total", "4"],
        "100%",
    )


def test_it_sees_inside_graphs_and_new_contexts_and_changes_no_word(device, rng):
    with fhe.profile() as outer:
        ctx = fhe.Context(insecure(2), device)
        ctx._evaluator.backend.replays = True
        ctx.keygen(rotations=[1])
        x, function = ctx.encrypt(rng.random(8)), fhe.jit(lambda x: (x * x).rotate(1))
        function(x)
        with fhe.profile() as inner:
            y = function(x)
    assert np.array_equal(on_host(y._words), on_host(function(x)._words))
    for name in ("multiply", "rotate or conjugate") if device == "cuda" else ("base conversion",):
        assert outer.operations[name].calls == 2 * inner.operations[name].calls > 0
    assert "sample" in outer.operations.keys() - inner.operations.keys()


def test_an_error_ends_it_and_planning_is_not_measured(ctx):
    with pytest.raises(ZeroDivisionError), fhe.profile() as found:
        fhe.plan(lambda x: x * x, (8,))
        raise ZeroDivisionError
    ctx.encrypt([1.0])
    assert not found.operations
    assert "<pre>" in found._repr_html_()


def test_the_roofline_has_a_point_for_each_operation_that_multiplies(ctx):
    from matplotlib.figure import Figure

    x = ctx.encrypt([1.0])
    with fhe.profile() as found:
        (x + x) * 0.5
    points = {
        dots.get_label(): dots.get_offsets()[0]
        for dots in found.plot(Figure().subplots()).collections
    }
    usage = found.operations["rescale"]
    assert points.keys() == {"sum of products", "rescale"}
    assert list(points["rescale"]) == [
        usage.multiplies / usage.bytes,
        usage.multiplies / usage.seconds / 1e9,
    ]
