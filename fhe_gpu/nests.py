"""Tuples, lists and dicts within one another, as arguments and results come."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any


class Branch(ABC):
    """An object of a higher layer that is a nest of its arrays, as a table is."""

    @abstractmethod
    def _children(self) -> list[Any]: ...

    @abstractmethod
    def _with_children(self, children: Sequence[Any]) -> Any:
        """Given plain arrays, it is what the object decrypts to."""

    @abstractmethod
    def _description(self) -> Any:
        """All but the children, as JSON."""


def description_of(x: Branch) -> Any:
    return x._description()


def is_nest(x: object) -> bool:
    if isinstance(x, Branch):
        return True
    return type(x) in (tuple, list, dict) or (isinstance(x, tuple) and hasattr(x, "_make"))


def leaves(x: Any) -> Iterator[Any]:
    if is_nest(x):
        for entry in (
            x._children() if isinstance(x, Branch) else x.values() if type(x) is dict else x
        ):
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
    if isinstance(x, Branch):
        return x._with_children([with_leaves(function, entry, whole) for entry in x._children()])
    if type(x) is dict:
        return {key: with_leaves(function, entry, whole) for key, entry in x.items()}
    return getattr(x, "_make", type(x))(with_leaves(function, entry, whole) for entry in x)
