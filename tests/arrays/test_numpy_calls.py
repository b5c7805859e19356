"""Every way of spelling a NumPy call means the same on encrypted arrays, or is refused."""

import operator

import numpy as np
import pytest
from support import precision_bits

import fhe_gpu as fhe

CALLS = {
    "sum": lambda x: np.sum(a=x),
    "sum, all by name": lambda x: np.sum(a=x, axis=1, dtype=None, out=None, keepdims=True),
    "sum, all by position": lambda x: np.sum(x, 0, None, None, True),
    "mean": lambda x: np.mean(axis=0, a=x),
    "var": lambda x: np.var(a=x, ddof=1),
    "var by position": lambda x: np.var(x, 1, None, None, 1),
    "real": lambda x: np.real(val=x),
    "dot": lambda x: np.dot(a=x, b=np.arange(3.0)),
    "tensordot": lambda x: np.tensordot(b=x, a=np.ones(2), axes=1),
    "outer": lambda x: np.outer(a=[1, 2], b=x[0], out=None),
    "concatenate": lambda x: np.concatenate([x, x], axis=None, out=None),
    "stack": lambda x: np.stack(arrays=[x, x], axis=1),
    "vstack": lambda x: np.vstack(tup=[x, x]),
    "hstack": lambda x: np.hstack(tup=[x, x], dtype=None),
    "where": lambda x: np.where([True, False, True], x, 0),
    "flip": lambda x: np.flip(m=x, axis=1),
    "tile": lambda x: np.tile(reps=2, A=x),
    "roll": lambda x: np.roll(a=x, shift=1, axis=1),
    "take": lambda x: np.take(a=x, indices=[4], axis=1, mode="wrap"),
    "reshape": lambda x: np.reshape(x, (3, 2), "F"),
    "broadcast_to": lambda x: np.broadcast_to(array=x, shape=(2, 2, 3)),
    "moveaxis": lambda x: np.moveaxis(a=x, source=0, destination=1),
    "multiply by a matrix": lambda x: np.multiply(np.ones((2, 3)).view(np.matrix), x),
}


@pytest.fixture
def values(rng):
    return rng.uniform(-1, 1, (2, 3))


@pytest.mark.parametrize("name", CALLS)
def test_arguments_go_by_name_or_by_position(ctx, secret, values, name):
    found = secret.decrypt(CALLS[name](fhe.array(ctx, values)))
    assert precision_bits(found, np.asarray(CALLS[name](values))) > 20


def test_questions_about_the_shape_take_names(ctx, values):
    x = fhe.array(ctx, values)
    assert (np.shape(a=x), np.ndim(a=x), np.size(a=x, axis=1)) == ((2, 3), 2, 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.max(a=x, axis=1, keepdims=True),
        lambda x: np.argmin(a=x, axis=0),
        lambda x: np.sort(a=x, axis=None),
        lambda x: np.clip(a=x, a_min=None, a_max=0.5),
    ],
)
def test_comparisons_take_names(ctx, values, call):
    with pytest.raises(fhe.DepthError):  # so the call was understood
        call(fhe.array(ctx, values, interval=(-1, 1)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.sum(x, None, np.float32),
        lambda x: np.sum(a=x, initial=1),
        lambda x: np.mean(x, 0, None, np.zeros(3)),
        lambda x: np.take(x, [0], None, np.zeros(1)),
        lambda x: np.dot(x, np.ones(3), np.zeros(2)),
        lambda x: np.sort(x, kind="heapsort"),
        lambda x: np.stack([x, x], casting="no"),
    ],
)
def test_other_options_are_refused_by_name(ctx, values, call):
    with pytest.raises(TypeError, match=r"does not support numpy\.\w+ with"):
        call(fhe.array(ctx, values))


def test_a_star_beside_a_numpy_matrix_is_refused(ctx, secret):
    values = np.array([[1.0, 2], [3, 4]])
    x, matrix = fhe.array(ctx, values), values.view(np.matrix)
    for pair in [(matrix, x), (x, matrix)]:
        with pytest.raises(TypeError, match="Use @"):
            operator.mul(*pair)
    assert precision_bits(secret.decrypt(matrix @ x), values @ values) > 20


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_equality_needs_an_interval_from_either_side(ctx, compare):
    x = fhe.array(ctx, [30])
    for other in (30, np.float64(30), [30], np.array([30]), x):
        for pair in [(x, other), (other, x)]:
            with pytest.raises(ValueError, match="State one"):
                compare(*pair)
