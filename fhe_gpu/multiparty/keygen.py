"""Public keys of s = s_1 + ... + s_n, which nobody holds.

It follows Mouchet, Troncoso-Pastoriza, Bossuat and Hubaux, "Multiparty Homomorphic Encryption from
Ring-Learning-with-Errors" (2021). Keys other than the relinearization key are linear in s, so with
a common a, the parties' own keys add up to the joint one. For that key, with the gadget g and a
second secret u = u_1 + ... + u_n, the two rounds give

    h0 = -u a + s g + e,   h1 = s a + e,   and then   b = s h0 + u h1 - s a' + e = s^2 g - s a' + e.

The paper's key has h1 as its second half. A common a' in its place keeps the key seeded in a file.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from ..backend import Array
from ..ckks import Context
from ..ckks.access import evaluator_of
from ..compiler.keys import key_levels
from ..errors import FHEError
from ..params import Parameters
from ..rlwe import KeyMaker, KeyShape
from ..rlwe.encryption import extended_noise, mask
from ..rlwe.keys import required_levels
from ..rns import Ring
from . import shamir
from .group import Group, checked_group
from .messages import Messages, Polynomials, Shape, accumulate, collected, listed, packed

FIRST, RELAY = "multiparty first round", "multiparty relay"
SECOND, KEYS = "multiparty second round", "multiparty keys"

_RELINEARIZATION = "relinearization"


def _key_shapes(params: Parameters, levels: Mapping[str, int]) -> dict[str, Shape]:
    return {name: Shape(*KeyShape.of(params, name, level)[:2]) for name, level in levels.items()}


def _linear_levels(group: Group) -> dict[str, int]:
    levels = key_levels(group.parameters, dict(sorted(group._steps.items())))
    return {name: level for name, level in levels.items() if name != _RELINEARIZATION}


def _gadget_shape(params: Parameters) -> Shape:
    return _key_shapes(params, required_levels(params))[_RELINEARIZATION]


def is_dealt(group: Group) -> bool:
    return group.threshold < len(group.parties)


def relay_shapes(group: Group) -> dict[str, Shape]:
    addresses = Shape(shamir.envelope_primes(group.parameters), len(group.parties), 2)
    shapes = dict.fromkeys(("h0", "h1"), _gadget_shape(group.parameters))
    return shapes | ({"addresses": addresses} if is_dealt(group) else {})


def _dealt_shapes(group: Group, padded: int) -> dict[str, Shape]:
    shapes = {
        "padded": Shape(shamir.share_primes(group.parameters), padded),
        "envelopes": Shape(shamir.envelope_primes(group.parameters), len(group.parties), 2),
    }
    return shapes if is_dealt(group) else {}


def keys_shapes(group: Group) -> dict[str, Shape]:
    params = group.parameters
    return _key_shapes(params, required_levels(params)) | _dealt_shapes(group, 1)


def first_shares(group: Group, ring: Ring, s: Array, u: Array, z: Array) -> Polynomials:
    """From a party's three ternary secrets."""
    params, (primes, digits, _) = group.parameters, _gadget_shape(group.parameters)
    maker, levels, seed = KeyMaker(ring, params, s), _linear_levels(group), group._common_seed("h")
    shares = {
        name: (shape.primes, maker.make(name, levels[name], group._common_seed(name))[0][:, :, :1])
        for name, shape in _key_shapes(params, levels).items()
    }
    e0, e1 = (extended_noise(ring, primes, params.special, digits, 1) for _ in range(2))
    maker.add_by_digits(primes, e0, ring.from_reals(primes, s))
    for name, secret, payload in (("h0", u, e0), ("h1", -s, e1)):
        pairs, _ = mask(ring, primes, ring.from_reals(primes, secret), payload, seed)
        shares[name] = primes, pairs[:, :, :1]
    if is_dealt(group):
        address = shamir.address(ring, params, z, group._common_seed("address"))
        shares["address"] = shamir.envelope_primes(params), address
    return shares


def second_shares(
    group: Group, ring: Ring, s: Array, u: Array, relay: Mapping[str, Array]
) -> Polynomials:
    params, (primes, digits, _) = group.parameters, _gadget_shape(group.parameters)
    secret = ring.from_reals(primes, s)
    payload = extended_noise(ring, primes, params.special, digits, 1)
    payload = ring.multiply(primes, relay["h0"], secret, payload)
    payload = ring.multiply(primes, relay["h1"], ring.from_reals(primes, u), payload)
    pairs, _ = mask(ring, primes, secret, payload, group._common_seed(_RELINEARIZATION))
    shares = {_RELINEARIZATION: (primes, pairs[:, :, :1])}
    if is_dealt(group):
        padded, envelopes = shamir.dealt(ring, params, s, group.threshold, relay["addresses"])
        shares["padded"] = shamir.share_primes(params), padded
        shares["envelopes"] = shamir.envelope_primes(params), envelopes
    return shares


def install(
    group: Group, ctx: Context, identity: str, levels: Mapping[str, int], halves: dict[str, Array]
) -> None:
    """Gives an empty context the keys with these first halves, which are used up."""
    evaluator = evaluator_of(ctx)

    def make(name: str, level: int) -> tuple[Array, bytes]:
        shape, seed = KeyShape.of(group.parameters, name, level), group._common_seed(name)
        pairs = evaluator.ring.seeded(shape.primes, shape.digits, seed)
        evaluator.ring.copy(shape.primes, halves.pop(name), pairs[:, :, :1])
        return pairs, seed

    evaluator.key_set.add(levels, make, evaluator.progress)
    evaluator.join(identity)


class Setup:
    """The aggregator's side of key generation. It takes two rounds with all the parties.

    A round that fails can be tried again. After a restart, give it the same messages once more.

    Args:
        options: keywords of ``Context``. Nobody reads alarms, so they are off.

    Raises:
        ProtocolError: a message is missing, repeated, foreign or damaged.
    """

    def __init__(self, group: Group, device: str = "auto", **options: Any) -> None:
        self._group = checked_group(group)
        options.setdefault("alarms", False)
        self._ctx = Context(group.parameters, device, **options)
        self._evaluator = evaluator_of(self._ctx)
        self._identity: str | None = None

    def first_round(self, messages: Messages) -> bytes:
        """From each party's ``first_round()``, the relay that all get for their second."""
        self._require_unfinished()
        group, ring, params = self._group, self._evaluator.ring, self._group.parameters
        summed = _key_shapes(params, _linear_levels(group))
        summed |= dict.fromkeys(("h0", "h1"), _gadget_shape(params))
        own = {"address": Shape(shamir.envelope_primes(params), 1, 2)} if is_dealt(group) else {}
        sums, digests, addresses = dict[str, Array](), {}, {}
        for name, digest, shares in collected(
            messages, group.parties, FIRST, {"group": group.identity}, ring, summed | own
        ):
            accumulate(ring, summed, sums, shares)
            digests[name], addresses[name] = digest, shares.get("address")
        ordered = b"".join(digests[name] for name in group.parties)
        self._identity, self._sums = key_set_of(ordered), sums
        if is_dealt(group):
            sums["addresses"] = self._side_by_side(addresses)
        relay = {name: (x.primes, sums.pop(name)) for name, x in relay_shapes(group).items()}
        return packed(RELAY, {"group": group.identity}, ring, relay, [ordered])

    def second_round(self, messages: Messages) -> Context:
        """From each party's ``second_round(relay)``, a context with all the public keys."""
        self._require_unfinished()
        if self._identity is None:
            raise FHEError("the first round has not been run. Call first_round(messages).")
        group, ring = self._group, self._evaluator.ring
        shapes = {_RELINEARIZATION: _gadget_shape(group.parameters)}
        shapes |= _dealt_shapes(group, len(group.parties))
        summed = {name: shape for name, shape in shapes.items() if name != "envelopes"}
        sums, self._envelopes = dict[str, Array](), dict[str, Array]()
        for name, _, shares in collected(
            messages, group.parties, SECOND, self._heading, ring, shapes
        ):
            accumulate(ring, summed, sums, shares)
            self._envelopes[name] = shares.get("envelopes")
        self._sums |= sums
        levels = required_levels(group.parameters) | _linear_levels(group)
        install(group, self._ctx, self._identity, levels, self._sums)
        return self._ctx

    def keys_for(self, party: str) -> bytes:
        """What that party's ``finish`` takes. It has no rotation keys, and need not be secret."""
        group, evaluator = self._group, self._evaluator
        if evaluator.identity is None:
            raise FHEError("the second round has not been run. Call second_round(messages).")
        if party not in group.parties:
            raise ValueError(f"{party!r:.100} is not one of {listed(group.parties)}")
        names, j = required_levels(group.parameters), group.parties.index(party)
        words = {name: evaluator.key_set.named[name].words[:, :, :1] for name in names}
        if is_dealt(group):
            words["padded"] = self._sums["padded"][:, j : j + 1]
            words["envelopes"] = self._side_by_side(
                {name: each[:, j : j + 1] for name, each in self._envelopes.items()}
            )
        keys = {name: (shape.primes, words[name]) for name, shape in keys_shapes(group).items()}
        return packed(KEYS, self._heading | {"party": party}, evaluator.ring, keys)

    @property
    def _heading(self) -> dict[str, Any]:
        return {"group": self._group.identity, "key_set": self._identity}

    def _side_by_side(self, by_party: Mapping[str, Array]) -> Array:
        backend = self._evaluator.backend
        with backend:
            return backend.xp.concatenate([by_party[name] for name in self._group.parties], 1)

    def _require_unfinished(self) -> None:
        if self._evaluator.identity is not None:
            raise FHEError("this setup has made its keys. For others, start with a new Group.")


def key_set_of(digests: bytes) -> str:
    """The joint key's identity, from those of all the first messages."""
    return hashlib.sha256(digests).hexdigest()[:32]
