"""Every layout that the search may choose gives NumPy's result."""

import numpy as np
import pytest
from support.clear import Checked, require_holds
from support.programs import random_program

import fhe_gpu as fhe
from fhe_gpu.compiler import graph
from fhe_gpu.compiler.exact import evaluated
from fhe_gpu.compiler.layout import candidates
from fhe_gpu.compiler.lowering import lower, products
from fhe_gpu.compiler.lowering.products import METHODS
from fhe_gpu.compiler.ranges import Range
from fhe_gpu.compiler.schedule import scheduled, with_bootstraps


def check(function, inputs, expected, capacity, most, note):
    nodes = [graph.input_of(x.shape, np.iscomplexobj(x), Range.between(-1, 1)) for x in inputs]
    output = function(*map(fhe.EncryptedArray, nodes))._node
    values = {node: x[..., None] for node, x in zip(nodes, inputs, strict=True)}
    np.testing.assert_allclose(
        dict(evaluated(values, [output]))[output][..., 0], expected, atol=1e-9
    )
    if not output.is_complex:
        assert output.interval.low - 1e-9 <= np.min(expected), note
        assert np.max(expected) <= output.interval.high + 1e-9, note
    layouts, rng = candidates(nodes, [output], capacity), np.random.default_rng(0)
    options = [(layout, method) for layout in layouts for method in METHODS]
    for i in rng.permutation(len(options))[:most]:
        layout, method = options[i]
        circuit, _, (port,), _ = lower(layout, [output], capacity, method)
        vectors = [
            layout[node].scattered(x)[..., None] for node, x in zip(nodes, inputs, strict=True)
        ]
        schedule = scheduled(with_bootstraps(circuit, (), False), [0], 1000)
        require_holds(Checked().run(schedule, vectors)[0][..., 0], port, expected, (note, i))


@pytest.mark.parametrize("block", range(5))
def test_random_programs(block):
    for seed in range(2000 + 100 * block, 2100 + 100 * block):
        check(*random_program(seed, 100, 3), 8 << seed % 6, 3, seed)


@pytest.mark.parametrize("capacity", [8, 64, 1024])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 3), (3, 6)),
        ((4, 4), (4, 4)),
        ((2, 3, 5), (2, 5, 2)),
        ((3, 1, 2, 3), (2, 3, 4)),
        ((21, 3), (3,)),
    ],
)
def test_matrix_products(left, right, capacity, rng):
    a, b = rng.uniform(-1, 1, left), rng.uniform(-1, 1, right)
    check(np.matmul, [a, b], a @ b, capacity, 40, "both")
    check(lambda x: x @ b, [a], a @ b, capacity, 40, "left")
    check(lambda y: a @ y, [b], a @ b, capacity, 40, "right")


@pytest.mark.parametrize("capacity", [8, 64])
@pytest.mark.parametrize(
    ("left", "right"), [((3, 21), (21, 2)), ((2, 3, 16), (2, 16, 2)), ((3, 1, 2, 5), (2, 5, 4))]
)
def test_matrix_products_over_a_long_inner_axis(left, right, capacity, rng, monkeypatch):
    monkeypatch.setattr(products, "_MANY_VECTORS", 0)
    monkeypatch.setattr(products, "_SPARSEST", 0)
    a, b = rng.uniform(-1, 1, left), rng.uniform(-1, 1, right)
    check(lambda x, y: (x @ y + 1).sum(-1), [a, b], (a @ b + 1).sum(-1), capacity, 20, "sum")
    check(lambda x: x @ x.swapaxes(-1, -2), [a], a @ a.swapaxes(-1, -2), capacity, 20, "Gram")


@pytest.mark.parametrize("function", [lambda x: x @ x.T, lambda x: x.reshape(8, -1, 4).sum(1)])
def test_long_axes_take_vectors_in_proportion(function):
    x = graph.input_of((8, 1 << 14), False, Range.between(-1, 1))
    output = function(fhe.EncryptedArray(x))._node
    layout = candidates([x], [output], 1024)[0]
    steps = lower(layout, [output], 1024).circuit.steps
    assert max(step.vectors for step in steps) <= layout[x].vectors
