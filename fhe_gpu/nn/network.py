"""A compiled network: its levels, keys and diagonals, and running it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.interval import Interval
from ..arrays.packed import Packed
from ..backend import Array
from ..circuits import Bootstrapper
from ..circuits.bootstrap.tables import bootstrap_steps
from ..circuits.operands import needing_keys_of
from ..ckks import Ciphertext, Context, SecretKey, jit
from ..ckks.ciphertext import joined
from ..ckks.evaluator import Evaluator
from ..files import File
from ..params import Parameters
from ..tables import Table
from .costs import Costs
from .interface import Interface, checked_batch
from .packing import Action, Packing, for_each
from .program import Program, last_uses
from .schedule import Bootstraps, Task, scheduled
from .stored import save_network

_MOST_AT_ONCE = 8
_COLUMNS = ("levels", "rotations", "bootstraps", "weights, MiB", "modelled µs")


class Network:
    """Made by ``fhe.nn.compile``. It is a circuit for ``Context(net.parameters).keygen``.

    Attributes:
        interface: what a client needs, without the weights.
    """

    def __init__(self, packing: Packing, parameters: Parameters, bootstraps: Bootstraps) -> None:
        program = self._program = packing.program
        self._packing, self._bootstraps = packing, bootstraps
        self._tasks = scheduled(program, parameters.depth, bootstraps)
        self._boot_slots = max((packing.slots(j) for _, j in bootstraps), default=0)
        steps = bootstrap_steps(parameters, self._boot_slots) if bootstraps else {}
        for task in self._tasks:
            for step in () if task.is_bootstrap else packing.rotations(task.step):
                steps[step] = max(task.level, steps.get(step, 0))
        shapes = program.input_shape, program.output_shape
        self.interface = Interface(parameters, *shapes, packing.pack, self._tasks[0].level, steps)
        self._bound: tuple[Evaluator, Callable[[Ciphertext], Ciphertext]] | None = None

    @property
    def parameters(self) -> Parameters:
        return self.interface.parameters

    @property
    def rotation_steps(self) -> dict[int, int]:
        return self.interface.rotation_steps

    def encrypt(self, ctx: Context | SecretKey, batch: object) -> EncryptedArray:
        """Inputs, with the batch on the first axis, laid out for the network."""
        return self.interface.encrypt(ctx, batch)

    def simulate(self, batch: object) -> Array:
        """The outputs in the clear, under the same approximations.

        It warns, naming the layer, when an input leaves a calibrated range.
        """
        return self._program.simulate(checked_batch(batch, self.interface.input_shape))

    def __call__(self, x: EncryptedArray) -> EncryptedArray:
        """The encrypted outputs. The first call with a context encodes the weights."""
        if not isinstance(x, EncryptedArray):
            raise TypeError(f"a network takes what net.encrypt returns, not {type(x).__name__}")
        interface, packed, data = self.interface, x._packed, x._packed.data
        interface._require_parameters(data._evaluator.params)
        if not x.ndim or packed.placement != interface._input_placement(len(x)):
            raise ValueError(
                "the array is not laid out for this network. Make it with net.encrypt."
            )
        data._evaluator.require_levels("the network", interface.level, data.level)
        bound = self._bound  # read once, since another thread may bind another context
        if not bound or bound[0] is not data._evaluator:
            bound = self._bound = None  # frees the old weights first
            bound = self._bound = data._evaluator, self._bind(data._evaluator)
        step = _MOST_AT_ONCE * self._packing.ciphertexts(0)
        with needing_keys_of("net"):
            outputs = [bound[1](data[i : i + step]) for i in range(0, len(data), step)]
        placement = interface._placement(len(x), interface.output_shape, interface.output_shape)
        return EncryptedArray(Packed(packed.machine, joined(outputs), placement, False, Interval()))

    def summary(self) -> Table:
        """For each activation, with the linear layers before it: what one input costs.

        The time is the cost model's, for an H100.
        """
        rows = self._rows()
        table = [*rows.items(), ("total", sum(rows.values(), Counter[str]()))]
        cells = [(name, [f"{row[title]:,}" for title in _COLUMNS]) for name, row in table]
        return Table.of(
            _COLUMNS, cells, f"{self.parameters}, {len(self.rotation_steps)} rotation keys"
        )

    def save(self, file: File) -> None:
        """For ``fhe.load``. The file holds the weights in the clear."""
        save_network(file, self._program, self.interface, self._bootstraps)

    def __reduce__(self) -> tuple[Any, ...]:
        return network_of, (self._program, self.parameters, self.interface.pack, self._bootstraps)

    def __repr__(self) -> str:
        _, before, after = self._program
        return f"Network({before} to {after}, {self.parameters})"

    def _rows(self) -> dict[str, Counter[str]]:
        params, packing, rows = self.parameters, self._packing, dict[str, Counter[str]]()
        costs = Costs(packing, params)
        for i, is_bootstrap, layer, _, level in self._tasks[1:]:
            if is_bootstrap:
                row = 0, 0, packing.ciphertexts(i), 0
                seconds = costs.bootstrap(i, self._boot_slots)
            else:
                limbs = params.limbs(level) + len(params._special_at(level))
                weights = sum(8 * limbs * len(b.matrix) * b.slots for b in packing.blocks[i])
                row = self._program.steps[i].levels, len(packing.rotations(i)), 0, weights >> 20
                seconds = costs.step(i, level)
            rows.setdefault(layer, Counter()).update(
                dict(zip(_COLUMNS, (*row, round(1e6 * seconds)), strict=True))
            )
        return rows

    def _bind(self, evaluator: Evaluator) -> Callable[[Ciphertext], Ciphertext]:
        if self._bootstraps:
            refresh = partial(
                for_each, Bootstrapper(Context._of(evaluator), slots=self._boot_slots)
            )
        actions = [
            refresh if task.is_bootstrap else self._packing.action(evaluator, task.step, task.level)
            for task in evaluator.progress("weights", self._tasks[1:])
        ]
        return jit(partial(_run, self._tasks, self._packing.ciphertexts(0), actions))


def network_of(
    program: Program, parameters: Parameters, pack: int, bootstraps: Bootstraps
) -> Network:
    return Network(Packing(program, parameters.slots, pack), parameters, bootstraps)


def _run(tasks: list[Task], count: int, actions: list[Action], x: Ciphertext) -> Ciphertext:
    last = last_uses(tasks)
    vectors = {0: [x[k::count] for k in range(count)]}
    for i, action in enumerate(actions, 1):
        *_, sources, level = tasks[i]
        operands = {j: [part.at_level(level) for part in vectors[j]] for j in sources}
        vectors[i] = action(*(operands[j] for j in sources))
        vectors = {j: vector for j, vector in vectors.items() if last.get(j, i + 1) > i}
    parts = vectors[len(actions)]
    result = joined(parts)
    return (
        result
        if len(parts) == 1
        else result[np.arange(len(result)).reshape(len(parts), -1).T.ravel()]
    )
