"""Plans a function of arrays, with no keys."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .. import nests
from ..arrays.rehearsal import Rehearsal
from ..checks import flag
from ..compiler import search
from ..compiler.accuracy import TOLERANCE, Accuracy, Error, Setting, ranges_of, reach
from ..compiler.flooding import flood_loss, with_flood, with_noise
from ..compiler.graph import Node, walk
from ..compiler.keys import Demand
from ..compiler.lowering.calls import TooFewSlots
from ..compiler.ports import Port
from ..compiler.ranges import Range
from ..errors import DepthError, ParameterError, warn
from ..params import Parameters
from ..params.access import shared_by
from ..params.chain import FLOODING_SCALES, HEADROOM_BITS
from ..params.parameters import checked_parties
from ..params.security import RING_SIZES
from ..programs.interface import Argument, Interface, Signature
from ..programs.program import Plan, simulated
from ..programs.saving import Output
from ..programs.upload import checked_limit, within_upload
from .tracing import Function, Trace

_BOOTSTRAPPING_DEPTH = 13
_SCALES = 40, 50, 58  # in bits, in the order in which they are tried
_WANTED = 2.0**-13  # of a result's size
_CLEAR_GAIN = 4  # in precision, for which a larger scale is taken
_WORTH_BOOTSTRAPS = 1.5  # times as cheap, since they cost precision
_HOPELESS, _OVER_THE_MEASURED = 2**8, 16


class _Candidate(NamedTuple):
    trace: Trace
    found: search.Found
    depth: int
    radius: float  # that arguments with no interval may have
    accuracy: Accuracy

    def loss(self, sizes: Sequence[Any]) -> float:
        """The largest error of an output, as a share of its size."""
        ports = self.found.compiled.outputs
        shares = (
            np.max((port.absolute_error + port.error.relative * size) / size)
            * TOLERANCE
            / port.error.tolerance
            if math.isfinite(port.error.bias)
            else math.inf
            for port, size in zip(ports, sizes, strict=True)
            if port.error and np.all(size > 0) and np.all(np.isfinite(size)) and not port.is_exact
        )
        floods = (flood_loss(self.found.compiled.params, port) for port in ports)
        return float(max([*shares, *floods], default=0))


def plan(
    fn: Callable[..., Any],
    *shapes: Any,
    interval: Any = None,
    intervals: Mapping[Any, Any] | None = None,
    complete: bool | Collection[Any] = False,
    bootstrap: bool | None = None,
    scale_bits: int | None = None,
    parties: int = 1,
    upload_bytes: int | None = None,
) -> Plan:
    """Compile a function of encrypted arrays, and find the smallest secure parameters for it.

    It gives an ``AccuracyWarning`` if the plan has problems.

    Args:
        shapes: for each argument, a tuple for a real array of that shape, or sample values.
            An encrypted table stands for any with its rows and columns.
        interval: where the arguments' values lie, as for ``fhe.array``; or a dict with one for each
            argument's name. Without it, samples give one that is about twice as wide as they are.
            With shapes alone, bootstraps assume (-1, 1), and otherwise ``encrypt`` takes whatever
            the results have room for.
        intervals: by column, as for ``fhe.table``. With it, a data frame is the sample of a table,
            and gives an interval to any column that has none. Without it, a frame is an array.
        complete: as for ``fhe.table``.
        bootstrap: by default, if the depth does not fit a ring of 2^16, or if the values' interval
            is known and bootstraps are clearly cheaper.
        scale_bits: by default 40, or 50 or 58 if a function's stated bits or a result's first 13
            need that.
        parties: how many share the key, for ``fhe.multiparty``. With several, it takes no
            bootstraps, clears its results' hidden slots, and counts the flooding in its errors.
            Its scale is then from 75 to 120 bits.
        upload_bytes: the most that a client's file of keys may take. Keys that were cut down to
            fit serve the plan, but perhaps not the function itself.

    Raises:
        ParameterError: no secure parameters are deep enough, or no keys fit in ``upload_bytes``;
            the message gives the least that would do.
    """
    limit = checked_limit(upload_bytes)
    if not callable(fn) or not shapes:
        raise TypeError("plan takes a function, and a shape or sample values for each argument")
    bootstrap = None if bootstrap is None else flag("bootstrap", bootstrap)
    is_joint = checked_parties(parties, 0, bool(bootstrap)) > 1
    bootstrap, scales = (False, FLOODING_SCALES) if is_joint else (bootstrap, _SCALES)
    function, (first, *finer) = (
        Function(fn, shapes, interval, intervals, complete, parties),
        scales if scale_bits is None else [scale_bits],
    )
    if is_joint and not function.has_ranges:
        raise ValueError("the flooding is sized from the values' intervals. Pass interval=.")
    best = _cheapest(function, bootstrap, first)
    sizes, problems = function.examined(best.trace)
    for bits in finer if function.has_ranges else ():
        if not best.accuracy.shortfall and best.loss(sizes) <= _WANTED:
            break
        with suppress(DepthError, ParameterError):
            other = _cheapest(function, bootstrap, bits)
            is_cured = best.accuracy.shortfall and not other.accuracy.shortfall
            gains = _CLEAR_GAIN * other.loss(sizes) < min(best.loss(sizes), _CLEAR_GAIN)
            best = other if is_cured or gains else best
    program = _program(function, best)
    if function.samples is not None:
        outputs, found = simulated(program, function.samples)
        program.result = nests.replaced(Output, lambda y: outputs[y.number], best.trace.structure)
        problems = problems or found
    if function.has_ranges and not problems and best.loss(sizes) > TOLERANCE and not is_joint:
        _trust_a_simulation(best, program, function)
    if function.has_ranges and not problems and (loss := best.loss(sizes)) > TOLERANCE:
        problems = [
            f"{'once flooded, ' * is_joint}{_culprit(best)} loses its digits: the error may reach "
            f"{loss:.3g} of the result. "
            "State narrower intervals with x.within(low, high), or ask for more bits."
        ]
    program.problems = problems
    if problems:
        warn(f"the plan has problems: {'; '.join(problems)}")
    return within_upload(program, limit)


def _cheapest(function: Function, bootstrap: bool | None, scale_bits: int) -> _Candidate:
    best = None if bootstrap else _levelled(function, scale_bits, bootstrap is False)
    if best is None:
        return _bootstrapped(function, scale_bits)
    if bootstrap is None and best.depth > _BOOTSTRAPPING_DEPTH and function.may_bootstrap:
        with suppress(DepthError, ParameterError, ValueError):
            other = _bootstrapped(function, scale_bits)
            is_cheaper = _WORTH_BOOTSTRAPS * other.found.price < best.found.price
            best = (
                other
                if is_cheaper and (best.accuracy.shortfall or not other.accuracy.shortfall)
                else best
            )
    return best


def _levelled(function: Function, scale_bits: int, must: bool) -> _Candidate | None:
    depth = 0
    for log_n in (n for n in RING_SIZES if must or n <= search.LARGEST_RING):
        if (
            depth
            and log_n < search.LARGEST_RING
            and not search.fitting(depth * 3 // 4, scale_bits, log_n)
        ):
            continue
        with suppress(TooFewSlots):
            rehearsal = function.rehearsed(
                Rehearsal(1 << (log_n - 1), Setting.of(scale_bits, log_n, False))
            )
            # A result needs more levels if it could outgrow its own, as a long sum would.
            rooms = (used + _levels_for(size, scale_bits) for used, size in rehearsal.room.items())
            depth = max([rehearsal.depth, *rooms])
            if not search.fitting(depth, scale_bits, log_n):
                continue
            trace = function.traced(Setting.of(scale_bits, log_n, False, generous=True))
            levels = _output_levels(trace, 1.0, scale_bits)
            inputs, outputs = trace.stored_inputs, [y.node for y in trace.stored_outputs]
            depth = max(depth, search.least_depth(inputs, outputs, 1 << (log_n - 1), levels))
            if params := search.fitting(depth, scale_bits, log_n):
                params = shared_by(params, function.parties)
                return _candidate(function, trace, params, levels, rehearsal.depth)
    if must:
        Parameters(depth, scale_bits=scale_bits)  # raises, with the cure
    return None


def _bootstrapped(function: Function, scale_bits: int) -> _Candidate:
    fresh_levels = _BOOTSTRAPPING_DEPTH * 40 // max(scale_bits, 40)
    params = Parameters(fresh_levels, scale_bits=scale_bits, bootstrap=True)
    setting = Setting.of(scale_bits, params.log_n, True)
    trace, depth = (
        function.traced(setting),
        function.rehearsed(Rehearsal(params.slots, setting)).depth,
    )
    return _candidate(
        function, trace, params, [max(n, 1) for n in _output_levels(trace, 1.0, scale_bits)], depth
    )


def _levels_for(size: float, scale_bits: int) -> int:
    """The lowest level that holds it."""
    excess = math.log2(max(size, 1)) - (HEADROOM_BITS - 2)
    return max(math.ceil(excess / scale_bits), 0)


def _assumed(trace: Trace, radius: float) -> dict[Node, Range]:
    return {
        x: Range.between(-radius, radius) for x in trace.stored_inputs if not x.interval.is_finite
    }


def _output_levels(trace: Trace, radius: float, scale_bits: int) -> list[int]:
    """If arguments with no interval have that radius. What is assumed is taken at its worst."""
    outputs, assumed = [y.node for y in trace.stored_outputs], _assumed(trace, radius)
    ranges = ranges_of(outputs, assumed)
    sizes = (ranges[y].hull.radius if assumed else reach(ranges[y]) for y in outputs)
    return [
        _levels_for(size, scale_bits)
        if size < 2.0**100
        else int(bool(assumed) and math.isfinite(size))
        for size in sizes
    ]


def _candidate(
    function: Function, trace: Trace, params: Parameters, levels: list[int], depth: int
) -> _Candidate:
    guest, outputs = Demand(params), [y.node for y in trace.stored_outputs]
    # A whole graph can find a bootstrap where single operations find none.
    with suppress(DepthError):
        setting = Setting.of(params.scale_bits, params.log_n, params.bootstrap)
        guest = function.rehearsed(Rehearsal(params.slots, setting, params)).demand or guest
    found = search.best_layout(trace.stored_inputs, outputs, params, levels, guest)
    compiled, radius = found.compiled, 1.0
    while _assumed(trace, radius) and radius < 2 ** (HEADROOM_BITS - 2):
        if any(map(int.__gt__, _output_levels(trace, 2 * radius, params.scale_bits), levels)):
            break
        radius *= 2
    compiled.inputs = [
        Port.fresh(port.placement, x.is_complex, x.range, params)
        for x, port in zip(trace.inputs, compiled.inputs, strict=True)
    ]
    errors = {x: port.error for x, port in zip(trace.stored_inputs, compiled.inputs, strict=True)}
    assumed = _assumed(trace, radius)
    accuracy = Accuracy(params, outputs, compiled.trail, errors, assumed, compiled.checkpoints)
    compiled.outputs = [
        port.reading(value.range, y.scale, y.size, accuracy.errors[y.node])
        for port, y, value in zip(
            compiled.outputs, trace.stored_outputs, trace.outputs, strict=True
        )
    ]
    noisy = with_noise(params, compiled.circuit, compiled.inputs, compiled.outputs)
    compiled.outputs = [with_flood(params, port) for port in noisy]
    return _Candidate(trace, found, depth, radius, accuracy)


def _program(function: Function, best: _Candidate) -> Plan:
    trace, (compiled, keys, _), arguments = best.trace, best.found, []
    for name, port, level, ends in zip(
        function.names, compiled.inputs, compiled.schedule.input_levels, trace.ends, strict=True
    ):
        arguments.append(Argument(name, port, level, ends or (-best.radius, best.radius)))
    signature = Signature(arguments, [y.shape for y in trace.outputs], batched=False)
    signature = signature._replace(forms=function.forms)
    return Plan(
        compiled, Interface(compiled.params, keys, signature), trace.structure, depth=best.depth
    )


def _trust_a_simulation(best: _Candidate, program: Plan, function: Function) -> None:
    """The worst case of a loop grows with each round, even if the loop damps its errors."""
    if (values := function.trial(best.trace)) is None:
        return
    (found, problems), compiled = simulated(program, values), best.found.compiled
    floor = Error.fresh(compiled.params, compiled.params.slots).absolute(1)
    for i, exact in enumerate(() if problems else function.exact(best.trace, values)):
        port = compiled.outputs[i]
        if port.error and exact is not None and math.isfinite(port.error.bias):
            measured = max(float(np.max(abs(found[i] - exact) / port.scale.factor)), floor)
            if port.error.absolute(exact.size) > _HOPELESS * measured:
                error = Error(_OVER_THE_MEASURED * measured, tolerance=port.error.tolerance)
                compiled.outputs[i] = port._replace(error=error)


def _culprit(best: _Candidate) -> str:
    """The first step whose error is too large for its own size, or else the last."""
    accuracy, nodes = best.accuracy, walk(y.node for y in best.trace.stored_outputs)
    inner = {
        x
        for node in nodes
        if node.op == "approximation"
        for x in walk(node.operands[:1])
        if x.serial > node.operands[1].serial
    }
    for node in (node for node in nodes if node not in inner):
        error, size = accuracy.errors.get(node), accuracy.ranges[node].typical
        if error and error.bound(math.prod(node.shape), size) > error.tolerance * size > 0:
            break
    name = node.detail.what if node.op == "approximation" else node.layer or node.op
    return f"the step {name!r}, whose result has the shape {node.shape},"
