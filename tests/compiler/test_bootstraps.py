"""The one policy for bootstraps."""

import io
from itertools import compress, product
from unittest import mock

import numpy as np
import pytest
from support import insecure, precision_bits

import fhe_gpu as fhe
from fhe_gpu.compiler.bootstraps import Prices, cheapest
from fhe_gpu.compiler.circuit import Builder, Checkpoint, Watch
from fhe_gpu.compiler.compiled import Compiled
from fhe_gpu.compiler.interval import UNIT
from fhe_gpu.compiler.lowering import Lowered
from fhe_gpu.compiler.schedule import scheduled, with_bootstraps


@pytest.mark.parametrize("start", [0, 2])
@pytest.mark.parametrize("seed", range(8))
def test_bootstraps_go_where_an_exhaustive_search_puts_them(seed, start):
    rng, depth, builder = np.random.default_rng(seed), 3 + start, Builder(1)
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
            (steps, *_), levels = scheduled(
                with_bootstraps(circuit, chosen, True, start), [0], depth
            )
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
    found = cheapest(circuit, [depth], [0], depth, Prices(step_price, bootstrap_price), start=start)
    assert found.seconds == pytest.approx(least) == seconds(found.checkpoints)


def test_an_array_is_bootstrapped_once_however_often_it_is_used(rng):
    ctx, values = fhe.Context(insecure(3, bootstrap=True), "cpu"), rng.uniform(-1, 1, 8)
    secret, call = ctx.keygen(), fhe.Bootstrapper.__call__
    x = fhe.array(ctx, values) ** 4
    with mock.patch.object(fhe.Bootstrapper, "__call__", autospec=True, side_effect=call) as boot:
        results = [x * x, x * 0.5, x * x]
    assert (boot.call_count, x.level, [y.level for y in results]) == (1, 1, [2, 2, 2])
    assert precision_bits(secret.decrypt(results[2]), values**8) > 18


def kinds_of(program):
    return [step.detail.kind for step in program._compiled.schedule.bootstraps]


@pytest.mark.parametrize("scale_bits", [40, 50])
def test_a_network_fits_its_bootstraps_and_keeps_them_in_its_file(scale_bits, device):
    torch = pytest.importorskip("torch")
    from support.models import compiled

    def relus():
        return torch.nn.Sequential(
            *[m for _ in range(3) for m in (torch.nn.Linear(8, 8), torch.nn.ReLU())]
        )

    params = insecure(9, scale_bits=scale_bits, bootstrap=True)
    net, batch, expected = compiled(relus, (8,), pack=64, parameters=params)
    file = io.BytesIO()
    net.save(file)
    loaded = fhe.load(io.BytesIO(file.getvalue()), allow_insecure=True)
    kinds = kinds_of(net)
    assert kinds_of(loaded) == kinds
    assert all(kind.slim == (scale_bits == 40) and kind.bits < 20 for kind in kinds)
    assert 1 < len(set(kinds)) <= 3
    ctx = fhe.Context(net.parameters, device)
    found = ctx.keygen(net).decrypt(loaded(loaded.encrypt(ctx, batch)))
    assert precision_bits(found, expected) > 7
    assert precision_bits(found, net.simulate(batch)) > 11


def test_a_smooth_network_keeps_all_its_bits():
    pytest.importorskip("torch")
    from support.models import Function, compiled

    def squares(x):
        x = x / 4
        for _ in range(6):
            x = 1 - x * x
        return x

    net, batch, expected = compiled(
        lambda: Function(squares), (8,), parameters=insecure(3, bootstrap=True)
    )
    assert {kind.bits for kind in kinds_of(net)} == {None}
    assert precision_bits(net.simulate(batch), expected) > 15


def test_an_alarm_after_a_bootstrap_keeps_its_squarings_and_an_output_its_levels():
    params, builder = insecure(9, bootstrap=True), Builder(2048)
    x = builder.input(1, 2048, False)
    first, second, third = ((x * x).then("checkpoint", Checkpoint(UNIT)) for _ in range(3))
    second.then("watch", Watch("a range", 5))
    circuit = builder.finish([first * first, second * second, third])
    chosen = [i for i, step in enumerate(circuit.steps) if step.op == "checkpoint"]
    compiled = Compiled(Lowered(circuit, [], []), params, chosen, [0, 0, 0])
    assert [step.detail.kind.level for step in compiled.schedule.bootstraps] == [1, 5, 9]


def test_a_network_asks_no_more_bits_of_a_bootstrap_than_its_scale_keeps():
    torch = pytest.importorskip("torch")
    from support.models import Function, compiled

    params = fhe.Parameters(9, scale_bits=30, bootstrap=True)
    twice = Function(lambda x: torch.tanh(2 * torch.tanh(x).flip(1)).flip(1).tanh())
    net, *_ = compiled(lambda: twice, (8,), bits=4, parameters=params)
    assert {kind.bits for kind in kinds_of(net)} == {None}
    assert net.seconds > 0
