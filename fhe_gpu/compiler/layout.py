"""Layouts for a function's arguments, chosen over the whole graph.

Axes that meet in some operation form a class, and a layout gives a class the same stride in every
argument. Operands then meet with nothing to move.
"""

import itertools
from collections.abc import Iterator, Sequence

from ..ckks.layout import slots_for
from .graph import Node, walk
from .lowering.calls import batch_placement
from .placement import Placement, Shape

Axis = tuple[Node, int]
Layout = dict[Node, Placement]

_MOST_ORDERS = 8


class _Classes:
    """Union and find."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        self._parents: dict[Axis, Axis] = {}
        for node in walk(outputs):
            for a, b in _meetings(node):
                if min(a[0].shape[a[1]], b[0].shape[b[1]]) > 1:
                    self._parents[self.of(a)] = self.of(b)

    def of(self, axis: Axis) -> Axis:
        root = axis
        while (parent := self._parents.get(root, root)) != root:
            root = parent
        self._parents[axis] = root
        return root


def _meetings(node: Node) -> Iterator[tuple[Axis, Axis]]:
    ndim = len(node.shape)
    if node.op in ("rearrange", "reshape"):
        (x,) = node.operands
        own = Placement.spaced(x.shape, x.shape, 1)
        view = own.viewed(node.detail.how) or own.broadcast_to(own.shape)._replace(strides=())
        for axis, stride in enumerate(view.strides):
            if stride and stride in own.strides:
                yield (node, axis), (x, own.strides.index(stride))
    elif node.op not in ("call", "result"):
        for side, x in enumerate(node.operands):
            for axis in range(len(x.shape)):
                other = axis + ndim - len(x.shape)
                # A product's new axis takes the place of a plain matrix's inner one.
                is_inner = axis == len(x.shape) - 1 - side
                if (
                    not (node.op == "matmul" and len(node.operands) == 2 and is_inner)
                    and other >= 0
                ):
                    yield (node, other), (x, axis)
        if node.op == "matmul" and len(node.operands) == 2:
            a, b = node.operands
            yield (a, len(a.shape) - 1), (b, len(b.shape) - 2)


def item_placement(shape: Shape, capacity: int) -> Placement:
    """Of one input of a network. The axes of an image or a signal are padded to powers of two."""
    room = (*shape[:2], *map(slots_for, shape[2:])) if len(shape) in (3, 4) else shape
    return Placement.spaced(shape, room, capacity)


def candidates(inputs: Sequence[Node], outputs: Sequence[Node], capacity: int) -> list[Layout]:
    """The first is that of ``fhe.array``."""
    classes, nodes = _Classes(outputs), walk(outputs)
    largest_first = sorted(inputs, key=lambda x: -Placement.fresh(x.shape, capacity).size)
    matrices = [x for x in largest_first if sum(n > 1 for n in x.shape) > 1]
    layouts = [{x: Placement.fresh(x.shape, capacity) for x in inputs}]
    spacings = ["aligned"] + ["by column", "by aligned column"] * any(
        x.op == "matmul" for x in nodes
    )
    spacings += ["roomy"] * any(x.op == "matmul" and len(x.operands) == 2 for x in nodes)
    orders = itertools.product((False, True), repeat=len(matrices))
    for order in [*itertools.islice(orders, _MOST_ORDERS), (True,) * len(matrices)]:
        flipped = set(itertools.compress(matrices, order))
        for spacing, shared in itertools.product(spacings, (True, False)):
            strides: dict[Axis, int] = {}
            layout = {
                x: _placed(x, classes, strides if shared else {}, x in flipped, spacing, capacity)
                for x in largest_first
            }
            layouts.append({x: layout[x] for x in inputs})
    called = {
        _origin(x): batch_placement(port.placement, node.detail.items, node.detail.pack)
        for node in nodes
        if node.op == "call"
        for x, port in zip(node.operands, node.detail.inputs, strict=True)
        if _origin(x) in layouts[0]
    }
    layouts += [layout | called for layout in layouts] * bool(called)
    return list({tuple(layout.values()): layout for layout in layouts}.values())


def _origin(x: Node) -> Node:
    return _origin(x.operands[0]) if x.op in ("expect", "within") else x


def _placed(
    x: Node, classes: _Classes, known: dict[Axis, int], flipped: bool, spacing: str, capacity: int
) -> Placement:
    """``flipped`` is column-major. By column, the outermost axis has vectors of its own."""
    axes = [axis for axis, n in enumerate(x.shape) if n > 1][:: 1 if flipped else -1]
    strides, taken, slots = [0] * len(x.shape), list[tuple[int, int]](), capacity

    def is_free(low: int, high: int) -> bool:
        return all(high <= start or end <= low for start, end in taken)

    for axis in sorted(axes, key=lambda axis: classes.of((x, axis)) not in known):
        n, own = x.shape[axis], classes.of((x, axis))
        room = slots_for(n) * (2 if spacing == "roomy" and axis in axes[:2] else 1)
        choices = [*([known[own]] if own in known else []), 1, *sorted(end for _, end in taken)]
        stride = next(low for low in choices if is_free(low, low * room))
        if spacing == "by column" and n * stride > capacity and axis != axes[-1]:
            room = -(-n * stride // capacity) * capacity // stride or room
        if spacing.endswith("column") and axis == axes[-1] and len(axes) > 1:
            slots = min(capacity, stride & -stride) if stride > 1 else capacity
        strides[axis] = stride
        known.setdefault(own, stride)
        taken.append((stride, stride * max(room, n)))
    return Placement.of(x.shape, strides, 0, slots).narrowed()
