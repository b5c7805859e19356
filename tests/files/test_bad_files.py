"""Damaged, foreign and oversized files give an error that names the cause."""

import pickle
import random
from contextlib import suppress
from functools import cache
from unittest import mock

import numpy as np
import pytest
from support import insecure
from support.files import edited, load, saved

import fhe_gpu as fhe

KINDS = ["context", "secret", "public", "seeded", "bootstrap", "array"]


@cache
def files():
    ctx = fhe.Context(insecure(1), "cpu")
    secret = ctx.keygen(rotations=[1])
    bare = fhe.Context(insecure(1, bootstrap=True), "cpu")
    values = (
        ctx,
        secret,
        ctx.encrypt(np.ones((2, 3))),
        secret.encrypt([1j]),
        bare,
        fhe.array(ctx, np.ones((2, 3))).T,
    )
    return dict(zip(KINDS, map(saved, values), strict=True))


@pytest.mark.parametrize("kind", KINDS)
def test_any_changed_or_missing_byte_is_noticed(kind):
    data, rng = files()[kind], random.Random(0)
    header = 8 + int.from_bytes(data[:8], "little")
    for i in [
        *range(9),
        *rng.choices(range(header), k=100),
        *rng.choices(range(len(data)), k=20),
        len(data) - 1,
    ]:
        with pytest.raises(fhe.FormatError):
            load(data[:i] + bytes([data[i] ^ 1 << rng.randrange(8)]) + data[i + 1 :], device="cpu")
        with pytest.raises(fhe.FormatError, match="truncated"):
            load(data[:i], device="cpu")


@pytest.mark.parametrize("kind", KINDS)
def test_any_field_with_any_value_loads_or_is_a_format_error(kind):
    rng = random.Random(0)
    junk = [
        None,
        True,
        -1,
        0,
        1,
        10**30,
        10**400,
        0.5,
        float("nan"),
        "",
        "x",
        [],
        [[]],
        {},
        {"a": 1},
    ]

    def change(metadata, description, _):
        parent, key = description, rng.choice(list(description))
        while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.8:
            parent = parent[key]
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if rng.random() < 0.15:
            del parent[key]
        else:
            parent[key] = rng.choice(junk)

    accepted = 0
    for _ in range(300):
        with suppress(fhe.FormatError):
            load(edited(files()[kind], change), device="cpu")
            accepted += 1
    assert accepted < 100


def parameters(**fields):
    return lambda _, description, __: description["parameters"].update(fields)


def described(**fields):
    return lambda _, description, __: description.update(fields)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("public", lambda m, *_: m.update(version="3"), "version 3.*Upgrade"),
        ("public", lambda m, *_: m.update(kind="poem"), "'poem'.*Upgrade"),
        ("public", lambda m, *_: m.update(format="pt"), "not a file that fhe_gpu saved"),
        ("public", described(batch=10**9), "batch is 1000000000.*65536"),
        ("public", described(batch=60000), "tensors"),
        ("public", described(level=2), "level is 2"),
        ("public", parameters(log_n=30), "12 to 17"),
        ("public", parameters(special=[65537 * 5]), "must be a prime"),
        ("public", parameters(special=list(range(10**5))), "128 primes"),
        ("public", parameters(digits=[99]), "digits"),
        (
            "bootstrap",
            lambda _, d, __: d["parameters"]["bootstrap_levels"].pop(),
            "cannot bootstrap",
        ),
        ("context", lambda _, d, __: d["keys"].pop("conjugation"), "key set"),
        (
            "context",
            lambda _, d, __: d["keys"].update({f"rotation.{i}": 0 for i in range(20000)}),
            "limit is 16384",
        ),
    ],
)
def test_a_bad_header_is_refused_before_anything_is_allocated(kind, change, message):
    data = edited(files()[kind], change)
    with (
        mock.patch("fhe_gpu.ckks.evaluator.open_backend", None),
        pytest.raises(fhe.FormatError, match=message),
    ):
        load(data)


@pytest.mark.parametrize(
    ("kind", "message"), [("public", "residue"), ("context", "residue"), ("secret", "ternary")]
)
def test_values_out_of_range_are_refused_despite_a_right_checksum(kind, message):
    with pytest.raises(fhe.FormatError, match=message):
        load(edited(files()[kind], lambda *parts: parts[2].__setitem__(-1, 0x40)), device="cpu")


@pytest.mark.parametrize("kind", KINDS)
def test_insecure_parameters_need_consent_whatever_the_file_claims(kind):
    for data in (files()[kind], edited(files()[kind], parameters(security=128))):
        with pytest.raises(fhe.FormatError, match="allow_insecure=True"):
            load(data, allow_insecure=False)
        loaded = load(data, device="cpu")
        assert getattr(loaded, "_ciphertexts", [loaded])[0]._evaluator.params.security is None


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"hello, this is text\n",
        pickle.dumps([1, 2, 3]),
        b"\2\0\0\0\0\0\0\0{}",
        b"\0\0\1\0\0\0\0\0" + b"[" * 65536,
    ],
    ids=range(5),
)
def test_foreign_files(data):
    with pytest.raises(fhe.FormatError):
        load(data)


def test_a_path_holds_one_object(tmp_path):
    (tmp_path / "x").write_bytes(files()["public"] + b"\n")
    with pytest.raises(fhe.FormatError, match="after its checksum"):
        fhe.load(tmp_path / "x", allow_insecure=True, device="cpu")
