"""The one object that can decrypt."""

import math
from functools import partial
from typing import Any

import numpy as np

from .. import nests
from ..backend import Array
from ..backend.graph import refuse_inside_jit
from ..backend.libraries import import_optional
from ..checks import flag, integer, one_of
from ..errors import FHEError, warn
from ..files import File, Tensor
from ..files.paths import SECRET_KIND
from ..params import Parameters, Primes
from ..params.access import checked_level, scales
from ..rlwe import Secret
from ..rns.ring import planned
from .ciphertext import Ciphertext, require_ciphertext
from .container import Container, gathered
from .encrypted import Encrypted
from .evaluator import Evaluator
from .pickling import reduced
from .plaintext import as_plaintext
from .stored import saving

# Decryption reads this much modulus beyond the largest valid value, where the level has it, so
# that an overflow almost never looks valid.
_GUARD = 2**32
_MOST_FLOOD_BITS = 40


class SecretKey:
    """Made by ``ctx.keygen``, which does not keep it."""

    def __init__(self, evaluator: Evaluator, coefficients: Array) -> None:
        self._evaluator = evaluator
        self._secret = Secret(evaluator.ring, coefficients)

    @property
    def params(self) -> Parameters:
        return self._evaluator.params

    def encrypt(
        self, values: object, *, slots: int | None = None, level: int | None = None
    ) -> Ciphertext:
        """Like ``ctx.encrypt``, but faster, with less noise, and half the size when saved."""
        evaluator = self._evaluator
        params = evaluator.params
        level = params.depth if level is None else checked_level(params, level)
        plaintext = as_plaintext(evaluator.device_ring, values, slots)
        message, primes = plaintext._message(level), params.levels[level]
        with evaluator.backend:
            words, seed = self._secret.encrypt(primes, message)
        return Ciphertext(evaluator, words, level, plaintext._layout, seed)

    def decrypt(self, x: Any, *, like: str = "numpy", flood_bits: int | None = None) -> Array:
        """The values of a ciphertext or array, with ``x.shape`` and ``x.dtype``. Tuples, lists and
        dicts of them give the same nest.

        ``like="cupy"`` or ``"torch"`` leaves them on the device, on that library's current stream.
        Together with ``x`` the result reveals this key, so do not share it with whoever has ``x``
        unless it is flooded: ``flood_bits`` adds Gaussian noise 2^flood_bits times that of a fresh
        ciphertext, and costs as many bits of precision. docs/security.md says how many to take.

        For an array that may be wrong it gives an ``AccuracyWarning``, with the cause.

        Raises:
            KeyMismatchError: ``x`` was encrypted for another key.
            FHEError: a value is beyond ``params.max_value(x.level)``. Not every overflow shows.
        """
        if nests.is_nest(x) and any(isinstance(y, Ciphertext | Container) for y in nests.leaves(x)):
            one = partial(self.decrypt, like=like, flood_bits=flood_bits)
            return nests.replaced(Encrypted | Container, one, x)
        x = gathered(x)
        container = x if isinstance(x, Container) else None
        x, *alarms = (container._ciphertexts or [None]) if container is not None else [x]
        x = require_ciphertext("x", x)
        refuse_inside_jit("decrypt")
        one_of("like", like, ("numpy", "cupy", "torch"))
        import_optional(like)
        if (
            flood_bits is not None
            and not 1 <= integer("flood_bits", flood_bits) <= _MOST_FLOOD_BITS
        ):
            raise ValueError(f"flood_bits must be from 1 to {_MOST_FLOOD_BITS}, not {flood_bits}")
        backend, limit = self._evaluator.backend, self._evaluator.params.max_value(x._level)
        with backend.following_torch(like == "torch"):
            values = self._slots(x, flood_bits)
            peaks = [float(abs(self._slots(alarm, None)).max()) for alarm in alarms]
            cause = None if container is None else container._cause(peaks)
            # The allowance is for the noise on a value at the very limit.
            if float(abs(values).max()) > 1.01 * limit:
                raise FHEError(
                    cause
                    or f"the result has overflowed: level {x._level} holds magnitudes up to "
                    f"{limit:.6g}. Scale the data down, or leave a level unused."
                )
            result = backend.xp.ascontiguousarray(values if x._layout.is_complex else values.real)
            if container is None:
                return backend.export(result.reshape(x.shape), like)
            result, doubt = container._arranged(result, backend.xp, not cause and not flood_bits)
            if message := cause or doubt:
                warn(message)
            return backend.export(result, like)

    def _slots(self, x: Ciphertext, flood_bits: int | None) -> Array:
        evaluator, level = self._evaluator, x._level
        x = x._in(
            evaluator,
            "the ciphertext belongs to another key set. Decrypt it with the secret that its own "
            "context's keygen returned.",
        )
        ring, primes = evaluator.ring, self._primes_to_read(level)
        message = self._secret.phase(primes, x._words)
        if flood_bits:
            rounding = math.sqrt((1 + 2 * ring.n / 3) / 12)
            flood = ring.wide_noise(primes, message.shape[1], rounding * 2.0**flood_bits)
            ring.add(primes, message, flood, out=message)
        coefficients = ring.to_reals(primes, message)
        return evaluator.encoder.decode(coefficients, x._layout, scales(evaluator.params)[level])

    def save(self, file: File, *, overwrite: bool = False) -> None:
        """Write it, not encrypted, to a path that only its owner can read, or to a file object.

        That file is enough to encrypt and decrypt.

        Raises:
            FileExistsError: the path exists, and ``overwrite`` is not set.
        """
        coefficients = self._on_host()[0].astype(np.int8)
        tensors = [Tensor("secret", "I8", coefficients.shape)]
        with saving(
            file,
            SECRET_KIND,
            self.params,
            self._evaluator.identity,
            tensors,
            {},
            flag("overwrite", overwrite),
        ) as writer:
            writer.write(coefficients)

    def _on_host(self) -> Array:
        with self._evaluator.backend:
            return self._evaluator.backend.export(self._secret.coefficients, "numpy")

    @classmethod
    def _from_host(cls, evaluator: Evaluator, coefficients: Array) -> "SecretKey":
        with evaluator.backend:
            return cls(evaluator, evaluator.backend.keep(coefficients.reshape(1, -1).astype(float)))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, SecretKey._from_host, self._evaluator, self._on_host())

    @planned
    def _primes_to_read(self, level: int) -> Primes:
        params = self._evaluator.params
        primes, needed = params.levels[level], params.max_value(level) * scales(params)[level]
        count = 1
        while count < len(primes) and math.prod(primes[:count]) < needed * _GUARD:
            count += 1
        return primes[:count]

    def __repr__(self) -> str:
        return f"SecretKey(for {self._evaluator.params!r})"
