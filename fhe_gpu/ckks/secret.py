"""The one object that can decrypt."""

import math

from ..backend import Array
from ..backend.base import import_optional
from ..checks import one_of
from ..errors import FHEError, KeyMismatchError
from ..params import Primes
from ..rns.ring import planned
from .ciphertext import Ciphertext, require_ciphertext
from .evaluator import Evaluator
from .jit import refuse_inside_jit
from .keys import mask
from .plaintext import as_plaintext

# Decryption reads this much modulus beyond the largest valid value, where the level has it, so
# that an overflow almost never looks valid.
_GUARD = 2**32


class SecretKey:
    """Made by ``ctx.keygen``, which does not keep it."""

    def __init__(self, evaluator: Evaluator, coefficients: Array) -> None:
        self._evaluator = evaluator
        self._coefficients = coefficients

    def encrypt(
        self, values: object, *, slots: int | None = None, level: int | None = None
    ) -> Ciphertext:
        """Like ``ctx.encrypt``, but faster and with less noise."""
        evaluator = self._evaluator
        params, ring = evaluator.params, evaluator.ring
        level = params.depth if level is None else params._level(level)
        plaintext = as_plaintext(evaluator, values, slots)
        message, primes = plaintext._message(level), params.levels[level]
        with evaluator.backend:
            payload = ring.noise(primes, message.shape[1], 1)
            ring.add(primes, payload, message, out=payload)
            words = mask(ring, primes, self._polynomial(primes), payload)
        return Ciphertext(evaluator, words, level, plaintext._layout)

    def decrypt(self, x: Ciphertext, *, like: str = "numpy") -> Array:
        """The values, with ``x.shape`` and ``x.dtype``.

        ``like="cupy"`` or ``"torch"`` leaves them on the device, on that library's current stream.
        Together with ``x`` the result reveals this key, so do not share it with whoever has ``x``.

        Raises:
            KeyMismatchError: ``x`` was encrypted for another key.
            FHEError: a value is beyond ``params.max_value(x.level)``. Not every overflow shows.
        """
        require_ciphertext("x", x)
        refuse_inside_jit("decrypt")
        one_of("like", like, ("numpy", "cupy", "torch"))
        import_optional(like)
        evaluator, level = self._evaluator, x._level
        if x._evaluator is not evaluator:
            raise KeyMismatchError(
                "the ciphertext belongs to another key set. Decrypt it with the secret that its "
                "own context's keygen returned."
            )
        backend, ring, params = evaluator.backend, evaluator.ring, evaluator.params
        primes = self._primes_to_read(level)
        with backend.following_torch(like == "torch"):
            words = x._words[: len(primes)]
            message = ring.multiply(
                primes, words[:, :, 1:], self._polynomial(primes), words[:, :, :1]
            )
            coefficients = ring.to_reals(primes, message)
            values = evaluator.encoder.decode(coefficients, x._layout, params._scales[level])
            # The allowance is for the noise on a value at the very limit.
            if float(abs(values).max()) > 1.01 * params.max_value(level):
                raise FHEError(
                    f"the result has overflowed: level {level} holds magnitudes up to "
                    f"{params.max_value(level):.6g}. Scale the data down, or leave a level unused."
                )
            result = backend.xp.ascontiguousarray(values if x._layout.is_complex else values.real)
            return backend.export(result.reshape(x.shape), like)

    @planned
    def _primes_to_read(self, level: int) -> Primes:
        params = self._evaluator.params
        primes, needed = params.levels[level], params.max_value(level) * params._scales[level]
        count = 1
        while count < len(primes) and math.prod(primes[:count]) < needed * _GUARD:
            count += 1
        return primes[:count]

    @planned
    def _polynomial(self, primes: Primes) -> Array:
        return self._evaluator.ring.from_reals(primes, self._coefficients)

    def __repr__(self) -> str:
        return f"SecretKey(for {self._evaluator.params!r})"
