"""What decryption, refreshing and averaging share: one request, and an answer from each party."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from ..backend import Array
from ..ckks.evaluator import Evaluator
from ..errors import KeyMismatchError
from ..files import File, writing
from ..params import Primes
from ..params.access import scales
from ..rns import Ring
from .group import Group, checked_group
from .ledger import Claims
from .messages import (
    Letter,
    Messages,
    Polynomials,
    Shape,
    accumulate,
    as_damage,
    collected,
    listed,
    packed,
)

ANSWER = "multiparty answer"

# Modulo some primes, a party's term of the secret among those who answer.
Term = Callable[[Primes], Array]

_FINEST, _LAYER = 2.0**36, 2.0**20


class Request(ABC):
    """What the aggregator asks of the parties. ``bytes(request)`` is the message for them.

    Each is made from a newly randomized copy of its ciphertexts. So if a party drops out, make
    another for those that are left.
    """

    _KIND: ClassVar[str]
    _halves: Sequence[tuple[Primes, Array]]  # the polynomials a, which meet the parties' secrets

    @property
    def by(self) -> tuple[str, ...]:
        """The parties that must answer."""
        return self._by

    @property
    def results(self) -> int:
        """The vectors in it, which count towards the group's limit."""
        return sum(int(a.shape[1]) for _, a in self._halves)

    def combine(self, answers: Messages) -> Any:
        """The result, from the answer of each party in ``by``. Anyone who has those can do this.

        Raises:
            ProtocolError: an answer is missing, repeated, foreign or damaged.
        """
        ring, shapes, sums = self._evaluator.ring, self._answer_shapes(), dict[str, Array]()
        for _, _, shares in collected(answers, self._by, ANSWER, self._heading, ring, shapes):
            accumulate(ring, shapes, sums, shares)
        with ring.backend:
            return self._result(sums)

    def save(self, file: File) -> None:
        """Write the message to a path or binary file object."""
        with writing(file) as opened:
            opened.write(self._data)

    def __bytes__(self) -> bytes:
        return self._data

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._subject}, by {listed(self._by)})"

    def _compose(
        self,
        group: Group,
        evaluator: Evaluator,
        by: Iterable[str] | None,
        details: dict[str, Any],
        blobs: Sequence[bytes],
        polynomials: Polynomials | None = None,
    ) -> None:
        """The aggregator reads its own message, so that it has just what the parties have."""
        fields = {
            "group": group.identity,
            "key_set": evaluator.identity,
            "by": group._decryptors(by),
        }
        message = packed(self._KIND, fields | details, evaluator.ring, polynomials, blobs)
        self._open(group, evaluator, Letter(message))

    def _open(self, group: Group, evaluator: Evaluator, letter: Letter) -> None:
        self._group, self._evaluator = group, evaluator
        self._data, self._digest = letter.data, letter.digest
        self._heading = {"group": group.identity, "request": letter.digest.hex()}
        with as_damage():
            self._by = group._decryptors(letter.details["by"])
            self._read(letter)

    def _answer(self, party: str, term: Term) -> bytes:
        ring, shapes = self._evaluator.ring, self._answer_shapes()
        with ring.backend:
            shares = self._shares(term)
        polynomials = {name: (shape.primes, shares[name]) for name, shape in shapes.items()}
        return packed(ANSWER, self._heading | {"party": party}, ring, polynomials)

    def _claims(self) -> Claims:
        """Each polynomial a, known by its first limb, belongs to this request."""
        cause = (
            "it has answered for this ciphertext in another request, and a second share would leak "
            "its secret. Make a new request"
        )
        limbs = (self._evaluator.ring.fetch(primes[:1], a[:1])[0] for primes, a in self._halves)
        return {hashlib.sha256(a).digest(): (self._digest, cause) for limb in limbs for a in limb}

    def _flood(self, level: int, items: int, deviation: float) -> Array:
        params = self._group.parameters
        wide = deviation * scales(params)[level]
        return gaussian(self._evaluator.ring, params.levels[level], items, wide)

    def _flooded_share(self, level: int, a: Array, term: Term, deviation: float) -> Array:
        """a s_i + flood."""
        primes, flood = (
            self._group.parameters.levels[level],
            self._flood(level, a.shape[1], deviation),
        )
        return self._evaluator.ring.multiply(primes, a, term(primes), flood, out=flood)

    @property
    @abstractmethod
    def _subject(self) -> str: ...

    @abstractmethod
    def _read(self, letter: Letter) -> None: ...

    @abstractmethod
    def _answer_shapes(self) -> dict[str, Shape]: ...

    @abstractmethod
    def _shares(self, term: Term) -> dict[str, Array]: ...

    @abstractmethod
    def _result(self, sums: dict[str, Array]) -> Any: ...


def gaussian(ring: Ring, primes: Primes, items: int, deviation: float) -> Array:
    """Wide Gaussians in doubles skip integers, so narrower ones are added until none is skipped."""
    noise = ring.wide_noise(primes, items, deviation)
    while deviation > _FINEST:
        deviation /= _LAYER
        ring.add(primes, noise, ring.wide_noise(primes, items, deviation), out=noise)
    return noise


def joint(group: Group, evaluator: Evaluator) -> Evaluator:
    if evaluator.params != checked_group(group).parameters or (
        evaluator.keys.relinearization.seed != group._common_seed("relinearization")
    ):
        raise KeyMismatchError(
            "this is not under the group's key. Use the context that its Setup or its parties have."
        )
    return evaluator
