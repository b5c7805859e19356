"""The checks that every circuit makes before it starts."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..ckks import Ciphertext
from ..ckks.access import adopted, owner_of
from ..ckks.ciphertext import require_ciphertext
from ..ckks.evaluator import Evaluator
from ..errors import MissingKeyError


def own_ciphertext(evaluator: Evaluator, x: object, circuit: str) -> Ciphertext:
    mismatch = f"{circuit} was made for another context. Make one for the ciphertext's context."
    return adopted(require_ciphertext("x", x), evaluator, mismatch)


def ring_ciphertext(evaluator: Evaluator, x: object, circuit: str) -> Ciphertext:
    """As ``own_ciphertext``, but one of another key set of the same ring stays with its keys."""
    x = require_ciphertext("x", x)
    owner = owner_of(x)
    if owner is evaluator or (
        owner.device_ring is evaluator.device_ring and owner.identity != evaluator.identity
    ):
        return x
    return own_ciphertext(evaluator, x, circuit)


@contextmanager
def needing_keys_of(circuit: str) -> Iterator[None]:
    """Names the circuit, and not one of its steps, as the cure."""
    try:
        yield
    except MissingKeyError:
        raise MissingKeyError(
            f"this context lacks the {circuit}'s rotation keys. "
            f"Call ctx.add_keys(secret, {circuit})."
        ) from None
