"""A function of arrays, with what the user said of its arguments, as a graph."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import nests
from ..arrays import EncryptedArray
from ..arrays.array import node_of, plain, traced
from ..arrays.encrypting import is_integral
from ..arrays.rehearsal import Rehearsal
from ..arrays.verdict import sizes_of
from ..backend import Array
from ..backend.libraries import is_instance
from ..checks import integer
from ..ckks.container import gathered
from ..compiler import graph
from ..compiler.accuracy import Setting
from ..compiler.exact import evaluated
from ..compiler.graph import Node
from ..compiler.placement import Placement, Shape
from ..compiler.ports import Port
from ..compiler.ranges import Range
from ..compiler.scaling import Scaled, scaled
from ..frames import EncryptedTable, forms
from ..frames.schema import Schema
from ..programs.saving import Output

Ends = tuple[Any, Any] | None

_UNIT = -1, 1
_SLACK = 2**-9  # of an interval's width, for the error of earlier approximations
_MOST_DRAWN = 1 << 22
_UNLIKE = 16  # times as large, from which columns of samples get intervals of their own


class Trace(NamedTuple):
    inputs: list[Node]
    outputs: list[Node]
    structure: Any
    ends: list[Ends]
    stored_inputs: list[Node]
    stored_outputs: list[Scaled]


class Function:
    """Of arrays alone: a table stands for all of its own.

    Attributes:
        forms: of the arguments as users give them, if any is a table.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        shapes: Sequence[Any],
        interval: Any,
        intervals: Mapping[Any, Any] | None = None,
        complete: bool | Collection[Any] = False,
        parties: int = 1,
    ) -> None:
        self.parties = parties
        names = _names(fn, len(shapes))
        if isinstance(interval, Mapping) and not interval.keys() <= set(names):
            raise ValueError(f"interval names {list(interval)}, but the arguments are {names}")
        schemas = _schemas(shapes, intervals, complete)
        self.forms = list(zip(names, schemas, strict=True)) if any(schemas) else []
        parts = [
            part
            for name, x, schema in zip(names, shapes, schemas, strict=True)
            for part in _parts(name, x, schema, interval)
        ]
        self.names, shapes, self._stated, self._whole = map(list, zip(*parts, strict=True))
        self._fn = partial(_on_tables, fn, self.forms) if self.forms else fn
        with _frames_as_arrays(shapes):
            self._given = [_argument(x) for x in shapes]
        if len({values is None for _, values in self._given}) > 1:
            raise TypeError("give sample values for all the arguments or for none")
        self.samples = None if self._given[0][1] is None else [values for _, values in self._given]
        self._ends = self._inferred(off_zero=False)
        try:
            if self.samples is not None and any(ends is None for ends in self._stated):
                with _frames_as_arrays(shapes):
                    self._fn(*map(EncryptedArray, self._inputs(self._ends)))
        except ValueError:  # such as a divisor that may be zero
            self._ends = self._inferred(off_zero=True)
        self.has_ranges = all(ends is not None for ends in self._ends)

    def _inferred(self, off_zero: bool) -> list[Ends]:
        return [
            _around(values, off_zero) if ends is None and values is not None else ends
            for ends, (_, values) in zip(self._stated, self._given, strict=True)
        ]

    @property
    def may_bootstrap(self) -> bool:
        """With bootstraps and no interval, ``fhe.array`` refuses values beyond (-1, 1)."""
        return all(
            ends is not None or (values is not None and abs(values).max() <= 1)
            for ends, (_, values) in zip(self._stated, self._given, strict=True)
        )

    def _inputs(self, ends: Sequence[Ends]) -> list[Node]:
        nodes = []
        for (shape, values), own, is_whole in zip(self._given, ends, self._whole, strict=True):
            is_complex = np.iscomplexobj(values)
            known = (
                Range()
                if own is None
                else replace(Range.checked(own, shape, is_complex), grid=1.0 * is_whole)
            )
            nodes.append(graph.input_of(shape, is_complex, known))
        return nodes

    def traced(self, setting: Setting) -> Trace:
        ends = [_UNIT if own is None and setting.bootstraps else own for own in self._ends]
        inputs, outputs = self._inputs(ends), list[Node]()

        def output(y: object) -> object:
            if not isinstance(y := gathered(y), EncryptedArray):
                return y
            # Whoever decrypts sees every slot, and hidden ones may hold a party's rows.
            outputs.append(node_of(y.copy() if self.parties > 1 else y))
            return Output(len(outputs) - 1)

        def run() -> Any:
            arrays = (EncryptedArray(graph.expecting(x, x.range, "an input")) for x in inputs)
            return nests.with_leaves(output, self._fn(*arrays))

        with graph.recorded() as nodes:
            structure = traced(setting, run)
        if not outputs:  # it keeps its results elsewhere, as a model's fit does
            used = {x for node in nodes for x in node.operands}
            outputs = [node for node in nodes if node not in used]
        ports = (
            Port.fresh(Placement.fresh(x.shape, 1), x.is_complex, x.range, None) for x in inputs
        )
        stored = {
            x: Scaled(port.stored_input(), *port.scale)
            for x, port in zip(inputs, ports, strict=True)
        }
        results = scaled(stored, outputs, generous=True)
        return Trace(inputs, outputs, structure, ends, [x.node for x in stored.values()], results)

    def rehearsed(self, rehearsal: Rehearsal) -> Rehearsal:
        """On arrays from ``fhe.array``, with the intervals that were stated if those are enough."""
        stated = [
            _UNIT if own is None and rehearsal.setting.bootstraps else own for own in self._stated
        ]
        for ends in (stated, self._ends):
            assumed = (Range.between(*(own or _UNIT)) for own in self._ends)
            try:
                result = self._fn(*map(rehearsal.array, self._inputs(ends), assumed))
                nests.with_leaves(gathered, result)
                break
            except ValueError:
                if ends is self._ends or self.samples is None:
                    raise
        return rehearsal

    def trial(self, trace: Trace) -> list[Array] | None:
        """The samples, or values drawn evenly from the intervals if they are not too many."""
        if self.samples or sum(math.prod(x.shape) for x in trace.inputs) > _MOST_DRAWN:
            return self.samples
        rng = np.random.default_rng(0)
        return [rng.uniform(x.range.low, x.range.high, x.shape) for x in trace.inputs]

    def exact(self, trace: Trace, values: Sequence[Array]) -> list[Array]:
        """The outputs, or None where a compiled program makes them."""
        found = {node: y for node, y in _evaluated(trace, values) if node in trace.outputs}
        return [None if found[node] is None else found[node][..., 0] for node in trace.outputs]

    def examined(self, trace: Trace) -> tuple[list[Array], list[str]]:
        """The size of each output, and the statements that the samples contradict."""
        sizes = {
            value: y.size * y.factor + abs(y.offset)
            for value, y in zip(trace.outputs, trace.stored_outputs, strict=True)
        }
        problems = []
        for node, values in _evaluated(trace, self.samples) if self.samples else ():
            if values is None:
                continue
            if node in sizes:
                sizes[node] = sizes_of(abs(values[..., 0]), sizes[node])
            if node.op in ("within", "expect") and node.detail.what and not node.is_complex:
                known, found = node.detail.range, Range.of(values[..., 0])
                slack = _SLACK * (known.high - known.low)
                if not Range(known.low - slack, known.high + slack).holds(found):
                    problems.append(
                        f"{node.detail.what} expects values in {known}, but gets {found}"
                    )
        return [sizes[node] for node in trace.outputs], list(dict.fromkeys(problems))


@contextmanager
def _frames_as_arrays(shapes: Sequence[Any]) -> Iterator[None]:
    """What a table has and an array lacks, such as names or missing values, gets the cure."""
    try:
        yield
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        if any(is_instance(x, "pandas", "DataFrame") for x in shapes):
            cause = str(error).rstrip(".")
            error.args = (f"{cause}. To plan a frame as a table, pass intervals={{}}.",)
        raise


def _schemas(
    given: Sequence[Any], intervals: Mapping[Any, Any] | None, complete: bool | Collection[Any]
) -> list[Schema | None]:
    """A data frame is a table if there are intervals by column, and else an array."""
    frames = [x for x in given if is_instance(x, "pandas", "DataFrame") and intervals is not None]
    if not frames and (intervals is not None or complete):
        raise TypeError("intervals= makes tables of data frames, and complete= goes with it")
    complete = [complete] if isinstance(complete, str) else complete

    def schema(x: Any) -> Schema | None:
        if not any(x is frame for frame in frames):
            return Schema.like(x) if isinstance(x, EncryptedTable) else None

        def own(names: Any) -> list[Any]:
            """With those that no frame has, which are refused."""
            return [name for name in names if name in x or not any(name in f for f in frames)]

        stated = {name: (intervals or {})[name] for name in own(intervals)}
        listed = complete if isinstance(complete, bool) else own(complete)
        return Schema.of(x, stated, listed, partial(_around, off_zero=False))

    return list(map(schema, given))


def _parts(name: str, x: Any, schema: Schema | None, interval: Any) -> list[tuple[Any, ...]]:
    """The name, the shape or samples, and the ends of each array, and whether it is whole."""
    if schema is None:
        ends = interval.get(name) if isinstance(interval, Mapping) else interval
        return [(name, x, ends, not isinstance(x, tuple | int) and is_integral(x))]
    given = [len(x)] * len(schema.parts) if isinstance(x, EncryptedTable) else schema.flattened(x)
    pairs = zip(schema.parts, given, strict=True)
    return [(name + suffix, own, ends, whole) for (suffix, ends, whole), own in pairs]


def _on_tables(fn: Callable[..., Any], own: forms.Forms, *arrays: Any) -> Any:
    return fn(*forms.gathered(own, arrays).values())


def _evaluated(trace: Trace, values: Sequence[Array]) -> Iterator[tuple[Node, Array]]:
    inputs = {x: own[..., None] for x, own in zip(trace.inputs, values, strict=True)}
    return evaluated(inputs, trace.outputs)


def _around(samples: Array, off_zero: bool) -> Ends:
    """About twice as wide. It keeps the samples' sign, and shows only roughly where they lie."""
    if np.iscomplexobj(samples):
        radius = 2.0 ** (np.frexp(max(abs(samples.real).max(), abs(samples.imag).max()))[1] + 1)
        return -radius, radius
    low, high = samples.min(), samples.max()
    if samples.ndim > 1 and samples.size >= 8 * samples.shape[-1]:
        rows = samples.reshape(-1, samples.shape[-1])
        if (peaks := abs(rows).max(0)).max() > _UNLIKE * peaks.min() > 0:
            low, high = rows.min(0), rows.max(0)
    width = np.where(high > low, high - low, np.where(high != 0, abs(high), 1))
    unit = 2.0 ** (np.frexp(width)[1] - 3)
    least, most = (
        np.floor((low - width / 2) / unit) * unit,
        np.ceil((high + width / 2) / unit) * unit,
    )
    below, above = (2.0 ** (np.frexp(end)[1] - 5) * np.sign(end) * off_zero for end in (low, high))
    least = np.where(low >= 0, np.maximum(least, below), least)
    return least, np.where(high < 0, np.minimum(most, above), most)


def _names(fn: Callable[..., Any], count: int) -> list[str]:
    names = [f"argument {i}" for i in range(count)]
    with suppress(ValueError):  # some functions written in C have no signature
        own = inspect.signature(fn).parameters.values()
        named = itertools.takewhile(lambda p: p.kind <= p.POSITIONAL_OR_KEYWORD, own)
        given = [p.name for p in named][:count]
        names[: len(given)] = given
    return names


def _argument(x: Any) -> tuple[Shape, Array]:
    if not isinstance(x, tuple | int):
        values = np.array(plain(x))
        return values.shape, values
    shape = tuple(integer("a length", n) for n in (x if isinstance(x, tuple) else [x]))
    if min(shape, default=1) < 1:
        raise ValueError(f"every length of a shape must be 1 or more, not {shape}")
    return shape, None
