"""Tuples, lists and dicts within one another, as arguments and results come."""

from collections.abc import Callable, Iterator
from typing import Any


def is_nest(x: object) -> bool:
    return type(x) in (tuple, list, dict) or (isinstance(x, tuple) and hasattr(x, "_make"))


def leaves(x: Any) -> Iterator[Any]:
    if is_nest(x):
        for entry in x.values() if type(x) is dict else x:
            yield from leaves(entry)
    else:
        yield x


def replaced(kind: Any, function: Callable[[Any], Any], x: Any) -> Any:
    """The same nest, with ``function`` applied to whatever is of that kind."""
    return with_leaves(lambda leaf: function(leaf) if isinstance(leaf, kind) else leaf, x, kind)


def with_leaves(function: Callable[[Any], Any], x: Any, whole: Any = ()) -> Any:
    """The same nest, with ``function`` applied to whatever is no nest, or of the kind ``whole``."""
    if not is_nest(x) or isinstance(x, whole):
        return function(x)
    if type(x) is dict:
        return {key: with_leaves(function, entry, whole) for key, entry in x.items()}
    return getattr(x, "_make", type(x))(with_leaves(function, entry, whole) for entry in x)
