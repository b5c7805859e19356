"""The GEMM kernels against Python's integers, and every CUDA engine against the CPU's words."""

from unittest import mock

import numpy as np
import pytest
from support import insecure, on_host, residues
from support.twins import seeded_context, usable

from fhe_gpu.backend.cpu import CpuBackend, instruction_sets
from fhe_gpu.backend.protocol import GEMM_ENGINES
from fhe_gpu.params.primes import usable_primes
from fhe_gpu.rns import Ring
from fhe_gpu.rns.gemm import gemm

GPU = pytest.param("gpu", marks=pytest.mark.gpu)


def operands(rng, primes, n, rows, terms, outer=1, inner=1, parts=2, halves=1):
    """The first row and the first eighth of each limb hold the largest residue."""
    x = residues(rng, primes, outer * terms * inner, parts, n)
    q = np.array(primes, np.uint32).reshape(-1, 1, 1, 1)
    plain = rng.integers(0, q, (len(primes), halves, rows, terms), np.uint32)
    plain[:, :, :1] = q - 1
    return x, plain, inner


def product(ring, primes, x, plain, inner, engine="auto"):
    backend, (rows, terms) = ring.backend, plain.shape[2:]
    with backend, mock.patch.object(backend, "gemm_engine", engine):
        # A spare item on each side shows a write out of bounds.
        shape = len(primes), x.shape[1] // terms * rows + 2, *x.shape[2:]
        out = backend.keep(np.full(shape, 7, np.uint32))
        gemm(ring, primes, out[:, 1:-1], backend.keep(x), backend.keep(plain), inner)
        out = on_host(out)
    assert (out[:, [0, -1]] == 7).all()
    return out[:, 1:-1]


def assert_exact(found, primes, x, plain, inner):
    """At places from the start, the middle and the end of a limb."""
    (limbs, _, parts, n), (halves, rows, terms) = x.shape, plain.shape[1:]
    for at in (0, n // 4 + 77, n // 2 - 1, n // 2, n - n // 8 + 5, n - 1):
        words = x[..., at].reshape(limbs, -1, terms, inner * parts).astype(object)
        for limb, q in enumerate(primes):
            expected = plain[limb, at * halves // n].astype(object) @ words[limb] % q
            assert (found[limb, ..., at].reshape(-1, rows, inner * parts) == expected).all()


@pytest.mark.parametrize("instruction_set", instruction_sets())
@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 95), (2, 96), (2, 300), (5, 7, 2, 3), (4, 9, 1, 2, 3, 2)], ids=str
)
def test_the_cpu_gives_the_integers(instruction_set, shape, rng):
    primes = usable_primes(12)[0], usable_primes(12)[-1]
    ring = Ring(CpuBackend(12, primes, instruction_set))
    given = operands(rng, primes, ring.n, *shape)
    assert_exact(product(ring, primes, *given), primes, *given)


def check(target, engine, shape, rng, log_n=12, limbs=1):
    if not usable(target, [engine]):
        pytest.skip("no FP64 tensor cores")
    params = insecure(1, log_n)
    primes = (params.levels[0][0], params.levels[1][0])[:limbs]
    cpu, other = (seeded_context(params, name, rotations=None) for name in ("cpu", target))
    given = operands(rng, primes, 1 << log_n, *shape)
    found = product(other._evaluator.ring, primes, *given, engine)
    assert_exact(found, primes, *given)
    assert np.array_equal(found, product(cpu._evaluator.ring, primes, *given))


# Rows, terms, outer, inner, parts and halves.
SMALL = [(1, 1, 1, 1, 1), (2, 19, 1, 1, 1, 2), (3, 2, 2, 2, 1), (35, 9, 1, 1, 1, 2)]


@pytest.mark.parametrize("target", ["emulator", GPU])
@pytest.mark.parametrize("engine", GEMM_ENGINES)
@pytest.mark.parametrize("shape", SMALL, ids=str)
def test_each_engine_gives_the_cpus_words(target, engine, shape, rng):
    check(target, engine, shape, rng, limbs=1 + (shape[0] == 2))


@pytest.mark.parametrize(
    ("target", "engine", "terms"),
    [("emulator", "int8", 137), ("small emulator", "int8", 41), ("small emulator", "fp64", 137)],
)
def test_sums_longer_than_the_pipeline(target, engine, terms, rng):
    check(target, engine, (2, terms, 1, 1, 1), rng)


def test_turing_has_int8_products_and_refuses_fp64(rng):
    check("turing emulator", "int8", (2, 41, 1, 1, 1), rng)
    params = insecure(1)
    ring = seeded_context(params, "turing emulator", rotations=None)._evaluator.ring
    primes = params.levels[0][:1]
    with pytest.raises(ValueError, match="fp64 engine"):
        product(ring, primes, *operands(rng, primes, ring.n, 1, 1), "fp64")


def test_more_tiles_than_one_band(rng):
    check("emulator", "int8", (17 * 32 - 5, 1, 1, 1, 1), rng)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", GEMM_ENGINES)
@pytest.mark.parametrize(
    ("log_n", "shape"),
    [
        *((log_n, (33, 17, 2, 3, 2, 2)) for log_n in range(12, 18)),
        (12, (8, 384, 1, 3)),
        (12, (539, 300)),
        (12, (5, 17_000, 1, 1, 1)),
    ],
    ids=str,
)
def test_large_shapes_on_a_gpu(engine, log_n, shape, rng):
    check("gpu", engine, shape, rng, log_n, limbs=2)


def test_batches_that_do_not_match_the_matrix_are_refused(rng):
    primes = usable_primes(12)[:1]
    ring = Ring(CpuBackend(12, primes))
    x, plain, _ = operands(rng, primes, ring.n, 2, 3)
    with pytest.raises(ValueError, match="do not match"):
        gemm(ring, primes, ring.backend.words(1, 2, 2), x[:, :2], plain, 1)
