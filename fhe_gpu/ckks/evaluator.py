"""The scheme's operations on bare words, each at a level's canonical scale.

It follows Cheon, Kim, Kim and Song, "Homomorphic Encryption for Arithmetic of Approximate Numbers"
(2017).
"""

import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..backend import Array, Engines, open_backend
from ..errors import DepthError
from ..params import Parameters
from ..params.access import key_primes, scales
from ..progress import Progress, shown, silent
from ..rlwe import KeySet, PublicKeys
from ..rlwe.key_set import PackedKeys
from ..rlwe.masters import MasterKeys
from ..rns import KlssShape, SwitchKey
from ..rns.ring import Gaussian
from .device_ring import DeviceRing, shared_ring
from .pickling import reduced
from .values import Scalar


class Options(NamedTuple):
    """The checked arguments of ``Context``."""

    device: str = "auto"
    engines: Engines = Engines()
    klss: KlssShape | None = None
    key_memory: int | None = None
    progress: bool = True
    scheduler: bool = True
    alarms: bool = True


class Evaluator:
    """A device's ring and a key set: all that a context's ciphertexts share. It has no secret."""

    def __init__(self, device_ring: DeviceRing, key_set: KeySet, options: Options) -> None:
        self.graphs = weakref.WeakKeyDictionary[object, Any]()  # for each function under jit
        self.ring_cache = device_ring.cache()
        self.device_ring, self.key_set, self.options = device_ring, key_set, options
        self.params, self.backend = device_ring.params, device_ring.backend
        self.ring, self.encoder = device_ring.ring, device_ring.encoder
        self.hoisting, self.switcher = device_ring.hoisting, device_ring.switcher
        self.progress: Progress = shown if options.progress else silent

    @staticmethod
    def open(params: Parameters, options: Options) -> "Evaluator":
        """With an empty key set."""
        primes = key_primes(params) + (options.klss.auxiliary if options.klss else ())
        backend = open_backend(options.device, params.log_n, primes, options.engines)
        device_ring = shared_ring(params, backend, options.klss)
        return Evaluator(device_ring, KeySet(device_ring.ring, params, options.key_memory), options)

    @property
    def keys(self) -> PublicKeys:
        return self.key_set.public

    @property
    def identity(self) -> str | None:
        return self.key_set.identity

    def join(self, identity: str) -> None:
        """Names its key set, by which files and pickles then find it."""
        self.key_set.identity = identity
        with _live_lock:
            _live.add(self)

    def has_key_set(self, params: Parameters, identity: str | None) -> bool:
        return identity is not None and (self.identity, self.params) == (identity, params)

    def __reduce__(self) -> tuple[Any, ...]:
        keys = self.key_set.packed(self.key_set.named)
        masters = self.key_set.masters
        return reduced(self, _rebuild, self.params, self.options, self.identity, keys, masters)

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
        """Under the public key."""
        return self.device_ring.encryptor(self.keys.encryption, level, message)

    def add(self, level: int, a: Array, b: Array, subtract: bool = False) -> Array:
        shortcut = self.device_ring.adding(level)
        try:
            if (result := shortcut(a, b, subtract)) is not None:
                return result
        except Exception:
            with self.backend:  # which turns the device's errors into ours
                raise
        with self.backend:
            return self.ring.add(self.params.levels[level], a, b, subtract=subtract)

    def affine(self, level: int, x: Array, factor: Gaussian, offset: Scalar = 0) -> Array:
        """``x * factor + offset``, which costs no level."""
        with self.backend:
            return self.ring.affine(
                self.params.levels[level], x, factor, self.scaled(level, offset)
            )

    def scaled(self, level: int, value: Scalar) -> Gaussian:
        scale = scales(self.params)[level]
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
            return self.switcher.switch(
                level, result_level, a, b, self.key_set.public.relinearization
            )

    def permute(self, level: int, x: Array, route: Sequence[SwitchKey]) -> Array:
        """X -> X^g, for the Galois element g of each key in turn."""
        with self.backend:
            for key in route:
                x = self.switcher.switch(level, level, x, None, key)
            return x

    def permute_hoisted(self, level: int, x: Array, keys: Sequence[SwitchKey]) -> list[Array]:
        """X -> X^g of ``x`` for each key, with a single ModUp."""
        with self.backend:
            return self.switcher.switch_hoisted(level, x, keys) if keys else []

    def rescale(self, level: int, x: Array) -> Array:
        """round(x * Q_(l - 1) / Q_l), which takes the scale S_l^2 to S_(l - 1)."""
        with self.backend:
            return self.device_ring.rescaling(level)(x)

    def lower(self, level: int, result_level: int, x: Array, divisor: int = 1) -> Array:
        """The values over ``divisor``, at ``result_level``. A divisor needs a lower level."""
        if result_level == level:
            return x
        with self.backend:
            return self.device_ring.lowering(level, result_level, divisor)(x)


_live = weakref.WeakSet[Evaluator]()
_live_lock = threading.Lock()


def live_evaluators(params: Parameters, identity: str | None) -> list[Evaluator]:
    """Those of a key set in this process, with the most keys first."""
    with _live_lock:
        found = [evaluator for evaluator in _live if evaluator.has_key_set(params, identity)]
    return sorted(found, key=lambda e: -len(e.key_set.named) - len(e.key_set.masters))


def _rebuild(
    params: Parameters,
    options: Options,
    identity: str | None,
    keys: PackedKeys,
    masters: Sequence[MasterKeys] = (),
) -> Evaluator:
    twins = (e for e in live_evaluators(params, identity) if e.options == options)
    evaluator = next(twins, None) or Evaluator.open(params, options)
    evaluator.key_set.unpack(keys, evaluator.progress)
    for each in masters:
        evaluator.key_set.add_masters(each, evaluator.progress)
    if identity:
        evaluator.join(identity)
    return evaluator
