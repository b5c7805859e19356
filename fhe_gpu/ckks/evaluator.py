"""The scheme's operations on bare words, each at a level's canonical scale.

This is all that a context's plaintexts and ciphertexts share. It never holds the secret.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from typing import TypeVar, cast

from tqdm import tqdm

from ..backend import Array, Limb
from ..errors import DepthError, MissingKeyError
from ..params.digits import MAX_CONVERTED
from ..rns import KeySwitcher, SwitchKey
from ..rns.conversion import Division, missing_from
from ..rns.hoisting import Hoisting
from ..rns.ring import Gaussian, planned
from .encoder import Encoder
from .keys import KeySet, extended_noise
from .values import Scalar

_Item = TypeVar("_Item")


class _Bar(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # leaves no thread behind


class Evaluator:
    def __init__(self, switcher: KeySwitcher, shows_progress: bool) -> None:
        self.switcher = switcher
        self.ring = switcher.ring
        self.params = switcher.params
        self.backend = self.ring.backend
        self.encoder = Encoder(self.backend)
        self.hoisting = Hoisting(self.ring, self.params)
        self.key_set: KeySet | None = None
        self._shows_progress = shows_progress

    def progress(self, what: str, work: Collection[_Item]) -> Iterable[_Item]:
        if not self._shows_progress:
            return work
        return cast(Iterable[_Item], _Bar(work, f"fhe_gpu: {what}", leave=False, delay=3))

    @property
    def keys(self) -> KeySet:
        if self.key_set is None:
            raise MissingKeyError("this context has no keys yet. Call ctx.keygen() first.")
        return self.key_set

    def require_levels(self, what: str, needed: int, level: int) -> None:
        if level < needed:
            depth = self.params.depth
            cure = f"Use Parameters(depth={depth + needed - level}) or more."
            if self.params.bootstrap:
                cure = (
                    "Bootstrap first."
                    if needed <= depth
                    else f"Use Parameters(depth={needed}, bootstrap=True)."
                )
            raise DepthError(
                f"{what} needs {needed} level{'s' * (needed > 1)}, but the ciphertext has {level}. "
                + cure
            )

    def encrypt(self, level: int, message: Array) -> Array:
        """Under the public key, modulo QP. Dividing by P leaves only the noise of rounding."""
        ring, key = self.ring, self.keys.encryption
        primes, extended = self.params.levels[level], self.switcher.extended(level)

        def work(out: Array, message: Array) -> None:
            items = out.shape[1]
            blind = ring.from_reals(extended, ring.ternary(items))
            zero = self.backend.words(len(extended), items, 2)
            basis, first, both = self._key_basis(level), bytes([0]), bytes([0, 1])
            ring.kernels.inner_product(basis, zero, blind, None, key, first, both, False)
            noise = extended_noise(ring, extended, self.params.special, items, 2)
            ring.add(extended, zero, noise, out=zero)
            self.switcher.division(level, level).into(out, zero)
            ring.add(primes, out, message, out=out)

        with self.backend:
            out = self.backend.words(len(primes), message.shape[1], 2)
            return ring.in_chunks(work, 10 * len(extended), out, message)

    @planned
    def _key_basis(self, level: int) -> object:
        indices = [self.ring.index[q] for q in self.switcher.extended(level)]
        return self.ring.kernels.basis([Limb(k, i, key_limb=k) for i, k in enumerate(indices)])

    def add(self, level: int, a: Array, b: Array, subtract: bool = False) -> Array:
        with self.backend:
            return self.ring.add(self.params.levels[level], a, b, subtract=subtract)

    def affine(self, level: int, x: Array, factor: Gaussian, offset: Scalar = 0) -> Array:
        """``x * factor + offset``, which costs no level."""
        with self.backend:
            return self.ring.affine(
                self.params.levels[level], x, factor, self.scaled(level, offset)
            )

    def scaled(self, level: int, value: Scalar) -> Gaussian:
        scale = self.params._scales[level]
        return round(value.real * scale), round(value.imag * scale)

    def multiply_plain(self, level: int, x: Array, plain: Array) -> Array:
        """Not rescaled."""
        with self.backend:
            return self.ring.multiply(self.params.levels[level], x, plain)

    def tensor(self, level: int, a: Array, b: Array) -> Array:
        with self.backend:
            return self.ring.tensor(self.params.levels[level], a, b)

    def relinearize(self, level: int, result_level: int, a: Array, b: Array = None) -> Array:
        """Of three parts, or of ``a`` times ``b``; rescaled if ``result_level`` is lower."""
        with self.backend:
            return self.switcher.switch(level, result_level, a, b, self.keys.relinearization)

    def permute(self, level: int, x: Array, route: Sequence[SwitchKey]) -> Array:
        with self.backend:
            for key in route:
                x = self.switcher.switch(level, level, x, None, key)
            return x

    def permute_hoisted(self, level: int, x: Array, keys: Sequence[SwitchKey]) -> list[Array]:
        with self.backend:
            return self.switcher.switch_hoisted(level, x, keys) if keys else []

    def rescale(self, level: int, x: Array) -> Array:
        """From the square of a level's scale to the next level."""
        with self.backend:
            return self._rescaling(level)(x)

    def lower(self, level: int, result_level: int, x: Array, divisor: int = 1) -> Array:
        """A ``divisor`` needs a lower level."""
        if result_level == level:
            return x
        with self.backend:
            return self._lowering(level, result_level, divisor)(x)

    @planned
    def _rescaling(self, level: int) -> Division:
        before, after = self.params.levels[level], self.params.levels[level - 1]
        return Division(self.ring, before, after, missing_from(after, before))

    @planned
    def _lowering(self, level: int, result_level: int, divisor: int) -> Division:
        """One division, by just enough primes that an integer multiplier meets the scale."""
        before, after = self.params.levels[level], self.params.levels[result_level]
        scales, spare = self.params._scales, missing_from(after, before)
        multiplier = Fraction(scales[result_level]) / Fraction(scales[level])
        multiplier /= divisor * math.prod(missing_from(before, after))
        count = 0
        while multiplier < 2**53 and count < min(len(spare), MAX_CONVERTED):
            multiplier *= spare[count]
            count += 1
        return Division(self.ring, before, after, spare[:count], multiplier=round(multiplier))
