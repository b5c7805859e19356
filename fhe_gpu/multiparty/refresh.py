"""A refresh by the parties, in place of a bootstrap (Mouchet et al., 2021).

Party i draws a mask M_i far larger than the message. For a new common a', it answers with

    a s_i - M_i + e   at the low level,   and   -a' s_i + M_i + flood   at the highest.

The first sum opens m - sum M_i, which is lifted to the highest level and added to the second. The
flood hides the old noise from every later decryption, so the bound on the noise starts again.
"""

from __future__ import annotations

import hashlib
import math
import secrets
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from ..backend import Array, Limb
from ..checks import flag
from ..ckks import Ciphertext
from ..ckks.access import layout_of, words_of
from ..compiler.accuracy import Error
from ..errors import DepthError
from ..params import Parameters, Primes
from ..params.access import scales
from ..params.primes import log2_product
from ..rlwe.encryption import mask
from ..rns import Ring
from ..rns.conversion import ModDown, conversion
from .group import Group, checked_group
from .messages import Letter, Shape
from .operands import OfOperands, Operand
from .request import Term

_DIGIT_BITS = 48  # of a mask, which doubles hold exactly
_DIVIDING = 3  # special primes, for the ratio of two scales


class Refresh(OfOperands):
    """A request for new levels. ``combine`` gives ``x``, flooded, at the parameters' depth.

    Nobody learns the values. ``x`` needs one level left, and the arguments are as for
    ``Decryption``. Values with no interval must fit ``max_value(0)``.

    Args:
        damped: your word that the loop damps earlier errors, as gradient descent does. The error
            estimate then starts again, where it would grow with every round. Security does not
            rest on this.

    Raises:
        DepthError: ``x`` has no level left.
        ParameterError: there is too little room for the flooding.
    """

    _KIND = "multiparty refresh"

    def __init__(
        self,
        group: Group,
        x: Any,
        *,
        by: Iterable[str] | None = None,
        noise: float | None = None,
        bits: int = 10,
        damped: bool = False,
    ) -> None:
        self._damped = flag("damped", damped)
        self._prepare(checked_group(group), x, by, noise, bits)

    def _ready(self, x: Operand) -> Operand:
        params, port = self._group.parameters, x.port
        size = max(x.radius, port.reach if port and not port.clean else 0)
        size = size if size < math.inf else params.max_value(0)
        if port and port.error and self._damped:
            port = port._replace(error=Error(tolerance=port.error.tolerance))
        for level in range(1, x.data.level + 1):
            if self._hides(level, size):
                return Operand(x.data.at_level(level), port)
        raise DepthError(
            f"a refresh hides the values under a larger mask, for which level {x.data.level} has "
            "no room. Refresh one level sooner, or state a narrower interval."
        )

    def _mask_bits(self, level: int) -> int:
        """The masks' sum stays within a quarter of the modulus."""
        return (
            int(log2_product(self._group.parameters.levels[level]) - math.log2(len(self._by))) - 1
        )

    def _hides(self, level: int, size: float) -> bool:
        """A shift by m moves a uniform mask of b bits by |m|_1 / 2^b, and |m|_1 <= sqrt(N) size."""
        params, (results, statistical_bits) = self._group.parameters, self._group._flooding
        shift = results * max(size, 1) * scales(params)[level] * 2 ** (params.log_n / 2)
        return self._mask_bits(level) >= math.log2(shift) + statistical_bits

    def _read(self, letter: Letter) -> None:
        self._read_operands(letter.details, letter.read()[1])
        if not all(self._hides(x.level, 1) for x in self._vectors):
            raise ValueError("a level is too low for the mask")

    def _answer_shapes(self) -> dict[str, Shape]:
        levels = self._group.parameters.levels
        return {
            f"{name}.{i}": Shape(levels[level], words_of(x).shape[1])
            for i, x in enumerate(self._vectors)
            for name, level in (("low", x.level), ("high", -1))
        }

    def _shares(self, term: Term) -> dict[str, Array]:
        ring, params, shares = self._evaluator.ring, self._group.parameters, {}
        for i, (x, deviation) in enumerate(zip(self._vectors, self._deviations, strict=True)):
            low, high, items = params.levels[x.level], params.levels[-1], words_of(x).shape[1]
            hiding = _uniform_integers(ring, low, items, self._mask_bits(x.level))
            payload = ring.add(low, ring.noise(low, items, 1), hiding, subtract=True)
            shares[f"low.{i}"] = ring.multiply(low, words_of(x)[:, :, 1:], term(low), payload)
            flood = self._flood(params.depth, items, deviation)
            payload = ring.add(high, _lifted(ring, params, x.level, hiding), flood)
            shares[f"high.{i}"] = mask(ring, high, term(high), payload, self._common_seed(i))[0][
                :, :, :1
            ]
        return shares

    def _result(self, sums: dict[str, Array]) -> Any:
        ring, params = self._evaluator.ring, self._group.parameters

        def refreshed(i: int) -> Any:
            (x, port), high = self._operands[i], params.levels[-1]
            masked = ring.add(params.levels[x.level], words_of(x)[:, :, :1], sums[f"low.{i}"])
            words = ring.seeded(high, masked.shape[1], self._common_seed(i))
            lifted = _lifted(ring, params, x.level, masked)
            ring.add(high, lifted, sums[f"high.{i}"], out=words[:, :, :1])
            if port and port.error:
                ratio = Error(relative=1 / math.prod(params.special[:_DIVIDING]))
                port = port._replace(error=port.error.plus(ratio))
            data = Ciphertext(
                self._evaluator, words, params.depth, layout_of(x), self._common_seed(i)
            )
            return Operand(data, port and port.encrypted(params)).value

        return self._nested(refreshed)

    def _common_seed(self, number: int) -> bytes:
        return hashlib.sha256(self._digest + number.to_bytes(8, "little")).digest()


def _uniform_integers(ring: Ring, primes: Primes, items: int, bits: int) -> Array:
    """From -2^(bits - 1) to below 2^(bits - 1), by the system's generator."""
    terms = []
    for start in range(0, bits, _DIGIT_BITS):
        width = min(bits - start, _DIGIT_BITS)
        words = np.frombuffer(secrets.token_bytes(8 * items * ring.n), np.uint64)
        digits = (words >> np.uint64(64 - width)).astype(float).reshape(items, -1)
        digits -= 2.0 ** (width - 1) * (start + width == bits)
        terms.append((ring.from_reals(primes, ring.backend.keep(digits)), (1 << start, 0)))
    return ring.combine(primes, terms)


def _lifted(ring: Ring, params: Parameters, level: int, x: Array) -> Array:
    """round(x * c / D) at the highest level, for the centred x and the scales' ratio c / D."""
    high, divisors, scale = params.levels[-1], params.special[:_DIVIDING], scales(params)
    wide, c = high + divisors, Fraction(scale[-1]) / Fraction(scale[level]) * math.prod(divisors)
    sources, targets = (
        {q: Limb(ring.index[q], i) for i, q in enumerate(p)} for p in (params.levels[level], wide)
    )
    up = ring.kernels.conversion([conversion(sources, targets)])
    raised = ring.convert(up, ring.backend.words(len(wide), x.shape[1], 1), x, 1)
    return ModDown(ring, wide, high, divisors, multiplier=round(c))(raised)
