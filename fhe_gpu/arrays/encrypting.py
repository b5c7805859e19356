"""From plain values to an array, with the checks that programs share."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..backend import Array
from ..ckks import Context, SecretKey
from ..ckks.access import owner_of
from ..compiler.placement import Placement
from ..compiler.ports import Port
from ..compiler.ranges import Range
from ..runtime.machine import machine_of
from .array import EncryptedArray, plain
from .held import Held


def array(
    ctx: Context | SecretKey, values: object, *, interval: tuple[Any, Any] | None = None
) -> EncryptedArray:
    """Encrypt values of any shape and size, in as few ciphertexts as hold them.

    Args:
        ctx: a context, or a secret key to encrypt under.
        values: if their type is one of integers, the array is known to hold whole numbers.
        interval: public bounds on the values, by which they are scaled, and which functions and
            bootstraps rely on. Each end may be an array that broadcasts, so that every column has
            its own. With ``bootstrap=True`` the default is (-1, 1); it is never taken from the
            secret values.

    Raises:
        ValueError: a value is not finite, or is outside the interval.
    """
    machine, numbers = machine_of(owner_of(checked_owner(ctx))), plain(values)
    interval = (-1, 1) if interval is None and machine.params.bootstrap else interval
    known, private, is_complex = Range(), None, numbers.dtype.kind == "c"
    if interval is None:
        peak = 2.0 ** math.frexp(abs(numbers).max())[1]
        private = Range.between(-peak, peak)
    else:
        known = replace(
            Range.checked(interval, numbers.shape, is_complex), grid=1.0 * is_integral(values)
        )
        require_within(numbers, interval, "Pass an interval that holds them.")
    port = Port.fresh(
        Placement.fresh(numbers.shape, machine.capacity), is_complex, known, machine.params
    )
    data = ctx.encrypt(port.placement.scattered(port.scale.stored(numbers)))
    return EncryptedArray(Held(machine, data, port, private=private))


def is_integral(values: Any) -> bool:
    """By their type, which is no secret."""
    kind = getattr(values, "dtype", None) if hasattr(values, "device") else np.asarray(values).dtype
    return "int" in str(kind) or "bool" in str(kind)


def checked_owner(ctx: object) -> Context | SecretKey:
    if not isinstance(ctx, Context | SecretKey):
        raise TypeError(f"ctx must be a Context or a SecretKey, not {type(ctx).__name__}")
    return ctx


def require_within(numbers: Array, ends: tuple[Any, Any], cure: str) -> None:
    for part in (numbers.real, numbers.imag)[: 1 + np.iscomplexobj(numbers)]:
        if (outside := (part < ends[0]) | (part > ends[1])).any():
            index = np.unravel_index(outside.argmax(), part.shape)
            own = tuple(np.broadcast_to(end, part.shape)[index].item() for end in ends)
            place = (
                f" of values{list(map(int, index))}" if np.ndim(ends[0]) or np.ndim(ends[1]) else ""
            )
            raise ValueError(
                f"the values reach from {part.min():.6g} to {part.max():.6g}, beyond the interval "
                f"{own}{place}. {cure}"
            )
