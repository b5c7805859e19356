"""What goes into encrypt, and what comes out of decrypt."""

import collections
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from support import insecure, on_host, precision_bits

import fhe_gpu as fhe


@pytest.mark.parametrize("slots", [1, 4, 2048])
def test_slots_are_the_polynomial_at_powers_of_five(ctx, rng, slots):
    values = rng.normal(size=slots) + 1j * rng.normal(size=slots)
    coefficients = on_host(ctx.encode(values)._coefficients)[0]
    exponents = np.outer([pow(5, j, 4 * slots) for j in range(slots)], np.arange(2 * slots))
    powers = np.exp(2j * np.pi * (exponents % (4 * slots)) / (4 * slots))
    assert precision_bits(powers @ coefficients, values) > 42


@pytest.mark.parametrize("shape", [(1,), (3,), (1, 1), (5, 1025), (2048,)])
@pytest.mark.parametrize("unit", [1.0, 1 - 1j])
def test_round_trip_under_either_key(ctx, secret, rng, shape, unit):
    values = rng.uniform(-1, 1, shape) * unit
    for owner, bits in [(ctx, 26), (secret, 29)]:
        for level in (0, 3, None):
            result = secret.decrypt(owner.encrypt(values, level=level))
            assert result.dtype == values.dtype
            assert precision_bits(result, values) > bits


def test_slots_pads_with_zeros(ctx, secret):
    x = ctx.encrypt([[1, 2, 3]], slots=8)
    assert (x.shape, x.slots, x.nbytes) == ((1, 8), 8, ctx.params.limbs(5) * 2 * 4096 * 4)
    assert precision_bits(secret.decrypt(x), np.array([[1, 2, 3, 0, 0, 0, 0, 0]])) > 29


@pytest.mark.parametrize(
    "values",
    [
        np.array([0.1, -2, 60000], np.float16),
        np.array([True, False, True]),
        np.array([-128, 127], np.int8),
        np.array([200, 255], np.uint8),
        np.array([1.5, -2], ">f8"),
        np.arange(24.0).reshape(4, 6).T[::-2, 1:],
        np.broadcast_to(2.5, (2, 3)),
        pd.Series([1.5, 2.5], index=[7, 3]),
        pd.Series([1, 2], dtype="Int64"),
        pd.DataFrame({"a": [1, 2], "b": [0.5, True]}),
        [Fraction(1, 3), Decimal("0.25"), 2],
        range(5),
    ],
    ids=lambda values: type(values).__name__,
)
def test_other_types_give_what_float64_gives(ctx, secret, values):
    expected = np.asarray(values, dtype=np.float64)
    assert (ctx.encode(values)._coefficients == ctx.encode(expected.copy())._coefficients).all()
    assert precision_bits(secret.decrypt(ctx.encrypt(values)), expected) > 28


def test_a_plaintext_does_not_follow_its_array(ctx, secret):
    values = np.ones(4)
    plain = ctx.encode(values)
    values[:] = 7
    assert precision_bits(secret.decrypt(ctx.encrypt(plain)), np.ones(4)) > 29


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ([1, float("nan")], ValueError, r"values\[1\] is nan"),
        ([[1, 2], [-np.inf, 3]], ValueError, r"values\[1, 0\] is -inf"),
        ([1, complex(0, np.nan)], ValueError, r"values\[1\]"),
        ([0, 0, 1e300], ValueError, r"values\[2\] has magnitude 1e\+300"),
        ([1, 10**400], ValueError, r"values\[1\]"),
        ([1, "2"], TypeError, r"values\[1\] is '2'"),
        ([1, None], TypeError, r"values\[1\] is None"),
        ("123", TypeError, "not str"),
        ({1: 2}, TypeError, "not dict"),
        (np.array(["2020-01-01"], "M8[D]"), TypeError, "datetime64"),
        ([[1, 2], [3]], ValueError, r"values\[1\] has 1 entries"),
        (np.ma.array([1, 2], mask=[0, 1]), ValueError, r"values\[1\] is masked"),
        ([], ValueError, "empty"),
        (np.ones((0, 4)), ValueError, "empty"),
        (1.5, ValueError, "list"),
        (np.ones((2, 2, 2)), ValueError, "fhe.array"),
        (np.ones(2049), ValueError, "2049 values do not fit the 2048 slots"),
    ],
)
def test_bad_values_are_named(ctx, values, error, message):
    with pytest.raises(error, match=message):
        ctx.encrypt(values)


@pytest.mark.parametrize(
    "options", [{"slots": 2}, {"slots": 6}, {"slots": 4096}, {"level": 6}, {"level": -1}]
)
def test_bad_slots_and_levels(ctx, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ctx.encrypt([1, 2, 3], **options)


def test_values_up_to_the_limit_of_each_level(ctx, secret):
    for level in range(6):
        limit = ctx.params.max_value(level)
        for values in (np.full(2048, -limit), np.array([limit, -limit])):
            result = secret.decrypt(ctx.encrypt(values, level=level))
            assert precision_bits(result / limit, values / limit) > 42
        with pytest.raises(ValueError, match="holds at most"):
            ctx.encrypt([1.01 * limit], level=level)


def test_signs_survive_a_modulus_of_over_1024_bits(device):
    ctx = fhe.Context(insecure(30), device)
    secret = ctx.keygen(rotations=[])
    assert ctx.params.log_qp > 1300
    x = ctx.encrypt([-1.5, 2.0, -(2.0**35)])
    expected = np.array([-1.5, 2.0, -(2.0**35)]) * -(2**31 + 1) - 2.0**70
    assert precision_bits(secret.decrypt(x * -(2**31 + 1) - 2.0**70) / expected, np.ones(3)) > 48


def test_masked_entries_are_refused_however_they_are_nested(ctx, secret):
    row, x = np.ma.masked_equal([1, -999], -999), ctx.encrypt([1, 2])

    class Variable:
        def __array__(self, dtype=None, copy=None):
            return row

    for values, place in [
        ([[1, 2], row], "1, 1"),
        ((row, row), "0, 1"),
        (collections.deque([row]), "0, 1"),
        ([list(row)], "0, 1"),
        ([1, np.ma.array(-999, mask=True)], "1"),
        (Variable(), "1"),
        ([Variable()], "0, 1"),
    ]:
        for use in (ctx.encrypt, secret.encrypt, ctx.encode, x.__mul__, x.__add__):
            with pytest.raises(ValueError, match=rf"values\[{place}\] is masked"):
                use(values)
    for use in (fhe.array, fhe.LinearTransform):
        with pytest.raises(ValueError, match="is masked"):
            use(ctx, [row, row])
    with pytest.raises(ValueError, match=r"values\[0, 0, 1\] is masked"):
        fhe.array(ctx, [[row]])
    unmasked = secret.decrypt(ctx.encrypt([np.ma.array([1, 2], mask=False)]))
    assert precision_bits(unmasked, np.array([[1, 2]])) > 26
