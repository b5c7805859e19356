import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from support import precision_bits
from support.parties import NAMES, keyed

import fhe_gpu as fhe
from fhe_gpu.multiparty import Averaging, Group, ProtocolError

WEIGHTS = {"north": 60_000, "east": 7, "south": 12_345}


@pytest.fixture(scope="module")
def keys(device, tmp_path_factory):
    return keyed(Group(NAMES, threshold=2), tmp_path_factory.mktemp("averaging"), device)


def updates_of(keys, averaging, states, number=0):
    return {n: averaging.encrypt(keys.ctx, n, state, round=number) for n, state in states.items()}


def averaged(keys, states, weights=None, **options):
    averaging = Averaging(keys.group, next(iter(states.values())), weights, **options)
    updates = updates_of(keys, averaging, states)
    return keys.ask(averaging.request(keys.ctx, updates, round=0, of=states))


def test_state_dicts_come_back_with_their_order_types_and_weighted_means(keys):
    torch = pytest.importorskip("torch")
    states = {}
    for i, name in enumerate(NAMES):
        torch.manual_seed(i)
        model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 3), torch.nn.BatchNorm2d(3))
        model(torch.randn(4, 2, 5, 5))
        states[name] = model.state_dict() | {
            "short": torch.randn(3, 2).bfloat16().T,
            "complex": torch.randn(3, dtype=torch.complex64).conj(),
            "learning": torch.randn(2, requires_grad=True),
            "empty": torch.zeros(0, 3),
            "mask": torch.tensor([True, False, i == 0, i > 0]),
        }
    found = averaged(keys, states, WEIGHTS)
    assert list(found) == list(states["north"])
    for key, mean in found.items():
        terms = [states[name][key].detach().to(torch.complex128) * w for name, w in WEIGHTS.items()]
        expected = sum(terms) / sum(WEIGHTS.values())
        if mean.is_floating_point() or mean.is_complex():
            expected = (expected if mean.is_complex() else expected.real).to(
                states["north"][key].dtype
            )
            torch.testing.assert_close(mean, expected, atol=2**-17, rtol=2**-7 * (key == "short"))
        else:
            assert mean.dtype == states["north"][key].dtype
            assert torch.equal(mean.double(), expected.real.round())
    model.load_state_dict(found, strict=False)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_whole_numbers_get_the_nearest_to_their_exact_mean(keys, rng, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = rng.integers(least, most, (3, 200), dtype, endpoint=True)
    rows[:, :3] = np.array([least, most, most - 1], dtype)
    states = {name: {"n": row} for name, row in zip(NAMES, rows, strict=True)}
    means = np.array([*WEIGHTS.values()], object) @ rows.astype(object) * Fraction(1, 72_352)
    found = averaged(keys, states, WEIGHTS)["n"]
    assert found.dtype == dtype
    assert found.tolist() == [(2 * mean + 1) // 2 for mean in means]


def test_ten_contributors_reach_16_bits_in_seven_times_the_size(keys, rng):
    rows, weights = rng.uniform(-128, 128, (10, 1 << 15)), rng.integers(1, 1000, 10)
    rows[:, :2] = -128, 128
    states = {f"clinic {i}": {"w": row} for i, row in enumerate(rows)}
    averaging = Averaging(keys.group, states["clinic 0"], dict(zip(states, weights, strict=True)))
    updates = updates_of(keys, averaging, states)
    request = averaging.request(keys.ctx, updates, round=0)
    answers = keys.answers(request)
    found = keys.parties["east"].read(request).combine(answers)["w"]
    assert keys.ctx.params.security == 128
    assert precision_bits(found, np.average(rows, 0, weights)) > 17
    assert len(updates["clinic 0"]) + len(answers["east"]) < 7.05 * 4 * rows.shape[1]


def test_averaging_also_works_under_the_keys_of_a_program(two_of_three):
    states = {name: {"w": np.full(3, i), "x": np.full(2, i / 7)} for i, name in enumerate(NAMES)}
    found = averaged(two_of_three, states, bound=1)
    assert found["w"].tolist() == [1, 1, 1]
    assert precision_bits(found["x"], np.full(2, 1 / 7)) > 40


def test_a_round_has_one_set_of_updates_whoever_drops_out(keys):
    states = {name: {"w": np.array([10.0 * i])} for i, name in enumerate(NAMES)}
    averaging = Averaging(keys.group, states["north"], {"north": 1, "east": 5, "south": 3})
    updates, stale = updates_of(keys, averaging, states, 4), updates_of(keys, averaging, states, 3)
    with pytest.raises(ProtocolError, match="'east' is refused: it belongs to another round"):
        averaging.request(keys.ctx, updates | {"east": stale["east"]}, round=4)
    with pytest.raises(ProtocolError, match=r"'north' is refused: .* another model or weighting"):
        Averaging(keys.group, states["north"]).request(keys.ctx, updates, round=4)
    with pytest.raises(ValueError, match="single update"):
        averaging.request(keys.ctx, updates, round=4, of=["east"])
    two = {name: updates[name] for name in ("north", "south")}
    with pytest.raises(ProtocolError, match="no multiparty update has come from 'east'"):
        averaging.request(keys.ctx, two, round=4)
    for by in (NAMES[:2], NAMES[1:]):
        mean = keys.ask(averaging.request(keys.ctx, two, round=4, of=two, by=by))["w"]
        assert mean == pytest.approx([15], abs=2**-15)
    with pytest.raises(ProtocolError, match="has answered for other updates in round 4"):
        keys.answers(averaging.request(keys.ctx, updates, round=4))


@pytest.mark.parametrize(
    ("name", "state", "kind", "message"),
    [
        ("east", {"w": np.array([1.0, 129.0])}, ValueError, "'w' reaches 129.*larger bound="),
        ("east", {"w": np.array([1.0, np.nan])}, ValueError, "'w' reaches nan"),
        ("east", {"w": np.zeros(3)}, ValueError, "shape or type of 'w'"),
        ("east", {"w": np.zeros(2), "b": np.zeros(1)}, ValueError, "shape or type of 'b'"),
        ("east", {"w": np.ma.zeros(2)}, TypeError, "'w' holds a MaskedArray"),
        ("east", [np.zeros(2)], TypeError, "state_dict"),
        ("west", {"w": np.zeros(2)}, ValueError, "'west' has no weight"),
    ],
)
def test_a_bad_state_is_refused(keys, name, state, kind, message):
    with pytest.raises(kind, match=message):
        Averaging(keys.group, {"w": np.zeros(2)}).encrypt(keys.ctx, name, state, round=0)


def test_a_mean_that_the_flooding_would_spoil_is_refused(keys):
    states = {name: {"w": np.zeros(2)} for name in NAMES[:2]}
    with pytest.raises(fhe.ParameterError, match="too little room"):
        averaged(keys, states, {"north": 1, "east": 1, "south": 10**6})


def test_the_example_trains_in_four_processes_and_outlives_a_party(tmp_path):
    pytest.importorskip("torch"), pytest.importorskip("sklearn")
    example = Path(__file__).parents[2] / "examples/federated.py"
    command = [sys.executable, example, tmp_path, "--rounds", "4", "--drop", "south"]
    output = subprocess.check_output(command, text=True)
    rounds = re.findall(r"(\d) updates, accuracy (\S+)", output)
    assert output.count("Going on without south") == 1
    assert [updates for updates, _ in rounds] == ["3", "3", "2", "2"]
    assert float(rounds[-1][1]) > 0.9
