"""The measurements behind the papers' tables. Each gives seconds for one item."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.backend.timing import microseconds

from .. import aes, arrays, networks
from ..engines import transforms
from ..operands import Operands, keyed, precision_bits
from ..turns import gpu

_BUDGET = 0.15  # seconds for the rounds of one figure


class Found(NamedTuple):
    seconds: dict[str, float]
    result: str  # how right it was, where that varies


class Job(NamedTuple):
    run: Callable[..., Found]
    params: fhe.Parameters
    arguments: tuple[Any, ...] = ()

    @property
    def is_quick(self) -> bool:
        return self.run in (ntt, throughput) or (
            self.run in (operations, bootstrap) and self.arguments[0] == 1
        )

    def __call__(self, data: Path) -> Found:
        run = partial(self.run, self.params, *self.arguments)
        if self.run is network:  # it compiles before it takes its turn
            return run(data)
        with gpu():
            return run(data) if self.run is training else run()


def ntt(params: fhe.Parameters) -> Found:
    times = transforms(params.log_n, "auto", _brisk)
    return Found({name: us * 2 ** (params.log_n - 16) / 1e6 for name, us in times.items()}, "")


def throughput(params: fhe.Parameters, batch: int) -> Found:
    return Found(
        {"multiply": Operands(*keyed(params), batch=batch, timer=_brisk).multiply() / 1e6}, ""
    )


def operations(params: fhe.Parameters, batch: int, level: int | None = None) -> Found:
    ctx, secret = keyed(params)
    operands = Operands(ctx, secret, level, batch, timer=_brisk)
    values = operands.values[0, 0, 0]
    plain = ctx.encode(values)
    times = {
        "multiply": operands.multiply(),
        "rotate": operands.rotate(),
        "rescale": operands.rescale(),
        "add": operands.time(lambda x, y: x + y),
        "add a plaintext": operands.time(lambda x, _: x + plain, lambda x, _: x + values),
        "multiply by a plaintext": operands.time(
            lambda x, _: fhe.ops.tensor(x, plain), lambda x, _: x * values
        ),
    }
    return Found({name: us / 1e6 for name, us in times.items()}, "")


def kernels(params: fhe.Parameters, batch: int, word_bits: int) -> Found:
    """For each limb of a result, in words of that width. A conversion has its transforms."""
    ctx, secret = keyed(params)
    values = np.random.default_rng(0).uniform(-1, 1, (batch, ctx.slots))
    x = ctx.encrypt(values)
    bits = precision_bits(secret.decrypt(fhe.ops.rotate_many(x, [1])[0]), np.roll(values, -1, 1))
    with fhe.profile() as profile:
        for _ in range(4):
            fhe.ops.rotate_many(x, [1])
    own = params.limbs(params.depth)
    extended, width = own + len(params.special), word_bits / 30
    limbs = {"base conversion": params.dnum * extended - own, "key product": 2 * extended}
    seconds = {
        name: profile.operations[name].seconds / 4 / batch / n * width for name, n in limbs.items()
    }
    return Found(
        seconds | {"transform": ntt(params).seconds["forward"] * width}, f"{bits:.1f} bits"
    )


def bootstrap(params: fhe.Parameters, batch: int) -> Found:
    ctx = fhe.Context(params, "cuda", progress=False)
    boot = fhe.Bootstrapper(ctx)
    secret = ctx.keygen(boot)
    values = np.random.default_rng(0).uniform(-1, 1, (batch, 2 * ctx.slots)).view(complex)
    x = ctx.encrypt(values, level=0)
    boot(x)
    y = boot(x)
    seconds = _brisk([partial(boot, x)]) / 1e6 / batch
    levels = (y[0].at_level(level) for level in range(1, params.depth + 1))
    multiplies = sum(microseconds([partial(z.__mul__, z)], rounds=3) for z in levels) / 1e6
    amortised = (seconds + multiplies) / params.depth / ctx.slots
    return Found(
        {"time": seconds, "amortised": amortised},
        f"{precision_bits(secret.decrypt(y), values):.1f} bits, {params.depth} levels",
    )


def training(params: fhe.Parameters, data: Path) -> Found:
    found = arrays.training(data, params, rounds=1)
    return Found({"time": found["ms an iteration"] / 1e3}, f"{found['test accuracy, %']}% right")


def sorting(params: fhe.Parameters) -> Found:
    ctx = fhe.Context(params, "cuda", progress=False)
    boot, values = fhe.Bootstrapper(ctx), np.random.default_rng(0).random(2**14)
    secret = ctx.keygen(boot, rotations=[sign << i for i in range(15) for sign in (1, -1)])
    x, results = fhe.array(ctx, values, interval=(0, 1)), []
    seconds = microseconds([lambda: results.append(np.sort(x))], rounds=1, length=1) / 1e6
    bits = precision_bits(secret.decrypt(results[-1]), np.sort(values))
    return Found({"time": seconds}, f"{bits:.1f} bits")


def network(params: fhe.Parameters, name: str, batches: tuple[int, ...], data: Path) -> Found:
    found = networks.run(data, name, max(4, *batches), batches, params)
    seconds = {f"batch {batch}": found[f"batch {batch}, ms each"] / 1e3 for batch in batches}
    return Found(seconds, f"{found['same top class']} as in the clear")


def transciphering(params: fhe.Parameters) -> Found:
    found = aes.transciphering(params, bits=[False])["as bytes"]
    return Found({"time": found["s, with decryption"]}, f"{found['wrong values']} wrong")


def _brisk(calls: list[Any]) -> float:
    """Like ``microseconds``, in fewer rounds where the calls are long."""
    once = microseconds(calls, rounds=1, length=1) / 1e6
    length = 20 if once < 1e-3 else len(calls)
    return microseconds(calls, min(max(int(_BUDGET / once / length), 1), 15), length)
