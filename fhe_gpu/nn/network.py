"""A compiled network: its levels, keys and diagonals, and running it."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from ..arrays import EncryptedArray
from ..arrays.interval import Interval
from ..arrays.moving import blocks, window_sum
from ..arrays.packed import Packed
from ..backend import Array
from ..circuits import Bootstrapper, polyval
from ..circuits.bootstrap.stages import bootstrap_steps
from ..circuits.diagonals import Diagonals
from ..circuits.giant_steps import MatrixProduct, Split
from ..circuits.operands import needing_keys_of
from ..ckks import Ciphertext, Context, Plaintext, SecretKey, jit
from ..ckks.ciphertext import joined
from ..ckks.evaluator import Evaluator
from ..ckks.layout import slots_for
from ..files import File
from ..params import Parameters
from .interface import Interface, checked_batch
from .program import Program, Step, last_uses
from .schedule import schedule
from .stored import save_network

Vector = list[Ciphertext]  # each with the whole batch

_MOST_AT_ONCE = 8


class _Block(NamedTuple):
    """From one ciphertext of an operand to one of the result, for packed items."""

    operand: int
    source: int
    target: int
    matrix: Diagonals
    slots: int


class Summary(str):
    """Text that also shows as it is in a console or a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


class Network:
    """Made by ``fhe.nn.compile``. It is a circuit for ``Context(net.parameters).keygen``.

    Attributes:
        interface: what a client needs, without the weights.
    """

    def __init__(self, program: Program, parameters: Parameters, pack: int) -> None:
        self._program, self._pack, self._capacity = program, pack, parameters.slots // pack
        cost = self._ciphertexts if parameters.bootstrap else None
        self._steps, self._levels, _ = schedule(program, parameters.depth, cost)
        self._blocks = [self._blocks_of(step) for step in self._steps]
        self._boot_slots = max(
            (self._slots(s) for s in self._steps if s.kind == "bootstrap"), default=0
        )
        steps = bootstrap_steps(parameters, self._boot_slots) if self._boot_slots else {}
        for i, level in enumerate(self._levels):
            for step in self._rotations(i):
                steps[step] = max(level, steps.get(step, 0))
        shapes = program.input_shape, program.output_shape
        self.interface = Interface(parameters, *shapes, pack, self._levels[0], steps)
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
        if not self._bound or self._bound[0] is not data._evaluator:
            self._bound = None  # frees the old weights first
            self._bound = data._evaluator, self._bind(data._evaluator)
        step = _MOST_AT_ONCE * self._ciphertexts(self._steps[0])
        with needing_keys_of("net"):
            outputs = [self._bound[1](data[i : i + step]) for i in range(0, len(data), step)]
        placement = interface._placement(len(x), interface.output_shape, interface.output_shape)
        return EncryptedArray(Packed(packed.machine, joined(outputs), placement, False, Interval()))

    def summary(self) -> Summary:
        """For each activation, with the linear layers before it: what one ciphertext costs."""
        params, rows = self.parameters, dict[str, Counter[str]]()
        for i, step in enumerate(self._steps[1:], 1):
            row, limbs = (
                rows.setdefault(step.layer, Counter()),
                params.limbs(self._levels[i]) + len(params.special),
            )
            row["levels"] += step.levels
            row["rotations"] += len(self._rotations(i))
            row["bootstraps"] += self._ciphertexts(step) * (step.kind == "bootstrap")
            row["weights, MiB"] += (
                sum(8 * limbs * len(b.matrix) * b.slots for b in self._blocks[i]) >> 20
            )
        table = [*rows.items(), ("total", sum(rows.values(), Counter[str]()))]
        width, titles = (
            max(len(name) for name, _ in table),
            ["levels", "rotations", "bootstraps", "weights, MiB"],
        )
        lines = [" " * width + "".join(f"{title:>14}" for title in titles)]
        lines += [
            f"{name:{width}}" + "".join(f"{row[title]:14,}" for title in titles)
            for name, row in table
        ]
        return Summary("\n".join([*lines, f"{params}, {len(self.rotation_steps)} rotation keys"]))

    def save(self, file: File) -> None:
        """For ``fhe.load``. The file holds the weights in the clear."""
        save_network(file, self._program, self.interface)

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self._program, self.parameters, self._pack)

    def __repr__(self) -> str:
        _, before, after = self._program
        return f"Network({before} to {after}, {self.parameters})"

    def _slots(self, step: Step) -> int:
        return min(slots_for(step.size), self._capacity) * self._pack

    def _ciphertexts(self, step: Step) -> int:
        return -(-step.size // self._capacity)

    def _blocks_of(self, step: Step) -> list[_Block]:
        found, pack = [], self._pack
        for operand, matrix in enumerate(step.matrices):
            entries, sizes = (
                matrix.tocoo(),
                (self._slots(self._steps[step.sources[operand]]), self._slots(step)),
            )
            for source, target, diagonals in blocks(
                entries.col, entries.row, entries.data, *(n // pack for n in sizes)
            ):
                spaced = {d * pack: values.repeat(pack) for d, values in diagonals.items()}
                found.append(_Block(operand, source, target, spaced, max(sizes)))
        return found

    def _rotations(self, i: int) -> list[int]:
        slots, steps = self._slots(self._steps[i]), []
        for block in self._blocks[i]:
            split = Split.cheapest(block.matrix, hoisted=True)
            folds = [slots << bit for bit in range((block.slots // slots).bit_length() - 1)]
            steps += [*split.babies, *split.giant_gaps(), *folds]
        return [step for step in steps if step]

    def _bind(self, evaluator: Evaluator) -> Callable[[Ciphertext], Ciphertext]:
        boot = (
            Bootstrapper(Context._of(evaluator), slots=self._boot_slots)
            if self._boot_slots
            else None
        )
        actions: list[Callable[..., Vector]] = []
        for i in evaluator.progress("weights", range(1, len(self._steps))):
            step = self._steps[i]
            if step.kind == "linear":
                actions.append(self._bind_linear(evaluator, i))
            else:
                each = {"bootstrap": boot, "product": Ciphertext.__mul__}.get(step.kind) or partial(
                    polyval, Chebyshev(step.numbers)
                )
                actions.append(partial(_for_each, each))
        return jit(
            partial(_run, self._steps, self._levels, self._ciphertexts(self._steps[0]), actions)
        )

    def _bind_linear(self, evaluator: Evaluator, i: int) -> Callable[..., Vector]:
        step, slots = self._steps[i], self._slots(self._steps[i])
        products = [
            (block, MatrixProduct(evaluator, block.matrix, block.slots))
            for block in self._blocks[i]
        ]
        for _, product in products:
            product.factors(self._levels[i])
        bias = np.pad(step.numbers, (0, -step.size % (slots // self._pack))).repeat(self._pack)
        return partial(
            _linear, products, [Plaintext(evaluator, row) for row in bias.reshape(-1, slots)]
        )


def _run(
    steps: list[Step],
    levels: list[int],
    count: int,
    actions: list[Callable[..., Vector]],
    x: Ciphertext,
) -> Ciphertext:
    last = last_uses(steps)
    vectors = {0: [x[k::count] for k in range(count)]}
    for i, action in enumerate(actions, 1):
        operands = {j: [part.at_level(levels[i]) for part in vectors[j]] for j in steps[i].sources}
        vectors[i] = action(*(operands[j] for j in steps[i].sources))
        vectors = {j: vector for j, vector in vectors.items() if last.get(j, i + 1) > i}
    parts = vectors[len(actions)]
    result = joined(parts)
    return (
        result
        if len(parts) == 1
        else result[np.arange(len(result)).reshape(len(parts), -1).T.ravel()]
    )


def _for_each(function: Callable[..., Ciphertext], *operands: Vector) -> Vector:
    return list(map(function, *operands))


def _linear(
    products: list[tuple[_Block, MatrixProduct]], biases: list[Plaintext], *operands: Vector
) -> Vector:
    slots, terms = biases[0].slots, [list[Ciphertext]() for _ in biases]
    for block, product in products:
        x = operands[block.operand][block.source]
        y = Ciphertext(
            x._evaluator,
            product(x.level, x._words),
            x.level - 1,
            x._layout._replace(length=block.slots),
        )
        y = window_sum(y, block.slots // slots, slots)
        terms[block.target].append(y._with(y._words, y._layout._replace(length=slots)))
    first = next(each[0] for each in terms if each)
    return [
        reduce(add, each or [first * 0]) + bias for each, bias in zip(terms, biases, strict=True)
    ]
