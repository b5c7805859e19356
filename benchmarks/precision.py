"""Correct bits in the worst slot, at N = 2^16 and a 40-bit scale, with values in [-1, 1]."""

from typing import Any

import numpy as np

import fhe_gpu as fhe

from . import shapes
from .operands import keyed, precision_bits


def measure() -> dict[str, Any]:
    chains = {"Cheddar's shape": shapes.cheddar(), "depth 30": fhe.Parameters(depth=30)}
    return {name: _worst_over_levels(params) for name, params in chains.items()}


def _worst_over_levels(params: fhe.Parameters) -> dict[str, float]:
    ctx, secret = keyed(params)
    rng = np.random.default_rng(0)
    bits: dict[str, list[float]] = {
        "encrypt": [],
        "encrypt and multiply": [],
        "encrypt and rotate": [],
    }
    for level in range(params.depth + 1):
        a, b = rng.uniform(-1, 1, (2, ctx.slots))
        x, y = ctx.encrypt(a, level=level), ctx.encrypt(b, level=level)
        bits["encrypt"].append(precision_bits(secret.decrypt(x), a))
        bits["encrypt and rotate"].append(
            precision_bits(secret.decrypt(x.rotate(1)), np.roll(a, -1))
        )
        if level:
            bits["encrypt and multiply"].append(precision_bits(secret.decrypt(x * y), a * b))
    return {name: round(min(found), 1) for name, found in bits.items()}
