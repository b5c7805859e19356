"""Federated averaging (McMahan et al., 2017), where only the weighted mean is ever decrypted.

A sum needs no slots, so each coefficient holds a number, as a share of the modulus Q. That leaves
the flood far below the numbers' last bits. An answer is rounded to its top 30 bits or so, after
its flooding, so a number takes 24 bytes in an update and 4 in an answer.
"""

from __future__ import annotations

import hashlib
import json
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from ..checks import between
from ..ckks import Context
from ..ckks.access import evaluator_of
from ..ckks.stored import MOST_ITEMS
from ..errors import ParameterError
from ..params import Parameters, Primes
from ..params.access import scales
from ..rns import Ring
from ..rns.conversion import ModDown
from . import states
from .group import Group, checked_group, checked_names
from .ledger import Claims
from .messages import Letter, Messages, Shape, accumulate, collected, listed, packed
from .request import Request, Term, joint

_UPDATE = "multiparty update"
_FILL = 0.45  # of the modulus, that a sum can reach on either side of zero
_DEVIATIONS = 9  # that no error reaches
_LEAST_BITS = 16  # of the bound
_PIECE = 1 << 18  # numbers at a time, which stay in the cache


class _Terms(NamedTuple):
    """What all contributors must have in common."""

    entries: list[states.Entry]
    weights: dict[str, int]
    bound: float

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self, sort_keys=True).encode()).hexdigest()

    @property
    def total(self) -> int:
        return sum(self.weights.values())

    @property
    def byte(self) -> float:
        """The share of the modulus that a byte of 1 has."""
        return _FILL / (255 * len(self.weights))

    def items(self, params: Parameters) -> int:
        total = self.total
        return -(-sum(entry.count(total) for entry in self.entries) >> params.log_n)

    def shapes(self, params: Parameters, name: str, primes: Primes, parts: int) -> dict[str, Shape]:
        """Of the pieces that hold a state."""
        items, step = self.items(params), _PIECE >> params.log_n
        return {
            f"{name}.{i}": Shape(primes, min(step, items - start), parts)
            for i, start in enumerate(range(0, items, step))
        }


class Averaging:
    """The weighted mean of state dicts. The contributors and the aggregator each make the same one.

    Args:
        state: a state dict of the model, or a dict of NumPy arrays. Only its names, shapes and
            types are read. Whole numbers and Booleans get the whole number nearest their mean.
        weights: for each contributor's name, a whole number such as its rows. They are public. By
            default, the group's parties count alike. A contributor need not be a party.
        bound: the largest magnitude of a real number. The error is in proportion to it.
    """

    def __init__(
        self,
        group: Group,
        state: Mapping[str, Any],
        weights: Mapping[str, int] | None = None,
        *,
        bound: float = 128.0,
    ) -> None:
        self._group = checked_group(group)
        self._terms = _checked_terms(group, states.entries_of(state), weights, bound)

    def encrypt(self, ctx: Context, name: str, state: Mapping[str, Any], *, round: int) -> bytes:
        """That contributor's update for a round, under the joint key of ``ctx``.

        Raises:
            ValueError: the state is of another model, or a value is not finite or beyond the bound.
        """
        evaluator, terms = joint(self._group, evaluator_of(ctx)), self._terms
        fields, (weight,) = self._heading(ctx, round), _weights_of(terms, [name])
        if unlike := set(states.entries_of(state)).symmetric_difference(terms.entries):
            raise ValueError(
                f"the state differs from the model's in the name, shape or type of "
                f"{listed(sorted({entry.name for entry in unlike}))}"
            )
        ring, primes, total = evaluator.ring, ctx.params.levels[0], terms.total
        shares, start = np.zeros(terms.items(ctx.params) * ring.n), 0
        for entry in terms.entries:
            if entry.is_whole:
                own = states.digits_of(entry, state[entry.name], weight, total) * terms.byte
            else:
                own = states.reals_of(entry, state[entry.name], terms.bound)
                own *= _FILL / terms.bound * weight / total
            shares[start : (start := start + len(own))] = own
        words = {}
        for i, start in enumerate(range(0, len(shares), _PIECE)):
            piece = shares[start : start + _PIECE].reshape(-1, ring.n) * float(math.prod(primes))
            with ring.backend:
                message = ring.from_reals(primes, ring.backend.keep(piece))
            words[f"words.{i}"] = primes, evaluator.encrypt(0, message)
        return packed(_UPDATE, fields | {"party": name}, ring, words)

    def request(
        self,
        ctx: Context,
        updates: Messages,
        *,
        round: int,
        of: Iterable[str] | None = None,
        by: Iterable[str] | None = None,
    ) -> Request:
        """Add up the updates, and ask for their mean. Its ``combine`` gives a state dict.

        A party answers for only one set of updates in each round, since the difference of two
        means can show a single update.

        Args:
            of: the contributors whose updates count, at least two. By default, all.
            by: the parties that are to answer. By default, all.

        Raises:
            ProtocolError: an update is missing, repeated, damaged, or of another round or model.
            ParameterError: the mean would not be good to 2^-16 of the bound.
        """
        group, terms, evaluator = self._group, self._terms, joint(self._group, evaluator_of(ctx))
        present, by = (
            tuple(terms.weights) if of is None else checked_names("of", of),
            group._decryptors(by),
        )
        _require_room(group, terms, present, len(by))
        ring, params, fields = evaluator.ring, ctx.params, self._heading(ctx, round)
        shapes = terms.shapes(params, "words", params.levels[0], 2)
        sums, digests, a, b = dict[str, Array](), [], {}, {}
        for _, digest, words in collected(updates, present, _UPDATE, fields, ring, shapes):
            accumulate(ring, shapes, sums, words)
            digests.append(digest)
        for i, name in enumerate(shapes):
            randomized = evaluator.encrypt(0, sums.pop(name))
            a[f"a.{i}"] = params.levels[0], randomized[:, :, 1:]
            b[f"b.{i}"] = _kept(params), _rounded(ring, params, randomized[:, :, :1])
        details = {
            **terms._asdict(),
            "of": present,
            "round": fields["round"],
            "updates": hashlib.sha256(b"".join(sorted(digests))).hexdigest(),
        }
        request = Average()
        request._compose(group, evaluator, by, details, [], a | b)
        return request

    def _heading(self, ctx: Context, round: int) -> dict[str, Any]:
        return {
            "group": self._group.identity,
            "key_set": evaluator_of(ctx).identity,
            "round": between("round", round, 0, 1 << 53),
            "model_or_weighting": self._terms.digest,
        }


class Average(Request):
    _KIND = "multiparty average"

    @property
    def _subject(self) -> str:
        return f"round {self._round}, of {listed(self._present)}"

    def _read(self, letter: Letter) -> None:
        fields, group, params = letter.details, self._group, self._group.parameters
        entries = [states.Entry.checked(*entry) for entry in fields["entries"]]
        self._terms = _checked_terms(group, entries, fields["weights"], fields["bound"])
        self._present, self._updates = (
            checked_names("of", fields["of"]),
            bytes.fromhex(fields["updates"]),
        )
        self._round = between("round", fields["round"], 0, 1 << 53)
        _require_room(group, self._terms, self._present, len(self._by))
        a = self._terms.shapes(params, "a", params.levels[0], 1)
        b = self._terms.shapes(params, "b", _kept(params), 1)
        words, _ = letter.read(self._evaluator.ring, a | b)
        self._halves = [(params.levels[0], words[name]) for name in a]
        self._first_halves = [words[name] for name in b]

    def _claims(self) -> Claims:
        cause = (
            f"it has answered for other updates in round {self._round}, and the difference of two "
            "means can show a single update. Go on to a new round"
        )
        subject = f"round {self._round} of {self._terms.digest}".encode()
        return {**super()._claims(), subject: (self._updates, cause)}

    def _answer_shapes(self) -> dict[str, Shape]:
        return self._terms.shapes(self._group.parameters, "share", _kept(self._group.parameters), 1)

    def _shares(self, term: Term) -> dict[str, Array]:
        ring, params = self._evaluator.ring, self._group.parameters
        deviation = _deviation(self._group, len(self._present))
        return {
            f"share.{i}": _rounded(ring, params, self._flooded_share(0, a, term, deviation))
            for i, (_, a) in enumerate(self._halves)
        }

    def _result(self, sums: dict[str, Array]) -> dict[str, Any]:
        ring, terms, kept = self._evaluator.ring, self._terms, _kept(self._group.parameters)
        phases = (ring.add(kept, b, sums[f"share.{i}"]) for i, b in enumerate(self._first_halves))
        shares = np.concatenate(
            [ring.backend.export(ring.to_reals(kept, x), "numpy") for x in phases]
        ).ravel()
        shares /= math.prod(kept)
        state, start, weight, total = {}, 0, sum(_weights_of(terms, self._present)), terms.total
        for entry in terms.entries:
            own = shares[start : (start := start + entry.count(total))]
            if entry.is_whole:
                own = states.whole_mean(entry, np.rint(own / terms.byte).astype(int), weight, total)
            else:
                own = own * (terms.bound / _FILL * total / weight)
            state[entry.name] = states.restored(entry, own)
        return state


def _rounded(ring: Ring, params: Parameters, x: Array) -> Array:
    primes, kept = params.levels[0], _kept(params)
    with ring.backend:
        return ModDown(ring, primes, kept, primes[len(kept) :])(x)


def _kept(params: Parameters) -> Primes:
    """The primes of an answer."""
    primes = params.levels[0]
    return primes[: 1 if primes[0] > 2**29 else 2]


def _deviation(group: Group, updates: int) -> float:
    """The request's own encryption of zero is one more."""
    return group._flooding.deviation(group.parameters, updates + 1, 0)


def _weights_of(terms: _Terms, names: Iterable[str]) -> list[int]:
    if strangers := [name for name in names if name not in terms.weights]:
        raise ValueError(
            f"{listed(strangers)} has no weight. The contributors are {listed(terms.weights)}."
        )
    return [terms.weights[name] for name in names]


def _require_room(group: Group, terms: _Terms, present: tuple[str, ...], shares: int) -> None:
    if len(present) < 2:
        raise ValueError("the mean of a single update is that update. Name at least two.")
    params, part = group.parameters, sum(_weights_of(terms, present)) / terms.total
    flood = _deviation(group, len(present)) * scales(params)[0] / math.prod(params.levels[0])
    rounding = 12**-0.5 / math.prod(_kept(params))
    error = _DEVIATIONS * math.sqrt(shares + 1) * math.hypot(flood, rounding)
    has_bytes = any(entry.is_whole for entry in terms.entries)
    if error > _FILL * part * 2.0**-_LEAST_BITS or (has_bytes and error > terms.byte / 2):
        raise ParameterError(
            f"there is too little room for the flooding of {len(present)} updates with {part:.2g} "
            "of the weight. Leave absent contributors out of weights, or use a Group with "
            "Parameters(0, scale_bits=105, parties=...)."
        )


def _checked_terms(
    group: Group, entries: list[states.Entry], weights: Mapping[str, int] | None, bound: float
) -> _Terms:
    weights = dict.fromkeys(group.parties, 1) if weights is None else weights
    if not isinstance(weights, Mapping):
        raise TypeError("weights must be a dict with a whole number for each contributor's name")
    if not isinstance(bound, numbers.Real) or not 2.0**-100 < float(bound) < 2.0**100:
        raise ValueError(f"bound must be a positive number, not {bound!r:.40}")
    counts = {
        name: between(f"the weight of {name!r}", weights[name], 1, 1 << 48)
        for name in checked_names("weights", weights)
    }
    between("the number of contributors", len(counts), 2, 1 << 16)
    terms = _Terms(entries, counts, float(bound))
    between("the number of ciphertexts for the state", terms.items(group.parameters), 1, MOST_ITEMS)
    return terms
