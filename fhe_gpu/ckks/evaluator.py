"""The scheme's operations on bare words, each at a level's canonical scale.

This is all that a context's plaintexts and ciphertexts share. It never holds the secret.
"""

import math
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar, cast

from tqdm import tqdm

from ..backend import Array, Backend, Engines, Limb, open_backend
from ..backend.graph import unrecorded
from ..errors import DepthError, MissingKeyError
from ..params import Parameters
from ..params.digits import MAX_CONVERTED
from ..rns import KeySwitcher, Klss, KlssShape, Ring, SwitchKey
from ..rns.conversion import Division, missing_from
from ..rns.hoisting import Hoisting
from ..rns.ring import Gaussian, planned
from .encoder import Encoder
from .keygen import extended_noise
from .keys import KeySet, KeyShape, restore_key
from .pickling import reduced
from .values import Scalar

_Item = TypeVar("_Item")


class _Bar(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # leaves no thread behind


class Options(NamedTuple):
    """The checked arguments of ``Context``."""

    device: str = "auto"
    engines: Engines = Engines()
    klss: KlssShape | None = None
    key_memory: int | None = None
    progress: bool = True
    scheduler: bool = True


# A key's level, its seed and its first halves, by its name.
PackedKeys = dict[str, tuple[int, bytes, Array]]


class Evaluator:
    def __init__(
        self, params: Parameters, options: Options, backend: Backend | None = None
    ) -> None:
        self.params, self.options, klss = params, options, options.klss
        primes = params._key_primes + (klss.auxiliary if klss else ())
        self.backend = backend or open_backend(
            options.device, params.log_n, primes, options.engines, options.key_memory
        )
        self.ring = Ring(self.backend)
        self.hoisting = Hoisting(self.ring, params)
        self.switcher: KeySwitcher = Klss(self.ring, params, klss) if klss else self.hoisting
        self.encoder = Encoder(self.backend)
        self.identity: str | None = None  # of the key set
        self.key_set: KeySet | None = None
        self.changing_keys = threading.RLock()
        self.graphs = weakref.WeakKeyDictionary[object, Any]()  # for each function under jit

    def join(self, identity: str) -> None:
        self.identity = identity
        with _live_lock:
            _live.add(self)

    def has_key_set(self, params: Parameters, identity: str | None) -> bool:
        return identity is not None and (self.identity, self.params) == (identity, params)

    def add_keys(self, levels: dict[str, int], make: Callable[[str, int], SwitchKey]) -> None:
        """Those that are missing or too short. If it fails, none is added."""
        with self.changing_keys, unrecorded():
            named = dict(self.key_set.named) if self.key_set else {}
            missing = [
                (name, level)
                for name, level in levels.items()
                if name not in named or named[name].level < level
            ]
            # The largest come first, so that their scratch space serves the rest.
            for name, level in self.progress("keys", sorted(missing, key=lambda pair: -pair[1])):
                with self.backend:
                    named[name] = make(name, level)
            if missing:
                self.key_set = KeySet(named)

    def packed_keys(self, names: Iterable[str]) -> PackedKeys:
        def packed(name: str, key: SwitchKey) -> tuple[int, bytes, Array]:
            primes = KeyShape.of(self.params, name, key.level).primes
            return key.level, key.seed, self.ring.fetch(primes, key.words[:, :, :1])

        return {name: packed(name, self.keys.named[name]) for name in names}

    def unpack_keys(self, packed: PackedKeys) -> None:
        def make(name: str, level: int) -> SwitchKey:
            def fill(_: object, out: Array) -> None:
                out[...] = self.backend.xp.asarray(packed[name][2])

            return restore_key(self.ring, self.params, name, level, packed[name][1], fill)

        self.add_keys({name: level for name, (level, _, _) in packed.items()}, make)

    def __reduce__(self) -> tuple[Any, ...]:
        keys = self.packed_keys(self.key_set.named if self.key_set else ())
        return reduced(self, _rebuild, self.params, self.options, self.identity, keys)

    def progress(self, what: str, work: Collection[_Item]) -> Iterable[_Item]:
        if not self.options.progress:
            return work
        return cast(Iterable[_Item], _Bar(work, f"fhe_gpu: {what}", leave=False, delay=3))

    @property
    def keys(self) -> KeySet:
        if self.key_set is None and self.identity:
            raise MissingKeyError(
                "this was loaded without its public keys. Use fhe.load(file, context=ctx)."
            )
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
        primes, special = self.params.levels[level], self.params.special
        extended, (basis, division) = primes + special, self._encryption(level)

        def work(out: Array, message: Array) -> None:
            items = out.shape[1]
            blind = ring.from_reals(extended, ring.ternary(items))
            zero = self.backend.words(len(extended), items, 2)
            first, both = bytes([0]), bytes([0, 1])
            ring.kernels.inner_product(basis, zero, blind, None, key, first, both, False)
            noise = extended_noise(ring, extended, special, items, 2)
            ring.add(extended, zero, noise, out=zero)
            division.into(out, zero)
            ring.add(primes, out, message, out=out)

        with self.backend:
            out = self.backend.words(len(primes), message.shape[1], 2)
            return ring.in_chunks(work, 10 * len(extended), out, message)

    @planned
    def _encryption(self, level: int) -> tuple[object, Division]:
        primes, special = self.params.levels[level], self.params.special
        indices = [self.ring.index[q] for q in primes + special]
        basis = self.ring.kernels.basis([Limb(k, i, key_limb=k) for i, k in enumerate(indices)])
        return basis, Division(self.ring, primes, primes, (), special=special)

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
        return self.tensor_sum(level, [(a, b)])

    def tensor_sum(self, level: int, pairs: Sequence[tuple[Array, Array]]) -> Array:
        with self.backend:
            return self.ring.tensor(self.params.levels[level], *pairs)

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


_live = weakref.WeakSet[Evaluator]()
_live_lock = threading.Lock()


def live_evaluators(params: Parameters, identity: str | None) -> list[Evaluator]:
    """Those of a key set in this process, with the most keys first."""
    with _live_lock:
        found = [evaluator for evaluator in _live if evaluator.has_key_set(params, identity)]
    return sorted(found, key=lambda e: -len(e.key_set.named) if e.key_set else 0)


def _rebuild(
    params: Parameters, options: Options, identity: str | None, keys: PackedKeys
) -> Evaluator:
    twins = (e for e in live_evaluators(params, identity) if e.options == options)
    evaluator = next(twins, None) or Evaluator(params, options)
    evaluator.unpack_keys(keys)
    if identity:
        evaluator.join(identity)
    return evaluator
