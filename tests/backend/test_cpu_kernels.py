"""The CPU kernels, in every instruction set, against Python's integers."""

import math

import numpy as np
import pytest
from support import residues
from support.integers import centred, evaluate, negacyclic_product, split

from fhe_gpu.backend import Limb
from fhe_gpu.backend.cpu import CpuBackend, instruction_sets
from fhe_gpu.params.primes import usable_primes
from fhe_gpu.rns import Ring
from fhe_gpu.rns.conversion import ModDown, conversion

N = 4096
PRIMES = (*usable_primes(12)[:20], *usable_primes(12)[-2:])


@pytest.fixture(scope="module", params=instruction_sets())
def ring(request):
    return Ring(CpuBackend(12, PRIMES, request.param))


def integers(ring, primes, x):
    """The centred coefficients of one transformed polynomial."""
    return centred(primes, ring.intt(primes, np.ascontiguousarray(x))[:, 0, 0])


@pytest.mark.parametrize("instruction_set", instruction_sets())
@pytest.mark.parametrize("log_n", range(12, 18))
def test_the_transform_evaluates_at_the_odd_powers_of_the_root(instruction_set, log_n, rng):
    primes, n = (usable_primes(log_n)[0], usable_primes(log_n)[-1]), 1 << log_n
    ring = Ring(CpuBackend(log_n, primes, instruction_set))
    x = residues(rng, [2**32 - 1] * 2, 1, 1, n)
    y = ring.ntt(primes, x)
    for limb, (q, root) in enumerate(zip(primes, ring.backend.roots, strict=True)):
        assert pow(root, n, q) == q - 1
        for index in [0, n - 1, *rng.integers(n, size=3).tolist()]:
            exponent = 2 * int(f"{index:0{log_n}b}"[::-1], 2) + 1
            place = index & ~0xFC | (index & 0x0C) << 4 | (index & 0xF0) >> 2
            assert y[limb, 0, 0, place] == evaluate(x[limb, 0, 0], pow(root, exponent, q), q)
        assert (ring.intt(primes, y)[limb] == x[limb] % q).all()


def test_products_are_negacyclic(ring, rng):
    primes = PRIMES[0], PRIMES[-1]
    a, b = (residues(rng, primes, 1, 1, N) for _ in "ab")
    product = ring.intt(primes, ring.multiply(primes, ring.ntt(primes, a), ring.ntt(primes, b)))
    for limb, q in enumerate(primes):
        expected = negacyclic_product(a[limb, 0, 0].tolist(), b[limb, 0, 0].tolist())
        assert product[limb, 0, 0].tolist() == [c % q for c in expected]


def test_word_by_word_operations(ring, rng):
    primes = PRIMES[0], PRIMES[-1]
    x, y = residues(rng, primes, 3, 2, N), residues(rng, primes, 1, 2, N)
    a, b, q = x.astype(object), y.astype(object), np.array(primes, object).reshape(-1, 1, 1, 1)
    (a0, a1), (b0, b1) = np.split(a, 2, axis=2), np.split(b, 2, axis=2)
    for actual, expected in [
        (ring.add(primes, x, y), a + b),
        (ring.add(primes, x, y, subtract=True), a - b),
        (ring.multiply(primes, x, y[:, :, :1], plus=x), a * b0 + a),
        (
            ring.tensor(primes, (x, y)),
            np.concatenate([a0 * b0, a0 * b1 + a1 * b0, a1 * b1], axis=2),
        ),
        (
            ring.combine(primes, [(x[:, :, :1], (k, 0)) for k in range(20)], offset=(9, 0)),
            190 * a0 + 9,
        ),
        (
            ring.combine(primes, [(x, (-1, 0))], [(x, y)] * 7)[:, :, 1:2],
            7 * (a0 * b1 + a1 * b0) - a1,
        ),
        (ring.affine(primes, x[:, :, :1], (-(7**30), 0), (5**40, 0)), a0 * -(7**30) + 5**40),
    ]:
        assert (actual == expected % q).all()


@pytest.mark.parametrize("digits", [1, 13, 40])
def test_key_products(ring, digits, rng):
    primes = PRIMES[:1]
    raised, key = residues(rng, primes, 2, digits, N), residues(rng, primes, digits, 2, N)
    out, parts = ring.backend.words(1, 2, 2), bytes([0, 1])
    basis = ring.basis(primes)
    ring.kernels.inner_product(basis, out, raised, None, key, bytes(range(digits)), parts, False)
    expected = (raised[0, :, :, None].astype(object) * key[0].astype(object)).sum(axis=1)
    assert (out[0] == expected % primes[0]).all()


@pytest.mark.parametrize("count", [1, 2, 13, 19])
def test_base_conversion_is_exact_and_centred(ring, count, rng):
    sources, targets = PRIMES[:count], PRIMES[-3:]
    modulus = math.prod(sources)
    values = [modulus * int(k) // 2**40 for k in rng.integers(-(2**39) + 2**30, 2**39 - 2**30, N)]
    values[:3] = 0, 1, -1

    def limbs(primes):
        return {q: Limb(ring.index[q], i) for i, q in enumerate(primes)}

    plan = ring.kernels.conversion([conversion(limbs(sources), limbs(targets))])
    out, scratch = ring.backend.words(3, 1, 1), ring.backend.words(plan.scratch_limbs, 1, 1)
    ring.kernels.convert(plan, out, ring.ntt(sources, split(sources, values)), 1, scratch)
    assert (ring.intt(targets, out) == split(targets, values)).all()


def test_rational_rescaling_rounds_to_nearest(ring, rng):
    before, dropped, added = PRIMES[:5], PRIMES[2:5], PRIMES[-2:]
    after = added + before[:2]
    x = residues(rng, before, 1, 1, N)
    quotients = integers(ring, after, ModDown(ring, before, after, dropped)(x))
    divisor = math.prod(dropped)
    errors = quotients * divisor - integers(ring, before, x) * math.prod(added)
    assert abs(errors).max() <= divisor * (0.5 + 2**-10)


def test_reals_go_to_residues_and_back(ring, rng):
    primes = PRIMES[:8]
    reals = rng.normal(size=(1, N)) * 2.0 ** rng.integers(0, 180, N)
    x = ring.from_reals(primes, reals)
    assert integers(ring, primes, x).tolist() == [round(value) for value in reals[0].tolist()]
    np.testing.assert_allclose(ring.to_reals(primes, x), np.rint(reals), rtol=1e-15)
