"""What a jitted function's plain arguments hold, so that any change records it again."""

import functools
import numbers
import types
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .container import Container
from .plaintext import Plaintext

VALUES = (type(None), numbers.Number, np.generic, str, bytes)

_PACKAGE = __name__.partition(".")[0]
_MOST_NESTED = 16


class Opaque(Exception):
    """Something can change unseen."""


class Token:
    """Stands for one result of ``jit``, whose graphs go when it does."""


class _Same:
    """Equal by identity, whatever ``==`` means for the object."""

    def __init__(self, x: object) -> None:
        self._x = x

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._x is self._x

    def __hash__(self) -> int:
        return id(self._x)


def _is_own(x: object) -> bool:
    """Whether it is one of the library's objects whose changes never alter a result."""
    is_of_a_kind = (
        callable(x) or hasattr(x, "_evaluator") or isinstance(x, Container | Plaintext | Token)
    )
    return is_of_a_kind and type(x).__module__.partition(".")[0] == _PACKAGE


def state_of(x: Any, holders: tuple[int, ...] = ()) -> object:
    """Equal only while ``x`` and all that it holds are unchanged. Globals count as fixed.

    Raises:
        Opaque: it holds an object whose changes cannot be seen.
    """
    if isinstance(x, VALUES):
        return type(x), x
    if type(x) is np.ndarray and not x.dtype.hasobject:
        return x.dtype, x.shape, x.tobytes()
    if _is_own(x) or isinstance(x, np.ufunc):
        return _Same(x)
    if id(x) in holders or len(holders) > _MOST_NESTED:
        raise Opaque
    label, parts = _parts(x)
    return label, *(state_of(part, (*holders, id(x))) for part in parts)


def _parts(x: Any) -> tuple[object, Any]:
    kind = type(x)
    if kind in (tuple, list, dict):
        return kind, x.items() if kind is dict else x
    if kind is types.FunctionType:
        try:
            cells = [cell.cell_contents for cell in x.__closure__ or ()]
        except ValueError:  # a variable that is not set yet
            raise Opaque from None
        return x, (cells, x.__defaults__, x.__kwdefaults__, vars(x))
    if kind is types.MethodType:
        return kind, (x.__func__, x.__self__)
    if kind is types.BuiltinFunctionType:
        return x, () if isinstance(x.__self__, types.ModuleType) else (x.__self__,)
    if kind is type(np.sum):
        return x, ()
    if kind is functools.partial:
        return kind, (x.func, x.args, x.keywords)
    if kind in (Chebyshev, Polynomial):
        return kind, (x.coef, x.domain, x.window)
    raise Opaque
