"""The array that users see."""

from __future__ import annotations

import functools
import html
import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..backend import Array, Backend
from ..checks import integer
from ..ckks import Context, SecretKey
from ..ckks.container import Container
from ..ckks.layout import Shaped
from ..ckks.values import as_array, as_scalar
from ..files import File
from . import algebra, moving
from .interval import Interval
from .machine import machine_of
from .packed import Packed
from .placement import Placement

Axis = int | tuple[int, ...] | None

# NumPy's functions and ufuncs that take encrypted arrays; dispatch.py fills it.
HANDLERS: dict[Callable[..., Any], Callable[..., Any]] = {}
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
    signature, operands, options = _signature(function), [], {}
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

    def __init__(self, packed: Packed) -> None:
        self._packed = packed

    @property
    def shape(self) -> tuple[int, ...]:
        return self._packed.placement.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(complex if self._packed.is_complex else float)

    @property
    def level(self) -> int:
        """The multiplications left, before any bootstrap."""
        return int(self._packed.data.level)

    @property
    def nbytes(self) -> int:
        return int(self._packed.data.nbytes)

    @property
    def interval(self) -> tuple[float, float]:
        """Where its values are known to lie, from the intervals that were stated. It is public."""
        return self._packed.interval[:2]

    def within(self, low: float, high: float) -> EncryptedArray:
        """The same array, with your word that its values lie in this interval.

        Functions and bootstraps rely on it. Only ``fhe.plan`` with sample data can check it.
        """
        x, interval = self._packed, stated((low, high), self._packed.is_complex)
        x.machine.expect("within", x.data, x.placement.places, interval)
        return EncryptedArray(replace(x, interval=interval))

    def __add__(self, other: object) -> EncryptedArray:
        return EncryptedArray(algebra.add(self._packed, self._operand(other)))

    def __mul__(self, other: object) -> EncryptedArray:
        if isinstance(other, np.matrix):
            raise TypeError(
                "with a numpy.matrix, * is ambiguous. Use @ for the matrix product, or "
                "numpy.multiply for that of the elements."
            )
        return self._times(other)

    def _times(self, other: object) -> EncryptedArray:
        return EncryptedArray(algebra.multiply(self._packed, self._operand(other)))

    def __sub__(self, other: object) -> EncryptedArray:
        operand = self._operand(other)
        negated = operand.times_plain(-1) if isinstance(operand, Packed) else -operand
        return EncryptedArray(algebra.add(self._packed, negated))

    def __rsub__(self, other: object) -> EncryptedArray:
        return -self + other

    def __neg__(self) -> EncryptedArray:
        return self * -1

    def __pos__(self) -> EncryptedArray:
        return self

    def __pow__(self, exponent: int) -> EncryptedArray:
        if (exponent := integer("the exponent", exponent)) < 0:
            raise ValueError(f"the exponent must be 0 or more, not {exponent}. Divide instead.")
        if exponent < 2:
            return self if exponent else self * 0 + 1
        powers = [self]
        for _ in range(exponent.bit_length() - 1):
            powers.append(powers[-1] * powers[-1])
        first, *rest = (power for bit, power in enumerate(powers) if exponent >> bit & 1)
        return math.prod(rest, start=first)

    def __matmul__(self, other: object) -> EncryptedArray:
        return EncryptedArray(algebra.matmul(self._packed, self._operand(other)))

    def __rmatmul__(self, other: object) -> EncryptedArray:
        return EncryptedArray(algebra.matmul(self._operand(other), self._packed))

    __radd__, __rmul__ = __add__, __mul__
    __truediv__, __rtruediv__ = _through(np.divide), _through(np.divide, swapped=True)
    __gt__ = __ge__ = _through(np.greater)
    __lt__ = __le__ = _through(np.less)
    __abs__ = _through(np.absolute)
    dot, max, min = _through(np.dot), _through(np.max), _through(np.min)
    argmax, argmin, clip = _through(np.argmax), _through(np.argmin), _through(np.clip)
    ravel = flatten = _through(np.ravel)
    squeeze, swapaxes = _through(np.squeeze), _through(np.swapaxes)

    def sum(self, axis: Axis = None, *, keepdims: bool = False) -> EncryptedArray:
        axes = self._axes(axis)
        return _reduced(moving.summed(self._packed, axes), axes, keepdims)

    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> EncryptedArray:
        axes = self._axes(axis)
        count = math.prod(self.shape[axis] for axis in axes)
        return _reduced(algebra.mean(self._packed, axes, count), axes, keepdims)

    def var(self, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> EncryptedArray:
        axes = self._axes(axis)
        count = math.prod(self.shape[axis] for axis in axes)
        if integer("ddof", ddof) >= count:
            raise ValueError(f"ddof must be less than the {count} values of each variance")
        return _reduced(algebra.variance(self._packed, axes, count, ddof), axes, keepdims)

    def copy(self) -> EncryptedArray:
        """The same values, with zero in all other slots. For a view or a sum it costs a level."""
        return EncryptedArray(self._packed.cleaned())

    def conj(self) -> EncryptedArray:
        return EncryptedArray(replace(self._packed, data=self._packed.data.conj()))

    @property
    def real(self) -> EncryptedArray:
        x = self._packed.ready(self._packed.is_complex)
        return EncryptedArray(replace(x, data=x.data.real))

    @property
    def imag(self) -> EncryptedArray:
        return (self * -1j).real if self._packed.is_complex else self * 0

    def __getitem__(self, index: Any) -> EncryptedArray:
        return self._rearranged(lambda places: places[index])

    def reshape(self, *shape: Any) -> EncryptedArray:
        return self._rearranged(lambda places: places.reshape(*shape))

    def transpose(self, *axes: Any) -> EncryptedArray:
        return self._rearranged(lambda places: places.transpose(*axes))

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
        x = self._packed
        ends = [end if math.isfinite(end) else None for end in x.interval]
        details = dict(zip(("shape", "strides", "offset"), x.placement, strict=False))
        x.data._save(file, "array", details | {"clean": x.clean, "interval": ends})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            _refuse(
                f"numpy.{ufunc.__name__}"
                + (f" with {', '.join(kwargs)}" if method == "__call__" else f".{method}")
            )
        return self.__array_function__(ufunc, (), inputs, {})

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        name = f"{getattr(function, '__module__', 'numpy')}.{function.__name__}"
        if function not in HANDLERS:
            _refuse(name)
        if not isinstance(function, np.ufunc):
            args, kwargs = _operands_and_options(function, args, kwargs)
            taken = _signature(HANDLERS[function])
            for keyword in kwargs:
                if keyword in _NEVER_TAKEN or not _accepts(taken, **{keyword: None}):
                    _refuse(f"{name} with {keyword}")
            if not _accepts(taken, *args):
                _refuse(f"{name} with {len(args)} positional arguments")
        return HANDLERS[function](*args, **kwargs)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("encrypted values are not an array. Read them with secret.decrypt(x).")

    def __bool__(self) -> NoReturn:
        raise TypeError("encrypted values have no truth value. Read them with secret.decrypt(x).")

    def __eq__(self, other: object) -> NoReturn:
        _refuse("testing for equality, as its values are approximate")

    def __setitem__(self, index: object, value: object) -> NoReturn:
        _refuse("assignment, as it is immutable")

    def _summary(self) -> dict[str, object]:
        return {
            "shape": self.shape,
            "dtype": self.dtype,
            "level": self.level,
            "ciphertexts": self._packed.placement.vectors,
            "size": f"{self.nbytes / 2**20:,.1f} MiB",
            "device": self._packed.machine.device,
        }

    def __repr__(self) -> str:
        return f"EncryptedArray({', '.join(f'{k}={v}' for k, v in self._summary().items())})"

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{k}</th><td>{html.escape(str(v))}</td></tr>"
            for k, v in self._summary().items()
        )
        return f"<table><caption>EncryptedArray</caption>{''.join(rows)}</table>"

    def _operand(self, other: object) -> algebra.Operand:
        if isinstance(other, EncryptedArray):
            machine, x = self._packed.machine, other._packed
            return (
                x
                if x.machine is machine
                else replace(x, machine=machine, data=machine.adopt(x.data))
            )
        if isinstance(other, Shaped):
            raise TypeError(
                f"an EncryptedArray cannot be combined with a {type(other).__name__}. "
                "Make both with fhe.array."
            )
        scalar = as_scalar(other)
        return plain(other) if scalar is None else scalar

    def _rearranged(self, how: Callable[[Array], Array]) -> EncryptedArray:
        return EncryptedArray(moving.rearranged(self._packed, how))

    def _narrowed(self, width: int) -> EncryptedArray:
        """The first columns, where the others are known to be zero."""
        return EncryptedArray(
            replace(self._packed, placement=self._packed.placement.resized(1, width))
        )

    def _axes(self, axis: Axis) -> tuple[int, ...]:
        listed = range(self.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
        for each in listed:
            if not -self.ndim <= integer("axis", each) < self.ndim:
                raise np.exceptions.AxisError(each, self.ndim)
        axes = tuple(int(each) % self.ndim for each in listed)
        if len(set(axes)) < len(axes):
            raise ValueError(f"the axes {axis} name one axis twice")
        return axes

    def _polyval(self, poly: Polynomial | Chebyshev) -> EncryptedArray:
        x, (low, high) = self._packed, sorted(poly.domain.real)
        known = math.isfinite(x.interval.radius) and not x.is_complex
        # Sampled, since only a bootstrap's precision rests on it.
        result = Interval.of(poly(np.linspace(*self.interval, 4097))) if known else Interval()
        if isinstance(poly, Chebyshev) or (low, high) != (-1, 1):
            x.machine.expect("polyval", x.data, x.placement.places, Interval(low, high))
            if not x.is_complex and not (
                known and low <= x.interval.low <= x.interval.high <= high
            ):
                result = Interval.of(poly(np.linspace(low, high, 4097)))
        return EncryptedArray(
            x.composed("polyval", [poly], result._replace(stated=x.interval.stated))
        )

    @property
    def _ciphertext(self) -> Any:
        return self._packed.data

    def _facts(self) -> object:
        return self._packed.placement, self._packed.clean, self._packed.interval

    def _holding(self, ciphertext: Any) -> EncryptedArray:
        return EncryptedArray(replace(self._packed, data=ciphertext))

    def _arranged(self, slots: Array, xp: Any) -> Array:
        return xp.asarray(slots.take(xp.asarray(self._packed.placement.places())))


def array(
    ctx: Context | SecretKey, values: object, *, interval: tuple[float, float] | None = None
) -> EncryptedArray:
    """Encrypt values of any shape and size, in as few ciphertexts as hold them.

    Args:
        ctx: a context, or a secret key to encrypt under.
        interval: public bounds on the values, which functions and bootstraps rely on. With
            ``bootstrap=True`` the default is (-1, 1); it is never taken from the secret values.

    Raises:
        ValueError: a value is not finite, or is outside the interval.
    """
    if not isinstance(ctx, Context | SecretKey):
        raise TypeError(f"ctx must be a Context or a SecretKey, not {type(ctx).__name__}")
    machine, numbers = machine_of(ctx._evaluator), plain(values)
    interval = (-1, 1) if interval is None and machine.bootstraps else interval
    known = Interval() if interval is None else stated(interval, numbers.dtype.kind == "c")
    if interval is not None:
        parts = Interval.of(
            np.r_[numbers.real.ravel(), numbers.imag.ravel()]
            if numbers.dtype.kind == "c"
            else numbers
        )
        if parts.low < interval[0] or parts.high > interval[1]:
            raise ValueError(
                f"the values reach from {parts.low:.6g} to {parts.high:.6g}, beyond the interval "
                f"{tuple(interval)}. Pass an interval that holds them."
            )
    placement = Placement.fresh(numbers.shape, machine.capacity)
    return EncryptedArray(
        Packed(machine, ctx.encrypt(placement.scattered(numbers)), placement, True, known)
    )


def plain(values: object) -> Array:
    """A checked NumPy array."""
    return as_array(Backend(0, ()), values, any_shape=True)[0]


def stated(ends: object, is_complex: bool) -> Interval:
    """For complex values, the ends bound each part."""
    interval = Interval.checked(ends)
    return interval.symmetric().scaled(math.sqrt(2)) if is_complex else interval


def _reduced(x: Packed, axes: tuple[int, ...], keepdims: bool) -> EncryptedArray:
    return EncryptedArray(x if keepdims else replace(x, placement=x.placement.without(axes)))


def _refuse(what: str) -> NoReturn:
    raise TypeError(
        f"an EncryptedArray does not support {what}. docs/arrays.md lists what it does."
    )
