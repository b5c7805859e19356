"""Decryption by the parties: b + sum of (a s_i + flood_i), or that under a recipient's key."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..backend import Array
from ..ckks import Ciphertext, Context
from ..ckks.access import evaluator_of, layout_of, secret_key_of, words_of
from ..ckks.evaluator import Evaluator
from ..compiler.search import level_holding
from ..errors import DepthError, ParameterError
from ..params.access import key_primes
from .group import Group, checked_group
from .messages import Letter, Shape
from .operands import OfOperands, Operand
from .request import Term


class Decryption(OfOperands):
    """A request to decrypt. ``combine`` gives what ``secret.decrypt`` would, with the flooding.

    Args:
        x: an array, table, statistic or ciphertext under the group's key, or tuples, lists and
            dicts of them.
        by: the parties that are to answer, at least the threshold. By default, all.
        to: a recipient's context, with keys of its own for the group's parameters. ``combine``
            then gives ``x`` under that key, and only the recipient's secret reads it.
        noise: your word that the result's noise is at most so many times a fresh ciphertext's, for
            any input. Arrays with intervals know their own bound, and ciphertexts do not.
        bits: of each result's size, that the flooding must leave.

    Raises:
        ParameterError: there is too little room for the flooding.
        DepthError: an array's hidden slots must be cleared, and it has no level for that.
        ValueError: no bound on the noise is known.
    """

    _KIND = "multiparty decryption"

    def __init__(
        self,
        group: Group,
        x: Any,
        *,
        by: Iterable[str] | None = None,
        to: Context | None = None,
        noise: float | None = None,
        bits: int = 10,
    ) -> None:
        params, recipient = (
            checked_group(group).parameters,
            None if to is None else evaluator_of(to),
        )
        if recipient and recipient.params != params:
            raise ParameterError(
                "the recipient has other parameters. Make its keys with Context(group.parameters)."
            )
        primes = key_primes(params)
        key = (
            {"recipient": (primes, recipient.ring.fetch(primes, recipient.keys.encryption))}
            if recipient
            else {}
        )
        details = {"recipient": recipient.identity if recipient else None}
        self._prepare(group, x, by, noise, bits, details, key)

    @property
    def recipient(self) -> str | None:
        """The identity of the recipient's key set, as ``fhe-gpu inspect`` shows it, or None."""
        return self._recipient

    def _ready(self, x: Operand) -> Operand:
        if x.port and not x.port.clean:
            if not x.data.level:
                raise DepthError(
                    "the array's hidden slots hold other values, such as partial sums, which the "
                    "parties would see. Clearing them takes a level, and it has none. Use a depth "
                    "one larger, or fhe.plan(..., parties=)."
                )
            x = Operand.of(x.value.copy())  # type: ignore[union-attr]
        params = self._group.parameters
        level = min(
            x.data.level, level_holding(params, min(x.radius, params.max_value(x.data.level)))
        )
        return x._replace(data=x.data.at_level(level))

    def _read(self, letter: Letter) -> None:
        self._recipient: str | None = letter.details["recipient"]
        if self._recipient is not None and not re.fullmatch("[0-9a-f]{32}", self._recipient):
            raise ValueError("the recipient's identity is malformed")
        key = {"recipient": Shape(key_primes(self._group.parameters), 1, 2)}
        self._key, blobs = letter.read(self._evaluator.ring, key if self._recipient else {})
        self._read_operands(letter.details, blobs)

    def _answer_shapes(self) -> dict[str, Shape]:
        levels, parts = self._group.parameters.levels, 2 if self._recipient else 1
        return {
            f"share.{i}": Shape(levels[x.level], words_of(x).shape[1], parts)
            for i, x in enumerate(self._vectors)
        }

    def _shares(self, term: Term) -> dict[str, Array]:
        shares, encrypt = {}, self._evaluator.device_ring.encryptor
        for i, (x, deviation) in enumerate(zip(self._vectors, self._deviations, strict=True)):
            share = self._flooded_share(x.level, words_of(x)[:, :, 1:], term, deviation)
            shares[f"share.{i}"] = (
                encrypt(self._key["recipient"], x.level, share) if self._recipient else share
            )
        return shares

    def _result(self, sums: dict[str, Array]) -> Any:
        evaluator, ring, params = self._evaluator, self._evaluator.ring, self._group.parameters
        if self._recipient:
            evaluator = Evaluator.open(params, evaluator.options)
            evaluator.join(self._recipient)

        def switched(i: int) -> Any:
            """With no recipient it is (m + flood, 0), which the secret 0 decrypts."""
            x, primes = self._vectors[i], params.levels[self._vectors[i].level]
            words = ring.backend.words(*words_of(x).shape[:3])
            ring.add(primes, sums[f"share.{i}"], words_of(x)[:, :, :1], out=words)
            data = Ciphertext(evaluator, words, x.level, layout_of(x))
            return self._operands[i]._replace(data=data).value

        result = self._nested(switched)
        return (
            result
            if self._recipient
            else secret_key_of(evaluator, np.zeros(ring.n)).decrypt(result)
        )
