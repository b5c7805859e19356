"""What a process meets that serves many requests, contexts and models."""

import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import insecure, precision_bits
from support.files import load, saved

import fhe_gpu as fhe


@pytest.mark.parametrize("origin", ["made", "loaded", "unpickled"])
def test_requests_share_the_bootstraps_tables_which_go_with_the_context(monkeypatch, origin):
    ctx = fhe.Context(insecure(2, bootstrap=True), "cpu")
    secret = ctx.keygen(fhe.Bootstrapper(ctx, slots=2))
    request, built, build = saved(fhe.array(ctx, [0.9, -0.8])), [], fhe.Bootstrapper.__init__
    if origin != "made":
        ctx = load(saved(ctx), device="cpu") if origin == "loaded" else pickle.dumps(ctx)
        ctx = pickle.loads(ctx) if origin == "unpickled" else ctx

    def counted(self, *args, **kwargs):
        built.append(weakref.ref(self))
        build(self, *args, **kwargs)

    monkeypatch.setattr(fhe.Bootstrapper, "__init__", counted)
    for _ in range(3):
        found = secret.decrypt(load(request, context=ctx) ** 8)
        assert precision_bits(found, np.array([0.9, -0.8]) ** 8) > 14
        gc.collect()
    assert len(built) == 1
    gc.disable()
    try:
        del ctx
        assert built[0]() is None
    finally:
        gc.enable()


def linear(inputs=4, outputs=3):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model, samples = torch.nn.Linear(inputs, outputs).eval(), torch.randn(9, inputs)
    return model, samples, model(samples).detach().numpy()


def test_a_process_compiles_any_number_of_models():
    for outputs in range(1, 10):
        model, samples, expected = linear(4, outputs)
        net = fhe.nn.compile(model, samples, parameters=insecure(1))
        assert precision_bits(net.simulate(samples), expected) > 20


def test_one_network_serves_two_contexts_in_two_threads(device):
    model, samples, expected = linear()
    net, start = fhe.nn.compile(model, samples, parameters=insecure(1)), threading.Barrier(2)

    def serve(_):
        ctx = fhe.Context(net.parameters, device)
        secret, x = ctx.keygen(net), net.encrypt(ctx, samples)
        start.wait(60)
        return min(precision_bits(secret.decrypt(net(x)), expected) for _ in range(10))

    with ThreadPoolExecutor(2) as pool:
        assert min(pool.map(serve, range(2))) > 18
