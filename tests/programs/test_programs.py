"""Plans as programs, their weights, and programs within one another."""

import gc
import pickle
import tracemalloc
import weakref
from unittest import mock

import numpy as np
import pytest
from support import insecure, precision_bits
from support.files import saved

import fhe_gpu as fhe
from fhe_gpu.runtime import weights

RNG = np.random.default_rng(2)
W16, W = RNG.uniform(-1, 1, 16), RNG.uniform(-1, 1, (24, 10))


def keyed(program, device):
    ctx = fhe.Context(program.parameters, device)
    return ctx, ctx.keygen(program)


def descent(X, y):
    w = X.T @ y * (0.5 / len(y))
    for _ in range(7):
        w = w - X.T @ (X @ w - y) * (0.5 / len(y))
        w = w if isinstance(w, np.ndarray) else w.within(-4, 4)
    return w


CASES = {
    "residuals": (lambda X, y: X @ W16 - y, (4096, 16), (4096,)),
    "encrypted weights": (lambda X, w, y: X @ w - y, (4096, 16), (16,), (4096,)),
    "gram": (lambda x: x.T @ x, (100, 30)),
    "centred": (lambda x: x - x.mean(0), (1100, 10)),
    "attention": (lambda q, k: q @ k.T, (32, 16), (32, 16)),
    "batched": (np.matmul, (3, 16, 16), (3, 16, 16)),
    "many rows": (lambda x: x @ W + 1, (9000, 24)),
    "from the left": (lambda x: (W.T * 1j) @ x, (24, 4096)),
    "few rows": (lambda x: x @ W, (3, 24)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_plan_runs_in_its_own_layout_with_few_keys(device, name, rng):
    function, *shapes = CASES[name]
    plan, values = fhe.plan(function, *shapes), [rng.uniform(-1, 1, shape) for shape in shapes]
    assert len(plan.rotation_steps) <= 64
    (ctx, secret), expected = keyed(plan, device), function(*values)
    for _ in range(2):
        found = secret.decrypt(plan(plan.encrypt(ctx, *values)))
        assert precision_bits(found, expected) > 19
    assert abs(found - expected).max() < plan.error < 2**-10
    assert precision_bits(plan.simulate(*values), expected) > 19
    assert plan.upload_bytes == pytest.approx(len(saved(ctx)), abs=64)


@pytest.mark.parametrize("name", ["attention", "centred", "few rows"])
def test_its_keys_also_serve_the_function_itself(device, name, rng):
    function, *shapes = CASES[name]
    plan, values = fhe.plan(function, *shapes), [rng.uniform(-1, 1, shape) for shape in shapes]
    ctx, secret = keyed(plan, device)
    found = secret.decrypt(function(*(fhe.array(ctx, x) for x in values)))
    assert precision_bits(found, function(*values)) > 19


@pytest.mark.parametrize(
    ("rows", "matrix"), [(4096, (768, 768)), (100_000, (100, 10)), (100_000, (384,))]
)
def test_a_large_product_is_one_gemm_and_plans_in_little_memory(rows, matrix):
    plain = np.ones(matrix) / 1000
    tracemalloc.start()
    try:
        plan = fhe.plan(lambda x: x @ plain, (rows, matrix[0]))
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()
    steps = plan._compiled.schedule.circuit.steps
    assert [step.op for step in steps if step.levels or step.op == "rotate"] == ["combine"]


def test_attention_scores_take_few_keys():
    assert len(fhe.plan(lambda q, k: q @ k.T, (128, 64), (128, 64)).rotation_steps) <= 64


def test_keys_of_encrypted_products_grow_as_the_root_of_their_size():
    for n in (8, 16, 32):
        assert len(fhe.plan(np.matmul, (4, n, n), (4, n, n)).rotation_steps) <= 12 + 8 * n**0.5


def test_gradient_steps_take_the_cheaper_of_levels_and_bootstraps():
    chosen, levelled, refreshed = (
        fhe.plan(descent, (442, 10), 442, interval=(-1, 1), bootstrap=b)
        for b in (None, False, True)
    )
    assert chosen.seconds == min(levelled.seconds, refreshed.seconds) < 0.09
    assert chosen.key_bytes < 6 * 2**30


@pytest.mark.filterwarnings("ignore:the plan has problems")
def test_bootstraps_are_chosen_where_they_are_much_cheaper():
    def wide(x):
        y = x.mean()
        for _ in range(30):
            y = (1 - y * y).within(0, 1)
        return y

    assert not fhe.plan(wide, (1 << 24,)).parameters.bootstrap
    assert fhe.plan(wide, (1 << 24,), interval=(0, 1)).parameters.bootstrap


def test_a_variance_takes_four_levels():
    assert fhe.plan(lambda x: np.var(x + 2, axis=0), (37, 301)).depth == 4


def test_encrypt_refuses_what_the_results_have_no_room_for(rng):
    plan = fhe.plan(lambda x: (x * x).sum(), (1000,))
    ctx, secret = keyed(plan, "cpu")
    values = rng.uniform(-16, 16, 1000)
    assert secret.decrypt(plan(plan.encrypt(ctx, values))) == pytest.approx(values @ values)
    with pytest.raises(ValueError, match=r"beyond the interval \(-16.0, 16.0\)"):
        plan.encrypt(ctx, 2 * values)


def test_an_array_must_be_known_to_lie_where_the_plan_assumed():
    plan = fhe.plan(np.exp, (5,), interval=(0, 1))
    ctx, secret = keyed(plan, "cpu")
    with pytest.raises(ValueError, match="only known to lie"):
        plan(fhe.array(ctx, np.full(5, 3.0)))
    found = secret.decrypt(plan(fhe.array(ctx, np.full(5, 0.5), interval=(0, 1))))
    assert precision_bits(found, np.full(5, np.exp(0.5))) > 14


def test_a_plan_keeps_the_values_that_it_was_made_with():
    matrix, index = np.eye(3), [0, 2]
    plan = fhe.plan(lambda x: (x @ matrix)[:, index], (2, 3))
    matrix[:], index[0] = 5, 1
    for twin in (plan, pickle.loads(pickle.dumps(plan))):
        assert (
            precision_bits(twin.simulate([[1, 2, 3], [4, 5, 6]]), np.array([[1, 3], [4, 6]])) > 24
        )


def test_a_function_that_returns_no_array_is_still_modelled():
    plan = fhe.plan(fhe.workloads.LogisticRegression(iterations=9).fit, (64, 8))
    assert plan.bootstraps > 0 and plan.seconds > 0.01
    with pytest.raises(TypeError, match="returns no encrypted array"):
        plan(None)


@pytest.mark.parametrize("budget", [None, 0, 1])
def test_key_sets_share_the_weights_within_a_budget(device, budget, rng):
    plan, x = fhe.plan(lambda x: (x @ W) ** 2 @ W.T + W16[:1], (24,)), rng.uniform(-1, 1, 24)
    counts, clients = [], [keyed(plan, device) for _ in range(2)]
    (steps, *_), levels = plan._compiled.schedule
    sizes = (
        weights.weight_bytes(plan.parameters, *step) for step in zip(steps, levels, strict=True)
    )
    plan.weight_memory = budget and next(filter(None, sizes))  # room for one of the matrices
    for ctx, secret in clients * 2:
        with mock.patch.object(weights, "encode_diagonals", wraps=weights.encode_diagonals) as spy:
            found = secret.decrypt(plan(plan.encrypt(ctx, x)))
        counts.append(spy.call_count)
        assert precision_bits(found, (x @ W) ** 2 @ W.T + W16[0]) > 18
    assert counts == [2] + [{None: 0, 0: 2, 1: 1}[budget]] * 3
    (store,) = ctx._evaluator.device_ring.cache().values()
    assert store.nbytes <= (np.inf if budget is None else plan.weight_memory)


@pytest.mark.parametrize(("inputs_that_fit", "graphs"), [(100, 1), (4, 0)])
def test_large_inputs_are_not_copied_into_a_graph(device, inputs_that_fit, graphs):
    plan, values = fhe.plan(lambda x: x * x + x, (16,)), W16
    ctx, secret = keyed(plan, device)
    x, backend = plan.encrypt(ctx, values), ctx._evaluator.backend
    with mock.patch.multiple(backend, replays=True, memory_bytes=inputs_that_fit * x.nbytes):
        assert precision_bits(secret.decrypt(plan(x)), values**2 + values) > 20
    assert sum(map(len, ctx._evaluator.graphs.values())) == graphs


def test_weights_go_with_their_program_and_do_not_keep_a_context(device):
    plan = fhe.plan(lambda x: x @ W, (24,))
    gc.collect()
    gc.disable()
    try:
        for goes in ("context", "program"):
            ctx, secret = keyed(plan, device)
            plan(plan.encrypt(ctx, np.ones(24)))
            (store,) = map(weakref.ref, ctx._evaluator.device_ring.cache().values())
            if goes == "context":
                del ctx, secret
            else:
                del plan
            assert store() is None, goes
    finally:
        gc.enable()


def network(**options):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn, samples = torch.nn, torch.rand(32, 6)
    model = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 4, bias=False)).eval()
    net = fhe.compile(model, samples, **options)
    return net, samples[:3].numpy(), model(samples[:3]).detach().numpy()


@pytest.mark.parametrize("pack", [1, 4])
def test_a_networks_output_enters_a_function_that_bootstraps(device, pack):
    net, batch, expected = network(parameters=insecure(9, bootstrap=True), pack=pack)
    ctx = fhe.Context(net.parameters, device)
    secret = ctx.keygen()
    found = secret.decrypt(np.argmax(net(net.encrypt(ctx, batch)).within(-1, 1), axis=1))
    assert abs(found - expected.argmax(1)).max() < 0.01


@pytest.mark.parametrize("pack", [1, 4])
def test_a_network_within_a_plan(device, pack):
    net, batch, expected = network(pack=pack)

    def function(x):
        return (net(x + 0.5) ** 2).sum(axis=1), net(np.flip(x, 0) + 0.5)[0]

    plan = fhe.plan(function, batch - 0.5)
    ctx, secret = keyed(plan, device)
    for result in (plan(plan.encrypt(ctx, batch - 0.5)), function(fhe.array(ctx, batch - 0.5))):
        for found in (secret.decrypt(result), plan.result):
            assert precision_bits(found[0], (expected**2).sum(1)) > 10
            assert precision_bits(found[1], expected[-1]) > 10
    with pytest.warns(fhe.AccuracyWarning, match="calibrated range of the layer '1'"):
        fhe.plan(function, batch * 100)


def test_a_plan_within_a_plan(rng):
    inner, x = fhe.plan(lambda x: x @ W, (5000, 24)), rng.uniform(-1, 1, (5000, 24))
    outer = fhe.plan(lambda x: inner(x * 2).mean(0), x.shape)
    ctx, secret = keyed(outer, "cpu")
    assert precision_bits(secret.decrypt(outer(outer.encrypt(ctx, x))), (2 * x @ W).mean(0)) > 19
