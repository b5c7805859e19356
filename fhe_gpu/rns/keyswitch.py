"""Key switching: raise the digits, multiply by the key, divide by P.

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
from ..params import Parameters, Primes
from .conversion import Division, conversion, missing_from
from .ring import Ring, planned


@dataclass(eq=False)
class SwitchKey:
    words: Array  # (key primes, digits, 2, N), as far as its levels reach
    level: int  # the highest that it serves
    move: int = 1  # results go through X -> X^(1 / move)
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

        If ``result_level`` is one lower, the division by P also rescales. The result is
        multiplied by ``multiplier`` before it is rounded.
        """

        def work(out: Array, a: Array, b: Array) -> None:
            x = a if b is None else self.ring.tensor(self.params.levels[level], (a, b))
            self._finish(level, division, out, x, self._raise(level, x[:, :, -1:]), key)

        division = self.division(level, result_level, multiplier)
        scratch_limbs = self._scratch_limbs(level, division)
        return self.ring.in_chunks(work, scratch_limbs, self._result(result_level, a, b), a, b)

    def switch_hoisted(self, level: int, x: Array, keys: Sequence[SwitchKey]) -> list[Array]:
        """``switch`` with each key, raising the digits only once."""

        def work(first: Array, x: Array, *others: Array) -> None:
            raised = self._raise(level, x[:, :, -1:])
            for out, key in zip((first, *others), keys, strict=True):
                self._finish(level, division, out, x, raised, key)

        division = self.division(level, level)
        results = [self._result(level, x, None) for _ in keys]
        self.ring.in_chunks(work, self._scratch_limbs(level, division), results[0], x, *results[1:])
        return results

    @planned
    def division(self, level: int, result_level: int, multiplier: int = 1) -> Division:
        """From an extended polynomial."""
        before, after = self.params.levels[level], self.params.levels[result_level]
        special, owners = self.params._special_at(level), self._digits(level).owners
        dropped = missing_from(after, before)
        return Division(
            self.ring, before, after, dropped, special=special, multiplier=multiplier, owners=owners
        )

    @planned
    def extended(self, level: int) -> Primes:
        return self.params.levels[level] + self.params._special_at(level)

    @planned
    def _digits(self, level: int) -> LevelDigits:
        place = {q: i for i, q in enumerate(self.params.levels[level])}
        unused = math.prod(self.params.special) // math.prod(self.params._special_at(level))
        present = {
            d: {
                q: Limb(self.ring.index[q], place[q], factor=pow(unused, -1, q))
                for q in digit
                if q in place
            }
            for d, digit in enumerate(self.params._digits)
            if not place.keys().isdisjoint(digit)
        }
        owners = {q: d for d, digit in enumerate(present.values()) for q in digit}
        return LevelDigits(bytes(present), list(present.values()), owners, unused)

    def _result(self, level: int, a: Array, b: Array) -> Array:
        items = a.shape[1] if b is None else max(a.shape[1], b.shape[1])
        return self.ring.backend.words(len(self.params.levels[level]), items, 2)

    def _finish(
        self, level: int, division: Division, out: Array, x: Array, raised: Array, key: SwitchKey
    ) -> None:
        primes = self.params.levels[level]
        product = self._key_product(level, raised, x[:, :, -1:], key)
        low = product[: len(primes)]
        self.ring.add(primes, low, x[:, :, :-1], out=low)
        division.into(out, product, key.move)

    def _inner_product(
        self, basis: object, raised: Array, own: Array, key: Array, digits: bytes, parts: bytes
    ) -> Array:
        backend, (limbs, items) = self.ring.backend, raised.shape[:2]
        out = backend.words(limbs, items, len(parts))
        on_tensor_cores = backend.prefers_tensor_product(items, len(digits), len(parts))
        backend.kernels.inner_product(basis, out, raised, own, key, digits, parts, on_tensor_cores)
        return out

    def _scratch_limbs(self, level: int, division: Division) -> int:
        """For each item: the tensor product, the extended sum and its division."""
        return (
            5 * len(self.extended(level)) + 2 * division.scratch_limbs + self._product_limbs(level)
        )

    @abstractmethod
    def _product_limbs(self, level: int) -> int:
        """What ``_raise`` and ``_key_product`` allocate for each item, besides the sum."""

    @abstractmethod
    def _raise(self, level: int, x: Array) -> Array:
        """The digits of one part, as the parts of the result."""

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
        up, down, digits, scratch_limbs = self._fused(level, result_level, multiplier)

        def work(out: Array, a: Array, b: Array) -> None:
            scratch = backend.words(scratch_limbs, out.shape[1], 1)
            backend.kernels.switch_key(up, down, out, a, b, key.words, digits, key.move, scratch)

        return self.ring.in_chunks(work, scratch_limbs, self._result(result_level, a, b), a, b)

    @planned
    def _fused(
        self, level: int, result_level: int, multiplier: int
    ) -> tuple[Conversion, Conversion, bytes, int]:
        down = self.division(level, result_level, multiplier)
        scratch_limbs = self._product_limbs(level) + 2 * down.scratch_limbs
        return self._mod_up(level), down.plan, self._digits(level).in_key, scratch_limbs

    @planned
    def _mod_up(self, level: int) -> Conversion:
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
        return raised + self._mod_up(level).scratch_limbs

    def _raise(self, level: int, x: Array) -> Array:
        digits = len(self._digits(level).sources)
        out = self.ring.backend.words(len(self.extended(level)), x.shape[1], digits)
        return self.ring.convert(self._mod_up(level), out, x, 1)

    def _key_product(self, level: int, raised: Array, x: Array, key: SwitchKey) -> Array:
        basis, digits = self._product_basis(level), self._digits(level).in_key
        return self._inner_product(basis, raised, x, key.words, digits, bytes([0, 1]))
