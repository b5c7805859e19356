"""The checks that every circuit makes before it starts."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..ckks import Ciphertext
from ..ckks.ciphertext import require_ciphertext
from ..ckks.evaluator import Evaluator
from ..errors import MissingKeyError


def own_ciphertext(evaluator: Evaluator, x: object, circuit: str) -> Ciphertext:
    mismatch = f"{circuit} was made for another context. Make one for the ciphertext's context."
    return require_ciphertext("x", x)._in(evaluator, mismatch)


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
