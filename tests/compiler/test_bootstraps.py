"""The one policy for bootstraps."""

from itertools import compress, product
from unittest import mock

import numpy as np
import pytest
from support import insecure, precision_bits

import fhe_gpu as fhe
from fhe_gpu.compiler.bootstraps import Prices, cheapest
from fhe_gpu.compiler.circuit import Builder, Checkpoint
from fhe_gpu.compiler.interval import UNIT
from fhe_gpu.compiler.schedule import scheduled, with_bootstraps


@pytest.mark.parametrize("seed", range(8))
def test_bootstraps_go_where_an_exhaustive_search_puts_them(seed):
    rng, depth, builder = np.random.default_rng(seed), 3, Builder(1)
    wires, weights = [builder.input(1, 1, False)], rng.random(7)
    for i in range(1, 7):
        builder.layer, sources = str(i), (i - 1, int(rng.integers(i)))
        for j in set(sources) - {0}:
            wires[j] = wires[j].then("checkpoint", Checkpoint(UNIT))
        wires.append(wires[sources[0]] * wires[sources[1]])
    circuit = builder.finish(wires[-1:])

    def step_price(step):
        return np.arange(9) * (step.op == "multiply" and weights[int(step.layer)])

    def bootstrap_price(_, vectors):
        return 2 * -(-vectors // 2)

    def seconds(chosen):
        try:
            (steps, *_), levels = scheduled(with_bootstraps(circuit, chosen, True), [0], depth)
        except fhe.DepthError:
            return np.inf
        return sum(
            bootstrap_price(step, step.vectors)
            if step.op == "bootstrap"
            else step_price(step)[level]
            for step, level in zip(steps, levels, strict=True)
        )

    places = [i for i, step in enumerate(circuit.steps) if step.op == "checkpoint"]
    least = min(seconds(list(compress(places, on))) for on in product([0, 1], repeat=len(places)))
    found = cheapest(circuit, [depth], [0], depth, Prices(step_price, bootstrap_price))
    assert found.seconds == pytest.approx(least) == seconds(found.checkpoints)


def test_an_array_is_bootstrapped_once_however_often_it_is_used(rng):
    ctx, values = fhe.Context(insecure(3, bootstrap=True), "cpu"), rng.uniform(-1, 1, 8)
    secret, call = ctx.keygen(), fhe.Bootstrapper.__call__
    x = fhe.array(ctx, values) ** 4
    with mock.patch.object(fhe.Bootstrapper, "__call__", autospec=True, side_effect=call) as boot:
        results = [x * x, x * 0.5, x * x]
    assert (boot.call_count, x.level, [y.level for y in results]) == (1, 1, [2, 2, 2])
    assert precision_bits(secret.decrypt(results[2]), values**8) > 18
