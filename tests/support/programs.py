"""Seeded random functions of arrays."""

import numpy as np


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
