"""Rotation keys that are derived from master keys."""

import copy
import pickle

import numpy as np
import pytest
from support import insecure, precision_bits
from support.files import edited, load, saved

import fhe_gpu as fhe
from fhe_gpu.params.masters import master_special, most_hops, with_other_special_primes
from fhe_gpu.params.primes import descending, log2_product
from fhe_gpu.params.security import max_log_qp
from fhe_gpu.rlwe.masters import DerivedSteps, MasterPlan

DERIVED = {1: 3, 7: 1, 67: 3, 130: 0, 2047: 2}


class Circuit:
    """Its keys are derived from three masters, in up to seven hops."""

    def __init__(self, params, derived=DERIVED, direct=()):
        level = max(derived.values())
        special, steps = master_special(params, level), (1, 64, params.slots - 1)
        plan = MasterPlan(steps, special, tuple(derived.items()))
        self.rotation_steps = DerivedSteps(params, dict(direct), plan)


def quiet(params, level):
    """With digits that bear the error of derived keys."""
    return next(
        other
        for other in with_other_special_primes(params)
        if other.dnum > 1
        and (special := master_special(other, level))
        and most_hops(other, level, special) >= 16
    )


@pytest.fixture(scope="module")
def keyed(device):
    ctx = fhe.Context(quiet(insecure(3), 3), device)
    return ctx, ctx.keygen(Circuit(ctx.params, direct={7: 3, 9: 2}))


def test_derived_keys_rotate_at_every_level_that_they_serve(keyed, device, rng):
    (ctx, secret), values = keyed, rng.uniform(-1, 1, 2048)
    server = load(saved(ctx), device=device)
    keys = server._evaluator.keys
    assert {step: key.level for step, key in keys.rotations.items()} == DERIVED | {7: 3, 9: 2}
    for step, top in DERIVED.items():
        for level in range(top + 1):
            x = secret.encrypt(values, level=level)
            rotated = load(saved(x), context=server).rotate(step)
            assert len(keys.route(step, 2048, level)) == 1
            assert precision_bits(secret.decrypt(rotated), np.roll(values, -step)) > 24
            assert saved(rotated) == saved(x.rotate(step))


def test_the_most_hops_at_most_double_the_variance_of_a_rotation(device):
    def hops_of(params):
        return most_hops(params, 2, master_special(params, 2))

    variants = [
        p for bits in (40, 53, 56) for p in with_other_special_primes(insecure(2, scale_bits=bits))
    ]
    params = next(p for p in variants if 8 <= hops_of(p) <= 63)
    step, variances = hops_of(params), []
    for circuits, rotations in [([Circuit(params, {step: 2})], ()), ([], [step])]:
        ctx = fhe.Context(params, device)
        secret = ctx.keygen(*circuits, rotations=rotations)
        zeros = [secret.encrypt(np.zeros((4, 2048)), level=level) for level in range(3)]
        variances.append([secret.decrypt(x.rotate(step)).var() for x in zeros])
    assert 1.4 < np.divide(*variances).max() < 2.6


def test_a_client_derives_nothing_and_a_file_holds_no_derived_key(device):
    params = quiet(insecure(3), 3)
    ctx, many = fhe.Context(params, device), Circuit(params, dict.fromkeys(range(1, 12), 3))
    secret = ctx.keygen(many)
    before = saved(ctx)
    assert np.allclose(secret.decrypt(ctx.encrypt([1, 2]) ** 2), [1, 4])
    assert not ctx._evaluator.key_set._derived[0]._keys
    ctx.encrypt([1, 2]).rotate(1)
    ctx.add_keys(secret, many)
    assert saved(ctx) == before == saved(load(before, device=device))
    assert b"rotation." not in before[:8192]


def test_masters_survive_pickling_and_serve_only_their_own_parameters(keyed, ctx, secret):
    circuit = pickle.loads(pickle.dumps(Circuit(keyed[0].params, {5: 1})))
    assert copy.deepcopy(circuit.rotation_steps).plan == circuit.rotation_steps.plan
    own = fhe.Context(keyed[0].params, keyed[0].device)
    data = pickle.dumps((own.keygen(circuit), own.encrypt(np.arange(8), level=1)))
    del own
    own_secret, x = pickle.loads(data)
    assert np.allclose(own_secret.decrypt(x.rotate(5)), np.roll(np.arange(8), -5), atol=1e-6)

    other = fhe.Context(insecure(2), "cpu")
    other.keygen(circuit)
    assert not other._evaluator.key_set.masters
    assert set(other._evaluator.keys.rotations) == {5}


@pytest.mark.parametrize(
    "params",
    [fhe.Parameters(3), fhe.Parameters(6, security=192), fhe.Parameters(14, bootstrap=True)],
    ids=repr,
)
def test_every_key_is_within_the_security_table(params):
    budget, tops = max_log_qp(params.log_n, params.security), 0
    for other in [params, *with_other_special_primes(params)]:
        assert (other.levels, other.security) == (params.levels, params.security)
        assert other.log_qp <= budget
        for level in range(len(params.levels)):
            if special := master_special(other, level):
                primes = {
                    *special,
                    *other.special,
                    *np.concatenate(other.levels[: level + 1]).tolist(),
                }
                assert log2_product(primes) <= budget
                tops += level == len(params.levels) - 1
    assert tops


def test_master_keys_past_the_security_table_are_refused():
    params = quiet(fhe.Parameters(1, log_n=14), 1)
    ctx = fhe.Context(params, "cpu")
    ctx.keygen(Circuit(params, {3: 1}))
    taken = {*params.special, *params.levels[0], *params.levels[1]}
    too_many = [q for q, _ in zip(descending(14, taken=taken), range(12), strict=False)]
    data = edited(saved(ctx), lambda _, fields, __: fields["masters"][0].update(special=too_many))
    with pytest.raises(fhe.FormatError, match="128-bit security allows 430"):
        load(data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": [2, 64, 128]}, "add up to the step 1"),
        ({"steps": [1, 1, 64]}, "twice"),
        ({"steps": []}, "number of master keys"),
        ({"derived": [[1, 9]]}, "level"),
        ({"derived": [[2048, 1]]}, "step"),
        ({"special": [7]}, "must be a prime"),
        ({"steps": [1], "derived": [[n, 3] for n in range(1, 2048)]}, "limit is 1,024"),
    ],
)
def test_malformed_master_keys_are_refused(keyed, change, message):
    data = edited(saved(keyed[0]), lambda _, fields, __: fields["masters"][0].update(change))
    with pytest.raises(fhe.FormatError, match=message):
        load(data)
