"""A compiled function of encrypted arrays."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .. import nests
from ..arrays import EncryptedArray
from ..arrays.array import node_of, operation, value_of
from ..arrays.eager import Held
from ..backend import Array
from ..checks import between
from ..circuits.operands import needing_keys_of
from ..ckks import Context, SecretKey
from ..ckks.access import adopted
from ..compiler import graph
from ..compiler.compiled import Compiled
from ..compiler.graph import Call
from ..compiler.simulation import Simulation
from ..errors import DepthError, MissingKeyError
from ..files import File
from ..params import Parameters
from ..runtime.machine import Machine
from ..runtime.runner import Runner
from ..tables import Table
from .interface import Interface
from .modelling import COLUMNS, Model, modelled, rows_by_layer
from .saving import Output, save_program

Errors = Sequence[float] | None
# Some inputs, with the true outputs for them.
Reference = tuple[Sequence[Array], Sequence[Array]]

_SIMULATED_AT_ONCE = 32  # items


class Program:
    """Encrypted arrays go in, and encrypted arrays come out, also within ``fhe.plan``.

    It is a circuit for ``Context(program.parameters).keygen``. Its encoded weights serve every
    context with its parameters on a device, whatever their keys.

    Attributes:
        interface: what a client needs, without the weights.
    """

    _name = "program"  # as users call one

    def __init__(
        self,
        compiled: Compiled,
        interface: Interface,
        structure: Any,
        errors: Errors | Callable[[], Reference | None] = None,
    ) -> None:
        self._compiled, self.interface, self._structure = compiled, interface, structure
        self._known_errors = errors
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
        """The estimated absolute error of each output, nested as they are, or None if unknown.

        It is the largest that a run in the clear, with noise, has on a few typical inputs.
        """
        errors = self._errors
        return None if errors is None else self._nested(errors)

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
        for x, (argument, port, *_) in zip(held, signature.arguments, strict=True):
            _require_fit(argument, x, port)
        in_place = all(
            isinstance(x, Held)
            and x.placement == signature.placement(port, items)
            and (x.clean or not port.clean)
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
            outputs = self._runner(machine, inputs, items if items and signature.pack == 1 else 1)
        return [
            EncryptedArray(
                Held(
                    machine,
                    y,
                    signature.placement(port, items),
                    port.clean and signature.pack == 1,
                    port.interval,
                )
            )
            for y, port in zip(outputs, self._compiled.outputs, strict=True)
        ]

    def _inlined(self, arrays: list[EncryptedArray], items: int | None) -> list[EncryptedArray]:
        compiled = self._compiled
        call = Call(compiled.circuit, compiled.inputs, compiled.outputs, self.interface.pack, items)
        return list(map(EncryptedArray, graph.call(list(map(node_of, arrays)), call)))

    def simulate(self, *args: Any, **kwargs: Any) -> Any:
        """The outputs in the clear, under the same approximations.

        It warns, naming the layer, when an input leaves a calibrated range or a stated interval.
        """
        values = self.interface._signature.checked(args, kwargs, any_count=True)
        outputs, problems = self._simulated(values)
        for problem in problems:
            warnings.warn(problem, RuntimeWarning, stacklevel=2)
        return self._nested(outputs)

    def _simulated(
        self, values: Sequence[Array], noise: np.random.Generator | None = None
    ) -> tuple[list[Array], list[str]]:
        signature, compiled = self.interface._signature, self._compiled
        items = len(values[0]) if signature.batched else 1
        step, parts, problems = max(_SIMULATED_AT_ONCE // signature.pack, 1), [], []
        for first in range(0, items, step):
            count, simulation = min(step, items - first), Simulation(self.parameters, noise)
            inputs = [
                np.stack(
                    [
                        signature.vectors(port, x[i : i + 1] if signature.batched else x)
                        for i in range(first, first + count)
                    ],
                    -1,
                )
                for x, port in zip(values, compiled.inputs, strict=True)
            ]
            parts.append(simulation.run(compiled.schedule, inputs))
            problems += simulation.messages(first)
        outputs = []
        for port, chunks in zip(compiled.outputs, zip(*parts, strict=True), strict=True):
            places = signature.placement(port, 1 if signature.batched else None).places()
            elements = np.concatenate([y.reshape(-1, y.shape[-1])[places] for y in chunks], -1)
            outputs.append(
                np.moveaxis(elements[0], -1, 0) if signature.batched else elements[..., 0]
            )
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
        error = "unknown" if self._errors is None else ", ".join(f"{e:.2g}" for e in self._errors)
        return Table.of(
            COLUMNS,
            cells,
            f"{self.parameters}, {len(self.rotation_steps)} rotation keys, "
            f"{self.key_bytes / 2**20:,.1f} MiB of keys ({self.upload_bytes / 2**20:,.1f} in a "
            f"file), estimated error {error}",
        )

    def save(self, file: File) -> None:
        """For ``fhe.load``. The file holds the weights in the clear, and little else."""
        save_program(file, self._compiled, self.interface, self._structure, self._errors)

    def _nested(self, outputs: Sequence[Any]) -> Any:
        return nests.replaced(Output, lambda output: outputs[output.number], self._structure)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._compiled.schedule, self.parameters, self._budget)

    @cached_property
    def _model(self) -> Model:
        return modelled(self._compiled, self.rotation_steps, self._budget)

    @property
    def _errors(self) -> Errors:
        if callable(known := self._known_errors):
            known = self._known_errors = self._measured(known())
        return known

    def _measured(self, reference: Reference | None) -> Errors:
        if reference is None:
            return None
        found, problems = self._simulated(reference[0], np.random.default_rng(0))
        errors = [float(abs(a - b).max()) for a, b in zip(found, reference[1], strict=True)]
        return None if problems or not np.isfinite(errors).all() else errors

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__ | {"_known_errors": self._errors}
        return {name: value for name, value in state.items() if name != "_runner"}

    def __repr__(self) -> str:
        shapes = f"{self.interface.input_shape} to {self.interface.output_shape}"
        return f"{type(self).__name__}({shapes}, {self.parameters})"


def _require_fit(name: str, x: Held | graph.Node, port: graph.Port) -> None:
    """A plan's bootstraps and functions rely on the interval that it was given."""
    if x.is_complex and not port.is_complex:
        raise ValueError(f"the argument {name!r} must be real, not complex")
    (low, high, _), (least, most, _) = x.interval, port.interval
    if not least <= low <= high <= most:
        raise ValueError(
            f"the argument {name!r} must lie in [{least:.6g}, {most:.6g}], but is only known to "
            f"lie in [{low:.6g}, {high:.6g}]. State its interval with x.within(low, high)."
        )


class Network(Program):
    """Made by ``fhe.compile``. Inputs and outputs have the batch on their first axis."""

    _name = "net"


class Plan(Program):
    """Made by ``fhe.plan``. Its parameters and keys also serve the function itself, on arrays
    from ``fhe.array``.

    Attributes:
        depth: the levels that the function would use with no bootstrap.
        result: with samples, what the function returns for them, under the same approximations.
        problems: with samples, each value that left its interval or the modulus.
    """

    _name = "plan"

    def __init__(self, *parts: Any, depth: int = 0, samples: Sequence[Array] | None = None) -> None:
        super().__init__(*parts)
        self.depth, self.problems = max(depth, self._compiled.circuit.depth), list[str]()
        self.result: Any = None
        if samples is not None:
            outputs, self.problems = self._simulated(samples)
            self.result = self._nested(outputs)

    @property
    def bootstraps(self) -> int:
        """The ciphertexts that it bootstraps."""
        return sum(step.vectors for step in self._compiled.schedule.bootstraps)
