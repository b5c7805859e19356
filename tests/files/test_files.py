"""Saving and loading: round trips, the documented format, and safe writes."""

import errno
import hashlib
import io
import json
import os
import pickle
import signal
import stat
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from fhe_gpu_kernels.cpu import chacha20_block
from support import insecure, precision_bits
from support.files import load, saved
from support.integers import centred

import fhe_gpu as fhe
from benchmarks import shapes
from fhe_gpu.cli import main
from fhe_gpu.files import Writer

STORED = Path(__file__).parents[1] / "stored"


def test_a_client_and_a_server_share_nothing_but_files(device, rng):
    client, values = fhe.Context(insecure(3), "cpu"), rng.uniform(-1, 1, (3, 8)) * (1 + 1j)
    transform = fhe.LinearTransform(client, np.eye(8, k=1), level=2)
    secret = client.keygen(transform, rotations=[3])
    originals = [client.encrypt(values), secret.encrypt(values.real)]

    def compute(x, y):
        return (x * y).rotate(3).conj().at_level(2).rotate(1).at_level(0)

    files, expected = [saved(x) for x in (client, secret, *originals)], saved(compute(*originals))
    del client, secret, originals, transform

    server = load(files[0], device=device)
    x, y = (load(file, context=server) for file in files[2:])
    assert server.device.startswith(device)
    assert [saved(server), saved(x), saved(y)] == [files[0], *files[2:]]
    assert saved(compute(x, y)) == expected
    del server, x, y

    secret = load(files[1], device=device)
    assert saved(secret) == files[1]
    wanted = np.roll(values * values.real, -4, axis=1).conj()
    assert precision_bits(secret.decrypt(load(expected, device="cpu")), wanted) > 26
    assert precision_bits(secret.decrypt(secret.encrypt([1, 2]) + 1), np.array([2, 3])) > 30
    with pytest.raises(fhe.MissingKeyError, match="context=ctx"):
        secret.encrypt([1]) ** 2


@pytest.mark.parametrize(
    "params",
    [
        *(
            fhe.Parameters(depth, scale_bits=bits)
            for depth in (0, 2, 7)
            for bits in (30, 35, 40, 45, 50, 51, 60)
        ),
        *(
            fhe.Parameters(depth, scale_bits=bits, bootstrap=True)
            for depth in (1, 2, 3)
            for bits in (30, 35, 40, 45, 50, 60)
        ),
        fhe.Parameters(3, security=256),
        fhe.Parameters(83),
        shapes.cheddar(),
        shapes.warpdrive("C"),
    ],
    ids=repr,
)
def test_parameters_come_back_exactly(params):
    assert (
        fhe.params.stored.rebuild(json.loads(json.dumps(fhe.params.stored.describe(params))))
        == params
    )


def test_a_context_without_keys_can_make_them_after_loading():
    ctx = fhe.load(
        io.BytesIO(saved(fhe.Context(fhe.Parameters(1), "cpu"))), device="cpu", keyswitch="klss"
    )
    assert round(ctx.keygen().decrypt(ctx.encrypt([3]) ** 2)[0]) == 9


def test_loaded_objects_join_their_key_set_and_no_other(ctx, secret, device):
    x, twin = ctx.encrypt([1, 2]), load(saved(ctx), device="cpu")
    y = load(saved(x), context=twin)
    twin.add_keys(load(saved(secret)), rotations=[3])
    for result in (
        x * y,
        y * x,
        load(saved(x)) ** 2,
        fhe.stack([y, x])[1] ** 2,
        fhe.ops.sum_of_products([x], [y]),
    ):
        assert precision_bits(secret.decrypt(result), np.array([1, 4])) > 26
    stranger = fhe.Context(ctx.params, device)
    for _ in range(2):
        for value in (x, secret):
            with pytest.raises(fhe.KeyMismatchError, match="another key set"):
                load(saved(value), context=stranger)
        if stranger._evaluator.identity is None:
            stranger.keygen(rotations=[])


def test_seeds_halve_keys_and_secret_key_ciphertexts(ctx, secret):
    expanded = sum(key.words.nbytes for key in ctx._evaluator.keys.named.values())
    assert len(saved(ctx)) < 0.505 * expanded
    x = secret.encrypt(np.ones((4, 8)))
    assert len(saved(x)) < 0.505 * x.nbytes
    for derived in (x + 1, -x, x[1:], x.at_level(0)):
        assert (secret.decrypt(load(saved(derived), context=ctx)) == secret.decrypt(derived)).all()


def test_an_independent_reader_decrypts_by_the_specification(tmp_path):
    safetensors = pytest.importorskip("safetensors")
    ctx, values = fhe.Context(insecure(1), "cpu"), np.array([0.5, -2 + 1j])
    secret = ctx.keygen(rotations=[])
    secret.save(tmp_path / "secret")
    secret.encrypt(values, level=0).save(tmp_path / "x")
    with safetensors.safe_open(tmp_path / "secret", "np") as file:
        s = file.get_tensor("secret").astype(np.int64)
    with safetensors.safe_open(tmp_path / "x", "np") as file:
        params = json.loads(file.metadata()["description"])["parameters"]
        words, seed, checksum = map(file.get_tensor, ("words", "words.seed", "sha256"))
    assert hashlib.sha256((tmp_path / "x").read_bytes()[:-32]).digest() == checksum.tobytes()

    n, limbs = 4096, []
    exponents = np.array([2 * int(f"{i:012b}"[::-1], 2) + 1 for i in range(n)])
    for q, b in zip(params["levels"][0], words[:, 0, 0].astype(np.int64), strict=True):
        root = pow(next(g for g in range(2, 99) if pow(g, q // 2, q) != 1), q // (2 * n), q)
        powers = np.array([pow(root, k, q) for k in range(2 * n)])
        tries = [
            [
                w
                for i in range(n // 16)
                for w in struct.unpack("<16I", chacha20_block(seed.tobytes(), i, (q, 0, attempt)))
            ]
            for attempt in range(6)
        ]
        a = np.array(
            [next(w for w in ws if w < 2**32 // q * q) % q for ws in zip(*tries, strict=True)]
        )
        at_points = np.array([s @ powers[e * np.arange(n) % (2 * n)] % q for e in exponents])
        phase = (b + a * at_points) % q
        limbs.append(
            np.array(
                [
                    (phase * powers[-k * exponents % (2 * n)] % q).sum().item() * pow(n, -1, q) % q
                    for k in range(0, n, n // 4)
                ]
            )
        )
    m = centred(params["levels"][0], limbs).astype(float) / params["base_scale"]
    found = np.polynomial.polynomial.polyval(np.exp(2j * np.pi * np.array([1, 5]) / 8), m)
    assert precision_bits(found, values) > 30


def test_files_of_format_1_still_load(device):
    def stored(name, **options):
        return fhe.load(STORED / "1" / name, allow_insecure=True, device=device, **options)

    ctx, secret, values = stored("context.fhe"), stored("secret.fhe"), np.array([0.5, -1, 2j, 0.25])
    x, y = stored("public.fhe", context=ctx), stored("seeded.fhe", context=ctx)
    assert precision_bits(secret.decrypt(x), values) > 18
    assert precision_bits(secret.decrypt(y), np.array([[1, 2, 3, 4], [0, 0, 0, -1]])) > 18
    result = (x * ctx.encrypt(values)).rotate(1).conj()
    assert precision_bits(secret.decrypt(result), np.roll(values**2, -1).conj()) > 16

    view = stored("array.fhe", context=ctx)
    assert view.interval == (0, 5)
    assert precision_bits(secret.decrypt(view), np.array([[1, 4], [2, 5]])) > 18

    interface, rows = stored("interface.fhe"), np.array([[0.5, -1], [1, 0.25]])
    ctx = fhe.Context(interface.parameters, device)
    found = ctx.keygen(interface).decrypt(stored("network.fhe")(interface.encrypt(ctx, rows)))
    assert precision_bits(found, np.tanh(rows @ [[1, 0], [0.5, -1]] + [0.25, 0]) ** 2) > 10

    ctx = fhe.Context(stored("bootstrap-secret.fhe").params, device)
    boot = fhe.Bootstrapper(ctx, slots=4)
    assert precision_bits(ctx.keygen(boot).decrypt(boot(ctx.encrypt(values / 2))), values / 2) > 19


def test_one_stream_holds_several_objects_and_need_not_seek(ctx, secret):
    class Trickle(io.RawIOBase):
        def __init__(self):
            self.data = bytearray()

        def write(self, piece):
            self.data += piece[:9999]
            return min(len(piece), 9999)

        def read(self, size):
            piece = self.data[: min(size, 7777)]
            del self.data[: len(piece)]
            return bytes(piece)

    stream = Trickle()
    for value in (1, 2):
        ctx.encrypt([value]).save(stream)
    assert [round(secret.decrypt(fhe.load(stream, context=ctx))[0]) for _ in "ab"] == [1, 2]
    with pytest.raises(fhe.FormatError, match="truncated"):
        fhe.load(stream)


def test_a_secret_is_private_and_never_replaced_unasked(ctx, secret, tmp_path):
    path, other = tmp_path / "clé secrète", tmp_path / "other"
    other.write_text("notes")
    secret.save(path)
    for write in (
        lambda: secret.save(path),
        lambda: secret.save(other),
        lambda: ctx.save(path),
        lambda: ctx.encrypt([1]).save(path),
    ):
        with pytest.raises(FileExistsError):
            write()
    assert (path.read_bytes(), other.read_text()) == (saved(secret), "notes")
    secret.save(other, overwrite=True)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


def test_saving_through_a_link_keeps_the_link_and_the_mode(ctx, tmp_path):
    target, link, x = tmp_path / "target", tmp_path / "link", ctx.encrypt([1])
    target.touch(0o640)
    link.symlink_to(target)
    x.save(link)
    assert (link.is_symlink(), target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (
        True,
        saved(x),
        0o640,
    )


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=repr)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(ctx, tmp_path, error):
    (tmp_path / "x").write_text("old")
    with mock.patch.object(Writer, "finish", side_effect=error), pytest.raises(type(error)):
        ctx.encrypt([1]).save(tmp_path / "x")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"x": "old"}


def test_a_kill_leaves_the_old_file(tmp_path):
    program = """
import os, sys, fhe_gpu as fhe
fhe.files.Writer.finish = lambda _: os.kill(os.getpid(), 9)
fhe.Context(fhe.Parameters(1), "cpu").save(sys.argv[1])
"""
    (tmp_path / "x").write_text("old")
    assert subprocess.call([sys.executable, "-c", program, tmp_path / "x"]) == -signal.SIGKILL
    assert (tmp_path / "x").read_text() == "old"


def test_a_context_never_shows_the_secret(ctx, secret):

    coefficients = secret._on_host()[0, :64]
    forms = [coefficients.astype(kind).tobytes() for kind in (np.int8, float)]
    ring, primes = ctx._evaluator.ring, ctx.params.levels[0]
    with ring.backend:
        forms.append(ring.fetch(primes, secret._secret.polynomial(primes))[0, 0, 0, :4].tobytes())
    for data in (saved(ctx), pickle.dumps(ctx), pickle.dumps(secret.encrypt([1]))):
        assert not any(form in data for form in forms)
    assert forms[0] in saved(secret)
    assert repr(ctx) == f"Context({ctx.params}, device={ctx.device!r})"


def test_inspect(ctx, secret, tmp_path, capsys):
    for name, value, facts in [
        ("context", ctx, ["rotation keys: 21"]),
        ("secret key", secret, []),
        ("ciphertext", ctx.encrypt(np.ones((2, 3)), level=1), ["level: 1", "shape: (2, 3)"]),
    ]:
        value.save(path := tmp_path / name)
        assert main(["inspect", str(path)]) == 0
        report = " ".join(capsys.readouterr().out.split())
        for fact in [f"kind: {name}", str(ctx.params), f"{os.path.getsize(path):,} bytes", *facts]:
            assert fact in report
        assert len(report) < 300
    path.write_bytes(path.read_bytes()[:-40] + bytes(40))
    assert [main(["inspect", str(name)]) for name in (path, tmp_path / "none")] == [1, 1]
    assert "checksum" in capsys.readouterr().err


def test_bad_arguments(ctx, tmp_path):
    x = ctx.encrypt([1])
    for call, error, message in [
        (lambda: x.save(io.StringIO()), TypeError, "binary mode"),
        (lambda: x.save(tmp_path / "no" / "x"), FileNotFoundError, "Create it"),
        (lambda: x.save(tmp_path), IsADirectoryError, None),
        (lambda: fhe.load(saved(x)), TypeError, "BytesIO"),
        (lambda: load(saved(x), context=x), TypeError, "Context"),
        (lambda: load(saved(x), context=ctx, device="cuda:7"), ValueError, "Leave out device"),
        (lambda: load(saved(x), ntt="int8"), TypeError, "only a context"),
        (lambda: load(saved(ctx), context=ctx), ValueError, "Leave out context"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_stored_network_with_bootstraps(device):
    net = fhe.load(STORED / "1/bootstrap-network.fhe", allow_insecure=True)
    ctx, rows = fhe.Context(net.parameters, device), np.array([[0.5, -0.9]])
    found = ctx.keygen(net).decrypt(net(net.encrypt(ctx, rows)))
    assert precision_bits(found, 1 - (1 - (1 - rows**2) ** 2) ** 2) > 15
