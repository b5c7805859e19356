"""Chains, digits and the security table."""

import dataclasses
import math

import numpy as np
import pytest
from support import insecure, precision_bits
from sympy import isprime

import fhe_gpu as fhe
from benchmarks import shapes
from fhe_gpu.params.primes import usable_primes

# Bossuat et al., "Security Guidelines for Implementing Homomorphic Encryption", table 5.2.
LIMITS = {
    128: {12: 106, 13: 214, 14: 430, 15: 868, 16: 1747, 17: 3523},
    192: {12: 73, 13: 147, 14: 297, 15: 597, 16: 1199, 17: 2411},
    256: {12: 56, 13: 114, 14: 230, 15: 462, 16: 929, 17: 1866},
}
Q = usable_primes(12)


@pytest.mark.parametrize("security", LIMITS)
@pytest.mark.parametrize("scale_bits", [30, 35, 40, 45, 50, 55, 60])
@pytest.mark.parametrize("depth", [0, 1, 7, 20])
def test_chosen_sets_are_secure_and_sound(depth, scale_bits, security):
    params = fhe.Parameters(depth, scale_bits=scale_bits, security=security)
    primes = set(params.special).union(*params.levels)
    assert params.depth == depth
    assert params.log_qp == pytest.approx(math.log2(math.prod(primes)))
    assert params.log_qp <= LIMITS[security][params.log_n]
    assert all(isprime(q) and q < 2**30 and q % max(4 * params.slots, 2**16) == 1 for q in primes)
    assert all(16 * math.prod(digit) <= math.prod(params.special) for digit in params._digits)
    assert all(abs(math.log2(scale) - scale_bits) < 1 for scale in params._scales)
    assert params.max_value(0) >= 2**18 * 0.999


def test_the_ring_is_the_smallest_that_is_secure():
    for depth in (2, 8, 14, 30):
        with pytest.raises(fhe.ParameterError, match="128-bit security"):
            fhe.Parameters(depth, log_n=fhe.Parameters(depth).log_n - 1)


def test_every_level_is_a_run_of_one_list_with_terminal_primes_inverted():
    levels = insecure(12).levels
    terminal = max(([q for q in level if q < 2**27] for level in levels), key=len)
    order = (*terminal, *max(([q for q in level if q > 2**27] for level in levels), key=len))
    assert terminal
    for level in levels:
        assert order[order.index(level[0]) :][: len(level)] == level


@pytest.mark.parametrize(
    "params",
    [
        *(insecure(3, scale_bits=bits) for bits in (30, 35, 45, 50, 51, 60)),
        *(insecure(3, dnum=dnum) for dnum in (1, 2, 4, 7)),
        *(insecure(2, log_n) for log_n in range(13, 18)),
        shapes.warpdrive("B"),
    ],
    ids=repr,
)
def test_shapes_are_right_at_every_level(params, device, rng):
    ctx = fhe.Context(params, device)
    secret = ctx.keygen(rotations=[1])
    values, factor = rng.uniform(-0.2, 0.2, ctx.slots), rng.uniform(-1, 1, ctx.slots)
    x, y = ctx.encrypt(values), ctx.encrypt(factor)
    for _ in range(params.depth):
        x, values = (x * y).rotate(1), np.roll(values * factor, -1)
        assert precision_bits(secret.decrypt(x), values) > min(
            params.scale_bits - params.log_n - 4, 42
        )


def test_parameters_are_frozen_values():
    params = fhe.Parameters(depth=3)
    assert {params, fhe.Parameters(np.int64(3))} == {params}
    with pytest.raises(dataclasses.FrozenInstanceError):
        params.log_n = 12


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"depth": -1}, fhe.ParameterError, "depth"),
        ({"depth": 2.0}, TypeError, "depth"),
        ({"depth": 10**30}, fhe.ParameterError, "lower the depth"),
        ({"depth": 100, "security": None}, fhe.ParameterError, "128 primes"),
        ({"depth": 8, "log_n": 13}, fhe.ParameterError, "214 bits.*leave out log_n"),
        ({"depth": 1, "log_n": 11}, fhe.ParameterError, "12 to 17"),
        ({"depth": 1, "scale_bits": 42}, fhe.ParameterError, "scale_bits"),
        ({"depth": 1, "security": 0}, fhe.ParameterError, "security=None"),
        ({"depth": 1, "security": False}, TypeError, "security"),
        ({"depth": 1, "dnum": 50}, fhe.ParameterError, "leave out dnum"),
    ],
)
def test_bad_parameters(options, error, message):
    with pytest.raises(error, match=message):
        fhe.Parameters(**options)


@pytest.mark.parametrize(
    ("levels", "special", "message"),
    [
        ([Q[:1], Q[1:3]], Q[3:5], "allows 106"),  # the primes of lower levels count too
        ([[Q[0] + 2**16]], Q[1:3], "must be a prime"),
        ([[Q[0], Q[0]]], Q[1:3], "twice"),
        ([Q[:1]], Q[:2], "also in a level"),
        ([Q[:1]], Q[1:2], "Add a special prime"),
        ([Q[:1], Q[:4]], Q[4:6], "rescale"),
        ([], Q[:2], "levels"),
    ],
)
def test_bad_chains(levels, special, message):
    with pytest.raises(fhe.ParameterError, match=message):
        fhe.Parameters.from_primes(12, levels, special, scale_bits=30)


def test_the_benchmark_shape_is_cheddars():
    params = shapes.cheddar()
    assert (params.limbs(params.depth), len(params.special), params.dnum) == (47, 12, 4)
    assert params.security == 128
