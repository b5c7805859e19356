"""A compiled function of encrypted arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .. import nests
from ..arrays import EncryptedArray
from ..arrays.array import node_of, operation, value_of
from ..arrays.held import Held, alarms_of
from ..backend import Array
from ..checks import between
from ..circuits.operands import needing_keys_of
from ..ckks import Ciphertext, Context, SecretKey
from ..ckks.access import adopted
from ..compiler import graph
from ..compiler.compiled import Compiled
from ..compiler.flooding import with_noise
from ..compiler.graph import Call
from ..compiler.simulation import Simulation
from ..errors import AccuracyWarning, DepthError, MissingKeyError, warn
from ..files import File
from ..params import Parameters
from ..runtime.machine import Machine
from ..runtime.runner import Runner
from ..tables import Table
from .interface import Argument, Interface
from .modelling import COLUMNS, Model, modelled, rows_by_layer
from .saving import Output, save_program

_SIMULATED_AT_ONCE, _SIMULATED_SLOTS = 32, 1 << 23  # items, and the slots of their largest value


class OutOfRange(AccuracyWarning, RuntimeWarning):
    """What ``simulate`` gives."""


class Program:
    """Encrypted arrays go in, and encrypted arrays come out, also within ``fhe.plan``.

    It is a circuit for ``Context(program.parameters).keygen``. Its encoded weights serve every
    context with its parameters on a device, whatever their keys.

    Attributes:
        interface: what a client needs, without the weights.
    """

    _name = "program"  # as users call one

    def __init__(self, compiled: Compiled, interface: Interface, structure: Any) -> None:
        self._compiled, self.interface, self._structure = compiled, interface, structure
        self._budget: int | None = None

    @property
    def parameters(self) -> Parameters:
        return self.interface.parameters

    @property
    def rotation_steps(self) -> dict[int, int]:
        return self.interface.rotation_steps

    @property
    def key_bytes(self) -> int:
        """The memory of all its public keys."""
        return self.interface.key_bytes

    @property
    def upload_bytes(self) -> int:
        """The size of a saved context with its keys, to within a few bytes."""
        return self.interface.upload_bytes

    @property
    def seconds(self) -> float:
        """The cost model's time on an H100, once its weights are encoded; for a network, of one
        item or one pack.
        """
        return self._model.seconds

    @property
    def peak_bytes(self) -> int:
        """The most GPU memory in use at once, with keys, tables, weights and arguments."""
        return self._model.peak_bytes

    @property
    def error(self) -> Any:
        """The estimated absolute error of each output, nested as they are; None where unknown.

        A plan's follows from its intervals, and a network's from simulating some of its samples.
        """
        return self._nested(self._errors)

    @property
    def weight_memory(self) -> int | None:
        """The most bytes of encoded weights that it keeps on a device, or None for half of its
        memory. Any others are encoded on each call. It can be set.
        """
        return self._budget

    @weight_memory.setter
    def weight_memory(self, limit: int | None) -> None:
        self._budget = None if limit is None else between("weight_memory", limit, 0, 1 << 60)
        for name in ("_runner", "_model"):
            self.__dict__.pop(name, None)

    def encrypt(self, ctx: Context | SecretKey, *args: Any, **kwargs: Any) -> Any:
        """See ``Interface.encrypt``."""
        return self.interface.encrypt(ctx, *args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The encrypted outputs. The first call on a device encodes the weights.

        Arrays that do not come from ``encrypt`` are moved into place, for a level and more keys.

        Raises:
            ValueError: a shape is wrong, or the levels or keys to move an array are lacking.
        """
        signature, name = self.interface._signature, self._name
        if not any(isinstance(x, Output) for x in nests.leaves(self._structure)):
            raise TypeError(
                "the planned function returns no encrypted array. Call the function itself, on "
                "arrays from fhe.array."
            )
        arrays = signature.bound(args, kwargs)
        for x in arrays:
            if not isinstance(x, EncryptedArray):
                raise TypeError(
                    f"a program takes what {name}.encrypt returns, not {type(x).__name__}"
                )
        items, held = signature.items([x.shape for x in arrays]), [value_of(x) for x in arrays]
        for x, argument in zip(held, signature.arguments, strict=True):
            _require_fit(argument, x)
        in_place = all(
            isinstance(x, Held)
            and x.placement == signature.placement(port, items)
            and x.port.scale.key == port.scale.key
            and (x.port.clean or not signature.port(port, items).clean)
            and x.is_complex == port.is_complex
            for x, port in zip(held, self._compiled.inputs, strict=True)
        )
        if in_place and (outputs := self._run(held, items)) is not None:
            return self._nested(outputs)
        try:
            return self._nested(operation("the program")(self._inlined)(arrays, items))
        except (DepthError, MissingKeyError) as error:
            if in_place or not isinstance(getattr(held[0], "machine", None), Machine):
                raise
            raise ValueError(
                "the array is not laid out for this program, and the levels or keys to move it are "
                f"lacking. Make it with {name}.encrypt, or plan the whole function with fhe.plan."
            ) from error

    def _run(self, held: Sequence[Any], items: int | None) -> list[EncryptedArray] | None:
        """By its own schedule, unless the arrays have other parameters or need a bootstrap."""
        signature, machine, params = self.interface._signature, held[0].machine, self.parameters
        if not isinstance(machine, Machine) or machine.params != params:
            return None
        for x, argument in zip(held, signature.arguments, strict=True):
            if params.bootstrap and x.data.level < argument.level:
                return None
            machine.require_levels("the program", argument.level, x.data.level)
        inputs = [adopted(x.data, machine.evaluator) for x in held]
        with needing_keys_of(self._name):
            outputs, new = self._runner(
                machine, inputs, items if items and signature.pack == 1 else 1
            )
        # Its estimates are for fresh inputs.
        pairs = zip(held, self._compiled.inputs, strict=True)
        is_fresh = all(x.port.error == port.error for x, port in pairs)
        ports = [port if is_fresh else port._replace(error=None) for port in self._compiled.outputs]
        ports = with_noise(params, self._compiled.circuit, [x.port for x in held], ports)
        alarms = alarms_of(held, new)
        return [
            EncryptedArray(Held(machine, _first(y, port.placement.vectors), port, alarms))
            for y, port in zip(
                outputs, (signature.port(port, items) for port in ports), strict=True
            )
        ]

    def _inlined(self, arrays: list[EncryptedArray], items: int | None) -> list[EncryptedArray]:
        compiled = self._compiled
        call = Call(compiled.circuit, compiled.inputs, compiled.outputs, self.interface.pack, items)
        return list(map(EncryptedArray, graph.call(list(map(node_of, arrays)), call)))

    def simulate(self, *args: Any, **kwargs: Any) -> Any:
        """The outputs in the clear, under the same approximations, rounding and noise.

        It warns, naming the layer, when an input leaves a calibrated range or a stated interval.
        """
        values = self.interface._signature.checked(args, kwargs, any_count=True)
        outputs, problems = self._simulated(values)
        for problem in problems:
            warn(problem, OutOfRange)
        return self._nested(outputs)

    def _simulated(self, values: Sequence[Array]) -> tuple[list[Array], list[str]]:
        signature, compiled = self.interface._signature, self._compiled
        items = len(values[0]) if signature.batched else 1
        noise = np.random.default_rng(0)
        # An estimator's rows fill the pack, since no message names one of them.
        together = signature.pack // (1 if signature.forms else signature.turns)
        size = max(step.vectors * step.slots for step in compiled.circuit.steps)
        step = together * max(
            min(_SIMULATED_AT_ONCE // signature.turns, _SIMULATED_SLOTS // size), 1
        )
        parts, problems = [], []
        for first in range(0, items, step):
            count, simulation = min(step, items - first), Simulation(self.parameters, noise)
            inputs = [
                np.stack(
                    [
                        signature.vectors(port, x[i : i + together] if signature.batched else x)
                        for i in range(first, first + count, together)
                    ],
                    -1,
                )
                for x, port in zip(values, compiled.inputs, strict=True)
            ]
            parts.append(simulation.run(compiled.schedule, inputs))
            problems += simulation.messages(first, together)
        outputs = []
        for port, chunks in zip(compiled.outputs, zip(*parts, strict=True), strict=True):
            places = signature.placement(port, together if signature.batched else None).places()
            elements = np.concatenate([y.reshape(-1, y.shape[-1])[places] for y in chunks], -1)
            stored = np.moveaxis(elements, -1, 0)
            stored = (
                stored.reshape(-1, *stored.shape[2:])[:items] if signature.batched else stored[0]
            )
            outputs.append(port.scale.values(stored))
        return outputs, problems

    def summary(self) -> Table:
        """What each layer or operation costs, for one input. A network's linear layers count with
        the activation that follows them. The time is the cost model's, for an H100.
        """
        rows = rows_by_layer(self._compiled, self.seconds)
        total = {title: sum(row[title] for row in rows.values()) for title in COLUMNS}
        total["levels"] = self._compiled.circuit.depth
        table = [*rows.items(), ("total", total)]
        cells = [(name, [f"{round(row[title]):,}" for title in COLUMNS]) for name, row in table]
        results: list[Any] = []  # a statistic's error is not that of the sums that it holds
        nests.replaced(Output | nests.Branch, results.append, self._structure)
        errors = (self._errors[x.number] if isinstance(x, Output) else None for x in results)
        error = ", ".join("unknown" if e is None else f"{e:.2g}" for e in errors) or "unknown"
        preparation = self.interface._signature.preparation
        tables = (
            [" x ".join(f"{n:,}" for n in x.shape) for x in preparation.tables]
            if preparation
            else []
        )
        lookups = f". The interface holds embedding tables in the clear: {', '.join(tables)}"
        return Table.of(
            COLUMNS,
            cells,
            f"{self.parameters}, {len(self.rotation_steps)} rotation keys, "
            f"{self.key_bytes / 2**20:,.1f} MiB of keys ({self.upload_bytes / 2**20:,.1f} in a "
            f"file), estimated error {error}{lookups if tables else ''}",
        )

    def save(self, file: File) -> None:
        """For ``fhe.load``. The file holds the weights in the clear, and little else."""
        save_program(file, self._compiled, self.interface, self._structure)

    def _nested(self, outputs: Sequence[Any]) -> Any:
        return nests.replaced(Output, lambda output: outputs[output.number], self._structure)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._compiled.schedule, self.parameters, self._budget)

    @cached_property
    def _model(self) -> Model:
        return modelled(self._compiled, self.rotation_steps, self._budget)

    @property
    def _errors(self) -> list[float | None]:
        errors = (port.value_error for port in self._compiled.outputs)
        return [None if error is None else float(np.max(error)) for error in errors]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_runner"}

    def __repr__(self) -> str:
        shapes = f"{self.interface.input_shape} to {self.interface.output_shape}"
        return f"{type(self).__name__}({shapes}, {self.parameters})"


def _first(y: Ciphertext, vectors: int) -> Ciphertext:
    """The spare items of a pack may have had vectors of their own."""
    return y if len(y) == vectors else y[:vectors]


def _require_fit(argument: Argument, x: Held | graph.Node) -> None:
    """A plan's bootstraps and functions rely on the interval that it was given."""
    name, port, _, ends = argument
    private = x.private if isinstance(x, Held) and isinstance(x.machine, Machine) else None
    if (
        private
        and ends
        and not port.range.hull.is_finite
        and private.hull.radius > 2 * np.max(np.abs(ends[1]))
    ):
        warn(f"the argument {name!r} is larger than the program was made for, so it may be wrong")
    if x.is_complex and not port.is_complex:
        raise ValueError(f"the argument {name!r} must be real, not complex")
    if not port.range.holds(x.range):
        raise ValueError(
            f"the argument {name!r} must lie in {port.range}, but is only known to lie in "
            f"{x.range}. State its interval with x.within(low, high)."
        )
    if port.range.grid and x.range.grid != port.range.grid:
        raise ValueError(f"the argument {name!r} must come from integers, as its samples did")


def simulated(program: Program, values: Sequence[Array]) -> tuple[list[Array], list[str]]:
    """The outputs in order, and what went wrong."""
    return program._simulated(values)


class Network(Program):
    """Made by ``fhe.compile``. It is a circuit for ``Context(net.parameters).keygen``.

    Inputs and outputs have the batch on their first axis.

    Attributes:
        interface: what a client needs, without the weights.
    """

    _name = "net"


class Plan(Program):
    """Made by ``fhe.plan``. It is a circuit for ``Context(plan.parameters).keygen``.

    Its parameters and keys also serve the function itself, on arrays from ``fhe.array``.

    Attributes:
        interface: what a client needs, without the weights.
        depth: the levels that the function would use with no bootstrap.
        result: with samples, what the function returns for them, under the same approximations,
            rounding and noise.
        problems: each step that loses too many digits, and with samples, each value that left its
            interval or the modulus. ``fhe.plan`` warns if there are any.
    """

    _name = "plan"

    def __init__(self, *parts: Any, depth: int = 0) -> None:
        super().__init__(*parts)
        self.depth, self.problems = max(depth, self._compiled.circuit.depth), list[str]()
        self.result: Any = None

    @property
    def bootstraps(self) -> int:
        """The ciphertexts that it bootstraps."""
        return sum(step.vectors for step in self._compiled.schedule.bootstraps)
