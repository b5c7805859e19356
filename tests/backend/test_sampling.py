"""ChaCha20, and the distributions that are drawn from it."""

import os
import struct

import numpy as np
import pytest
from fhe_gpu_kernels.cpu import chacha20_block
from scipy import stats

from fhe_gpu.backend.cpu import CpuBackend, instruction_sets
from fhe_gpu.params.primes import descending
from fhe_gpu.rns import Ring

SEED = bytes(range(32))
# A sixth of all words are rejected for the second prime, so a modulo bias would show.
PRIMES = (next(descending(12)), next(descending(12, below=2**32 / 4.8)))


@pytest.fixture(scope="module", params=instruction_sets())
def ring(request):
    return Ring(CpuBackend(12, PRIMES, request.param))


def draw(ring, name, items=64):
    out = ring.backend.reals(items)
    getattr(ring.kernels, name)(out, SEED)
    return out.astype(int)


@pytest.mark.parametrize(
    ("key", "counter", "nonce", "block"),
    [
        (  # RFC 8439, 2.3.2
            SEED,
            1,
            "000000090000004a00000000",
            "10f1e7e4d13b5915500fdd1fa32071c4c7d1f4c733c068030422aa9ac3d46c4e"
            "d2826446079faa0914c2d705d98b02a2b5129cd1de164eb9cbd083e8a2503c4e",
        ),
        (  # RFC 8439, A.1, first vector
            bytes(32),
            0,
            "00" * 12,
            "76b8e0ada0f13d90405d6ae55386bd28bdd219b8a08ded1aa836efcc8b770dc7"
            "da41597c5157488d7724e03fb8d84a376a43b8f41518a11cc387b669b2ee6586",
        ),
    ],
)
def test_chacha20_gives_the_standards_blocks(key, counter, nonce, block):
    assert chacha20_block(key, counter, struct.unpack("<3I", bytes.fromhex(nonce))).hex() == block


def test_secrets_are_the_keystream_modulo_three(ring):
    words = np.frombuffer(b"".join(chacha20_block(SEED, i, (3, 1, 0)) for i in range(256)), "<u4")
    assert (draw(ring, "ternary", 2)[1] == (words % 3).astype(int) - 1).all()


def test_secrets_are_uniform_ternary(ring):
    assert stats.chisquare(np.bincount(draw(ring, "ternary").ravel() + 1)).pvalue > 1e-3


def test_errors_are_independent_discrete_gaussians(ring):
    errors = draw(ring, "gaussian")
    support = np.arange(-60, 61)
    weights = np.bincount(support.clip(-12, 12) + 12, np.exp(-(support**2) / (2 * 3.19**2)))
    counts = np.bincount(errors.ravel().clip(-12, 12) + 12)
    assert stats.chisquare(counts, weights / weights.sum() * errors.size).pvalue > 1e-3
    for axis in (0, 1):
        assert stats.pearsonr(errors.ravel(), np.roll(errors, 1, axis).ravel()).pvalue > 1e-3


def test_residues_are_uniform_and_each_limb_stands_alone(ring):
    both, alone = ring.backend.words(2, 64, 1), ring.backend.words(1, 3, 1)
    ring.kernels.uniform(ring.basis(PRIMES), both, SEED)
    ring.kernels.uniform(ring.basis(PRIMES[1:]), alone, SEED)
    assert (alone == both[1:, :3]).all()
    for q, limb in zip(PRIMES, both, strict=True):
        assert limb.max() < q
        assert stats.kstest(limb.ravel() / q, "uniform").pvalue > 1e-3


def test_a_forked_child_draws_other_secrets(ring):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.write(writer, ring.ternary(1)[0, :256].tobytes())
        os._exit(0)
    os.waitpid(child, 0)
    theirs = np.frombuffer(os.read(reader, 2048))
    assert np.mean(theirs == ring.ternary(1)[0, :256]) < 0.6
