"""Every CUDA engine gives the CPU's words: on a GPU, and on smaller cases in the emulator."""

from functools import cache

import numpy as np
import pytest
from support import insecure, residues
from support.twins import assert_same_words, card_of, seeded_context, usable

from benchmarks import shapes
from fhe_gpu.backend.tuning import BCONV_ENGINES, NTT_ENGINES
from fhe_gpu.rns.aggregation import AggregatedRaise
from fhe_gpu.rns.conversion import ModDown
from fhe_gpu.rns.hoisting import Rotation
from fhe_gpu.rns.mod_raise import ModRaise

GPU = pytest.param("gpu", marks=pytest.mark.gpu)
TARGETS = ["emulator", GPU]


@cache
def reference(params):
    return seeded_context(params, "cpu")


def check_level(ctx, level, items, rng):
    """Every operation that switches keys or divides."""
    params = ctx.params
    a, b = (residues(rng, params.levels[level], items, 2, 2 * params.slots) for _ in "ab")

    def compute(evaluator, a, b):
        keys = evaluator.keys
        results = [
            evaluator.permute(level, a, [keys.rotations[3]]),
            evaluator.relinearize(level, level, evaluator.tensor(level, a, b)),
            *evaluator.permute_hoisted(level, a, [keys.conjugation]),
        ]
        if level:
            results += [
                evaluator.relinearize(level, level - 1, a, b[:, :1]),
                evaluator.rescale(level, a),
                evaluator.lower(level, 0, a),
            ]
        return results

    assert_same_words(reference(params), ctx, compute, a, b)


@pytest.mark.parametrize("target", [*TARGETS, "small emulator"])
@pytest.mark.parametrize("engine", NTT_ENGINES)
@pytest.mark.parametrize("log_n", range(12, 18))
def test_transforms_of_any_words(target, engine, log_n, rng):
    params = insecure(0, log_n)
    ctx = seeded_context(params, target, ntt=engine, rotations=None)
    primes = params.levels[0]
    words = residues(rng, [2**32 - 1] * len(primes), 3 if target == "gpu" else 1, 1, 1 << log_n)

    def compute(evaluator, x):
        return [evaluator.ring.ntt(primes, x), evaluator.ring.intt(primes, x)]

    assert_same_words(reference(params), ctx, compute, words)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("ntt", "log_n"), [*(("butterfly", size) for size in (15, 16, 17)), ("int8", 16), ("fused", 16)]
)
def test_a_cluster_transforms_in_one_launch_and_other_cards_in_two(target, ntt, log_n, rng):
    params = insecure(0, log_n)
    primes = params.levels[0]
    words = residues(rng, primes, 70 if target == "gpu" else 1, 2, 1 << log_n)
    for clusters in (True, False):
        ctx = seeded_context(params, target, {"clusters": clusters}, ntt=ntt, rotations=None)
        assert_same_words(
            reference(params),
            ctx,
            lambda e, x: [e.ring.ntt(primes, x), e.ring.intt(primes, x)],
            words,
        )
        card = card_of(target)
        # A block of the cluster for 2^17 takes 68 KB.
        fits = card.has_clusters and (log_n < 17 or card.shared_memory > 68 << 10)
        assert ctx._evaluator.backend.kernels.launches == (2 if clusters and fits else 4)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("ntt", "bconv"), [*(("butterfly", bconv) for bconv in BCONV_ENGINES), ("fused", "int8")]
)
def test_conversions_between_whole_transforms(target, ntt, bconv, rng):
    for log_n in range(12, 18) if target == "gpu" else [12]:
        params, engines = insecure(2, log_n, dnum=2), {"ntt": ntt, "bconv": bconv}
        ctx = seeded_context(params, target, {"whole_from": 0}, keyswitch="klss", **engines)
        check_level(ctx, 2, 2 if target == "gpu" else 1, rng)


@pytest.mark.parametrize("target", TARGETS)
def test_keys_encryption_and_pointwise_operations(target, rng):
    params = insecure(3)
    primes = params.levels[3]
    a, b = residues(rng, primes, 3, 2, 4096), residues(rng, primes, 1, 2, 4096)
    reals = rng.normal(size=(3, 4096)) * 2.0 ** rng.integers(0, 170, (3, 4096))

    def compute(evaluator, a, b, reals):
        keys = evaluator.keys
        return [
            keys.encryption,
            keys.relinearization.words,
            keys.rotations[3].words,
            evaluator.encrypt(3, a[:, :, :1]),
            evaluator.add(3, a, b),
            evaluator.add(3, a, b[:, :, :1], subtract=True),
            evaluator.affine(3, a, (-(3**40), 7), 0.25 - 2j),
            evaluator.multiply_plain(3, a, b[:, :, 1:]),
            evaluator.ring.from_reals(primes, reals),
            evaluator.ring.to_reals(primes[:1], a[:1, :, :1]),
        ]

    ctx = seeded_context(params, target, own_keys=True)
    assert_same_words(reference(params), ctx, compute, a, b, reals)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("bconv", BCONV_ENGINES)
@pytest.mark.parametrize("ntt", NTT_ENGINES)
def test_every_pair_of_engines(target, ntt, bconv, rng):
    ctx = seeded_context(insecure(5, dnum=2), target, ntt=ntt, bconv=bconv)
    for level in range(6) if target == "gpu" else [5]:
        check_level(ctx, level, 3 if target == "gpu" else 1, rng)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("log_n", range(12, 18))
def test_every_ring_size(target, log_n, rng):
    depth = 3 if target == "gpu" else 1
    for ntt in usable(target, NTT_ENGINES) if target == "gpu" else ["butterfly"]:
        ctx = seeded_context(insecure(depth, log_n, dnum=2), target, ntt=ntt)
        check_level(ctx, depth, 1, rng)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dnum", [1, 3, 9])
@pytest.mark.parametrize("keyswitch", ["hybrid", "klss"])
def test_every_level_and_digit_count(target, keyswitch, dnum, rng):
    ctx = seeded_context(insecure(4, dnum=dnum), target, keyswitch=keyswitch)
    for level in range(5):
        check_level(ctx, level, 1 + level % 2 * (4 if target == "gpu" else 1), rng)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("bconv", BCONV_ENGINES)
@pytest.mark.parametrize("wide_below", [0, 1000])
def test_the_widest_conversion(target, bconv, wide_below, rng):
    params = insecure(38, dnum=1)
    assert len(params.special) >= 55
    ctx = seeded_context(params, target, {"wide_below": wide_below}, bconv=bconv)
    check_level(ctx, params.depth, 1, rng)


def capped_context(params, target, kilobytes, tuning=None, **options):
    ctx = seeded_context(params, target, tuning, **options)
    ctx._evaluator.backend._native.limit_shared_memory(kilobytes << 10)
    return ctx


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kilobytes", [48, 64, 99])
def test_conversions_from_every_number_of_primes_fit_in_shared_memory(target, kilobytes, rng):
    params = insecure(38, dnum=1)
    primes = params._key_primes
    # In the emulator, those on either side of a full chunk, and the most.
    edges = {48: [7, 8, 63], 64: [15, 16, 33], 99: [31, 32, 63]}[kilobytes]
    for bconv in usable(target, BCONV_ENGINES):
        contexts = [
            seeded_context(params, "cpu", rotations=None),
            capped_context(params, target, kilobytes, bconv=bconv, rotations=None),
        ]
        for count in range(1, 64) if target == "gpu" else edges:
            sources, targets = primes[:count], primes[-19:]

            def compute(evaluator, x, sources=sources, targets=targets):
                return ModDown(evaluator.ring, targets + sources, targets, sources)(x)

            assert_same_words(*contexts, compute, residues(rng, targets + sources, 1, 1, 4096))


@pytest.mark.parametrize("target", TARGETS)
def test_conversions_in_the_ring_that_bootstraps(target, rng):
    params = insecure(36, 16, dnum=2)
    primes = params._key_primes
    contexts = [seeded_context(params, t, rotations=None) for t in ("cpu", target)]
    # Sources, targets and parts: either side of each step of eight terms, and every block shape.
    cases = [(1, 41, 1), (7, 14, 3), (8, 21, 2), (15, 40, 1), (16, 1, 1), (23, 20, 2)]
    if target == "gpu":
        cases = [(n, 40 // parts + n % 7, parts) for n in range(1, 26) for parts in (1, 2, 3, 8)]
    for count, kept, parts in cases:
        sources, targets = primes[:count], primes[-kept:]

        def compute(evaluator, x, sources=sources, targets=targets):
            return ModDown(evaluator.ring, targets + sources, targets, sources)(x)

        assert_same_words(*contexts, compute, residues(rng, targets + sources, 1, parts, 1 << 16))


@pytest.mark.parametrize("target", ["turing emulator", GPU])
@pytest.mark.parametrize(
    ("tuning", "options"),
    [({}, {}), ({}, {"ntt": "fused"}), ({"whole_from": 0}, {"keyswitch": "klss"})],
    ids=["default", "fused", "klss"],
)
def test_digits_too_large_for_64_kb_are_switched_in_chunks(target, tuning, options, rng):
    # Digits of unequal sizes take unequal numbers of chunks in one launch.
    shapes = [(12, 22, 2, 1)]
    if target == "gpu":
        shapes += [(12, 38, 1, 3), (13, 30, 2, 2), (16, 20, 1, 2), (17, 22, 2, 1)]
    for log_n, depth, dnum, items in shapes:
        params = insecure(depth, log_n, dnum=dnum)
        assert len(params._digits[0]) > 15
        ctx = capped_context(params, target, 64, tuning, **options)
        check_level(ctx, depth - 3, items, rng)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("inner_product", ["cuda", "fp64"])
@pytest.mark.parametrize("keyswitch", ["hybrid", "klss"])
def test_key_products_over_a_batch(target, keyswitch, inner_product, rng):
    params = insecure(4, dnum=9)
    ctx = seeded_context(params, target, keyswitch=keyswitch, inner_product=inner_product)
    check_level(ctx, 4, 19 if target == "gpu" else 5, rng)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("inner_product", ["cuda", "fp64"])
def test_sums_of_the_largest_residues_do_not_overflow(target, inner_product):
    params = insecure(20, scale_bits=60, dnum=43)
    primes = params.levels[-1]
    contexts = [seeded_context(params, t, inner_product=inner_product) for t in ("cpu", target)]
    largest = np.array(params._key_primes, np.uint32).reshape(-1, 1, 1, 1) - 1
    x = np.broadcast_to(np.array(primes, np.uint32).reshape(-1, 1, 1, 1) - 1, (43, 1, 2, 4096))

    def compute(evaluator, x, largest):
        evaluator.keys.relinearization.words[...] = largest
        evaluator.keys.conjugation.words[...] = largest
        return [
            evaluator.relinearize(20, 19, x, x),
            evaluator.permute(20, x, [evaluator.keys.conjugation]),
        ]

    assert_same_words(*contexts, compute, x, largest)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("dnum", "sums", "period", "items"),
    [(1, 1, 2048, 1), (3, 2, 1024, 3), (5, 3, 512, 1), (2, 4, 1, 2), (2, 4, 2048, 1)],
)
def test_hoisted_sums(target, dnum, sums, period, items, rng):
    params, steps = insecure(2, dnum=dnum), (1, 3, 700, 2047)
    ntt = (usable(target, NTT_ENGINES) * 2)[sums - 1]
    contexts = [seeded_context(params, t, rotations=steps, ntt=ntt) for t in ("cpu", target)]
    hoisting = contexts[0]._evaluator.hoisting
    empty = hoisting.empty_plaintexts(2, 3, period)
    plain = residues(rng, hoisting.extended(2), 3, 1, 4096)[..., :: 1 << empty.log_run]
    count = 27 if items == 1 else 5  # more than one launch takes
    picks = rng.integers(-1, 3, (sums, count)).tolist()

    def compute(evaluator, x, plain):
        hoisting, keys = evaluator.hoisting, evaluator.keys.rotations
        rotations = [Rotation(x, None), *(Rotation(x[:, :, :1], keys[step]) for step in steps)] * 6
        factors = empty._replace(words=plain)
        results = hoisting.sums(2, hoisting.digits_of(2, x), rotations[:count], factors, picks)
        return results + [
            hoisting.rotate_extended(2, results[0], keys[700], plus) for plus in (results[-1], None)
        ]

    assert_same_words(*contexts, compute, residues(rng, params.levels[2], items, 2, 4096), plain)


@pytest.mark.parametrize("target", TARGETS)
def test_raising_and_long_combinations(target, rng):
    params = insecure(1, bootstrap=True)
    primes, top = params.levels[0], len(params.levels) - 1

    def compute(evaluator, x):
        ring, keys = evaluator.ring, evaluator.keys
        terms = [(x[:, ::-1] if i % 2 else x, (3**i - 50, -(7**i))) for i in range(14)]
        return [
            ModRaise(ring, params, 0)(x, keys.named["to_sparse"]),
            ModRaise(ring, params, top)(x, keys.named["from_sparse"]),
            ring.combine(primes, terms, [(x, x[:, :1])] * 4, (5, 6)),
        ]

    contexts = [seeded_context(params, t, rotations=()) for t in ("cpu", target)]
    assert_same_words(*contexts, compute, residues(rng, primes, 3, 2, 4096))


@pytest.mark.parametrize("target", TARGETS)
def test_raising_with_aggregated_keys(target, rng):
    params, steps = insecure(1, bootstrap=True), range(0, 18 * 37, 37)
    base, primes = params.levels[0], params.levels[-1][:6]

    def compute(evaluator, x, keys, diagonals):
        ring = evaluator.ring
        mod_raise = ModRaise(ring, params, len(params.levels) - 1, primes)
        product = AggregatedRaise(ring, mod_raise, base, steps, diagonals, 2**40)
        return [
            product(x, [keys[:, i : i + 1] for i in range(18)]),
            product.key(5, evaluator.keys.named["from_sparse"], lambda key: key),
        ]

    contexts = [seeded_context(params, t, rotations=()) for t in ("cpu", target)]
    operands = residues(rng, base, 2, 2, 4096), residues(rng, primes, 18, 2, 4096)
    assert_same_words(*contexts, compute, *operands, rng.uniform(-1, 1, (18, 4096)) * 2**40)


@pytest.mark.gpu
@pytest.mark.parametrize("limbs", [47, 19, 5])
def test_the_benchmark_shape(limbs, rng):
    params = shapes.cheddar()
    check_level(seeded_context(params, "gpu"), shapes.level_with(params, limbs), 1, rng)


@pytest.mark.parametrize("target", TARGETS)
def test_one_special_prime(target, rng):
    params = shapes.warpdrive("B")
    check_level(seeded_context(params, target), params.depth, 3, rng)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("depth", "dnum", "items"), [(1, 1, 1), (6, 7, 3)])
def test_a_multiplication_is_five_launches(target, depth, dnum, items):
    ctx = seeded_context(insecure(depth, dnum=dnum), target)
    x = ctx.encrypt(np.ones((items, 4)))
    kernels = ctx._evaluator.backend.kernels
    for operation, launches in [(lambda: x * x, 5), (lambda: x.rotate(3), 5), (lambda: x + x, 1)]:
        before = kernels.launches
        operation()
        assert kernels.launches - before == launches
