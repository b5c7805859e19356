"""Random programs on random parameters, against NumPy."""

import numpy as np
import pytest
from support import insecure, precision_bits

import fhe_gpu as fhe

# Each keeps magnitudes at 1 or less, and takes at most two levels.
STEPS = [
    lambda x, y, a, k: x * y,
    lambda x, y, a, k: (x + y) / 2,
    lambda x, y, a, k: 0.25 * (a - x) - 0.5j * y,
    lambda x, y, a, k: a * x,
    lambda x, y, a, k: 1 - x.real**2,
    lambda x, y, a, k: -x.conj(),
    lambda x, y, a, k: x.imag,
    lambda x, y, a, k: x**3,
    lambda x, y, a, k: x.rotate(k) if hasattr(x, "rotate") else np.roll(x, -k, axis=-1),
]


@pytest.mark.parametrize("seed", range(16))
def test_random_programs(device, seed):
    rng = np.random.default_rng(seed)
    scale_bits = [30, 35, 40, 45, 50, 52, 57, 60][seed % 8]
    params = insecure(int(rng.integers(2, 9)), scale_bits=scale_bits, dnum=int(rng.integers(1, 5)))
    ctx = fhe.Context(params, device, keyswitch=["hybrid", "klss"][seed // 8])
    secret = ctx.keygen(rotations=[1, 8, -64, 512])
    length = 1 << int(rng.integers(0, 12))
    clear = [rng.uniform(-1, 1, length), np.exp(7j * rng.random((3, length)))]
    pool = [(ctx.encrypt(clear[0]), clear[0]), (secret.encrypt(clear[1]), clear[1])]
    for _ in range(25):
        (x, u), (y, v) = (pool[i] for i in rng.integers(len(pool), size=2))
        step = STEPS[rng.integers(len(STEPS))]
        a, k = rng.uniform(-1, 1, length), int(rng.integers(-3000, 3000))
        z, expected = step(x, y, a, k), step(u, v, a, k)
        assert z.dtype == expected.dtype
        assert precision_bits(secret.decrypt(z), expected) > min(scale_bits - 20, 40)
        if z.level >= 2:
            pool.append((z, expected))


@pytest.mark.parametrize(
    "params",
    [
        *(insecure(2, log_n) for log_n in range(12, 18)),
        *(insecure(4, dnum=dnum) for dnum in range(1, 10)),
        fhe.Parameters(depth=0),
        fhe.Parameters(depth=1),
        fhe.Parameters(depth=3, security=256),
        fhe.Parameters(depth=7, scale_bits=30, security=192),
    ],
    ids=repr,
)
def test_every_shape_is_right_at_every_level(device, params, rng):
    ctx = fhe.Context(params, device)
    secret = ctx.keygen(rotations=[1])
    values = rng.uniform(-1, 1, ctx.slots)
    x, bits = ctx.encrypt(values), params.scale_bits - params.log_n - 4
    for level in range(params.depth, -1, -1):
        assert x.level == level
        assert precision_bits(secret.decrypt(x.rotate(1)), np.roll(values, -1)) > bits
        if level:
            factors = rng.choice([-1.0, 1.0], ctx.slots)
            x, values = x * secret.encrypt(factors), values * factors
