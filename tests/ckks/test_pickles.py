"""Pickles that release 0.1 made."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support import precision_bits

import fhe_gpu as fhe


@pytest.fixture(params=["as stored", "pickled again"])
def stored(request):
    objects = pickle.loads((Path(__file__).parents[1] / "stored/1/vectors.pickle").read_bytes())
    return objects if request.param == "as stored" else pickle.loads(pickle.dumps(objects))


def test_keys_vectors_and_transforms_still_work_together(stored):
    ctx, secret, x = stored["ctx"], stored["secret"], stored["x"]
    assert stored["params"] == fhe.Parameters(2, scale_bits=30, log_n=12, security=None, dnum=1)
    y = stored["transform"](fhe.ops.rescale(stored["product"]) + x * stored["plain"])
    expected = np.array([[0, 1], [2, 0]]) @ [0.25 + 0.5, 0.0625 - 0.25] + 1
    assert precision_bits(secret.decrypt(y + ctx.encrypt([1, 1])), expected) > 16


def test_a_bootstrapper_and_a_context_keep_their_options(stored):
    ctx, boot, values = stored["bare"], stored["boot"], np.array([0.5, -0.25])
    assert (boot.slots, boot.min_level(), boot.level) == (2, 3, 4)
    assert precision_bits(ctx.keygen(boot).decrypt(boot(ctx.encrypt(values, level=3))), values) > 18
    assert isinstance(stored["klss"]._evaluator.switcher, fhe.rns.Klss)
