"""Key switching: ModUp of the digits, the inner product with the key, and ModDown.

The hybrid method is that of Han and Ki, "Better Bootstrapping for Approximate Homomorphic
Encryption" (2020).

A key from secret s' to secret s holds, for each digit, an extended pair (b, a) with
b + a * s = error + P * s' on the digit's primes and b + a * s = error on all others.

A low level needs only some of the special primes. The same key serves it, once the digit has been
divided by the product of those that it leaves out.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..backend import Array, Limb
from ..backend.protocol import Conversion
from ..backend.shortcuts import Shortcut
from ..params import Parameters, Primes
from ..params.access import key_digits, special_at
from .conversion import ModDown, conversion, missing_from
from .ring import Ring, planned


@dataclass(eq=False)
class SwitchKey:
    words: Array  # (key primes, digits, 2, N), as far as its levels reach
    level: int  # the highest that it serves
    galois_inverse: int = 1  # g^-1 mod 2N, where results go through X -> X^g
    seed: bytes = b""  # of the uniform halves
    blocks: Array = None  # the form that KLSS derives on first use


class LevelDigits(NamedTuple):
    """The digits that have primes at a level."""

    in_key: bytes
    sources: list[dict[int, Limb]]
    owners: dict[int, int]
    unused: int  # the product of the special primes that the level leaves out


class KeySwitcher(ABC):
    def __init__(self, ring: Ring, params: Parameters) -> None:
        self.ring = ring
        self.params = params

    def switch(
        self, level: int, result_level: int, a: Array, b: Array, key: SwitchKey, multiplier: int = 1
    ) -> Array:
        """Switches the last part of ``a``, or of the tensor product with ``b`` if that is given.

        If ``result_level`` is one lower, the ModDown also rescales. The result is
        multiplied by ``multiplier`` before it is rounded.
        """

        def work(out: Array, a: Array, b: Array) -> None:
            x = a if b is None else self.ring.tensor(self.params.levels[level], (a, b))
            self._finish(level, mod_down, out, x, self._mod_up(level, x[:, :, -1:]), key)

        mod_down = self.mod_down(level, result_level, multiplier)
        scratch_limbs = self._scratch_limbs(level, mod_down)
        return self.ring.in_chunks(work, scratch_limbs, self._result(result_level, a, b), a, b)

    def switch_hoisted(self, level: int, x: Array, keys: Sequence[SwitchKey]) -> list[Array]:
        """``switch`` with each key, with a single ModUp."""

        def work(first: Array, x: Array, *others: Array) -> None:
            raised = self._mod_up(level, x[:, :, -1:])
            for out, key in zip((first, *others), keys, strict=True):
                self._finish(level, mod_down, out, x, raised, key)

        mod_down = self.mod_down(level, level)
        results = [self._result(level, x, None) for _ in keys]
        self.ring.in_chunks(work, self._scratch_limbs(level, mod_down), results[0], x, *results[1:])
        return results

    @planned
    def mod_down(self, level: int, result_level: int, multiplier: int = 1) -> ModDown:
        """From an extended polynomial."""
        before, after = self.params.levels[level], self.params.levels[result_level]
        special, owners = special_at(self.params, level), self._digits(level).owners
        dropped = missing_from(after, before)
        return ModDown(
            self.ring, before, after, dropped, special=special, multiplier=multiplier, owners=owners
        )

    @planned
    def extended(self, level: int) -> Primes:
        return self.params.levels[level] + special_at(self.params, level)

    @planned
    def _digits(self, level: int) -> LevelDigits:
        place = {q: i for i, q in enumerate(self.params.levels[level])}
        unused = math.prod(self.params.special) // math.prod(special_at(self.params, level))
        present = {
            d: {
                q: Limb(self.ring.index[q], place[q], factor=pow(unused, -1, q))
                for q in digit
                if q in place
            }
            for d, digit in enumerate(key_digits(self.params))
            if not place.keys().isdisjoint(digit)
        }
        owners = {q: d for d, digit in enumerate(present.values()) for q in digit}
        return LevelDigits(bytes(present), list(present.values()), owners, unused)

    def _result(self, level: int, a: Array, b: Array) -> Array:
        items = a.shape[1] if b is None else max(a.shape[1], b.shape[1])
        return self.ring.backend.words(len(self.params.levels[level]), items, 2)

    def _finish(
        self, level: int, mod_down: ModDown, out: Array, x: Array, raised: Array, key: SwitchKey
    ) -> None:
        primes = self.params.levels[level]
        product = self._key_product(level, raised, x[:, :, -1:], key)
        low = product[: len(primes)]
        self.ring.add(primes, low, x[:, :, :-1], out=low)
        mod_down.into(out, product, key.galois_inverse)

    def _inner_product(
        self, basis: object, raised: Array, own: Array, key: Array, digits: bytes, parts: bytes
    ) -> Array:
        backend, (limbs, items) = self.ring.backend, raised.shape[:2]
        out = backend.words(limbs, items, len(parts))
        on_tensor_cores = backend.prefers_tensor_product(items, len(digits), len(parts))
        backend.kernels.inner_product(basis, out, raised, own, key, digits, parts, on_tensor_cores)
        return out

    def _scratch_limbs(self, level: int, mod_down: ModDown) -> int:
        """For each item: the tensor product, the extended sum and its ModDown."""
        return (
            5 * len(self.extended(level)) + 2 * mod_down.scratch_limbs + self._product_limbs(level)
        )

    @abstractmethod
    def _product_limbs(self, level: int) -> int:
        """What ``_mod_up`` and ``_key_product`` allocate for each item, besides the sum."""

    @abstractmethod
    def _mod_up(self, level: int, x: Array) -> Array:
        """Each digit [x]_D of one part, under all the primes, as a part of the result."""

    @abstractmethod
    def _key_product(self, level: int, raised: Array, x: Array, key: SwitchKey) -> Array:
        """The extended sum of the digits of ``x`` times the key."""


class Hybrid(KeySwitcher):
    """Digits are raised to all the primes of the level and of P."""

    def switch(
        self, level: int, result_level: int, a: Array, b: Array, key: SwitchKey, multiplier: int = 1
    ) -> Array:
        backend = self.ring.backend
        if not backend.fuses:
            return super().switch(level, result_level, a, b, key, multiplier)
        shortcut = self._shortcut(level, result_level, multiplier)
        result = shortcut(a, b, key.words, key.galois_inverse, backend.scratch_bytes)
        if result is not None:
            return result
        up, down, digits, scratch_limbs = self._fused(level, result_level, multiplier)

        def work(out: Array, a: Array, b: Array) -> None:
            scratch = backend.words(scratch_limbs, out.shape[1], 1)
            backend.kernels.switch_key(
                up, down, out, a, b, key.words, digits, key.galois_inverse, scratch
            )

        return self.ring.in_chunks(work, scratch_limbs, self._result(result_level, a, b), a, b)

    @planned
    def _shortcut(self, level: int, result_level: int, multiplier: int) -> Shortcut:
        return self.ring.backend.shortcuts.switch_key(*self._fused(level, result_level, multiplier))

    @planned
    def _fused(
        self, level: int, result_level: int, multiplier: int
    ) -> tuple[Conversion, Conversion, bytes, int]:
        down = self.mod_down(level, result_level, multiplier)
        scratch_limbs = self._product_limbs(level) + 2 * down.scratch_limbs
        return self._mod_up_plan(level), down.plan, self._digits(level).in_key, scratch_limbs

    @planned
    def _mod_up_plan(self, level: int) -> Conversion:
        index, extended = self.ring.index, self.extended(level)
        return self.ring.kernels.conversion(
            [
                conversion(
                    digit,
                    {q: Limb(index[q], i, d) for i, q in enumerate(extended) if q not in digit},
                )
                for d, digit in enumerate(self._digits(level).sources)
            ]
        )

    @planned
    def _product_basis(self, level: int) -> object:
        index, owners = self.ring.index, self._digits(level).owners
        return self.ring.kernels.basis(
            [
                Limb(index[q], i, origin=i, owner=owners.get(q, -1), key_limb=index[q])
                for i, q in enumerate(self.extended(level))
            ]
        )

    def _product_limbs(self, level: int) -> int:
        raised = len(self.extended(level)) * len(self._digits(level).sources)
        return raised + self._mod_up_plan(level).scratch_limbs

    def _mod_up(self, level: int, x: Array) -> Array:
        digits = len(self._digits(level).sources)
        out = self.ring.backend.words(len(self.extended(level)), x.shape[1], digits)
        return self.ring.convert(self._mod_up_plan(level), out, x, 1)

    def _key_product(self, level: int, raised: Array, x: Array, key: SwitchKey) -> Array:
        basis, digits = self._product_basis(level), self._digits(level).in_key
        return self._inner_product(basis, raised, x, key.words, digits, bytes([0, 1]))
