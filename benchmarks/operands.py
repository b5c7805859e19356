"""Encrypted inputs, and operations that are checked before they are timed."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds
from fhe_gpu.params.access import scales

SETS = 4


def precision_bits(actual: Any, expected: Any) -> float:
    """In the worst slot."""
    return float(-np.log2(abs(actual - expected).max()))


def require_precision(actual: Any, expected: Any, bits: float) -> None:
    if not (found := precision_bits(actual, expected)) >= bits:
        raise AssertionError(f"a result has {found:.1f} correct bits, not {bits}")


class Operands:
    """Four pairs of full ciphertexts of random values, which stay on the GPU."""

    def __init__(
        self,
        ctx: fhe.Context,
        secret: fhe.SecretKey,
        level: int | None = None,
        batch: int = 1,
        timer: Callable[..., float] = microseconds,
    ) -> None:
        import cupy

        self.secret, self.batch, self.timer = secret, batch, timer
        self.bits = math.floor(math.log2(min(scales(ctx.params)))) - 20
        self.values = cupy.random.default_rng(0).random((SETS, 2, batch, ctx.slots)) * 2 - 1
        self.pairs = [[ctx.encrypt(v, level=level) for v in pair] for pair in self.values]

    def time(self, operation: Callable[..., Any], clear: Callable[..., Any] | None = None) -> float:
        """Microseconds for each ciphertext. ``clear`` is the same operation on arrays."""
        return self._checked([partial(operation, *pair) for pair in self.pairs], clear or operation)

    def multiply(self) -> float:
        return self.time(lambda x, y: x * y)

    def rotate(self) -> float:
        return self.time(lambda x, _: x.rotate(1), lambda x, _: np.roll(x, -1, axis=-1))

    def rescale(self) -> float:
        products = [fhe.ops.relinearize(fhe.ops.tensor(*pair)) for pair in self.pairs]
        return self._checked([partial(fhe.ops.rescale, p) for p in products], lambda x, y: x * y)

    def _checked(self, calls: list[Any], clear: Callable[..., Any]) -> float:
        for call, values in zip(calls, self.values, strict=True):
            result = call()
            result = fhe.ops.rescale(result) if isinstance(result, fhe.ops.Product) else result
            require_precision(self.secret.decrypt(result, like="cupy"), clear(*values), self.bits)
        return round(self.timer(calls) / self.batch, 2)


def keyed(params: fhe.Parameters, **engines: Any) -> tuple[fhe.Context, fhe.SecretKey]:
    ctx = fhe.Context(params, "cuda", progress=False, **engines)
    return ctx, ctx.keygen(rotations=[1])
