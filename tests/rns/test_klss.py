"""KLSS gives the hybrid method's words, even where its sums are largest."""

import math
from unittest import mock

import numpy as np
import pytest
from support import insecure, residues
from support.integers import centred, split
from support.twins import assert_same_words, card_of, seeded_context

import fhe_gpu as fhe
from fhe_gpu.backend.trace import TraceBackend
from fhe_gpu.cost import H100
from fhe_gpu.rns import Klss, KlssShape, Ring, SwitchKey

GPU = pytest.param("gpu", marks=pytest.mark.gpu)
TARGETS = ["cpu", GPU]
FP64 = {"bconv": "fp64", "inner_product": "fp64"}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dnum", "block"), [(1, None), (2, 1), (4, 3), (9, 5), (3, 11)])
def test_multiply_and_rotate_equal_hybrid_at_every_level(target, dnum, block, rng):
    params, values = insecure(4, dnum=dnum), rng.uniform(-1, 1, (3, 16))
    hybrid = seeded_context(params, "cpu")
    klss = seeded_context(params, target, keyswitch="klss", klss_block=block)

    def compute(evaluator, words):
        x, results = fhe.Ciphertext(evaluator, words, 4, start._layout), []
        while x.level:
            x = (x * x).rotate(3)
            results.append(x._words)
        return results

    start = hybrid.encrypt(values)
    assert_same_words(hybrid, klss, compute, start._words)


def launches_of_a_multiply(params, target, items, rng, kilobytes=None, **options):
    """Once it has given the words of the CPU's hybrid method."""
    ctx = seeded_context(params, target, rotations=(), keyswitch="klss", **options)
    level, kernels = params.depth, ctx._evaluator.backend.kernels
    if kilobytes:
        kernels.limit_shared_memory(kilobytes << 10)
    ctx._evaluator.switcher._key_blocks(ctx._evaluator.keys.relinearization)
    before = kernels.launches
    assert_same_words(
        seeded_context(params, "cpu", rotations=(), keyswitch="hybrid"),
        ctx,
        lambda evaluator, a, b: evaluator.relinearize(level, level - 1, a, b),
        *(residues(rng, params.levels[level], items, 2, 2 * params.slots) for _ in "ab"),
    )
    return kernels.launches - before


@pytest.mark.parametrize("target", ["emulator", GPU])
def test_a_multiply_of_neos_shape_is_six_launches(target, rng):
    log_n, items, choices = (16, 5, [{}, FP64]) if target == "gpu" else (12, 1, [FP64])
    params = insecure(21, log_n, scale_bits=58, dnum=9)
    for engines in choices:
        launches = launches_of_a_multiply(params, target, items, rng, klss_block=10, **engines)
        assert launches == 6 or card_of(target).shared_memory < 227 << 10


@pytest.mark.gpu
def test_one_ciphertext_of_a_large_ring_takes_the_products_three_steps(rng):
    params = insecure(21, 16, scale_bits=58, dnum=9)
    launches = launches_of_a_multiply(params, "gpu", 1, rng, klss_block=10)
    assert launches == 8 or card_of("gpu").shared_memory < 227 << 10


@pytest.mark.parametrize("target", ["emulator", GPU])
def test_the_most_digits_and_a_block_of_more_primes_than_warps(target, rng):
    params = insecure(17, scale_bits=30, dnum=12)
    assert len(params._digits) == 12
    block = len(params._key_primes)
    launches = launches_of_a_multiply(
        params, target, 1, rng, klss_block=block, inner_product="fp64"
    )
    assert launches == 6 or card_of(target).shared_memory < 227 << 10


@pytest.mark.parametrize("target", ["turing emulator", GPU])
@pytest.mark.parametrize(("kilobytes", "launches"), [(64, 8), (48, 12)])
def test_less_shared_memory_takes_more_launches(target, kilobytes, launches, rng):
    params = insecure(4, dnum=4)
    assert launches_of_a_multiply(params, target, 1, rng, kilobytes, klss_block=3) == launches


@pytest.mark.parametrize(("dnum", "launches"), [(9, 6), (45, 8)])
def test_a_trace_counts_those_launches(dnum, launches):
    params = insecure(21, scale_bits=58, dnum=dnum)
    shape = KlssShape.of(params, 10)
    counting = H100._replace(launch=1e6, host_call=0, host_launch=0)
    backend = TraceBackend(12, params._key_primes + shape.auxiliary, counting)
    key = SwitchKey(None, 21, blocks=backend.words(len(shape.auxiliary), dnum, 10))
    x = backend.words(45, 3, 2)
    Klss(Ring(backend), params, shape).switch(21, 20, x, x, key)
    assert round(backend.timeline.seconds / 1e6) == launches


def check_largest_sums(params, target, block, sign):
    """Every digit and key block is half its modulus, so coefficient N - 1 sums N such products."""
    shape, level, n = KlssShape.of(params, block), params.depth, 2 * params.slots

    def halves(groups):
        limbs = {}
        for group in groups:
            half = math.prod(group) * 1023 // 2048
            limbs |= dict(zip(group, split(group, [half] * n), strict=True))
        return limbs

    primes = params.levels[level]
    digits, blocks = halves(params._digits), halves(shape.blocks)
    x = np.stack([digits[q] if sign > 0 else q - digits[q] for q in primes]).repeat(2, axis=2)
    key = np.stack([blocks[q] for q in params._key_primes])
    assert centred(shape.blocks[0], key[: len(shape.blocks[0]), 0, 0]).min() > 0

    def compute(evaluator, x, key):
        ring, conjugation = evaluator.ring, evaluator.keys.conjugation
        conjugation.words[...] = ring.ntt(params._key_primes, key)
        return evaluator.permute(level, ring.ntt(primes, x), [conjugation])

    klss = seeded_context(params, target, keyswitch="klss", klss_block=block)
    assert_same_words(seeded_context(params, "cpu"), klss, compute, x, key)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("dnum", "block"), [(1, 4), (3, 2), (3, 5), (9, 1)])
def test_the_auxiliary_modulus_holds_the_largest_sums(target, sign, dnum, block):
    check_largest_sums(insecure(3, scale_bits=58, dnum=dnum), target, block, sign)


def test_the_fused_kernels_hold_them_too():
    check_largest_sums(insecure(3, scale_bits=58, dnum=3), "emulator", 5, -1)


def test_one_auxiliary_prime_fewer_would_not():
    params = insecure(3, scale_bits=58, dnum=3)
    blocks, auxiliary = KlssShape.of(params, 2)
    with (
        mock.patch.object(KlssShape, "of", lambda *_: KlssShape(blocks, auxiliary[:-1])),
        pytest.raises(AssertionError, match="differs"),
    ):
        check_largest_sums(params, "cpu", 2, 1)


def test_a_bound_beyond_the_kernels_is_refused_with_the_context():
    with pytest.raises(fhe.ParameterError, match="auxiliary primes"):
        fhe.Context(insecure(30, dnum=1), "cpu", keyswitch="klss", klss_block=40)
