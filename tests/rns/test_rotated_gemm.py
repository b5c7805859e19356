"""Baby steps as GEMMs, on every engine, against the CPU's word-by-word ``rotated_sums``."""

import numpy as np
import pytest
from support import insecure, on_host, residues
from support.twins import seeded_context

from fhe_gpu.backend.protocol import GEMM_ENGINES
from fhe_gpu.rns.hoisting import Rotation

GPU = pytest.param("gpu", marks=pytest.mark.gpu)
STEPS = (1, 3, 700, 2047, 256, 1024, 34)


def check(target, engine, rng, dnum, count, sums, log_run, items, log_n=12, depth=1, level=1):
    params = insecure(depth, log_n, dnum=dnum)
    cpu, other = (
        seeded_context(params, name, rotations=STEPS, gemm=engine, keyswitch="hybrid")._evaluator
        for name in ("cpu", target)
    )
    present = rng.random((sums, count)) < 0.8
    present[0] = True
    present[1:2] = False
    picks = np.where(present, present.cumsum().reshape(present.shape) - 1, -1).tolist()
    x = residues(rng, params.levels[level], items, 2, 1 << log_n)
    plain = residues(rng, cpu.hoisting.extended(level), present.sum(), 1, 1 << log_n - log_run)

    def operands(evaluator):
        backend, hoisting = evaluator.backend, evaluator.hoisting
        keys = [*(evaluator.keys.rotations[step] for step in STEPS), None, None] * count
        empty = hoisting.empty_plaintexts(level, 1, params.slots >> log_run)
        words = backend.keep(x)
        factors = empty._replace(words=backend.keep(plain))
        return words, hoisting.digits_of(level, words), [None, *keys][:count], factors

    words, digits, keys, factors = operands(cpu)
    rotations = [Rotation(words[:, :, :1] if key else words, key) for key in keys]
    expected = [cpu.hoisting.sums(level, digits, rotations, factors, [row])[0] for row in picks]
    assert sums == 1 or not expected[1].any()
    with other.backend:
        words, digits, keys, factors = operands(other)
        found = other.hoisting.gemm_sums(level, words, digits[0], keys, factors, picks, engine)
        assert np.array_equal(list(map(on_host, found)), expected)


# Digits, rotations, sums, log_run and items.
SMALL = [(1, 3, 1, 11, 1), (2, 18, 16, 4, 1), (3, 9, 8, 5, 3), (4, 8, 9, 7, 1)]


@pytest.mark.parametrize("shape", [*SMALL, (2, 131, 3, 6, 2)], ids=str)
def test_the_cpu_gives_the_words_of_rotated_sums(shape, rng):
    check("cpu", "int8", rng, *shape)


@pytest.mark.parametrize("target", ["emulator", GPU])
@pytest.mark.parametrize("engine", GEMM_ENGINES)
@pytest.mark.parametrize("shape", SMALL, ids=str)
def test_each_engine_gives_the_cpus_words(target, engine, shape, rng):
    check(target, engine, rng, *shape)


@pytest.mark.parametrize("engine", ["cuda", "int8"])
def test_the_most_sums_fit_turing(engine, rng):
    check("turing emulator", engine, rng, 1, 9, 16, 4, 2)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", GEMM_ENGINES)
@pytest.mark.parametrize(
    "shape",
    [
        (3, 131, 16, 4, 2, 12, 2, 2),
        (7, 128, 7, 6, 5, 13, 6, 5),
        (2, 40, 12, 5, 1, 16, 3, 2),
        (1, 17, 13, 16, 2, 17, 1, 1),
    ],
    ids=str,
)
def test_large_shapes_on_a_gpu(engine, shape, rng):
    check("gpu", engine, rng, *shape)
