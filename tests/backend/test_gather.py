"""Items of several batches in one launch, against NumPy's indexing."""

import numpy as np
import pytest
from support import insecure, on_host
from support.twins import seeded_context

import fhe_gpu as fhe
from fhe_gpu.backend.protocol import MOST_GATHERED
from fhe_gpu.ckks.ciphertext import joined

TARGETS = ["cpu", "emulator", pytest.param("gpu", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module", params=TARGETS)
def ring(request):
    return seeded_context(insecure(1), request.param, rotations=None)._evaluator.ring


@pytest.mark.parametrize(("limbs", "parts", "count"), [(3, 2, 9), (2, 3, 1), (1, 1, 515)])
def test_picks_count_through_sources_of_any_strides(ring, rng, limbs, parts, count):
    def sources(a, b):
        return [a[:, :, :parts], b[:limbs, ::-2, 3 - parts :], a[:, 1:2, :parts]]

    a, b = (rng.integers(0, 2**32, (*s, 3, ring.n), np.uint32) for s in [(limbs, 2), (4, 5)])
    everything = np.concatenate(sources(a, b), axis=1)
    picks = rng.integers(0, 6, count)
    picks[MOST_GATHERED:] = rng.integers(2, 5, len(picks[MOST_GATHERED:]))  # of one source alone
    with ring.backend:
        batches = sources(ring.backend.keep(a), ring.backend.keep(b))
        assert np.array_equal(on_host(ring.gather(batches)), everything)
        assert np.array_equal(on_host(ring.gather(batches, picks.tolist())), everything[:, picks])


def test_nothing_beyond_the_sources_is_read(ring):
    with ring.backend:
        x, out = ring.backend.words(2, 3, 2), ring.backend.words(2, 1, 2)
        for sources, picks, message in [
            ([x], [3], "beyond"),
            ([x], [-1], "beyond"),
            ([x], [0, 1], "a pick for each"),
            ([x[:1]], [0], "limbs and parts"),
            ([x[:, :, :1]], [0], "limbs and parts"),
            ([x[:, :, ::-1]], [0], "dense"),
        ]:
            with pytest.raises(ValueError, match=message):
                ring.kernels.gather(out, sources, picks)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_stacking_joining_and_indexing_are_one_launch(target):
    ctx = seeded_context(insecure(1), target, rotations=())
    x, kernels = ctx.encrypt(np.eye(5), level=0), ctx._evaluator.backend.kernels
    vectors, words = list(x), on_host(x._words)
    for operation, picks in [
        (lambda: fhe.stack(vectors[::-1]), [4, 3, 2, 1, 0]),
        (lambda: x[[3, -1, 3]], [3, 4, 3]),
        (lambda: x[np.arange(5) != 2], [0, 1, 3, 4]),
        (lambda: joined([x, vectors[2], x], [10, 5, 1]), [4, 2, 1]),
    ]:
        before = kernels.launches
        result = operation()
        assert kernels.launches - before == 1
        assert np.array_equal(on_host(result._words), words[:, picks])


def test_a_profile_counts_only_the_vectors_that_are_picked(ctx):
    x = ctx.encrypt(np.eye(8))
    with fhe.profile() as found:
        x[[5, 2, 5]]
    usage = found.operations["add or copy"]
    assert (usage.calls, usage.multiplies) == (1, 0)
    assert usage.bytes == pytest.approx((2 + 3) * x.nbytes / 8)
