"""Seeded random programs on arrays of random shapes, against NumPy.

Many run in the trace back end, on tiny vectors that every shape straddles. Fewer run encrypted.
"""

import numpy as np
import pytest
from support import insecure

import fhe_gpu as fhe
from fhe_gpu.arrays import planning
from fhe_gpu.arrays.tracing import Tracer


def random_step(rng, shape):
    """A function of (x, y), where y is another array of that shape."""
    ndim, axis = len(shape), int(rng.integers(max(len(shape), 1)))
    axes = tuple(np.flatnonzero(rng.random(ndim) < 0.5).tolist())
    keep, order, shift = bool(rng.integers(2)), rng.permutation(ndim), int(rng.integers(-9, 9))
    part = [n if rng.random() < 0.6 else 1 for n in shape[rng.integers(ndim + 1) :]]
    plain, width = rng.uniform(-1, 1, part), int(rng.integers(1, 7))
    corner = tuple(slice(0, n) for n in part)
    index = tuple(
        int(rng.integers(n))
        if rng.random() < 0.2
        else slice(int(rng.integers(n)), None, int(rng.choice([1, 1, 2, -1])))
        for n in shape
    )
    steps = [
        lambda x, y: x + y,
        lambda x, y: x * y - 0.5,
        lambda x, _: x * plain + plain,
        lambda x, _: plain - x * 0.3,
        lambda x, y: x * y[(*[0] * (ndim - len(part)), *corner)],
        lambda x, y: y[(*[0] * (ndim - len(part)), *corner)] + x,
        lambda x, _: x[..., None] * np.linspace(1, 2, width),
        lambda x, _: np.broadcast_to(x, (width, *shape)),
        lambda x, _: x.sum(axes, keepdims=keep),
        lambda x, _: (x + 1).mean(axes, keepdims=keep),
        lambda x, _: x.var(axes, keepdims=keep),
        lambda x, _: x - x.mean(axes, keepdims=True),
        lambda x, _: x.sum(),
        lambda x, _: x[index],
        lambda x, _: x.transpose(order),
        lambda x, _: x.reshape(shape[::-1]),
        lambda x, _: x.ravel(),
        lambda x, y: np.stack([x, y], axis),
        lambda x, _: x * x,
    ]
    if ndim:
        right, left = (
            rng.uniform(-1, 1, (shape[-1], width)),
            rng.uniform(-1, 1, (width, shape[-min(ndim, 2)])),
        )
        steps += [
            lambda x, y: np.concatenate([x, np.ones(shape), y], axis),
            lambda x, _: np.roll(x, shift, axis),
            lambda x, _: np.take(x, [0, -1, 0], axis),
            lambda x, _: x @ right,
            lambda x, _: left @ x,
            lambda x, _: x @ right[:, 0],
            lambda x, _: left[0] @ x,
            lambda x, y: x @ (y.swapaxes(-1, -2) if ndim > 1 else y),
            lambda x, y: x @ y[(0,) * (ndim - 1)],
        ]
    return steps[rng.integers(len(steps))]


def random_program(seed, most, length):
    """Inputs of about ``most`` elements at most, and a function of them."""
    rng = np.random.default_rng(seed)
    ndim = rng.integers(4)
    shape = rng.integers(1, most ** (1 / max(ndim, 1)) + 2, ndim)
    shape = 2 ** np.log2(shape).astype(int) if rng.random() < 0.3 else shape
    first = x = rng.uniform(-1, 1, shape) * (1j if rng.random() < 0.15 else 1)
    inputs, steps = [np.asarray(first)], []
    while len(steps) < length:
        step, y = random_step(rng, np.shape(x)), np.asarray(rng.uniform(-1, 1, np.shape(x)))
        result = step(np.asarray(x), y)
        if np.size(result) <= 4 * most and np.ndim(result) < 5 and np.abs(result).max() < 1000:
            x = result
            inputs.append(y)
            steps.append(step)

    def program(x, *others):
        for step, y in zip(steps, others, strict=True):
            x = step(x, y)
        return x

    return program, inputs, x


@pytest.mark.parametrize("block", range(10))
def test_traced_programs(block):
    for seed in range(150 * block, 150 * (block + 1)):
        program, inputs, expected = random_program(seed, 100, 4)
        tracer = Tracer(4 << seed % 6, None)
        result = planning._run(program, tracer, [(x.shape, x) for x in inputs], None)
        assert (result.shape, result.dtype) == (np.shape(expected), expected.dtype), seed
        np.testing.assert_allclose(planning._values(result), expected, atol=1e-9, err_msg=str(seed))
        packed = result._packed
        assert packed.data.shape == (packed.placement.vectors, packed.placement.slots), seed
        others = np.delete(packed.data.values, packed.placement.places().ravel())
        assert not packed.clean or abs(others).max(initial=0) < 1e-9, seed


@pytest.fixture(scope="module")
def deep(device):
    ctx = fhe.Context(insecure(9), device)
    return ctx, ctx.keygen()


@pytest.mark.parametrize("seed", range(60))
def test_encrypted_programs(deep, seed):
    ctx, secret = deep
    program, inputs, expected = random_program(seed, 3000 if seed % 3 == 0 else 100, 2)
    result = program(*(fhe.array(ctx, x) for x in inputs))
    traced = planning._run(
        program, Tracer(ctx.slots, ctx.params), [(x.shape, x.dtype) for x in inputs], None
    )
    assert (result.level, result.nbytes) == (traced.level, traced.nbytes)
    values = secret.decrypt(result)
    assert (values.shape, values.dtype) == (np.shape(expected), expected.dtype)
    np.testing.assert_allclose(values, expected, atol=2**-20 * max(1, np.abs(expected).max()))
