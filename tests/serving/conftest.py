import numpy as np
import pytest

import fhe_gpu as fhe

for module in ("fastapi", "uvicorn", "httpx"):
    pytest.importorskip(module)

WEIGHTS = np.random.default_rng(1).uniform(-1, 1, (6, 3))


@pytest.fixture(scope="session")
def function():
    def scores(x, shift):
        return {"scores": x @ WEIGHTS + shift, "parts": (x.sum(), [x - 1], None)}

    return scores


@pytest.fixture(scope="session")
def plan(function):
    """Two arguments, a nest of results, and 128-bit security."""
    return fhe.plan(function, (6,), (3,), interval=(-1, 1))
