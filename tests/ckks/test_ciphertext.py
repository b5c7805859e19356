"""The operators, against NumPy."""

import operator

import numpy as np
import pandas as pd
import pytest
from support import insecure, on_host, precision_bits

import fhe_gpu as fhe

OPERATORS = [operator.add, operator.sub, operator.mul]


def draw(rng, shape, kind=float):
    values = rng.uniform(-1, 1, shape)
    return values + 1j * rng.uniform(-1, 1, shape) if kind is complex else values


def assert_decrypts(secret, x, expected, bits=23):
    assert (x.shape, x.dtype) == (expected.shape, expected.dtype)
    assert precision_bits(secret.decrypt(x), expected) > bits


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("kinds", [(float, float), (float, complex), (complex, complex)])
@pytest.mark.parametrize("shapes", [(2048, 2048), ((3, 5), 5), ((1, 64), (3, 64)), (1, (2, 1))])
def test_arithmetic_with_every_kind_of_operand(ctx, secret, rng, op, kinds, shapes):
    a, b = (draw(rng, shape, kind) for shape, kind in zip(shapes, kinds, strict=True))
    x = ctx.encrypt(a)
    for y in (ctx.encrypt(b), secret.encrypt(b, level=2), ctx.encode(b), b, b.tolist()):
        assert_decrypts(secret, op(x, y), op(a, b))
        assert_decrypts(secret, op(y, x), op(b, a))


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize(
    "scalar", [0, 3, True, -0.37, 2j, 0.5 - 1.25j, np.float64(2), np.float32(0.1), np.array(1.5)]
)
def test_scalars_on_either_side(ctx, secret, rng, op, scalar):
    a = draw(rng, (2, 16))
    assert_decrypts(secret, op(ctx.encrypt(a), scalar), op(a, scalar))
    assert_decrypts(secret, op(scalar, ctx.encrypt(a)), op(scalar, a))


def test_only_fractional_factors_cost_a_level(ctx):
    x = ctx.encrypt([1.0])
    assert [(x * k).level for k in (3, -2.0, 1j, 0.5)] == [5, 5, 5, 4]
    assert ((-x).level, (x + 0.5).level, (x / 4).level, (x / 0.25).level) == (5, 5, 4, 5)


@pytest.mark.parametrize(("exponent", "cost"), [(0, 0), (1, 0), (2, 1), (7, 3), (8, 3), (24, 5)])
def test_powers_take_the_least_depth(ctx, secret, rng, exponent, cost):
    a = draw(rng, 64)
    y = ctx.encrypt(a) ** exponent
    assert y.level == 5 - cost
    assert_decrypts(secret, y, a**exponent)


def test_conjugate_real_and_imaginary_parts(ctx, secret, rng):
    for a in (draw(rng, (2, 100), complex), draw(rng, 8)):
        x = ctx.encrypt(a)
        assert_decrypts(secret, x.conj(), a.conj())
        assert_decrypts(secret, x.real, a.real)
        assert_decrypts(secret, x.imag, a.imag)


def test_every_pair_of_levels_meets_and_leaves_its_operands_alone(ctx, secret, rng):
    a, b = draw(rng, (2, 2048))
    for high in range(6):
        for low in range(high + 1):
            x, y = ctx.encrypt(a, level=high), ctx.encrypt(b, level=low)
            before = on_host(x._words).copy()
            assert_decrypts(secret, x - y, a - b)
            assert_decrypts(secret, x.at_level(low), a)
            if low:
                assert_decrypts(secret, x * y, a * b)
            assert x.level == high
            assert (on_host(x._words) == before).all()


def test_numpy_pandas_and_sum_give_ciphertexts(ctx, secret, rng):
    a, b = draw(rng, (2, 4))
    x = ctx.encrypt(a)
    assert_decrypts(secret, pd.Series(b) * x, a * b)
    assert_decrypts(secret, sum([x, x, ctx.encrypt(b)]), 2 * a + b)
    with pytest.raises(TypeError, match="decrypt"):
        np.asarray(x)
    with pytest.raises(TypeError, match="truth value"):
        bool(x)


def test_zeros(ctx, secret, rng):
    a = draw(rng, 32)
    x = ctx.encrypt(a)
    for zero in (x * 0, x - x, x * np.zeros(32)):
        assert_decrypts(secret, zero, 0 * a)
        assert_decrypts(secret, (zero * x + x).rotate(1), np.roll(a, -1))


@pytest.mark.parametrize(("a", "b"), [(7, 8), (63, 4000), (-63, 4000)])
def test_large_products_land_on_the_last_level(ctx, secret, a, b):
    for length in (1, 2048):
        x, y = (ctx.encrypt(np.full(length, value), level=1) for value in (a, b))
        assert_decrypts(secret, x * y, np.full(length, float(a * b)), bits=13)


@pytest.mark.parametrize("level", [1, 2, 5])
def test_an_overflow_is_reported(ctx, secret, rng, level):
    x = ctx.encrypt(draw(rng, 2048) * ctx.params.max_value(level - 1), level=level)
    with pytest.raises(fhe.FHEError, match="overflowed"):
        secret.decrypt(x * x)


def test_running_out_of_levels_says_what_is_needed(ctx):
    x = ctx.encrypt([1j, 2], level=0)
    for operation in (lambda: x * x, lambda: x * 0.5, lambda: x * [1, 2], lambda: x.real):
        with pytest.raises(fhe.DepthError, match=r"needs 1 level, .* has 0\. .*depth=6"):
            operation()
    with pytest.raises(fhe.DepthError, match=r"x \*\* 33 needs 6 levels, .* has 5"):
        ctx.encrypt([1.0]) ** 33
    with pytest.raises(fhe.DepthError):
        x.at_level(1)


@pytest.mark.parametrize("length", [1, 2, 16, 2048])
@pytest.mark.parametrize("steps", [0, 1, -1, 5, -1000, 2048, 10**20 + 3, np.int8(7)])
def test_rotation_is_roll(ctx, secret, rng, length, steps):
    a = draw(rng, (2, length), complex)
    rotated = ctx.encrypt(a, level=0).rotate(steps)
    assert_decrypts(secret, rotated, np.roll(a, -(int(steps) % length), axis=-1))


def test_sum_slots(ctx, secret, rng):
    a = draw(rng, (3, 2048))
    total = np.broadcast_to(a.sum(axis=1, keepdims=True), a.shape)
    assert_decrypts(secret, ctx.encrypt(a).sum_slots(), total, bits=19)
    assert_decrypts(secret, ctx.encrypt([1, 2, 3], slots=4).sum_slots(), np.full(4, 6.0))


def test_three_values_neither_rotate_nor_sum(ctx):
    x = ctx.encrypt([1, 2, 3])
    for operation in (lambda: x.rotate(1), x.sum_slots):
        with pytest.raises(ValueError, match="slots=4"):
            operation()


def test_hidden_slots_do_not_overflow(ctx, secret):
    x = ctx.encrypt([1000.0, 1000.5, 1001.0]) - 1000
    assert_decrypts(secret, x**32, np.array([0, 0.5, 1]) ** 32, bits=20)


@pytest.mark.parametrize("index", [1, -1, slice(1, None, 2), [3, 0, 0], [True, False, True, False]])
def test_batch_indexing(ctx, secret, rng, index):
    a = draw(rng, (4, 6))
    assert_decrypts(secret, ctx.encrypt(a)[index], a[index])


def test_stack_meets_at_the_lowest_level(ctx, secret, rng):
    a, b = draw(rng, (2, 6)), draw(rng, 6, complex)
    joined = fhe.stack([*ctx.encrypt(a), ctx.encrypt(b, level=2)])
    assert joined.level == 2
    assert_decrypts(secret, joined, np.vstack([a, b]))


@pytest.mark.parametrize(
    ("error", "message", "operation"),
    [
        (ValueError, "differ in length", lambda x: x + np.ones(3)),
        (ValueError, "differ in batch size", lambda x: x * x[:2]),
        (TypeError, "divided by a scalar", lambda x: x / x),
        (ZeroDivisionError, "zero", lambda x: x / 0),
        (ValueError, "0 or more", lambda x: x**-1),
        (TypeError, "integer", lambda x: x**0.5),
        (TypeError, "integer", lambda x: x.rotate(1.0)),
        (ValueError, "nan", lambda x: x * float("nan")),
        (ValueError, "2\\^128", lambda x: x + 1e300),
        (ValueError, "level 0 holds", lambda x: x.at_level(0) + 1e9),
        (TypeError, "not str", lambda x: x + "1"),
        (TypeError, "not NoneType", lambda x: x * None),
        (IndexError, "out of bounds", lambda x: x[3]),
        (IndexError, "batch axis", lambda x: x[0, 1]),
        (IndexError, "none", lambda x: x[:0]),
        (TypeError, "single", lambda x: x[0][0]),
        (ValueError, "nothing", lambda x: fhe.stack([])),
        (ValueError, "single vectors", lambda x: fhe.stack([x])),
    ],
)
def test_bad_operands(ctx, error, message, operation):
    with pytest.raises(error, match=message):
        operation(ctx.encrypt(np.ones((3, 4))))


@pytest.mark.parametrize("keyswitch", ["hybrid", "klss"])
def test_a_batch_beyond_the_scratch_space_is_split(device, rng, keyswitch):
    ctx = fhe.Context(insecure(2), device, keyswitch=keyswitch)
    secret = ctx.keygen(rotations=[1])
    a = draw(rng, (7, 64))
    x = ctx.encrypt(a)

    def compute():
        return [x * x, x * x[0], x * 0.5, *fhe.ops.rotate_many(x, [1, 2])]

    whole = compute()
    for scratch_bytes in (1, 4 << 20):
        ctx._evaluator.backend.scratch_bytes = scratch_bytes
        for split, expected in zip(compute(), whole, strict=True):
            assert (split._words == expected._words).all()
        assert_decrypts(secret, ctx.encrypt(a), a)


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_equality_with_plain_values_is_refused_on_either_side(ctx, compare):
    x = ctx.encrypt([30])
    plain = [30, 30.0, 30j, True, np.float32(30), [30], (30,), np.array([30]), pd.Series([30])]
    for encrypted in (x, fhe.ops.tensor(x, x)):
        for value in [*plain, ctx.encode([30])]:
            for operands in [(encrypted, value), (value, encrypted)]:
                with pytest.raises(TypeError, match=r"secret\.decrypt"):
                    compare(*operands)


def test_ciphertexts_are_found_in_lists_sets_and_dicts_by_identity(ctx):
    x, y, z = (ctx.encrypt([30]) for _ in range(3))
    assert [None, "x", x, y].index(y) == 3
    assert z not in [x, y]
    assert {x: 1, y: 2, 30: 3}[y] == 2
    assert {x, y, x} - {y} == {x}
    assert (x == x, x != x, x == y, x != y) == (True, False, False, True)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_numpy_matrix_is_never_multiplied_element_by_element(ctx, secret, rng):
    values, matrix = draw(rng, (2, 2)), np.matrix([[1, 2], [3, 4]])
    x = ctx.encrypt(values)
    for operands in [(matrix, x), (x, matrix)]:
        with pytest.raises(TypeError, match=r"numpy\.matrix.*matrix @ batch"):
            operator.mul(*operands)
    assert_decrypts(secret, matrix + x, np.asarray(matrix + values))
    assert_decrypts(secret, matrix @ x, np.asarray(matrix * values))
