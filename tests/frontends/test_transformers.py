"""Transformers, against PyTorch."""

import subprocess
import sys

import numpy as np
import pytest
from support import insecure, precision_bits
from support.clear import Checked
from support.models import Function, nn, torch
from support.transformers import (
    FAMILIES,
    TOKENS,
    WORDS,
    distilbert,
    first,
    gpt2,
    in_the_clear,
    made,
    texts,
    transformers,
)

import fhe_gpu as fhe
from fhe_gpu import nests

DEEP = insecure(13, bootstrap=True)


def compiled(make, **options):
    model, samples = made(make)
    net = fhe.compile(model, samples, **{"parameters": DEEP} | options)
    return net, samples, in_the_clear(model, samples)


def require_close(found, expected, bits=8):
    assert isinstance(found, type(expected))
    assert not isinstance(found, dict) or list(found) == list(expected)
    for own, wanted in zip(nests.leaves(found), nests.leaves(expected), strict=True):
        largest = abs(wanted).max()
        assert precision_bits(own / largest, wanted[: len(own)] / largest) > bits


def encrypted(net, batch, device):
    ctx = fhe.Context(net.parameters, device)
    return ctx.keygen(net).decrypt(net(net.encrypt(ctx, batch)))


@pytest.fixture(scope="module")
def classifier():
    return compiled(lambda: distilbert(n_layers=1))


@pytest.mark.parametrize("name", ["bert", "distilbert", "minilm", "gpt2", "vit", "encoder"])
def test_each_family_encrypted(device, name):
    net, samples, expected = compiled(FAMILIES[name], pack=4 if name == "gpt2" else 1)
    require_close(encrypted(net, first(samples, 3 if name == "gpt2" else 1), device), expected)


@pytest.mark.parametrize(
    "name",
    ["eager bert", "roberta", "gpt2's next token", "llama", "cross attention", "written out"],
)
def test_other_forms_simulated(name):
    net, samples, expected = compiled(FAMILIES[name])
    require_close(net.simulate(first(samples, 48)), expected)


@pytest.mark.parametrize(
    ("tokens", "sizes", "pack"),
    [
        (20, {"dim": 80, "n_heads": 5, "hidden_dim": 200}, 1),  # every axis is partly filled
        (64, {"dim": 96, "n_heads": 6, "hidden_dim": 64}, 1),  # a head's scores take four vectors
        (8, {"dim": 96, "n_heads": 2, "hidden_dim": 32}, 16),  # a head is wider than a row
    ],
)
def test_tensors_of_several_vectors_get_the_right_diagonals(monkeypatch, tokens, sizes, pack):
    make = lambda: distilbert(tokens, initializer_range=0.12, **sizes)  # noqa: E731
    net, samples, expected = compiled(make, pack=pack)
    monkeypatch.setattr("fhe_gpu.programs.program.Simulation", lambda *_: Checked())
    require_close(net.simulate(first(samples, 1)), expected)
    maps = [step.detail for step in net._compiled.circuit.steps if step.op == "linear"]
    assert max(maps, key=lambda each: each.diagonal_count * (each.period < 2048)).period <= 64


@pytest.mark.parametrize("pack", [1, 4])
def test_ids_with_the_tokens_on_their_first_axis(pack):
    def forward(ids, table, attention):
        x = table(ids.T)
        return attention(x, x, x)[0].mean(0)

    parts = lambda: (nn.Embedding(WORDS, 8), nn.MultiheadAttention(8, 2))  # noqa: E731
    make = lambda: (Function(forward, *parts()), texts()["input_ids"])  # noqa: E731
    net, samples, expected = compiled(make, pack=pack)
    require_close(net.simulate(samples[:7]), expected)


def test_a_last_block_is_computed_only_for_the_tokens_that_are_read(classifier):
    whole = compiled(lambda: (made(lambda: distilbert(n_layers=1))[0].distilbert, texts()))[0]
    assert "sum_of_products" in {step.op for step in whole._compiled.circuit.steps}
    assert "sum_of_products" not in {step.op for step in classifier[0]._compiled.circuit.steps}


def test_the_interface_has_just_the_tables_and_hides_the_length(classifier, tmp_path):
    net, samples, expected = classifier
    assert f"embedding tables in the clear: {WORDS} x 16" in net.summary()
    assert net.interface.input_shape == ((TOKENS,), (TOKENS,))
    net.interface.save(tmp_path / "interface")
    net.save(tmp_path / "network")
    np.savez(tmp_path / "texts", **{name: x.numpy() for name, x in first(samples, 1).items()})
    program = """
import sys; sys.modules["torch"] = sys.modules["transformers"] = None
import numpy as np, fhe_gpu as fhe
interface, net = (fhe.load(name, allow_insecure=True) for name in ("interface", "network"))
ctx = fhe.Context(interface.parameters, "cpu", progress=False)
secret, texts = ctx.keygen(interface), dict(np.load("texts.npz"))
question = interface.encrypt(secret, **texts)
other = interface.encrypt(secret, {name: x * 0 + 1 for name, x in texts.items()})
assert [x.nbytes for x in question.values()] == [x.nbytes for x in other.values()]
np.save("logits", secret.decrypt(net(question))["logits"])
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    require_close({"logits": np.load(tmp_path / "logits.npy")}, expected)
    preparation = fhe.load(tmp_path / "interface", allow_insecure=True)._signature.preparation
    weights = made(lambda: distilbert(n_layers=1))[0].get_input_embeddings().weight
    assert [table.tolist() for table in preparation.tables] == [weights.tolist()]


def test_bad_texts_are_refused_with_their_cure(classifier):
    net, samples, _ = classifier
    ctx, good = fhe.Context(net.parameters, "cpu"), first(samples, 1)
    ctx.keygen(rotations=[])
    for batch, error, message in [
        (texts(1, 9), ValueError, "'input_ids' .* too long: .* max_length=6 and truncation=True"),
        (texts(1, 4), ValueError, 'too short: tokenize with padding="max_length"'),
        (good | {"input_ids": good["input_ids"] + WORDS}, ValueError, "ids 0 to 39. Use its own"),
        (good | {"input_ids": good["input_ids"] - WORDS}, ValueError, "ids 0 to 39"),
        (good | {"input_ids": good["input_ids"] + 0.5}, ValueError, "whole numbers"),
        (good | {"input_ids": samples["input_ids"]}, ValueError, "one batch"),
        ({"input_ids": good["input_ids"]}, TypeError, "attention_mask"),
    ]:
        with pytest.raises(error, match=message):
            net.encrypt(ctx, batch)


def test_bad_samples_are_refused_with_their_cure():
    model, samples = made(gpt2)
    with pytest.raises(ValueError, match="longer than it has positions for"):
        fhe.compile(model, texts(2, 1025))
    with pytest.raises(ValueError, match="pad texts on the right"):
        fhe.compile(model, {name: x.flip(1) for name, x in samples.items()})
    model, samples = made(FAMILIES["written out"])
    with pytest.raises(ValueError, match=r"8 tokens do not fit 2048 slots. .* smaller pack"):
        fhe.compile(model, samples, pack=512, parameters=DEEP)


def test_scores_beyond_their_range_on_either_side_are_reported():
    torch.manual_seed(0)
    model, samples = Function(lambda x, f: f(x).softmax(-1), nn.Identity()), 2 * torch.randn(64, 8)
    samples = torch.cat([samples, torch.zeros(64, 1)], 1)
    samples[0, -1] = 40  # so that the input's own range says nothing
    net = fhe.compile(Function(lambda x: model(x[:, :8])), samples, parameters=insecure(30))
    require_close(encrypted(net, samples[1:3], "cpu"), model(samples[1:3, :8]).numpy())
    for beyond in (3 * samples[1:3], samples[1:2] - 12, samples[1:2] + 12):
        with pytest.raises((fhe.AccuracyWarning, fhe.FHEError), match="calibrated range"):
            encrypted(net, beyond, "cpu")


def test_a_model_from_the_hub():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name).eval()
    subjects = ["The film", "This phone", "Our waiter", "My new desk", "The soup", "Her talk"]
    verdicts = ["was wonderful!", "broke at once.", "is fine", "left us cold.", "costs too much"]
    sentences = [f"{subject} {verdict}" for subject in subjects for verdict in verdicts]
    options = {"padding": "max_length", "max_length": 12, "return_tensors": "pt"}
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    samples, own = (dict(tokenize(x, **options)) for x in (sentences, ["The talk was fine."]))
    net = fhe.compile(model, samples, parameters=fhe.Parameters(13, bootstrap=True))
    require_close(net.simulate(own), in_the_clear(model, own), 6)
