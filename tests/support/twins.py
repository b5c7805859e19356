"""The CUDA kernels, on a GPU or in the emulator, beside the CPU's with the same keys."""

import random
import threading
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest

import fhe_gpu as fhe
from fhe_gpu.backend import Backend
from fhe_gpu.backend.cuda import CudaBackend
from fhe_gpu.backend.gpus import Gpu, find_gpu
from fhe_gpu.backend.tuning import MissingEngineError, Tuning

from . import on_host

EMULATORS = ["emulator", "small emulator", "turing emulator"]


def card_of(target):
    """What the kernels can use there."""
    if target == "gpu":
        return find_gpu(None)
    cuda, index = pytest.importorskip("fhe_gpu_kernels.emulated.cuda"), EMULATORS.index(target)
    return Gpu(index, target, 1 << 32, *cuda.abilities(index))


def usable(target, engines):
    return [name for name in engines if name != "fp64" or card_of(target).has_fp64_mma]


class EmulatedBackend(Backend):
    name = "emulator"
    scratch_bytes = 1 << 30
    replays = True

    def __init__(self, log_n, primes, tuning, card):
        super().__init__(log_n, primes)
        cuda = pytest.importorskip("fhe_gpu_kernels.emulated.cuda")
        tuning.require_of(card)
        self.fuses, self.gemm_engine = tuning.fp64_fill > 0, tuning.gemm

        def upload(data):
            return Backend.keep(Backend.__new__(Backend), np.frombuffer(data, np.uint8))

        ring = cuda.Ring(log_n, primes, self.roots, card.ordinal, tuning.for_kernels(), upload)
        memory = partial(np.empty, dtype=np.uint8), np.ndarray, np.uint32
        self._use(ring, cuda.Shortcuts(ring, threading.RLock(), lambda: True, *memory))

    fuses_klss = CudaBackend.fuses_klss

    def prefers_tensor_product(self, items, digits, parts):
        return not self.fuses


def seeded_context(params, target, tuning=None, rotations=(3,), own_keys=False, **options):
    """On "cpu", "gpu" or one of the emulators. Equal arguments give equal keys.

    An emulator takes long over keys, so the CPU makes them unless ``own_keys`` is set.
    """

    def open_backend(_, log_n, primes, engines):
        chosen = replace(Tuning().overridden(engines), **tuning or {})
        try:
            if target == "gpu":
                return CudaBackend(log_n, primes, card_of(target), chosen)
            return EmulatedBackend(log_n, primes, chosen, card_of(target))
        except MissingEngineError as error:
            pytest.skip(str(error))

    if target == "cpu":
        ctx = fhe.Context(params, "cpu", **options)
    else:
        with mock.patch("fhe_gpu.ckks.evaluator.open_backend", open_backend):
            ctx = fhe.Context(params, **options)
    if rotations is not None and (own_keys or target not in EMULATORS):
        with seeded():
            ctx.keygen(rotations=rotations)
    elif rotations is not None:
        made, key_set = (
            seeded_context(params, "cpu", None, rotations)._evaluator,
            ctx._evaluator.key_set,
        )
        keys = made.keys.named
        with mock.patch.object(key_set, "kept", lambda name, *_: replace(keys[name])):
            key_set.add({name: key.level for name, key in keys.items()}, lambda *_: ())
        ctx._evaluator.join(made.identity)
    return ctx


def seeded():
    return mock.patch("secrets.token_bytes", random.Random(0).randbytes)


def assert_same_words(reference, ctx, compute, *inputs):
    """``compute(evaluator, *inputs)`` gives an array, or a list of them."""
    results = []
    for evaluator in (reference._evaluator, ctx._evaluator):
        with evaluator.backend, seeded():
            result = compute(evaluator, *map(evaluator.backend.keep, inputs))
            results.append(list(map(on_host, result if isinstance(result, list) else [result])))
    for i, (expected, actual) in enumerate(zip(*results, strict=True)):
        wrong = np.argwhere(actual != expected)
        assert not len(wrong), f"result {i} differs in {len(wrong)} words, first at {wrong[0]}"
