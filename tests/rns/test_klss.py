"""KLSS gives the hybrid method's words, even where its sums are largest."""

import math
from unittest import mock

import numpy as np
import pytest
from support import insecure
from support.integers import centred, split
from support.twins import assert_same_words, seeded_context

import fhe_gpu as fhe
from fhe_gpu.rns import KlssShape

TARGETS = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]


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
