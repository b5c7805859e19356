import math

import numpy as np
import pytest
from numpy.polynomial import Chebyshev
from support import on_host, precision_bits
from support.files import load, saved
from support.parties import NAMES, joint_parameters, keyed

import fhe_gpu as fhe
from fhe_gpu.ckks.access import evaluator_of, words_of
from fhe_gpu.compiler.flooding import fresh_bound
from fhe_gpu.multiparty import Decryption, Group, Refresh
from fhe_gpu.multiparty.messages import Letter
from fhe_gpu.multiparty.request import gaussian

MATRIX = np.random.default_rng(1).uniform(-4, 4, (8, 8))


def doubled(x):
    """The same noise each time, which an average-case estimate takes for independent."""
    for _ in range(12):
        x = x + x.T.T
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x,
        doubled,
        lambda x: (x * 3.7 + 1) ** 4,
        lambda x: x @ MATRIX @ MATRIX,
        lambda x: x.sum(1) * x[0],
        lambda x: x.var(0),
        lambda x: np.concatenate([x[:1]] * 8).sum(0),
        lambda x: fhe.polyval(Chebyshev.basis(15), x),
    ],
)
def test_the_bound_covers_the_noise_at_the_ends_of_the_interval(two_of_three, function, rng):
    values = rng.choice([-1.0, 1.0], (8, 8))
    a, b = (function(fhe.array(two_of_three.ctx, values, interval=(-1, 1))) for _ in range(2))
    # All else cancels, so this is the difference of two noises, in every slot.
    noise = abs(two_of_three.secret.decrypt(a._held.data - b._held.data)).max()
    bound = load(saved(a))._held.port.noise * fresh_bound(two_of_three.ctx.params)
    assert 2**-18 * bound < noise < bound


@pytest.mark.parametrize(("results", "bits"), [(4, 30), (1 << 10, 40)])
def test_each_share_has_the_flood_of_the_rule(tmp_path, results, bits):
    params = joint_parameters(0, 2, 75)
    two = keyed(
        Group(NAMES[:2], params, rotations=[], results=results, statistical_bits=bits), tmp_path
    )
    flooded = two.decrypt(two.ctx.encrypt(np.zeros(2048)), noise=1000)
    n = 4096
    coefficient = 28 / math.sqrt(2) * math.sqrt((1 + 2 * n / 3) / 12 * 2) * 1002
    rule = coefficient * 2 ** (bits / 2 + math.log2(12 * results * n) / 2)
    assert flooded.std() == pytest.approx(rule * math.sqrt(2 * n / 2) / 2**75, rel=0.12)


def test_a_wide_flood_reaches_every_low_bit(two_of_three):
    ring, primes = evaluator_of(two_of_three.ctx).ring, two_of_three.ctx.params.levels[0]
    with ring.backend:
        residues = on_host(ring.intt(primes, gaussian(ring, primes, 1, 2.0**90)))[:, 0, 0]
    modulus = math.prod(primes)
    basis = np.array([modulus // q * pow(modulus // q, -1, q) for q in primes], object)
    numbers = (basis @ residues.astype(object) + modulus // 2) % modulus - modulus // 2
    assert numbers.astype(float).std() == pytest.approx(2.0**90, rel=0.1)
    for bit in range(88):
        assert abs((numbers >> bit & 1).mean() - 0.5) < 0.06


def test_too_little_room_is_refused_and_a_plan_leaves_enough(two_of_three):
    x = fhe.array(two_of_three.ctx, [0.5], interval=(0, 1))
    for request in (Decryption, Refresh):
        with pytest.raises(
            fhe.ParameterError, match=r"too little room.*scale_bits that is \d+ larger"
        ):
            request(two_of_three.group, x, noise=2.0**40)

    def steep(x):
        for _ in range(3):
            x = (x * 2**8 - x * (2**8 - 1)).within(0, 1)
        return x

    assert fhe.plan(lambda x: x + x, (4,), interval=(0, 1), parties=3).parameters.scale_bits == 75
    assert fhe.plan(steep, (4,), interval=(0, 1), parties=3).parameters.scale_bits > 75
    with pytest.warns(fhe.AccuracyWarning, match="once flooded"):
        fhe.plan(lambda x: x + x, (4,), interval=(0, 1), parties=3, scale_bits=50)


def test_an_unknown_noise_needs_the_user_s_word(two_of_three):
    unbounded = fhe.array(two_of_three.ctx, [3.0, 4.0]) ** 2
    for x in (two_of_three.ctx.encrypt([1.0]), unbounded):
        with pytest.raises(ValueError, match="none is known"):
            Decryption(two_of_three.group, x)
    with pytest.raises(ValueError, match="noise must be a number from 1 up"):
        Decryption(two_of_three.group, unbounded, noise=0)
    assert precision_bits(two_of_three.decrypt(unbounded, noise=20), np.array([9, 16])) > 30


def test_the_parties_never_see_hidden_slots(two_of_three, rng):
    values = rng.uniform(1, 2, 16)
    x = fhe.array(two_of_three.ctx, values, interval=(1, 2))
    request = Decryption(two_of_three.group, x[3])
    slots = two_of_three.secret.decrypt(request._vectors[0])
    assert np.sort(abs(slots.ravel()))[-2:] == pytest.approx([0, values[3]], abs=2**-44)
    for _ in range(5):
        x = x * 0.9
    with pytest.raises(fhe.DepthError, match="hidden slots"):
        Decryption(two_of_three.group, x[3])


def test_whole_numbers_decrypt_exactly_and_a_false_interval_warns(two_of_three):
    x = fhe.array(two_of_three.ctx, np.array([1000, 77, 3]), interval=(0, 1000))
    assert two_of_three.decrypt((x * x).sum()) == 1000**2 + 77**2 + 9
    with pytest.warns(fhe.AccuracyWarning, match="outside"):
        two_of_three.decrypt(x.within(0, 500))


def test_refreshes_carry_a_loop_past_the_depth_and_restart_its_noise(two_of_three, rng):
    expected = rng.uniform(0.1, 0.9, (3, 1000))
    x = fhe.array(two_of_three.ctx, expected, interval=(0, 1))
    for by in (NAMES, NAMES[1:], NAMES[::2]):
        for _ in range(2):
            x, expected = (2.5 * x * (1 - x)).within(0, 1), 2.5 * expected * (1 - expected)
        assert x.level == 1 < x._held.port.noise
        x = two_of_three.ask(Refresh(two_of_three.group, {"x": x}, by=by))["x"]
        assert (x.level, x._held.port.noise) == (5, 1)
    assert abs(two_of_three.decrypt(load(saved(x))) - expected).max() < min(4 * x.error, 2**-20)
    damped = two_of_three.ask(Refresh(two_of_three.group, x, damped=True))
    assert damped.error < x.error / 16


def test_a_refresh_keeps_large_values_and_opens_only_a_mask(two_of_three):
    values, params = np.array([2.0**17, -3j]), two_of_three.ctx.params
    request = Refresh(two_of_three.group, two_of_three.ctx.encrypt(values), noise=1)
    answers, ring = two_of_three.answers(request), evaluator_of(two_of_three.ctx).ring
    assert precision_bits(two_of_three.secret.decrypt(request.combine(answers)), values) > 30
    opened, primes = words_of(request._vectors[0])[:, :, :1], params.levels[1]
    with ring.backend:
        for answer in answers.values():
            opened = ring.add(
                primes, opened, Letter(answer).read(ring, request._answer_shapes())[0]["low.0"]
            )
        assert float(ring.to_reals(primes, opened).std()) > 2.0 ** (90 + 17 + 30 + 20 + 6)
    with pytest.raises(fhe.DepthError, match="Refresh one level sooner"):
        Refresh(two_of_three.group, two_of_three.ctx.encrypt(values, level=0), noise=1)
