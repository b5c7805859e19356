"""Rotation keys from master keys, with no secret.

Write r_k for the automorphism of a rotation by k, and u for 1 on a digit's primes and 0 on the
others. That digit of the key for k encrypts P * u * s under r_-k(s), modulo PQ. The pair (0, P * u)
encrypts P * u * s under s. Master keys rotate it by k, like any ciphertext, and r_-k of the result
is the key.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..backend.graph import unrecorded
from ..backend.protocol import position
from ..params import Parameters
from ..params.access import key_digits
from ..progress import Progress
from ..rns import Ring, SwitchKey
from ..rns.keyswitch import Hybrid
from .keys import ROTATION, KeyShape
from .masters import MasterKeys, master_ring


class _Wanted(NamedTuple):
    hops: tuple[int, ...]  # with each master key
    step: int
    level: int


class DerivedKeys:
    """Calling it gives the keys by their steps. The first call derives them.

    Args:
        allocate: gives room for a key, from its limbs and digits.
    """

    def __init__(
        self,
        ring: Ring,
        params: Parameters,
        masters: MasterKeys,
        allocate: Callable[[int, int], Array],
        progress: Progress,
    ) -> None:
        self.masters = masters
        self._ring, self._params, self._allocate, self._progress = ring, params, allocate, progress
        self._keys: dict[int, SwitchKey] = {}
        self._lock = threading.Lock()

    def __call__(self) -> dict[int, SwitchKey]:
        with self._ring.backend, self._lock, unrecorded():
            self._keys = self._keys or self._derived()
        return self._keys

    def _derived(self) -> dict[int, SwitchKey]:
        plan, params = self.masters.plan, self._params
        larger, hops = plan.parameters(params), plan.hops(params)
        switcher = Hybrid(master_ring(self._ring, larger), larger)
        wanted = [_Wanted(hops[step], step, level) for step, level in plan.derived]
        with switcher.ring.backend:
            masters = list(self._expanded(switcher))
            rotated = self._rotated(switcher, self._unrotated(plan.level), masters, wanted)
            pairs = zip(self._progress("deriving keys", wanted), rotated, strict=True)
            return {key.step: self._finished(key, x) for _, (key, x) in pairs}

    def _expanded(self, switcher: Hybrid) -> Iterator[SwitchKey]:
        (plan, keys), ring = self.masters, switcher.ring
        for step, (seed, halves) in zip(plan.steps, keys, strict=True):
            shape = KeyShape.of(switcher.params, f"{ROTATION}{step}", plan.level)
            words = ring.seeded(shape.primes, shape.digits, seed)
            words[:, :, :1] = ring.backend.xp.asarray(halves)
            yield SwitchKey(words, plan.level, shape.galois_inverse)

    def _unrotated(self, level: int) -> Array:
        """(0, P * u) for each digit. A constant is its own transform."""
        backend, (primes, digits, _) = self._ring.backend, self._shape(0, level)
        p, owned = math.prod(self._params.special), key_digits(self._params)[:digits]
        pairs = [[(0, p % q * (q in digit)) for digit in owned] for q in primes]
        x = backend.words(len(primes), digits, 2)
        x[...] = backend.xp.asarray(np.array(pairs, np.uint32)[..., None])
        return x

    def _rotated(
        self, switcher: Hybrid, x: Array, masters: Sequence[SwitchKey], wanted: list[_Wanted]
    ) -> Iterator[tuple[_Wanted, Array]]:
        """``x`` rotated by each wanted step. Those that start with the same hops share them."""
        if not masters:
            yield from ((key, x) for key in wanted)
            return
        last = len(masters) - 1
        for count in range(max(key.hops[last] for key in wanted) + 1):
            if count:
                level = max(key.level for key in wanted if key.hops[last] >= count)
                primes, digits, _ = self._shape(0, level)
                x = switcher.switch(level, level, x[: len(primes), :digits], None, masters[last])
            if here := [key for key in wanted if key.hops[last] == count]:
                yield from self._rotated(switcher, x, masters[:last], here)

    def _finished(self, key: _Wanted, x: Array) -> SwitchKey:
        """r_-k of the pairs, in the extended form."""
        ring, special = self._ring, self._params.special
        primes, digits, galois_inverse = self._shape(key.step, key.level)
        sources = ring.backend.xp.asarray(_sources(ring.n, galois_inverse))
        words, p = x[: len(primes), :digits].take(sources, axis=3), math.prod(special)
        ring.scale_limbs(primes, words, [1 if q in special else pow(p, -1, q) for q in primes])
        kept = ring.copy(primes, words, self._allocate(len(primes), digits))
        return SwitchKey(kept, key.level, galois_inverse)

    def _shape(self, step: int, level: int) -> KeyShape:
        return KeyShape.of(self._params, f"{ROTATION}{step}", level)


def _sources(n: int, galois: int) -> Array:
    """Word i of x(X^g) is this word of x: its value at psi^e is that of x at psi^(e * g)."""
    exponents, places = _exponents(n)
    return places[exponents * galois % (2 * n) // 2]


@cache
def _exponents(n: int) -> tuple[Array, Array]:
    """The e of each word of a transformed limb, and the word of each e // 2."""
    index, bits = np.arange(n), n.bit_length() - 1
    exponents = np.empty(n, np.int64)
    exponents[position(index)] = 1 + sum((index >> i & 1) << (bits - i) for i in range(bits))
    return exponents, np.argsort(exponents)
