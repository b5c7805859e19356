"""The cost model: its counts against arithmetic by hand, and its times against recorded ones."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import insecure
from support.twins import seeded_context

import fhe_gpu as fhe
from benchmarks import calibration, gemm, model
from fhe_gpu.circuits.bootstrap.variant import Variant
from fhe_gpu.ckks.dry_run import DryRun
from fhe_gpu.ckks.layout import Layout
from fhe_gpu.cost import H100, Block, Blocks, Timeline

RESULTS = Path(calibration.__file__).with_name("results")
LIMB = 4 << 16


def recorded(name):
    return json.loads((RESULTS / f"{name}.json").read_text("utf-8"))["results"]


def test_a_multiply_counts_its_operands_key_and_transforms():
    blocks = Blocks(16, items=3).switch_key([(12, 48)] * 4, (14, 46))
    total = Block(*map(sum, zip(*blocks, strict=True)))
    assert len(blocks) == 5
    assert (total.operands, total.results) == (3 * 6 * 48 * LIMB, 3 * 2 * 46 * LIMB)
    assert total.constants / LIMB == pytest.approx(2 * 4 * 60 + 0.375 * (48 + 60))
    assert total.butterflies == 3 * (48 + 4 * 48 + 2 * 14 + 2 * 46) * 8.5 * 2**16
    assert total.terms == 3 * (4 * 13 * 48 + 2 * 15 * 46) * 2**16


def test_a_trace_makes_the_launches_that_the_kernels_make(rng):
    params, matrix = insecure(4, dnum=2), rng.random((8, 8))

    def work(ctx, x):
        y = fhe.LinearTransform(ctx, matrix)
        y._encoded(4)
        return lambda: fhe.polyval(np.polynomial.Chebyshev([1, 2, 3, 4]), y(x).rotate(1)) * 0.5

    steps = fhe.LinearTransform(fhe.Context(params, "cpu"), matrix).rotation_steps
    ctx = seeded_context(params, "emulator", rotations=steps)
    call, kernels = work(ctx, ctx.encrypt(np.ones(8))), ctx._evaluator.backend.kernels
    before = kernels.launches
    call()
    counting = H100._replace(launch=1e6, host_call=0, host_launch=0)
    dry_run = DryRun(params, counting)
    dry_run.declare(steps)
    x = dry_run.ciphertext(4, Layout(None, 8, False))
    assert (
        round(dry_run.seconds(work(fhe.Context._of(dry_run), x)) / 1e6) == kernels.launches - before
    )


def test_operands_stay_on_chip_until_other_traffic_pushes_them_out():
    timeline, add = Timeline(), Blocks(16).word_by_word(40, 20)
    cold = timeline.run(add, {"a": 1}, "b")
    assert timeline.run(add, {"b": 1}, "c") < 0.7 * cold
    timeline.run(Blocks(16).word_by_word(400, 200), {}, "d")
    assert timeline.run(add, {"c": 1}, "e") == cold


def test_the_shipped_card_fits_the_recorded_single_operations():
    times = recorded("calibration")["us"]
    ratios = [tape.microseconds(H100) / times[name] for name, tape in calibration.tapes()]
    assert len(ratios) == len(times)
    assert np.median(abs(np.log(ratios))) < 0.08


def test_the_model_is_within_a_fifth_of_the_recorded_bootstrap_and_training():
    modelled = model.bootstrap_and_training(H100, fhe.Parameters(13, bootstrap=True))
    assert modelled == {
        "bootstrap": pytest.approx(recorded("bootstrap")["default"]["complex, ms"], rel=0.2),
        "HELR iteration": pytest.approx(
            recorded("arrays")["logistic regression"]["ms an iteration"], rel=0.2
        ),
    }


def test_the_model_is_within_a_fifth_of_the_recorded_matrix_products():
    for form, times in gemm.modelled().items():
        measured = {name: row["auto"] for name, row in recorded("gemm")[form].items()}
        assert times == pytest.approx(measured, rel=0.2)


def test_auto_takes_klss_only_where_the_model_clearly_prefers_it(monkeypatch):
    params = fhe.Parameters(21, scale_bits=58, log_n=12, dnum=45, security=None)

    def chosen(**options):
        return type(fhe.Context(params, "cpu", **options)._evaluator.switcher).__name__

    for gain, expected in [(100, "Klss"), (0.01, "Hoisting")]:
        monkeypatch.setattr("fhe_gpu.rns.klss._CLEAR_GAIN", gain)
        assert chosen() == expected
        assert chosen(key_memory=0) == chosen(keyswitch="hybrid") == "Hoisting"


def test_the_steps_that_stored_keys_were_made_for_stay_the_same():
    """A recalibration may choose other digits, since files hold them. It must not move steps."""
    params = fhe.Parameters(13, bootstrap=True)
    newest = fhe.Bootstrapper(fhe.Context._of(DryRun(params))).rotation_steps
    assert [
        (len(steps), sum(steps), sum(steps.values()))
        for steps in (newest, Variant(params.slots).rotation_steps(params))
    ] == [(49, 187320, 1080), (56, 256056, 1236)]


def test_the_model_is_within_a_fifth_of_the_recorded_large_plans():
    measured = {name: recorded("plans")[name]["ms"] for name in model.PRODUCTS}
    assert model.products() == pytest.approx(measured, rel=0.2)
