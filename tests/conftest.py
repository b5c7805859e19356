import os

import numpy as np
import pytest
from support.randomness import repeatable

import fhe_gpu as fhe
from fhe_gpu.backend import devices
from fhe_gpu.backend.gpus import find_gpu


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests that would skip")
    parser.addoption("--seed", type=int, default=0, help="of the tests' keys and noise")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with repeatable(item.config.getoption("--seed"), item.nodeid):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef, request):
    """A fixture may outlive the test that asks for it first."""
    name = fixturedef.baseid, fixturedef.argname, getattr(request, "param_index", 0)
    with repeatable(request.config.getoption("--seed"), (request.node.nodeid, *name)):
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            find_gpu(None)
        except fhe.DeviceError as error:
            refuse = pytest.fail if item.config.getoption("--require-gpu") else pytest.skip
            refuse(str(error))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _private_back_ends():
    """Tests tamper with back ends, so a test's new contexts share none with any others."""
    devices._live.clear()
    yield
    devices._live.clear()


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def _keyed(device):
    ctx = fhe.Context(fhe.Parameters(depth=5, log_n=12, security=None), device)
    return ctx, ctx.keygen()


@pytest.fixture
def ctx(_keyed):
    """Depth 5 and 2,048 slots, with the default keys."""
    return _keyed[0]


@pytest.fixture
def secret(_keyed):
    return _keyed[1]


@pytest.fixture
def rng():
    return np.random.default_rng(0)
