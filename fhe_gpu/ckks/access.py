"""How the layers above reach into the public classes, which show users none of this.

A ciphertext is made from words by ``Ciphertext(evaluator, words, level, layout)``.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

from ..backend import Array
from ..files import File
from ..rns import SwitchKey
from .ciphertext import Ciphertext
from .container import Container
from .context import Context
from .encrypted import MIXED, Encrypted
from .evaluator import Evaluator
from .layout import Layout, Shaped
from .plaintext import Plaintext
from .secret import SecretKey

_Encrypted = TypeVar("_Encrypted", bound=Encrypted)

# These are on the path of every operation, where a Python function would add a frame.
owner_of: Callable[[Encrypted | SecretKey | Context], Evaluator] = attrgetter("_evaluator")
level_of: Callable[[Encrypted], int] = attrgetter("_level")
layout_of: Callable[[Shaped], Layout] = attrgetter("_layout")
# (limbs, items, parts, N). They must not be written.
words_of: Callable[[Encrypted], Array] = attrgetter("_words")
# Of (x, level): the words of x at that level, which is at most its own.
words_at: Callable[[Ciphertext, int], Array] = Ciphertext._at
# Of (plaintext, level): its residues at that level's scale. It must come from `as_plaintext`.
plaintext_words: Callable[[Plaintext, int], Array] = Plaintext._at


def evaluator_of(ctx: Context) -> Evaluator:
    """Of what a user passed as a context."""
    if not isinstance(ctx, Context):
        raise TypeError(f"ctx must be a Context, not {type(ctx).__name__}")
    return ctx._evaluator


def context_of(evaluator: Evaluator) -> Context:
    return Context._of(evaluator)


def secret_key_of(evaluator: Evaluator, coefficients: Array) -> SecretKey:
    """From N ternary coefficients on the host."""
    return SecretKey._from_host(evaluator, coefficients)


def with_words(x: Ciphertext, words: Array, layout: Layout | None = None) -> Ciphertext:
    """Other words of the same context and level."""
    return Ciphertext(x._evaluator, words, x._level, layout or x._layout)


def with_layout(x: Ciphertext, layout: Layout) -> Ciphertext:
    """The same words, read in another way. Slots repeat, so a longer length is always right."""
    return Ciphertext(x._evaluator, x._words, x._level, layout)


def adopted(x: _Encrypted, evaluator: Evaluator, mismatch: str = MIXED) -> _Encrypted:
    """``x`` in ``evaluator``'s context, or KeyMismatchError(mismatch) if it has other keys."""
    return x if x._evaluator is evaluator else x._in(evaluator, mismatch)


def rotation_route(x: Ciphertext, steps: int) -> list[SwitchKey]:
    """The keys that ``x.rotate(steps)`` applies in turn. It fails as that does."""
    return x._route("rotate", steps)


def save_as(x: Ciphertext, file: File, kind: str, more: dict[str, Any], *after: Any) -> None:
    """As a file of another kind, with ``more`` in its description.

    ``after`` is the format's version, further ciphertexts, and plain tensors with their parts.
    """
    x._save(file, kind, more, *after)


def polyval_in(container: Container, poly: Any) -> Container:
    return container._polyval(poly)
