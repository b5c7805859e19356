"""A plain batch in parts that a query can hold, and the parts' results as one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import nests
from ..programs.interface import Interface, signature_of

Arguments = tuple[Sequence[Any], Mapping[str, Any]]


def parts_of(interface: Interface, arguments: Arguments, most: int | None) -> list[Arguments]:
    """Whatever is no batch stays whole, so that ``encrypt`` says what is wrong with it."""
    (args, kwargs), signature = arguments, signature_of(interface)
    names = signature.preparation.names if signature.preparation else signature.arguments
    only = args[0] if len(args) == 1 and not kwargs else None
    if isinstance(only, Mapping):
        args, kwargs = [], only
    elif isinstance(only, tuple | list) and len(names) > 1:
        args = only
    try:
        (items,) = {len(x) for x in (*args, *kwargs.values())}
    except (TypeError, ValueError):
        return [arguments]
    if most is None or items <= most:
        return [arguments]
    return [
        ([_rows(x, span) for x in args], {name: _rows(x, span) for name, x in kwargs.items()})
        for span in (slice(first, first + most) for first in range(0, items, most))
    ]


def _rows(x: Any, span: slice) -> Any:
    return getattr(x, "iloc", x)[span]


def joined(results: Sequence[Any]) -> Any:
    """Of the same nest. What is no array is the same in all."""
    if len(results) == 1:
        return results[0]
    columns = zip(*map(nests.leaves, results), strict=True)

    def whole(first: Any) -> Any:
        column = next(columns)
        return np.concatenate(column) if isinstance(first, np.ndarray) else first

    return nests.with_leaves(whole, results[0])
