"""Checks of arguments that every layer shares."""

import numbers
from collections.abc import Collection

import numpy as np


def integer(name: str, value: object) -> int:
    """Return ``value`` as an int, refusing floats and bools."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    return int(value)


def between(name: str, value: object, least: int, most: int) -> int:
    if not least <= (number := integer(name, value)) <= most:
        raise ValueError(f"{name} is {number}, but the limits are {least} and {most}")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r:.40}")
    return bool(value)


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
