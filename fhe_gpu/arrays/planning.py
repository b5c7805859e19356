"""Finds what a function of arrays needs, with no keys."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..backend import Array
from ..checks import flag, integer
from ..ckks.dry_run import DryRun
from ..ckks.layout import Layout
from ..errors import ParameterError
from ..params import Parameters
from ..params.chain import HEADROOM_BITS
from ..params.security import RING_SIZES
from .array import EncryptedArray, plain, stated
from .interval import Interval
from .machine import Encrypting
from .packed import Packed
from .placement import Placement, Shape
from .tracing import UNBOUNDED, Tracer

_BOOTSTRAPPING_RING, _BOOTSTRAPPING_DEPTH = 16, 13
_UNIT = -1, 1


@dataclass(frozen=True, eq=False)
class Plan:
    """What ``fhe.plan`` found. It is a circuit for ``Context(plan.parameters).keygen``.

    Attributes:
        parameters: the smallest that are secure.
        depth: the levels that the function would use with no bootstrap.
        bootstraps: the ciphertexts that it bootstraps.
        key_bytes: the memory of all its public keys.
        peak_bytes: the most GPU memory in use at once, with keys, tables and arguments.
        seconds: the cost model's time on an H100, without encoding plain operands.
        result: with samples, what the function returns for them, under the same approximations.
        problems: with samples, each value that left its interval or the modulus.
    """

    parameters: Parameters
    depth: int
    bootstraps: int
    key_bytes: int
    peak_bytes: int
    seconds: float
    problems: list[str]
    rotation_steps: dict[int, int] = field(repr=False)
    result: Any = field(repr=False)


def plan(
    fn: Callable[..., Any],
    *shapes: Any,
    interval: tuple[float, float] | None = None,
    bootstrap: bool | None = None,
    scale_bits: int = 40,
) -> Plan:
    """Run ``fn`` on stand-ins for encrypted arrays, to find the smallest secure parameters.

    Args:
        shapes: for each argument, a tuple for a real array of that shape, or sample values.
        interval: the one that ``fhe.array`` will be given for the arguments. A result that can
            then exceed what level 0 holds gets a spare level; without it, (-1, 1) is assumed.
        bootstrap: by default, only if the depth does not fit a ring of 2^16.

    Raises:
        ParameterError: no secure parameters are deep enough.
    """
    if not callable(fn) or not shapes:
        raise TypeError("plan takes a function, and a shape or sample values for each argument")
    inputs = [_input(x) for x in shapes]
    if len({values is None for _, values in inputs}) > 1:
        raise TypeError("give sample values for all the arguments or for none")
    bootstrap = None if bootstrap is None else flag("bootstrap", bootstrap)
    blank = [(shape, None if x is None else x.dtype) for shape, x in inputs]
    params = None
    for log_n in [_BOOTSTRAPPING_RING] if bootstrap else RING_SIZES:
        sketch = Tracer(1 << (log_n - 1), None)
        _run(fn, sketch, blank, interval or (_UNIT if bootstrap else None))
        depth = UNBOUNDED - sketch.lowest
        if not bootstrap and _fitting(depth, scale_bits, log_n):
            spare = _outgrows_level_0(fn, sketch.capacity, blank, interval or _UNIT)
            params = _fitting(depth + spare, scale_bits, log_n)
        if params or (log_n == _BOOTSTRAPPING_RING and bootstrap is not False):
            break
    if params is None and bootstrap is False:
        params = Parameters(depth, scale_bits=scale_bits)  # raises, with the cure
    if params is None:
        fresh_levels = _BOOTSTRAPPING_DEPTH * 40 // max(scale_bits, 40)
        params = Parameters(fresh_levels, scale_bits=scale_bits, bootstrap=True)
        interval = interval or _UNIT

    tracer = Tracer(params.slots, params)
    result = _run(fn, tracer, inputs, interval)
    return Plan(
        params,
        depth,
        sum(tracer.bootstrapped.values()),
        *_rehearsed(fn, tracer, DryRun(params), blank, interval),
        list(tracer.problems.values()),
        tracer.steps,
        None if inputs[0][1] is None else _values(result),
    )


def _rehearsed(
    fn: Callable[..., Any],
    tracer: Tracer,
    dry_run: DryRun,
    inputs: list[tuple[Shape, Any]],
    interval: Any,
) -> tuple[int, int, float]:
    """The bytes of the keys, the peak bytes and the seconds of what ``tracer`` has seen."""
    dry_run.declare(tracer.steps)
    machine, memory = Encrypting(dry_run), dry_run.backend.memory
    key_bytes = memory.peak = memory.used
    for slots in tracer.bootstrapped:
        machine.bootstrapper(slots)
    arguments = []
    for shape, dtype in inputs:
        placement, is_complex = Placement.fresh(shape, tracer.capacity), np.dtype(dtype).kind == "c"
        data = dry_run.ciphertext(
            tracer.depth, Layout(placement.vectors, placement.slots, is_complex)
        )
        arguments.append(
            EncryptedArray(Packed(machine, data, placement, True, _known(interval, is_complex)))
        )
    seconds = dry_run.seconds(lambda: fn(*arguments))
    return key_bytes, memory.peak, seconds


def _known(interval: Any, is_complex: bool) -> Interval:
    return Interval() if interval is None else stated(interval, is_complex)


def _fitting(depth: int, scale_bits: int, log_n: int) -> Parameters | None:
    try:
        return Parameters(depth, scale_bits=scale_bits, log_n=log_n)
    except ParameterError:
        return None


def _outgrows_level_0(
    fn: Callable[..., Any], capacity: int, inputs: list[tuple[Shape, Any]], interval: Any
) -> bool:
    """As a long sum would, where decryption could not tell."""
    radii: list[float] = []
    with suppress(ValueError):  # the function cannot be run on the assumed interval
        result = _run(fn, Tracer(capacity, None), inputs, interval)
        _each(lambda x: radii.append(x._packed.interval.radius), result)
    return any(2 ** (HEADROOM_BITS - 2) < radius < math.inf for radius in radii)


def _input(x: Any) -> tuple[Shape, Array]:
    if not isinstance(x, tuple | int):
        values = plain(x)
        return values.shape, values
    shape = tuple(integer("a length", n) for n in (x if isinstance(x, tuple) else [x]))
    if min(shape, default=1) < 1:
        raise ValueError(f"every length of a shape must be 1 or more, not {shape}")
    return shape, None


def _run(
    fn: Callable[..., Any], tracer: Tracer, inputs: list[tuple[Shape, Any]], interval: Any
) -> Any:
    """An input has values, only a type, or neither."""

    def arguments() -> Iterator[EncryptedArray]:
        for shape, given in inputs:
            placement = Placement.fresh(shape, tracer.capacity)
            values = placement.scattered(given) if isinstance(given, np.ndarray) else None
            data = tracer.input(
                (placement.vectors, placement.slots),
                np.dtype(getattr(given, "dtype", given)),
                values,
            )
            known = _known(interval, data.dtype.kind == "c")
            tracer.expect("an input", data, placement.places, known)
            yield EncryptedArray(Packed(tracer, data, placement, True, known))

    return fn(*arguments())


def _each(function: Callable[[EncryptedArray], Any], x: Any) -> Any:
    if isinstance(x, dict):
        return {key: _each(function, entry) for key, entry in x.items()}
    if type(x) in (tuple, list):
        return type(x)(_each(function, entry) for entry in x)
    return function(x) if isinstance(x, EncryptedArray) else x


def _values(result: Any) -> Any:
    return _each(lambda x: x._arranged(x._ciphertext.values, np), result)
