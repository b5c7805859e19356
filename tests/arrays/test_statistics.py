"""einsum, cumsum, average, cov and pad, against NumPy."""

import numpy as np
import pytest
from support import precision_bits
from support.clear import ClearMachine, require_holds

import fhe_gpu as fhe
from fhe_gpu.arrays.array import value_of

WEIGHTS, MATRIX = np.array([1.0, 2, 0.5, 3]), np.arange(12.0).reshape(4, 3) / 9

CALLS = {
    "product": (lambda a, b: np.einsum("ij,jk->ik", a, b), (3, 4), (4, 2)),
    "implicit": (lambda a, b: np.einsum("kj,ji", a, b), (3, 4), (4, 2)),
    "trace": (lambda a: np.einsum("ii", a), (4, 4)),
    "diagonal": (lambda a: np.einsum("iji->ji", a), (3, 2, 3)),
    "attention": (lambda a, b: np.einsum("bqd,bkd->bqk", a, b), (2, 3, 4), (2, 5, 4)),
    "ellipsis": (lambda a, b: np.einsum("...i,...i->...", a, b), (2, 1, 4), (3, 4)),
    "broadcast inner": (lambda a, b: np.einsum("ij,ij->i", a, b), (3, 1), (3, 4)),
    "outer": (lambda a, b: np.einsum("i,j", a, b, optimize=True), (3,), (4,)),
    "three": (lambda a, b: np.einsum("i,ij,j", a, MATRIX, b), (4,), (3,)),
    "two plain": (lambda a: np.einsum("ij,i,kj->k", MATRIX, WEIGHTS, a), (2, 3)),
    "scalar": (lambda a, b: np.einsum(",ij->j", a, b), (), (2, 3)),
    "lists": (lambda a, b: np.einsum(a, [0, 1], b, [..., 1], [..., 0]), (3, 4), (2, 4)),
    "cumsum": (np.cumsum, (3, 4)),
    "cumsum of columns": (lambda a: a.cumsum(axis=0), (5, 3)),
    "long cumsum": (lambda a: np.cumsum(a, -1), (2, 300)),
    "average": (lambda a: np.average(a, axis=1), (3, 4)),
    "weighted": (lambda a: np.average(a, 0, WEIGHTS, keepdims=True), (4, 3)),
    "weights on two axes": (lambda a: np.average(a, (2, 0), MATRIX + 1), (3, 2, 4)),
    "returned": (lambda a: np.multiply(*np.average(a, weights=WEIGHTS, returned=True)), (4,)),
    "cov": (np.cov, (3, 7)),
    "cov of columns": (lambda a: np.cov(a, rowvar=False, bias=True), (7, 3)),
    "cov of two": (lambda a, b: np.cov(a, b, ddof=2), (7,), (7,)),
    "cov of one": (np.cov, (7,)),
    "pad": (lambda a: np.pad(a, 1), (2, 3)),
    "pad unevenly": (lambda a: np.pad(a, [(0, 2), (1, 0)], constant_values=(3, -1)), (2, 3)),
    "reflect": (lambda a: np.pad(a, (1, 2), "reflect"), (3, 4)),
    "wrap": (lambda a: np.pad(a, 5, mode="wrap"), (3,)),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("capacity", [8, 256])
def test_the_meaning_is_numpys(rng, name, capacity):
    (function, *shapes), machine = CALLS[name], ClearMachine(capacity)
    values = [rng.uniform(-1, 1, shape) for shape in shapes]
    found = value_of(function(*map(machine.array, values)))
    require_holds(found.data.values, found.port, function(*values), name)


@pytest.mark.parametrize("name", ["attention", "long cumsum", "weighted", "cov", "pad unevenly"])
def test_encrypted(ctx, secret, rng, name):
    function, *shapes = CALLS[name]
    values = [rng.uniform(-1, 1, shape) for shape in shapes]
    found = function(*(fhe.array(ctx, x, interval=(-1, 1)) for x in values))
    assert precision_bits(secret.decrypt(found), function(*values)) > 16


def test_encrypted_weights(rng):
    x, w = rng.uniform(-1, 1, (5, 3)), rng.uniform(1, 2, 5)
    plan = fhe.plan(lambda x, w: np.average(x, 0, w), x, w, interval={"x": (-1, 1), "w": (1, 2)})
    assert precision_bits(plan.result, np.average(x, 0, w)) > 14


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: np.einsum("ij,ij", x, np.ones((3, 3))), ValueError),
        (lambda x: np.einsum("i", x), ValueError),
        (lambda x: np.einsum("ij->k", x), ValueError),
        (lambda x: np.pad(x, 1, "median"), TypeError),
        (lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), TypeError),
        (lambda x: np.pad(x, -1), ValueError),
        (lambda x: np.average(x, weights=[1, 2]), ValueError),
        (lambda x: np.average(x, 0, [1, -1]), ZeroDivisionError),
        (lambda x: np.cov(x, fweights=[1, 1, 2]), TypeError),
        (lambda x: np.cov(x, ddof=3), ValueError),
        (lambda x: np.cumsum(x, 2), np.exceptions.AxisError),
    ],
)
def test_bad_calls_are_refused(call, error):
    with pytest.raises(error):
        call(ClearMachine(8).array(np.ones((2, 3))))
