"""The graph of tensor operations, which every front end builds.

A convolution, a matrix product or a reduction is one node. The functions here check shapes, and
are the only way to make nodes.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..backend import Array
from .circuit import Circuit
from .clear import Clear
from .contraction import Contraction, rearrangement
from .interval import Interval
from .placement import Placement, Shape
from .ranges import Range, range_of

if TYPE_CHECKING:
    from .ports import Port

Function = Callable[[Array], Array]

MASKING = -1e4  # or less, added before a softmax, masks an element

_serials = itertools.count()
_recording = ContextVar[list["Node"] | None]("recording", default=None)


@dataclass(eq=False, repr=False)
class Node:
    op: str
    operands: tuple[Node, ...]
    shape: Shape
    is_complex: bool
    detail: Any = None
    range: Range = field(default_factory=Range)
    layer: str = ""
    serial: int = field(default_factory=_serials.__next__)

    @property
    def interval(self) -> Interval:
        return self.range.hull


Operand = Node | Array  # plain numbers, if not a node


@dataclass(frozen=True, eq=False)
class Rearrangement:
    shape: Shape  # of the operand
    how: Function

    @cached_property
    def contraction(self) -> Contraction:
        return rearrangement(self.shape, self.how)


class Composition(NamedTuple):
    """Each polynomial in turn. The first maps its domain to [-1, 1], and the rest stay in there."""

    what: str
    polynomials: Sequence[Polynomial | Chebyshev]
    interval: Interval  # of the result
    steep: bool = False  # it approaches a sign
    claim: str = ""  # names the range of its operand, if an alarm is to watch that
    clean: bool = False  # it must leave zeros where there is no element
    squarings: int = 0  # that its alarm takes, beyond those of its degree
    merges: bool = False  # only a product reads this sign, and may share its last levels
    real: bool = False  # the first and last polynomials' results lose their imaginary noise


class Stated(NamedTuple):
    range: Range
    what: str = ""  # if it rests on the user's word, and not on the mathematics
    watched: bool = True  # by an alarm of its own


class Approximation(NamedTuple):
    """How well a result stands for a function. Sizes may be arrays, like the ends of a range."""

    what: str
    exact: Function | None
    slope: Array  # the most that the result moves for each unit of the operand; None if unknown
    bias: Array = 0.0
    noise: Array = 0.0  # the result's, for a unit of that of one operation on values near 1
    promised: Array = 0.0  # the noise that its stated bits allow, or 0
    limit: Array = math.inf  # of the operand's error, beyond which the result is anything
    tolerance: float = 0.0
    # The same as the bias, the noise and the slope, but as shares of each element.
    relative: float = 0.0
    relative_noise: float = 0.0
    relative_slope: Array = 0.0


class Affine(NamedTuple):
    """A bias, plus some contractions of each operand."""

    terms: list[list[Contraction]]  # an operand with none only lends its placement
    bias: Array
    calibrated: bool  # it is scaled into [-1, 1]
    strided: bool  # it must not be multiplexed
    placement: Placement | None = None  # or the lowering chooses one


class Softmax(NamedTuple):
    """Each power is multiplied by the plain mask, and by the node's second operand."""

    axis: int
    mask: Array = None


class View(NamedTuple):
    """The same vectors, or those that are picked, read in another way."""

    placement: Placement
    clean: bool = True
    picks: Array = None


class ShiftedProducts(NamedTuple):
    """result[i] = sum over k of the products of two rotated parts, one of each operand.

    Each array is indexed by [operand, i, k]. A part is ``vectors`` vectors.
    """

    parts: Array
    rotations: Array
    vectors: int
    placement: Placement


class Call(NamedTuple):
    """A compiled circuit. With ``items``, its ports are those of one item of a batch."""

    circuit: Circuit
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    pack: int
    items: int | None


def make(op: str, operands: Sequence[Node], shape: Shape, detail: Any = None, **facts: Any) -> Node:
    facts = {"is_complex": any(x.is_complex for x in operands)} | facts
    node = Node(op, tuple(operands), tuple(shape), detail=detail, **facts)
    node.range = range_of(node, [x.range for x in operands])
    if (nodes := _recording.get()) is not None:
        nodes.append(node)
    return node


@contextmanager
def recorded() -> Iterator[list[Node]]:
    """The nodes that are made meanwhile."""
    token = _recording.set(nodes := list[Node]())
    try:
        yield nodes
    finally:
        _recording.reset(token)


@contextmanager
def named(layer: str) -> Iterator[None]:
    """The nodes that are made meanwhile belong to that layer."""
    with recorded() as nodes:
        yield
    for node in nodes:
        node.layer = node.layer or layer


def rebuilt(node: Node, operands: Sequence[Node]) -> Node:
    """On other operands of the same shapes."""
    if tuple(operands) == node.operands:
        return node
    other = make(node.op, operands, node.shape, node.detail)
    other.layer = node.layer
    return other


def walk(
    outputs: Iterable[Node], sources: Callable[[Node], Iterable[Node]] = lambda x: x.operands
) -> list[Node]:
    """All that they depend on, in the order in which it was made."""
    found, pending = set[Node](), list(outputs)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += sources(node)
    return sorted(found, key=lambda node: node.serial)


def shape_of(x: Operand) -> Shape:
    return x.shape if isinstance(x, Node) else np.shape(x)


def _is_complex(*operands: Operand) -> bool:
    return any(x.is_complex if isinstance(x, Node) else np.iscomplexobj(x) for x in operands)


def input_of(shape: Shape, is_complex: bool, known: Range) -> Node:
    return Node("input", (), shape, is_complex, None, known)


def prepared(values: Clear) -> Node:
    """A network's input."""
    return Node("input", (), values.shape, False, values)


def _elementwise(op: str, plain_op: str, a: Operand, b: Operand) -> Node:
    a, b = (a, b) if isinstance(a, Node) else (b, a)
    shape = np.broadcast_shapes(a.shape, shape_of(b))
    if isinstance(b, Node):
        return make(op, [a, b], shape)
    return make(plain_op, [a], shape, b, is_complex=_is_complex(a, b))


def add(a: Operand, b: Operand) -> Node:
    return _elementwise("add", "plus", a, b)


def multiply(a: Operand, b: Operand) -> Node:
    return _elementwise("multiply", "times", a, b)


def subtract(a: Operand, b: Operand) -> Node:
    return add(a, multiply(b, -1) if isinstance(b, Node) else -b)


def rearrange(x: Node, how: Function) -> Node:
    """``how`` only picks and orders elements."""
    shape = np.shape(how(np.broadcast_to(np.uint8(0), x.shape)))
    if 0 in shape:
        raise ValueError(
            f"the result would have the shape {shape}, but encrypted arrays are never empty"
        )
    return make("rearrange", [x], shape, Rearrangement(x.shape, how))


def reshape(x: Node, shape: Shape) -> Node:
    if shape == x.shape:
        return x
    return make("reshape", [x], shape, Rearrangement(x.shape, lambda a: a.reshape(shape)))


def gather(x: Node, index: Array) -> Node:
    """By an index into the flattened tensor."""
    if np.array_equal(index.ravel(), np.arange(math.prod(x.shape))):
        return reshape(x, index.shape)
    return rearrange(x, lambda a: a.ravel()[index])


def linear(x: Node, contraction: Contraction) -> Node:
    """A convolution, a pooling or a padding."""
    return make("linear", [x], contraction.shape, contraction)


def total(x: Node, axes: tuple[int, ...], factor: float = 1.0) -> Node:
    """The sum times a factor. The axes stay, with length 1."""
    return make("sum", [x], _reduced(x.shape, axes), (axes, factor))


def variance(x: Node, axes: tuple[int, ...], ddof: int) -> Node:
    return make("variance", [x], _reduced(x.shape, axes), (axes, ddof), is_complex=False)


def _reduced(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def concatenate(parts: Sequence[Operand], axis: int) -> Node:
    """``detail`` has the axis, and each part's values if it is plain."""
    shapes = [shape_of(x) for x in parts]
    if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ValueError(f"the shapes {shapes} must agree on every axis but {axis}")
    shape = (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
    plain = [None if isinstance(x, Node) else x for x in parts]
    nodes = [x for x in parts if isinstance(x, Node)]
    return make("concatenate", nodes, shape, (axis, plain), is_complex=_is_complex(*parts))


def matmul(a: Operand, b: Operand) -> Node:
    """With one plain operand, ``detail`` has it, and whether it is on the right."""
    left, right = shape_of(a), shape_of(b)
    if not left or not right or left[-1] != right[-min(2, len(right))]:
        raise ValueError(f"arrays of shapes {left} and {right} have no matrix product")
    a, b = (
        x
        if len(shape_of(x)) > 1
        else reshape(x, shape)
        if isinstance(x, Node)
        else x.reshape(shape)
        for x, shape in [(a, (1, *left)), (b, (*right, 1))]
    )
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    nodes = [x for x in (a, b) if isinstance(x, Node)]
    detail = None if len(nodes) == 2 else (b, True) if nodes[0] is a else (a, False)
    shape = (*batch, a.shape[-2], b.shape[-1])
    product = make("matmul", nodes, shape, detail, is_complex=_is_complex(a, b))
    return reshape(product, (*batch, *left[-2:-1], *right[1:][-1:]))


def composed(x: Node, composition: Composition) -> Node:
    is_complex = _is_complex(x, *(poly.coef for poly in composition.polynomials))
    return make("polynomial", [x], x.shape, composition, is_complex=is_complex)


def within(x: Node, known: Range, what: str = "", watched: bool = True) -> Node:
    return make("within", [x], x.shape, Stated(known, what, watched))


def expecting(x: Node, known: Range, what: str) -> Node:
    """The values should lie there, but what is known of them stays as it is."""
    return make("expect", [x], x.shape, Stated(known, what))


def approximation(result: Node, x: Node, note: Approximation) -> Node:
    """``result``, with a note on the function of ``x`` that it stands for."""
    return make("approximation", [result, x], result.shape, note, is_complex=result.is_complex)


def activation(x: Node, function: Function | None) -> Node:
    """To be approximated once its range is known. None is ReLU."""
    return make("activation", [x], x.shape, function)


def excess(a: Operand, b: Operand) -> Node:
    """ReLU(a - b), within a maximum or a minimum."""
    difference = subtract(a, b)
    return make("excess", [difference], difference.shape)


def power(x: Node, exponent: float) -> Node:
    """A root or a reciprocal, to be approximated to a share of each value."""
    if x.op == "power" and x.detail % 1:
        return power(x.operands[0], x.detail * exponent)
    if x.op in ("rearrange", "reshape") and math.prod(x.shape) >= math.prod(x.operands[0].shape):
        return make(x.op, [power(x.operands[0], exponent)], x.shape, x.detail)
    return make("power", [x], x.shape, exponent)


def held(x: Node) -> Node:
    """It is computed once, and not fused into each of the layers that read it."""
    return make("held", [x], x.shape)


def masked(x: Node, mask: Operand) -> Node:
    """x + log(mask), which only a softmax can read."""
    shape = np.broadcast_shapes(x.shape, shape_of(mask))
    x = x if shape == x.shape else rearrange(x, lambda a: np.broadcast_to(a, shape))
    if isinstance(mask, Node):
        return make("masked", [x, mask], shape)
    return make("masked", [x], shape, np.asarray(mask, np.float32))


def softmax(x: Node, axis: int) -> Node:
    x, masks = _unmasked(x)
    nodes, plain = ([m for m in masks if isinstance(m, Node) == kind] for kind in (True, False))
    mask = [functools.reduce(multiply, nodes)] if nodes else []
    detail = Softmax(axis % len(x.shape), math.prod(plain) if plain else None)
    return make("softmax", [x, *mask], x.shape, detail)


def log_softmax(x: Node, axis: int) -> Node:
    return make("log softmax", [x], x.shape, Softmax(axis % len(x.shape)))


def _unmasked(x: Node) -> tuple[Node, list[Operand]]:
    """Masks pass through a change of shape, a sum, and a product with a positive number."""
    is_scaled = x.op == "times" and np.size(x.detail) == 1 and np.all(x.detail > 0)
    if x.op not in ("masked", "reshape", "plus") and not is_scaled:
        return x, []
    inner, masks = _unmasked(x.operands[0])
    if x.op == "masked":
        return inner, [*masks, x.detail if len(x.operands) == 1 else x.operands[1]]
    if x.op == "plus" and np.min(x.detail) <= MASKING < np.max(x.detail):
        is_kept = x.detail > MASKING
        return add(inner, np.where(is_kept, x.detail, 0)), [*masks, is_kept.astype(np.float32)]
    if x.op == "reshape":

        def how(a: Array) -> Array:
            return np.broadcast_to(a, inner.shape).reshape(x.shape)

        masks = [rearrange(m, how) if isinstance(m, Node) else how(m) for m in masks]
    return rebuilt(x, [inner]), masks


def call(operands: Sequence[Node], detail: Call) -> list[Node]:
    node, results = make("call", operands, (), detail), []
    for i, port in enumerate(detail.outputs):
        shape = port.placement.shape
        shape = shape if detail.items is None else (detail.items, *shape[1:])
        results.append(make("result", [node], shape, i, is_complex=port.is_complex))
    return results
