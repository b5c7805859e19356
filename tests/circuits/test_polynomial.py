"""polyval against NumPy's own evaluation."""

from unittest import mock

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Legendre, Polynomial
from support import insecure, precision_bits

import fhe_gpu as fhe


@pytest.fixture(scope="module", params=[40, 55])
def deep(device, request):
    ctx = fhe.Context(insecure(8, scale_bits=request.param), device)
    return ctx, ctx.keygen(rotations=[])


@pytest.mark.parametrize("kind", [Polynomial, Chebyshev])
@pytest.mark.parametrize("degree", [*range(1, 10), 15, 16, 30, 63, 100, 255])
def test_every_degree_at_the_least_depth(deep, kind, degree, rng):
    ctx, secret = deep
    poly, values = kind(rng.uniform(-1, 1, degree + 1) / (degree + 1)), rng.uniform(-1, 1, (2, 100))
    x = ctx.encrypt(values)
    y = fhe.polyval(poly, x)
    assert x.level - y.level == np.ceil(np.log2(degree + 1))
    # The sum checks that the scale is exactly the level's.
    assert precision_bits(
        secret.decrypt(y + x), poly(values) + values
    ) > ctx.params.scale_bits - 13 - np.log2(degree)


@pytest.mark.parametrize(
    ("poly", "levels"),
    [
        (Polynomial([0]), 0),
        (Chebyshev([2.5, 0, 0]), 0),
        (Polynomial([0.5, 3]), 0),
        (Polynomial([0.5, 0.3], domain=[0, 10]), 1),
        (Polynomial([1.5, 0, 1]), 1),
        (Polynomial([1, 0.5, 0, 0.25, -2]), 2),
        (Chebyshev.basis(8), 3),
        (Polynomial([0, 0, 0, 0, 0, 0.5]), 3),
        (Polynomial([1j, 0.5, 0.25 - 0.5j, 0.1j]), 2),
        (Polynomial([1 + 0j, 0]), 0),
        (Chebyshev([0.1, 0.2, 0.3, 0.4], domain=[0, 1]), 2),
        (Chebyshev([0.1, 0.2, 0.3, 0.4], domain=[3, -5], window=[0, 1]), 3),
        (Chebyshev.interpolate(np.log, 15, domain=[1000, 2000]), 5),
    ],
    ids=str,
)
def test_domains_and_special_coefficients(ctx, secret, poly, levels):
    values = np.linspace(*poly.domain, 50)
    y = fhe.polyval(poly, ctx.encrypt(values))
    assert (5 - y.level, y.dtype) == (levels, poly(values).dtype)
    assert precision_bits(secret.decrypt(y), poly(values)) > 23


def test_complex_input_is_left_unchanged(ctx, secret, rng):
    values = np.exp(1j * rng.uniform(0, 7, 64))
    poly, x = Polynomial([1, 1, 1 / 2, 1 / 6, 1 / 24]), ctx.encrypt(values)
    assert precision_bits(secret.decrypt(fhe.polyval(poly, x)), poly(values)) > 26
    assert precision_bits(secret.decrypt(x), values) > 28


def test_laziness_and_symmetry_save_key_switches(deep):
    ctx, _ = deep
    x, switcher = ctx.encrypt([0.5]), ctx._evaluator.switcher

    def switches(function):
        with mock.patch.object(switcher, "switch", wraps=switcher.switch) as switch:
            fhe.polyval(Chebyshev.interpolate(lambda t: function(100 * t), 127), x)
        return switch.call_count

    assert switches(np.cos) < switches(np.sin) < switches(lambda t: np.sin(t + 1)) < 2 * 128**0.5


@pytest.mark.parametrize(
    ("poly", "error", "message"),
    [
        (Polynomial(np.ones(32)), fhe.DepthError, r"degree 31 needs 5 levels.* has 3.*depth=7"),
        (Chebyshev(np.ones(8), domain=[0, 3]), fhe.DepthError, "needs 4 levels"),
        (Polynomial([1, np.inf]), ValueError, "coefficient 1"),
        (Polynomial([np.nan]), ValueError, "coefficient 0"),
        (Polynomial([1, 1], domain=[2, 2]), ValueError, "domain"),
        ([1, 2], TypeError, r"Polynomial\(\[1, 0, 2\]\)"),
        (Legendre([1, 2]), TypeError, "Legendre"),
    ],
)
def test_refusals_come_before_any_work(ctx, poly, error, message):
    x = ctx.encrypt([1], level=3)
    with (
        mock.patch.object(ctx._evaluator.backend, "kernels", None),
        pytest.raises(error, match=message),
    ):
        fhe.polyval(poly, x)


@pytest.mark.parametrize("level", [4, 5, 6])
def test_powers_that_are_lowered_by_slices_replay_in_a_graph(device, level, rng):
    ctx = fhe.Context(insecure(6), device)
    ctx._evaluator.backend.replays = True
    secret, poly = ctx.keygen(rotations=[]), Chebyshev(rng.uniform(-1, 1, 16) / 16)
    both = fhe.jit(lambda x, y: [fhe.polyval(poly, x), fhe.polyval(poly, y)])
    for values in rng.uniform(-1, 1, (2, 2, 50)):
        found = both(*(ctx.encrypt(row, level=level) for row in values))
        assert precision_bits(np.array([secret.decrypt(y) for y in found]), poly(values)) > 24
