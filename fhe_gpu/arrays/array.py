"""The array that users see. Its operations build a graph, which is run at once or planned."""

from __future__ import annotations

import copy
import functools
import html
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .. import nests
from ..backend import Array, Backend
from ..checks import integer
from ..ckks.container import Container, gathered
from ..ckks.layout import Shaped
from ..ckks.values import as_array, as_scalar
from ..compiler import graph
from ..compiler.accuracy import Setting, setting
from ..compiler.graph import Composition, Node
from ..compiler.interval import Interval
from ..compiler.ranges import Range
from ..files import File
from . import verdict
from .eager import compiled
from .elements import elements_of
from .held import UNBOUNDED, Held
from .numpy_calls import HANDLERS, RSQRT, call_handler, refuse
from .stored import save_array

Axis = int | tuple[int, ...] | None

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPERATIONS_KEPT = 64
_NUMBERS = int, float, complex, bool, type(None)


def operation(what: str) -> Callable[[_Function], _Function]:
    """Given arrays that hold ciphertexts, the function is traced, compiled and run as a whole.

    Within it, all arrays are traced. ``what`` names it in errors.
    """

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            return _run(what, function, args, kwargs)

        return run

    return decorate


def _run(what: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    args = tuple(map(gathered, args))
    arrays = [x for x in nests.leaves((args, kwargs)) if isinstance(x, EncryptedArray)]
    inputs = list(dict.fromkeys(x._held for x in arrays if x._held))
    if not inputs:
        return function(*args, **kwargs)
    if any(x._held is None for x in arrays):
        raise TypeError("a planned function cannot use encrypted arrays other than its arguments")
    known, key = inputs[0].machine.operations, _key(function, (*args, *kwargs.values()), inputs)
    key = key and (key, *kwargs)
    if not (entry := known.pop(key, None)):
        nodes = {x: x.node() for x in inputs}
        args, kwargs = nests.replaced(
            EncryptedArray, lambda x: EncryptedArray(nodes[x._held]), (args, kwargs)
        )
        result = traced(inputs[0].machine.setting, function, *args, **kwargs)
        outputs = [x._node for x in nests.leaves(result) if isinstance(x, EncryptedArray)]
        entry = (
            compiled(what, nodes, outputs),
            nests.replaced(EncryptedArray, lambda _: ..., result),
        )
    if key and entry[0].is_small:
        known[key] = entry
        for oldest in list(known)[:-_OPERATIONS_KEPT]:
            known.pop(oldest, None)
    values = iter(entry[0](inputs))
    return nests.replaced(type(...), lambda _: EncryptedArray(next(values)), entry[1])


def traced(under: Setting, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = setting.set(under)
    try:
        return function(*args, **kwargs)
    finally:
        setting.reset(token)


def _key(function: object, arguments: tuple[Any, ...], inputs: list[Held]) -> Hashable:
    """Of a call whose other arguments are plain numbers or tuples of them, and else None."""
    key: list[Hashable] = [function, *(x.facts for x in inputs)]
    for x in arguments:
        if isinstance(x, EncryptedArray):
            key.append(x._held and inputs.index(x._held))
        elif all(type(y) in _NUMBERS for y in (x if type(x) is tuple else [x])):
            key.append(repr(x))
        else:
            return None
    return tuple(key)


def _through(function: Callable[..., Any], swapped: bool = False) -> Any:
    """A method that is NumPy's function of the same meaning."""

    def method(self: EncryptedArray, *args: Any, **kwargs: Any) -> Any:
        return HANDLERS[function](*((*args, self) if swapped else (self, *args)), **kwargs)

    return method


class EncryptedArray(Container):
    """Encrypted values of any shape, with NumPy's operators, methods and functions. Immutable.

    Made by ``fhe.array``; ``secret.decrypt`` reads it. With ``Parameters(bootstrap=True)`` it
    bootstraps by itself. Members without a description mean what NumPy's do, and docs/arrays.md
    lists what each costs.
    """

    __pandas_priority__ = 10_000

    def __init__(self, value: Held | Node) -> None:
        self._value = value

    @property
    def _held(self) -> Held | None:
        """None while it is traced."""
        return self._value if isinstance(self._value, Held) else None

    @property
    def _node(self) -> Node:
        if isinstance(self._value, Held):
            raise TypeError("give encrypted arrays in a list or a tuple, and in no other container")
        return self._value

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(complex if self._value.is_complex else float)

    @property
    def level(self) -> int:
        """The multiplications left, before any bootstrap."""
        return int(self._held.data.level) if self._held else UNBOUNDED

    @property
    def nbytes(self) -> int:
        return int(self._held.data.nbytes) if self._held else 0

    @property
    def interval(self) -> tuple[Any, Any]:
        """Where its values are known to lie, from the intervals that were stated. It is public.

        The ends are arrays only if some that were stated are.
        """
        known = self._value.range
        return (np.copy(known.low), np.copy(known.high)) if known.listed else known.hull[:2]

    @property
    def error(self) -> Any:
        """Its estimated absolute error, or None where no interval was stated. It is public.

        It is a number, or an array that broadcasts if columns have their own sizes.
        """
        if self._held is None or (error := self._held.error) is None:
            return None
        return error if np.ndim(self._held.port.scale.factor) else float(np.max(error))

    @operation("within")
    def within(self, low: Any, high: Any) -> EncryptedArray:
        """The same array, with your word that its values lie in this interval.

        Each end may be an array that broadcasts. Functions and bootstraps rely on them, and
        decryption warns if it finds that they were wrong.
        """
        stated = Range.checked((low, high), self.shape, self._node.is_complex)
        return EncryptedArray(graph.within(self._node, stated, "within"))

    @operation("a sum")
    def __add__(self, other: object) -> EncryptedArray:
        return EncryptedArray(graph.add(self._node, operand(other)))

    def __mul__(self, other: object) -> EncryptedArray:
        if isinstance(other, np.matrix):
            raise TypeError(
                "with a numpy.matrix, * is ambiguous. Use @ for the matrix product, or "
                "numpy.multiply for that of the elements."
            )
        return self._times(other)

    @operation("multiplication")
    def _times(self, other: object) -> EncryptedArray:
        return EncryptedArray(graph.multiply(self._node, operand(other)))

    @operation("a difference")
    def __sub__(self, other: object) -> EncryptedArray:
        return EncryptedArray(graph.subtract(self._node, operand(other)))

    @operation("a difference")
    def __rsub__(self, other: object) -> EncryptedArray:
        return -self + other

    def __neg__(self) -> EncryptedArray:
        return self * -1

    def __pos__(self) -> EncryptedArray:
        return self

    @operation("a power")
    def __pow__(self, exponent: float) -> EncryptedArray:
        if isinstance(exponent, float) and exponent in (0.5, -0.5):
            return HANDLERS[np.sqrt if exponent > 0 else RSQRT](self)  # type: ignore[no-any-return]
        if (exponent := integer("the exponent", exponent)) < 0:
            raise ValueError(f"the exponent must be 0 or more, not {exponent}. Divide instead.")
        if exponent < 2:
            return self if exponent else self * 0 + 1
        powers = [self]
        for _ in range(exponent.bit_length() - 1):
            powers.append(powers[-1] * powers[-1])
        first, *rest = (power for bit, power in enumerate(powers) if exponent >> bit & 1)
        return math.prod(rest, start=first)

    @operation("a matrix product")
    def __matmul__(self, other: object) -> EncryptedArray:
        return EncryptedArray(graph.matmul(self._node, operand(other)))

    @operation("a matrix product")
    def __rmatmul__(self, other: object) -> EncryptedArray:
        return EncryptedArray(graph.matmul(operand(other), self._node))

    __radd__, __rmul__ = __add__, __mul__
    __truediv__, __rtruediv__ = _through(np.divide), _through(np.divide, swapped=True)
    __gt__, __ge__ = _through(np.greater), _through(np.greater_equal)
    __lt__, __le__ = _through(np.less), _through(np.less_equal)
    __eq__, __ne__ = _through(np.equal), _through(np.not_equal)
    __and__ = __rand__ = _through(np.logical_and)
    __or__ = __ror__ = _through(np.logical_or)
    __xor__ = __rxor__ = _through(np.logical_xor)
    __invert__, std = _through(np.logical_not), _through(np.std)
    __abs__ = _through(np.absolute)
    dot, max, min = _through(np.dot), _through(np.max), _through(np.min)
    argmax, argmin, clip = _through(np.argmax), _through(np.argmin), _through(np.clip)
    cumsum = _through(np.cumsum)
    ravel = flatten = _through(np.ravel)
    squeeze, swapaxes = _through(np.squeeze), _through(np.swapaxes)

    @operation("sum")
    def sum(self, axis: Axis = None, *, keepdims: bool = False) -> EncryptedArray:
        axes = self._axes(axis)
        return _reduced(graph.total(self._node, axes), axes, keepdims)

    @operation("mean")
    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> EncryptedArray:
        axes = self._axes(axis)
        count = math.prod(self.shape[axis] for axis in axes)
        return _reduced(graph.total(self._node, axes, 1 / count), axes, keepdims)

    @operation("var")
    def var(self, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> EncryptedArray:
        axes = self._axes(axis)
        count = math.prod(self.shape[axis] for axis in axes)
        if integer("ddof", ddof) >= count:
            raise ValueError(f"ddof must be less than the {count} values of each variance")
        return _reduced(graph.variance(self._node, axes, ddof), axes, keepdims)

    @operation("copy")
    def copy(self) -> EncryptedArray:
        """The same values, with zero in all other slots. For a view or a sum it costs a level."""
        return EncryptedArray(graph.make("copy", [self._node], self.shape))

    @operation("conj")
    def conj(self) -> EncryptedArray:
        x = self._node
        return EncryptedArray(graph.make("conjugate", [x], x.shape)) if x.is_complex else self

    @property
    @operation("the real part")
    def real(self) -> EncryptedArray:
        x = self._node
        return (
            EncryptedArray(graph.make("real", [x], x.shape, is_complex=False))
            if x.is_complex
            else self
        )

    @property
    @operation("the imaginary part")
    def imag(self) -> EncryptedArray:
        return (self * -1j).real if self._node.is_complex else self * 0

    def __getitem__(self, index: Any) -> EncryptedArray:
        index = copy.deepcopy(index)  # a plan reads it later
        return self._rearranged(lambda elements: elements[index])

    def reshape(self, *shape: Any) -> EncryptedArray:
        return self._rearranged(lambda elements: elements.reshape(*shape))

    def transpose(self, *axes: Any) -> EncryptedArray:
        return self._rearranged(lambda elements: elements.transpose(*axes))

    @property
    def T(self) -> EncryptedArray:
        return self.transpose()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[EncryptedArray]:
        return (self[i] for i in range(len(self)))

    def save(self, file: File) -> None:
        """Like ``Ciphertext.save``. A view keeps the elements that it hides; see ``copy``."""
        save_array(file, self._holding_ciphertexts("be saved"))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            refuse(
                f"numpy.{ufunc.__name__}"
                + (f" with {', '.join(kwargs)}" if method == "__call__" else f".{method}")
            )
        return self.__array_function__(ufunc, (), inputs, {})

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return call_handler(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        if dtype is not None and np.dtype(dtype).kind != "O":
            raise TypeError("encrypted values are not an array. Read them with secret.decrypt(x).")
        return elements_of(self)

    def __bool__(self) -> NoReturn:
        raise TypeError("encrypted values have no truth value. Read them with secret.decrypt(x).")

    def __setitem__(self, index: object, value: object) -> NoReturn:
        refuse("assignment, as it is immutable")

    def _summary(self) -> dict[str, object]:
        return {
            "shape": self.shape,
            "dtype": self.dtype,
            "level": self.level,
            "ciphertexts": self._held.placement.vectors if self._held else 0,
            "size": f"{self.nbytes / 2**20:,.1f} MiB",
            "device": self._held.machine.device if self._held else "trace",
        }

    def __repr__(self) -> str:
        return f"EncryptedArray({', '.join(f'{k}={v}' for k, v in self._summary().items())})"

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{k}</th><td>{html.escape(str(v))}</td></tr>"
            for k, v in self._summary().items()
        )
        return f"<table><caption>EncryptedArray</caption>{''.join(rows)}</table>"

    @operation("moving an array's elements")
    def _rearranged(self, how: Callable[[Array], Array]) -> EncryptedArray:
        return EncryptedArray(graph.rearrange(self._node, how))

    def _axes(self, axis: Axis) -> tuple[int, ...]:
        listed = range(self.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
        for each in listed:
            if not -self.ndim <= integer("axis", each) < self.ndim:
                raise np.exceptions.AxisError(each, self.ndim)
        axes = tuple(int(each) % self.ndim for each in listed)
        if len(set(axes)) < len(axes):
            raise ValueError(f"the axes {axis} name one axis twice")
        return axes

    @operation("polyval")
    def _polyval(self, poly: Polynomial | Chebyshev) -> EncryptedArray:
        x, (low, high) = self._node, sorted(poly.domain.real)
        known, claim = x.interval.is_finite and not x.is_complex, ""
        # Sampled, since only the sizes of factors and bootstraps rest on it.
        result = Interval.of(poly(np.linspace(*x.interval[:2], 4097))) if known else Interval()
        if isinstance(poly, Chebyshev) or (low, high) != (-1, 1):
            domain = Range.between(low, high)
            x = graph.expecting(x, domain, "polyval")
            if not x.is_complex and not domain.holds(x.range):
                result = Interval.of(poly(np.linspace(low, high, 4097)))
                if isinstance(poly, Chebyshev):
                    x, claim = graph.within(x, domain, "polyval", watched=False), "polyval"
        composition = Composition("polyval", [poly.copy()], result, claim=claim)
        return EncryptedArray(graph.composed(x, composition))

    def _holding_ciphertexts(self, verb: str) -> Held:
        if self._held is None:
            raise TypeError(f"an array within fhe.plan has no values, and cannot {verb}")
        return self._held

    @property
    def _ciphertexts(self) -> Sequence[Any]:
        return [self._held.data, *(alarm.data for alarm in self._held.alarms)] if self._held else []

    def _facts(self) -> object:
        x = self._holding_ciphertexts("be recorded")
        return x.port.key, x.private and x.private.key, *((a.terms, a.ranges) for a in x.alarms)

    def _holding(self, ciphertexts: Sequence[Any]) -> EncryptedArray:
        x, (data, *others) = self._holding_ciphertexts("be recorded"), ciphertexts
        alarms = (replace(alarm, data=y) for alarm, y in zip(x.alarms, others, strict=True))
        return EncryptedArray(replace(x, data=data, alarms=tuple(alarms)))

    def _cause(self, peaks: Sequence[float]) -> str | None:
        return verdict.cause_in_alarms(self._holding_ciphertexts("be decrypted"), peaks)

    def _arranged(self, slots: Array, xp: Any, judge: bool) -> tuple[Array, str | None]:
        x = self._holding_ciphertexts("be decrypted")
        values, (factor, offset) = (
            xp.asarray(slots.take(xp.asarray(x.placement.places()))),
            x.port.scale,
        )
        if not x.port.scale.is_identity:
            values = values * xp.asarray(factor) + xp.asarray(offset)
        values, doubt = verdict.judged(x, values, xp) if judge else (values, None)
        return xp.asarray(values), doubt


def value_of(x: EncryptedArray) -> Held | Node:
    return x._value


def node_of(x: EncryptedArray) -> Node:
    """Of an array that is being traced."""
    return x._node


def first_columns(x: EncryptedArray, width: int) -> EncryptedArray:
    """Where the others are known to be zero."""
    held = x._holding_ciphertexts("be narrowed")
    return EncryptedArray(
        replace(held, port=held.port._replace(placement=held.placement.resized(1, width)))
    )


def operand(other: object) -> graph.Operand:
    """A node, or checked plain numbers that are the graph's own."""
    if isinstance(other, EncryptedArray):
        return other._node
    if isinstance(other, Shaped):
        raise TypeError(
            f"an EncryptedArray cannot be combined with a {type(other).__name__}. "
            "Make both with fhe.array."
        )
    scalar = as_scalar(other)
    return np.array(plain(other)) if scalar is None else scalar


def plain(values: object) -> Array:
    """A checked NumPy array."""
    if isinstance(values, EncryptedArray):
        raise TypeError("these values are encrypted already. Pass plain ones.")
    return as_array(Backend(0, ()), values, any_shape=True)[0]


def _reduced(x: Node, axes: tuple[int, ...], keepdims: bool) -> EncryptedArray:
    return EncryptedArray(x if keepdims else graph.rearrange(x, lambda a: a.squeeze(axes)))
