"""A circuit: operations on batches of vectors, with no levels or keys yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..backend import Array
from ..circuits.polynomial import levels_of
from .interval import Interval
from .placement import Placement
from .slot_map import SlotMap


@dataclass(frozen=True, eq=False)
class Constant:
    """Plain vectors that hold the values, broadcast, and zeros elsewhere."""

    placement: Placement
    values: Array
    pack: int = 1

    def vectors(self) -> Array:
        return self.placement.scattered(self.values).repeat(self.pack, 1)


@dataclass(frozen=True)
class Given:
    """Real plain vectors that are only known when the circuit runs."""

    name: str


class Combination(NamedTuple):
    """A plain matrix along the middle axis of a batch of shape (outer, columns, inner)."""

    matrix: Array
    inner: int


class Claim(NamedTuple):
    """The elements of a layer lie in [-1, 1], which a run in the clear checks."""

    layer: str
    placement: Placement


class Watch(NamedTuple):
    """Makes an alarm from whatever levels its operand has, and leaves that as it is."""

    name: str
    squarings: int
    # They take the range to [-1, 1], and other slots to 0, unless all slots lie there anyway.
    factor: Constant | None = None
    shift: Constant | None = None


class Checkpoint(NamedTuple):
    """A place where a bootstrap may go."""

    interval: Interval
    placement: Placement | None = None  # of the elements, if not every slot is one
    masked: bool = False  # the other slots hold anything, and must be cleared first


class Kind(NamedTuple):
    """The options of a bootstrapper."""

    slots: int
    slim: bool = False
    level: int | None = None
    bits: int | None = None


class Bootstrap(NamedTuple):
    bound: int
    level: int  # that it needs
    kind: Kind
    is_large: bool  # unlike a few sums or variances, whose errors reach many elements each


class Step(NamedTuple):
    """``detail`` is the input's number, the plain operand, the rotation, the indices, or so on."""

    op: str
    sources: tuple[int, ...]
    vectors: int
    slots: int
    is_complex: bool
    levels: int  # that it uses
    detail: Any
    layer: str


class Circuit(NamedTuple):
    steps: list[Step]
    outputs: tuple[int, ...]
    steep: str = ""  # names what in it takes a sign, for which noise must be small

    def depths(self) -> list[int]:
        """The levels used up to each step, with no bootstrap."""
        depths: list[int] = []
        for step in self.steps:
            depths.append(step.levels + max((depths[i] for i in step.sources), default=0))
        return depths

    @property
    def depth(self) -> int:
        return max(self.depths(), default=0)

    @property
    def inputs(self) -> list[int]:
        return [i for i, step in enumerate(self.steps) if step.op == "input"]

    def packed(self, pack: int) -> Circuit:
        """For so many items that take turns slot by slot."""

        def widened(step: Step) -> Step:
            detail = step.detail
            if isinstance(detail, Constant):
                detail = replace(detail, pack=pack)
            elif isinstance(detail, Watch) and detail.factor and detail.shift:
                detail = Watch(
                    *detail[:2], *(replace(c, pack=pack) for c in (detail.factor, detail.shift))
                )
            elif isinstance(detail, SlotMap):
                detail = detail.packed(pack)
            elif step.op in ("rotate", "resize"):
                detail *= pack
            return step._replace(slots=step.slots * pack, detail=detail)

        return self._replace(steps=list(map(widened, self.steps))) if pack > 1 else self


def batched(step: Step, items: int) -> Step:
    """For so many items, where vector v of item i is at v * items + i."""
    detail = step.detail
    if step.op == "take":
        detail = np.add.outer(detail * items, np.arange(items)).ravel()
    elif step.op == "combine":
        detail = detail._replace(inner=detail.inner * items)
    return step._replace(vectors=step.vectors * items, detail=detail)


def last_uses(steps: Sequence[Step], outputs: Sequence[int]) -> list[int]:
    last = list(range(len(steps)))
    for i, step in enumerate(steps):
        for source in step.sources:
            last[source] = i
    for output in outputs:
        last[output] = len(steps)
    return last


def is_whole(number: Any) -> bool:
    return (round(number.real), round(number.imag)) == (number.real, number.imag)


def step_of(op: str, operands: Sequence[Step], detail: Any) -> tuple[int, int, bool, int]:
    """The vectors, slots, complexness and levels of an operation. No other code has these rules.

    Raises:
        ValueError: the operands do not fit it.
    """
    first = operands[0]
    vectors, slots, levels = first.vectors, first.slots, 0
    is_complex, fits = any(x.is_complex for x in operands), len(operands) == 1
    if op in ("add", "subtract", "multiply", "sum_of_products"):
        levels = int(op not in ("add", "subtract"))
        fits = len(operands) == 2 or (op == "sum_of_products" and len(operands) % 2 == 0)
        fits &= all((x.vectors, x.slots) == (vectors, slots) for x in operands)
    elif op in ("plus", "times"):
        is_scalar = not isinstance(detail, Constant | Given)
        levels = int(op == "times" and not (is_scalar and is_whole(detail)))
        is_complex |= np.iscomplexobj(getattr(detail, "values", detail))
        if isinstance(detail, Constant):
            fits &= _holds(first, detail.placement, detail.pack)
    elif op == "real":
        levels, is_complex = int(is_complex), False
    elif op == "take":
        vectors, fits = len(detail), fits and 0 <= detail.min() <= detail.max() < vectors
    elif op == "concatenate":
        vectors, fits = sum(x.vectors for x in operands), all(x.slots == slots for x in operands)
    elif op == "resize":
        slots, fits = detail, fits and detail > 0 and not detail & (detail - 1)
    elif op == "linear":
        fits &= _holds(first, detail.source, detail.pack)
        vectors = vectors // detail.source.vectors * detail.target.vectors
        slots, levels = detail.target.slots * detail.pack, 1
        is_complex |= detail.is_complex
    elif op == "combine":
        rows, columns = detail.matrix.shape
        fits &= not vectors % (columns * detail.inner)
        vectors, levels = vectors // columns * rows, 1
        is_complex |= np.iscomplexobj(detail.matrix)
    elif op == "polynomial":
        levels, is_complex = levels_of(detail), is_complex or np.iscomplexobj(detail.coef)
    elif op not in ("rotate", "conjugate", "checkpoint", "bootstrap", "expect", "watch"):
        fits = False
    if not fits:
        raise ValueError(f"the operands of {op!r:.20} do not fit it")
    return vectors, slots, bool(is_complex), levels


def _holds(step: Step, placement: Placement, pack: int) -> bool:
    return step.slots == placement.slots * pack and not step.vectors % placement.vectors


class Builder:
    """Writes a circuit for vectors of up to ``capacity`` slots."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.layer, self.steep = capacity, "", ""
        self.steps: list[Step] = []
        self._inputs = 0

    def input(self, vectors: int, slots: int, is_complex: bool, depth: int = 0) -> Wire:
        self.steps.append(Step("input", (), vectors, slots, is_complex, 0, self._inputs, "input"))
        self._inputs += 1
        return Wire(self, len(self.steps) - 1, depth)

    def add(self, op: str, operands: Sequence[Wire], detail: Any = None) -> Wire:
        form = step_of(op, [x.step for x in operands], detail)
        self.steps.append(Step(op, tuple(x.index for x in operands), *form, detail, self.layer))
        return Wire(self, len(self.steps) - 1, form[3] + max(x.depth for x in operands))

    def inline(self, circuit: Circuit, inputs: Sequence[Wire], items: int = 1) -> list[Wire]:
        wires, layer = list[Wire](), self.layer
        for step in circuit.steps:
            if step.op == "input":
                wires.append(inputs[step.detail])
            else:
                self.layer, detail = step.layer, batched(step, items).detail
                wires.append(self.add(step.op, [wires[i] for i in step.sources], detail))
        self.layer, self.steep = layer, self.steep or circuit.steep
        return [wires[i] for i in circuit.outputs]

    def finish(self, outputs: Sequence[Wire]) -> Circuit:
        """Without the steps that no output or alarm depends on."""
        used = {x.index for x in outputs}
        for i, step in reversed(list(enumerate(self.steps))):
            used.update((i, *step.sources) if i in used or step.op in ("input", "watch") else ())
        number = {old: new for new, old in enumerate(sorted(used))}
        steps = [
            self.steps[i]._replace(sources=tuple(number[j] for j in self.steps[i].sources))
            for i in number
        ]
        return Circuit(steps, tuple(number[x.index] for x in outputs), self.steep)


class Wire:
    """A batch of vectors in a circuit that is being written, with a ciphertext's operators."""

    __slots__ = ("builder", "depth", "index")
    __array_ufunc__ = None

    def __init__(self, builder: Builder, index: int, depth: int) -> None:
        self.builder, self.index, self.depth = builder, index, depth

    @property
    def step(self) -> Step:
        return self.builder.steps[self.index]

    @property
    def slots(self) -> int:
        return self.step.slots

    def __len__(self) -> int:
        return self.step.vectors

    def then(self, op: str, detail: Any = None) -> Wire:
        return self.builder.add(op, [self], detail)

    def _with(self, other: Any, op: str, plain_op: str, neutral: int) -> Wire:
        if isinstance(other, Wire):
            return self.builder.add(op, [self, other])
        if isinstance(other, Constant | Given):
            return self.then(plain_op, other)
        number = np.asarray(other).item()
        is_neutral = number == neutral and not isinstance(number, complex)
        return self if is_neutral else self.then(plain_op, number)

    def __add__(self, other: Any) -> Wire:
        return self._with(other, "add", "plus", 0)

    def __mul__(self, other: Any) -> Wire:
        return self._with(other, "multiply", "times", 1)

    def __sub__(self, other: Wire) -> Wire:
        return self.builder.add("subtract", [self, other])

    def __rsub__(self, other: float) -> Wire:
        return self * -1 + other

    def rotate(self, steps: int) -> Wire:
        return self.then("rotate", steps) if steps % self.slots else self

    def take(self, indices: Any) -> Wire:
        indices = np.asarray(indices, int)
        is_all = len(indices) == len(self) and (indices == np.arange(len(self))).all()
        return self if is_all else self.then("take", indices)

    def __getitem__(self, index: slice) -> Wire:
        return self.take(np.arange(len(self))[index])

    def resized(self, slots: int) -> Wire:
        """Vectors repeat for ever, so this is free. For fewer slots, they must have that period."""
        return self if slots == self.slots else self.then("resize", slots)

    def polynomial(self, poly: Polynomial | Chebyshev) -> Wire:
        return self.then("polynomial", poly)


def concatenated(batches: Sequence[Wire]) -> Wire:
    return batches[0].builder.add("concatenate", batches) if len(batches) > 1 else batches[0]


def sum_of_products(left: Sequence[Wire], right: Sequence[Wire]) -> Wire:
    """With a single relinearization."""
    return left[0].builder.add("sum_of_products", [*left, *right])
