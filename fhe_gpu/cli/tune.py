"""Finds the fastest engines and tile shapes for the card at hand."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ..backend import Array
from ..backend.base import fresh_seed
from ..backend.cuda import CudaBackend
from ..backend.gpus import Gpu, find_gpu
from ..backend.timing import microseconds
from ..backend.tuning import BCONV_ENGINES, NTT_ENGINES, Tuning, fragment_fill, store_tuning
from ..params import Parameters, Primes
from ..params.access import key_primes
from ..rns import Hybrid, Ring, SwitchKey

_DEPTHS = {12: 1, 13: 2, 14: 6, 15: 14, 16: 28, 17: 28}
_CHOICES: dict[str, tuple[Any, ...]] = {
    "rows": NTT_ENGINES,
    "columns": NTT_ENGINES,
    "bconv": BCONV_ENGINES,
    "wide_below": (0, 4, 16, 1000),
}
_CLEAR_GAIN = 0.98  # anything less is within the timer's noise


def tune(gpu: int, log_n: Iterable[int]) -> None:
    if gpu < 0:
        raise ValueError(f"--gpu must be 0 or more, not {gpu}")
    card = find_gpu(gpu)
    for size in log_n:
        params = Parameters(_DEPTHS[size], log_n=size, security=None)
        tuning = fastest(partial(_key_switch_time, card, params), card.has_fp64_mma)
        if card.has_fp64_mma:
            tuning = replace(tuning, fp64_fill=_least_winning_fill(card, params))
        path = store_tuning(card.name, {size: tuning})
        print(f"2^{size}: {tuning}", flush=True)
    print(f"Stored for {card.name} in {path}")


def fastest(time_of: Callable[[Tuning], float], has_fp64_mma: bool = True) -> Tuning:
    """Varies one choice at a time. The fused engine competes at its best share of tensor warps."""
    time_of = cache(time_of)
    fused = Tuning(rows="fused", columns="fused")
    warps = min(range(1, 8), key=lambda count: time_of(replace(fused, tensor_warps=count)))
    best = Tuning(tensor_warps=warps)
    for name, values in _CHOICES.items():
        usable = [value for value in values if has_fp64_mma or value != "fp64"]
        rival = min((replace(best, **{name: value}) for value in usable), key=time_of)
        if time_of(rival) < _CLEAR_GAIN * time_of(best):
            best = rival
    return best


def _key_switch_time(card: Gpu, params: Parameters, tuning: Tuning) -> float:
    """The geometric mean over a high and a low level, alone and in a batch."""
    ring = Ring(CudaBackend(params.log_n, key_primes(params), card, tuning))
    switcher, times = Hybrid(ring, params), []
    with ring.backend:
        key = SwitchKey(_random(ring, key_primes(params), params.dnum, 2), params.depth)
        for level in (params.depth, (params.depth + 2) // 3):
            for items in (1, (1 << 19) // ring.n):
                inputs = [_random(ring, params.levels[level], items, 2) for _ in range(4)]
                calls = [partial(switcher.switch, level, level - 1, x, x, key) for x in inputs]
                times.append(microseconds(calls, rounds=5, length=12))
    return statistics.geometric_mean(times)


def _least_winning_fill(card: Gpu, params: Parameters) -> int:
    """How full the fragments of a key product must be for FP64 tensor cores to be faster."""
    primes, items, digits, least = key_primes(params)[:4], 16, 8, 101
    ring = Ring(CudaBackend(params.log_n, primes, card, Tuning()))
    with ring.backend:
        raised, key = _random(ring, primes, items, digits), _random(ring, primes, digits, 8)
        for parts in (8, 6, 4, 2):
            out = ring.backend.words(len(primes), items, parts)
            operands = out, raised, None, key, bytes(range(digits)), bytes(range(parts))
            product = partial(ring.kernels.inner_product, ring.basis(primes), *operands)
            cuda, tensor = (microseconds([partial(product, on)], rounds=3) for on in (False, True))
            if tensor >= _CLEAR_GAIN * cuda:
                break
            least = fragment_fill(items, digits, parts)
    return least


def _random(ring: Ring, primes: Primes, items: int, parts: int) -> Array:
    words = ring.backend.words(len(primes), items * parts, 1)
    ring.kernels.uniform(ring.basis(primes), words, fresh_seed())
    return words.reshape(len(primes), items, parts, ring.n)
