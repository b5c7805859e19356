"""Checks a call of one of NumPy's functions, and hands it to the handler of the same meaning."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

# NumPy's functions and ufuncs that take encrypted arrays; dispatch.py fills it.
HANDLERS: dict[Callable[..., Any], Callable[..., Any]] = {}
RSQRT: Any = "x ** -0.5"
_NEVER_TAKEN = "out", "where", "dtype", "initial"


@functools.cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # some functions written in C have none
        return inspect.signature(lambda *args, **kwargs: None)


def _accepts(signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind_partial(*args, **kwargs)
    except TypeError:
        return False
    return True


def _operands_and_options(
    function: Callable[..., Any], args: Any, kwargs: Any
) -> tuple[list[Any], dict[str, Any]]:
    """One form of a call: what NumPy requires by position, and what is not a default by name."""
    signature, operands, options = _signature(function), [], dict[str, Any]()
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            operands += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            options |= value
        elif parameter.default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY:
            operands.append(value)
        elif value is not parameter.default:
            options[name] = value
    return operands, {k: v for k, v in options.items() if v is not None or k not in _NEVER_TAKEN}


def call_handler(function: Any, args: Any, kwargs: Any) -> Any:
    name = f"{getattr(function, '__module__', 'numpy')}.{function.__name__}"
    if function not in HANDLERS:
        refuse(name)
    if not isinstance(function, np.ufunc):
        args, kwargs = _operands_and_options(function, args, kwargs)
        taken = _signature(HANDLERS[function])
        for keyword in kwargs:
            if keyword in _NEVER_TAKEN or not _accepts(taken, **{keyword: None}):
                refuse(f"{name} with {keyword}")
        if not _accepts(taken, *args):
            refuse(f"{name} with {len(args)} positional arguments")
    return HANDLERS[function](*args, **kwargs)


def refuse(what: str) -> NoReturn:
    raise TypeError(
        f"an EncryptedArray does not support {what}. docs/arrays.md lists what it does."
    )
