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
    if isinstance(x, kind):
        return function(x)
    if type(x) is dict:
        return {key: replaced(kind, function, entry) for key, entry in x.items()}
    if is_nest(x):
        return getattr(x, "_make", type(x))(replaced(kind, function, entry) for entry in x)
    return x
