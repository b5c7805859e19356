"""Unpickling where the GPU cannot be used."""

from collections.abc import Callable
from typing import Any, NoReturn

from ..errors import ForkError


def reduced(value: object, rebuild: Callable[..., object], *arguments: Any) -> tuple[Any, ...]:
    """A result for ``__reduce__``."""
    return _unpickle, (type(value), rebuild, *arguments)


def _unpickle(kind: type, rebuild: Callable[..., object], *arguments: Any) -> object:
    """A pool hangs if a task fails to unpickle, so a forked worker gets its error on first use."""
    try:
        return rebuild(*arguments)
    except ForkError:
        return object.__new__(type(kind.__name__, (kind,), {"__getattr__": _refuse}))


def _refuse(self: object, name: str) -> NoReturn:
    raise ForkError
