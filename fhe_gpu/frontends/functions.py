"""Plans a function of arrays, with no keys."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import nests
from ..arrays import EncryptedArray
from ..arrays.array import node_of, plain, stated
from ..arrays.rehearsal import Rehearsal
from ..backend import Array
from ..checks import flag, integer
from ..compiler import graph, search
from ..compiler.exact import evaluated
from ..compiler.graph import Node
from ..compiler.interval import Interval
from ..compiler.keys import Demand
from ..compiler.lowering.calls import TooFewSlots
from ..compiler.placement import Shape
from ..errors import DepthError, ParameterError
from ..params import Parameters
from ..params.chain import HEADROOM_BITS
from ..params.security import RING_SIZES
from ..programs.interface import Argument, Interface, Signature
from ..programs.program import Plan, Reference
from ..programs.saving import Output

Ends = tuple[float, float]

_BOOTSTRAPPING_DEPTH = 13
_UNIT = -1, 1
_LEVEL_0 = 2 ** (HEADROOM_BITS - 2)  # the most that it holds
_WORTH_BOOTSTRAPS = 1.5  # times as cheap, since they cost precision


class _Trace(NamedTuple):
    inputs: list[Node]
    outputs: list[Node]
    structure: Any
    ends: Ends | None

    @property
    def radii(self) -> list[float]:
        """Of the outputs, where they are known."""
        return [y.interval.radius if y.interval.is_finite else 0 for y in self.outputs]


class _Function:
    """With the shape of each argument, and its sample values or None."""

    def __init__(self, fn: Callable[..., Any], given: Sequence[tuple[Shape, Array]]) -> None:
        self._fn, self._given = fn, given
        self.samples = None if given[0][1] is None else [values for _, values in given]

    def _inputs(self, ends: Ends | None) -> list[Node]:
        kinds = ((shape, np.iscomplexobj(values)) for shape, values in self._given)
        return [
            graph.input_of(
                shape, is_complex, Interval() if ends is None else stated(ends, is_complex)
            )
            for shape, is_complex in kinds
        ]

    def traced(self, ends: Ends | None) -> _Trace:
        inputs, outputs = self._inputs(ends), list[Node]()

        def output(y: EncryptedArray) -> Output:
            outputs.append(node_of(y))
            return Output(len(outputs) - 1)

        with graph.recorded() as nodes:
            arrays = [
                EncryptedArray(graph.expecting(x, x.interval, "an input") if ends else x)
                for x in inputs
            ]
            structure = nests.replaced(EncryptedArray, output, self._fn(*arrays))
        if not outputs:  # it keeps its results elsewhere, as a model's fit does
            used = {x for node in nodes for x in node.operands}
            outputs = [node for node in nodes if node not in used]
        return _Trace(inputs, outputs, structure, ends)

    def rehearsed(
        self, ends: Ends | None, capacity: int, params: Parameters | None = None
    ) -> Rehearsal:
        """On arrays from ``fhe.array``."""
        rehearsal = Rehearsal(capacity, params)
        self._fn(*map(rehearsal.array, self._inputs(ends)))
        return rehearsal

    def radii(self, radius: float, count: int) -> list[float]:
        """Of the outputs, for arguments of at most that size."""
        with suppress(ValueError):  # the function cannot be run on that interval
            return self.traced((-radius, radius)).radii
        return [0 if radius == 1 else math.inf] * count

    @property
    def sample_ends(self) -> Ends | None:
        if self.samples is None:
            return None
        parts = [part for x in self.samples for part in (x.real, x.imag)[: 1 + np.iscomplexobj(x)]]
        return float(min(map(np.min, parts))), float(max(map(np.max, parts)))

    @property
    def names(self) -> list[str]:
        names = [f"argument {i}" for i in range(len(self._given))]
        with suppress(ValueError):  # some functions written in C have no signature
            own = inspect.signature(self._fn).parameters.values()
            named = itertools.takewhile(lambda p: p.kind <= p.POSITIONAL_OR_KEYWORD, own)
            given = [p.name for p in named][: len(names)]
            names[: len(given)] = given
        return names


class _Candidate(NamedTuple):
    trace: _Trace
    found: search.Found
    depth: int
    radii: list[float]


def plan(
    fn: Callable[..., Any],
    *shapes: Any,
    interval: tuple[float, float] | None = None,
    bootstrap: bool | None = None,
    scale_bits: int = 40,
) -> Plan:
    """Compile a function of encrypted arrays, and find the smallest secure parameters for it.

    Args:
        shapes: for each argument, a tuple for a real array of that shape, or sample values.
        interval: where the arguments' values lie. A result that can then exceed what level 0 holds
            gets a spare level. Without it, (-1, 1) is assumed for that and for bootstraps, and
            ``encrypt`` takes whatever the results have room for.
        bootstrap: by default, if the depth does not fit a ring of 2^16, or if the values' interval
            is known and bootstraps are clearly cheaper.

    Raises:
        ParameterError: no secure parameters are deep enough.
    """
    if not callable(fn) or not shapes:
        raise TypeError("plan takes a function, and a shape or sample values for each argument")
    given = [_argument(x) for x in shapes]
    if len({values is None for _, values in given}) > 1:
        raise TypeError("give sample values for all the arguments or for none")
    bootstrap = None if bootstrap is None else flag("bootstrap", bootstrap)
    function = _Function(fn, given)
    best = None if bootstrap else _levelled(function, interval, scale_bits, bootstrap is False)
    if best is None:
        best = _bootstrapped(function, interval or _UNIT, scale_bits)
    elif bootstrap is None and best.depth > _BOOTSTRAPPING_DEPTH:
        # With bootstraps, fhe.array refuses values beyond the interval.
        low, high = function.sample_ends or (-math.inf, math.inf)
        with suppress(DepthError, ParameterError, ValueError):
            if interval or -1 <= low <= high <= 1:
                other = _bootstrapped(function, interval or _UNIT, scale_bits)
                best = other if _WORTH_BOOTSTRAPS * other.found.price < best.found.price else best

    trace, (compiled, keys, _) = best.trace, best.found
    ends = trace.ends or _room(function, compiled.params, compiled.output_levels)
    ends = float(ends[0]), float(ends[1])
    levels = compiled.schedule.input_levels
    arguments = [
        Argument(
            name, port, max(level, search.level_holding(compiled.params, max(map(abs, ends)))), ends
        )
        for name, port, level in zip(function.names, compiled.inputs, levels, strict=True)
    ]
    signature = Signature(arguments, [y.shape for y in trace.outputs], batched=False)
    interface = Interface(compiled.params, keys, signature)
    reference = partial(_reference, trace, function.samples)
    return Plan(
        compiled, interface, trace.structure, reference, depth=best.depth, samples=function.samples
    )


def _levelled(
    function: _Function, ends: Ends | None, scale_bits: int, must: bool
) -> _Candidate | None:
    trace, depth = function.traced(ends), 0
    radii = trace.radii if ends else function.radii(1, len(trace.outputs))
    spare = max(radii, default=0) > _LEVEL_0  # as a long sum would, where decryption could not tell
    for log_n in (n for n in RING_SIZES if must or n <= search.LARGEST_RING):
        with suppress(TooFewSlots):
            depth = function.rehearsed(ends, 1 << (log_n - 1)).depth
            if params := search.fitting(depth + spare, scale_bits, log_n):
                return _candidate(function, trace, params, depth, radii)
    if must:
        Parameters(depth + spare, scale_bits=scale_bits)  # raises, with the cure
    return None


def _bootstrapped(function: _Function, ends: Ends, scale_bits: int) -> _Candidate:
    fresh_levels = _BOOTSTRAPPING_DEPTH * 40 // max(scale_bits, 40)
    params, trace = (
        Parameters(fresh_levels, scale_bits=scale_bits, bootstrap=True),
        function.traced(ends),
    )
    return _candidate(
        function, trace, params, function.rehearsed(ends, params.slots).depth, trace.radii
    )


def _candidate(
    function: _Function, trace: _Trace, params: Parameters, depth: int, radii: list[float]
) -> _Candidate:
    guest = Demand(params)
    # A whole graph can find a bootstrap where single operations find none.
    with suppress(DepthError):
        guest = function.rehearsed(trace.ends, params.slots, params).demand or guest
    levels = [int(params.bootstrap or radius > _LEVEL_0) for radius in radii]
    found = search.best_layout(trace.inputs, trace.outputs, params, levels, guest)
    return _Candidate(trace, found, depth, radii)


def _room(function: _Function, params: Parameters, levels: Sequence[int]) -> Ends:
    """The largest arguments for which no output can outgrow its level, by powers of two."""
    low, high, limits = 0, HEADROOM_BITS - 1, [params.max_value(level) for level in levels]
    while high - low > 1:
        middle = (low + high) // 2
        fits = all(map(float.__ge__, limits, function.radii(2**middle, len(levels))))
        low, high = (middle, high) if fits else (low, middle)
    radius = 2.0 ** max(low, math.frexp(max(map(abs, function.sample_ends or [0])))[1])
    return -radius, radius


def _reference(trace: _Trace, samples: Sequence[Array] | None) -> Reference | None:
    """Without samples, values are drawn evenly from the interval."""
    if any(node.op == "call" for node in graph.walk(trace.outputs)):
        return None
    rng, (low, high) = np.random.default_rng(0), trace.ends or _UNIT
    values = samples or [rng.uniform(low, high, x.shape) for x in trace.inputs]
    inputs = {node: np.asarray(x)[..., None] for node, x in zip(trace.inputs, values, strict=True)}
    wanted = set(trace.outputs)
    found = {node: y[..., 0] for node, y in evaluated(inputs, trace.outputs) if node in wanted}
    return values, [found[node] for node in trace.outputs]


def _argument(x: Any) -> tuple[Shape, Array]:
    if not isinstance(x, tuple | int):
        values = np.array(plain(x))
        return values.shape, values
    shape = tuple(integer("a length", n) for n in (x if isinstance(x, tuple) else [x]))
    if min(shape, default=1) < 1:
        raise ValueError(f"every length of a shape must be 1 or more, not {shape}")
    return shape, None
