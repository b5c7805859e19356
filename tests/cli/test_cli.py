"""The fhe-gpu command and the tuner's cache."""

import json
import re
import sys
from dataclasses import replace
from unittest import mock

import pytest

from fhe_gpu.backend import Engines
from fhe_gpu.backend.gpus import find_gpu
from fhe_gpu.backend.tuning import SHIPPED, Tuning, cache_file, load_tuning, store_tuning
from fhe_gpu.cli import main
from fhe_gpu.cli.tune import fastest


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize(("options", "error"), [([], 2e-6), (["--network"], 0.1)])
def test_the_demo_matches_the_clear_model(device, options, error, capsys):
    if options:
        pytest.importorskip("torch")
    assert main(["demo", "--device", device, *options]) == 0
    report = dict(re.findall(r"(.*?): +(.*)", capsys.readouterr().out))
    assert report["Device"].startswith(device)
    assert "security=128" in report["Parameters"]
    assert report["Accuracy, encrypted"] == report["Accuracy, clear"]
    assert float(report["Accuracy, clear"].rstrip("%")) > 95
    assert float(report["Largest error"]) < error


def test_info_says_what_works(device, capsys):
    assert main(["info"]) == 0
    assert re.search(rf"{device}: +works", capsys.readouterr().out)


def test_without_cupy_the_commands_say_why(capsys):
    with mock.patch.dict(sys.modules, cupy=None):
        assert main(["info"]) == 0
        assert re.search("cuda: +does not work.*(cupy|CUDA kernels)", capsys.readouterr().out)
        for arguments in (["tune"], ["demo", "--device", "cuda"]):
            assert main(arguments) == 1
            assert re.match("fhe-gpu: .*(cupy|CUDA kernels)", capsys.readouterr().err)
    assert not cache_file().exists()


def test_the_search_takes_clear_gains_and_ignores_noise():
    def time_of(tuning):
        fused = 1 + abs(tuning.tensor_warps - 6) / 10
        rows = {"fused": 0.9 * fused, "int8": 0.95}.get(tuning.rows, 1)
        return (
            rows * (0.99 if tuning.bconv == "cuda" else 1) * (0.5 if tuning.wide_below == 16 else 1)
        )

    assert fastest(time_of) == Tuning(rows="fused", tensor_warps=6, wide_below=16)


@pytest.mark.gpu
def test_tuning_stores_a_choice_for_this_card():
    assert main(["tune", "--log-n", "12"]) == 0
    name = find_gpu(0).name
    assert load_tuning(name, 12) == Tuning(**json.loads(cache_file().read_text())[name]["12"])


def test_the_cache_keeps_other_cards_and_yields_to_the_user():
    first, second = Tuning(rows="int8"), Tuning(bconv="fp64")
    store_tuning("A", {12: first})
    store_tuning("B", {12: second})
    store_tuning("A", {13: second})
    found = [load_tuning(*key) for key in [("A", 12), ("A", 13), ("B", 12), ("B", 13)]]
    assert found == [first, second, second, Tuning()]
    assert first.overridden(Engines(ntt="fp64")) == replace(first, rows="fp64", columns="fp64")


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"\xff\xfe\x00",
        b"[1]",
        b'{"A": 3}',
        b'{"A": {"12": {"rows": "int',
        b'{"A": {"12": {"rows": "warp"}}}',
        b'{"A": {"12": {"tensor_warps": 2.5}}}',
        b'{"A": {"12": {"unknown": 1}}}',
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_a_damaged_cache_is_passed_over_and_replaced(text):
    cache_file().parent.mkdir()
    cache_file().write_bytes(text)
    assert load_tuning("A", 12) == Tuning()
    store_tuning("A", {12: Tuning(rows="int8")})
    assert load_tuning("A", 12).rows == "int8"


def test_the_h100s_choices_ship_for_every_ring():
    card = "NVIDIA H100 80GB HBM3"
    shipped = json.loads(SHIPPED.read_text())[card]
    for log_n in range(12, 18):
        assert load_tuning(card, log_n) == Tuning(**shipped[str(log_n)])
