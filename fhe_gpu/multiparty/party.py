"""One holder of a share."""

from __future__ import annotations

import os
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..backend import Array
from ..ckks import Context
from ..ckks.access import evaluator_of
from ..ckks.evaluator import Evaluator
from ..errors import FHEError, KeyMismatchError
from ..files import writing
from ..loading import load
from ..params import Primes
from ..rlwe.keys import required_levels
from . import keygen, shamir
from .averaging import Average
from .decryption import Decryption
from .group import Group, checked_group
from .ledger import Ledger
from .messages import Letter, Message, ProtocolError, Shape, from_aggregator, listed, packed
from .refresh import Refresh
from .request import Request

_SECRET = "secret multiparty share"
_FIRST, _KEY_SET = b"first round", b"key set"
_REQUESTS: dict[str, Any] = {kind._KIND: kind for kind in (Decryption, Refresh, Average)}


class Party:
    """A member of a group, whose share and record of answers lie in a folder.

    A new folder gets a new secret; with the same folder, it carries on after a restart. Asked the
    same thing twice, it gives the same bytes, as long as they are among its last four answers.
    Never copy the folder, or put back an older state of it.

    Raises:
        KeyMismatchError: the folder belongs to another party or group.
    """

    def __init__(
        self, group: Group, name: str, folder: str | os.PathLike[str], device: str = "auto"
    ) -> None:
        if name not in checked_group(group).parties:
            raise ValueError(f"{name!r:.100} is not one of {listed(group.parties)}")
        self._group, self._member, self._device = group, name, device
        self._folder, self._heading = (
            Path(folder).resolve(),
            {"group": group.identity, "party": name},
        )
        self._ring = evaluator_of(self._new_context()).ring
        self._ledger = Ledger(self._folder, name, group.results)
        if not (self._folder / "secret.fhe").exists():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._ledger.create()
            if self._ledger.claimed(_FIRST):
                raise FHEError(f"the secret in {str(self._folder)!r} is lost. Start a new Group.")
            with self._ring.backend:
                secrets = self._ring.backend.export(self._ring.ternary(3), "numpy")
            blobs = [secrets.astype(np.int8).tobytes()]
            self._keep(packed(_SECRET, self._heading | {"key_set": None}, blobs=blobs), False)
        self._secret()

    @property
    def name(self) -> str:
        return self._member

    @property
    def context(self) -> Context:
        """For encrypting under the joint key, once ``finish`` has run. It has no rotation keys."""
        return self._context

    @property
    def results_left(self) -> int:
        """The vectors that it can still answer for."""
        return self._group.results - self._ledger.results()

    def first_round(self) -> bytes:
        """Its message for ``Setup.first_round``."""

        def make() -> bytes:
            with self._ring.backend:
                shares = keygen.first_shares(self._group, self._ring, *self._ternaries())
            return packed(keygen.FIRST, self._heading, self._ring, shares)

        return self._ledger.once(_FIRST, {_FIRST: (_FIRST, "")}, 0, make)

    def second_round(self, relay: Message) -> bytes:
        """Its message for ``Setup.second_round``, from what the first round gave.

        Raises:
            ProtocolError: the relay is foreign, or is not the one that it has answered before.
        """
        group, ring = self._group, self._ring
        letter = from_aggregator(relay, keygen.RELAY, {"group": group.identity})
        sums, blobs = letter.read(ring, keygen.relay_shapes(group))
        digests, place = b"".join(blobs), 32 * group.parties.index(self._member)
        if digests[place : place + 32] != self.first_round()[-32:]:
            raise ProtocolError(
                f"the relay was made from another first message than that of {self._member!r}. Run "
                "the first round again.",
                [self._member],
            )
        identity = keygen.key_set_of(digests)

        def make() -> bytes:
            with ring.backend:
                s, u, _ = self._ternaries()
                shares = keygen.second_shares(group, ring, s, u, sums)
            return packed(keygen.SECOND, self._heading | {"key_set": identity}, ring, shares)

        cause = "it has answered another relay, and a second answer could leak. Start a new Group"
        claims = {_KEY_SET: (identity.encode(), cause), b"relay": (letter.digest, cause)}
        return self._ledger.once(letter.digest, claims, 0, make)

    def finish(self, keys: Message) -> Context:
        """Take what ``Setup.keys_for`` made for this party, and return ``context``."""
        group, ring, params = self._group, self._ring, self._group.parameters
        if (claimed := self._ledger.claimed(_KEY_SET)) is None:
            raise FHEError(
                f"{self._member!r} has not had its second round. Call second_round(relay)."
            )
        fields = self._heading | {"key_set": claimed.decode()}
        words, _ = from_aggregator(keys, keygen.KEYS, fields).read(ring, keygen.keys_shapes(group))
        if self._secret().details["key_set"] is None:
            primes, ctx = shamir.share_primes(params), self._new_context()
            with ring.backend:
                s, _, z = self._ternaries()
                if keygen.is_dealt(group):
                    share = shamir.received(ring, params, z, words["padded"], words["envelopes"])
                else:
                    share = ring.from_reals(primes, s)
            keygen.install(group, ctx, claimed.decode(), required_levels(params), words)
            ctx.save(self._folder / "context.fhe")
            self._keep(packed(_SECRET, fields, ring, {"share": (primes, share)}), True)
        return self._context

    def read(self, request: Message) -> Request:
        """The aggregator's request, to look at before answering, or to ``combine`` the answers.

        Raises:
            ProtocolError: it belongs to another group or key.
            FormatError: it is damaged.
        """
        letter, evaluator = Letter(request), self._evaluator
        fields = {"group": self._group.identity, "key_set": evaluator.identity}
        kind = letter.kind if letter.kind in _REQUESTS else "multiparty request"
        letter = from_aggregator(letter.data, kind, fields)
        opened: Request = object.__new__(_REQUESTS[kind])
        opened._open(self._group, evaluator, letter)
        return opened

    def answer(self, request: Message) -> bytes:
        """Its flooded share, for the request's ``combine``.

        Raises:
            ProtocolError: it is not asked, an answer could leak, or its results are used up.
        """
        asked = self.read(request)
        if self._member not in asked.by:
            raise ProtocolError(
                f"the request is for {listed(asked.by)}, and not for {self._member!r}",
                [self._member],
            )
        shape = Shape(shamir.share_primes(self._group.parameters))
        share = self._secret().read(self._ring, {"share": shape})[0]["share"]
        make = partial(asked._answer, self._member, partial(self._term, share, asked.by))
        return self._ledger.once(asked._digest, asked._claims(), asked.results, make)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no secret, and opens the same folder."""
        return Party, (self._group, self._member, self._folder, self._device)

    def __repr__(self) -> str:
        return f"Party({self._member!r}, in {str(self._folder)!r})"

    def _term(self, share: Array, by: tuple[str, ...], primes: Primes) -> Array:
        ring, names = self._ring, self._group.parties
        limbs = [shamir.share_primes(self._group.parameters).index(q) for q in primes]
        term = ring.backend.keep(share[ring.backend.xp.asarray(limbs)])
        if keygen.is_dealt(self._group):
            own, *present = (names.index(name) + 1 for name in (self._member, *by))
            ring.scale_limbs(primes, term, shamir.lagrange(primes, own, present))
        return term

    def _new_context(self) -> Context:
        return Context(self._group.parameters, self._device, progress=False)

    @cached_property
    def _context(self) -> Context:
        if (identity := self._secret().details["key_set"]) is None:
            raise FHEError(f"{self._member!r} has no keys yet. Run both rounds, and then finish.")
        path = self._folder / "context.fhe"
        ctx: Context = load(path, device=self._device, allow_insecure=True, alarms=False)
        if not evaluator_of(ctx).has_key_set(self._group.parameters, identity):
            raise KeyMismatchError(f"{str(path)!r} belongs to another key. Put the right one back.")
        return ctx

    @property
    def _evaluator(self) -> Evaluator:
        return evaluator_of(self._context)

    def _secret(self) -> Letter:
        letter = Letter(self._folder / "secret.fhe")
        if cause := letter.mismatch(_SECRET, self._heading):
            raise KeyMismatchError(
                f"the secret in {str(self._folder)!r} is not that of {self._member!r}: {cause}. "
                "Give each party of each group its own folder."
            )
        return letter

    def _ternaries(self) -> list[Array]:
        """Its term s of the secret, its u for relinearization, and the key z of its envelopes."""
        rows = np.frombuffer(self._secret().read()[1][0], np.int8).reshape(3, 1, -1)
        return [self._ring.backend.keep(row.astype(float)) for row in rows]

    def _keep(self, secret: bytes, overwrite: bool) -> None:
        with writing(self._folder / "secret.fhe", secret=True, overwrite=overwrite) as file:
            file.write(secret)
