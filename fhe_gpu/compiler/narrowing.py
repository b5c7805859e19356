"""Leaves out the rows that no output reads, such as all tokens but one in a last block."""

import math
from collections.abc import Sequence

import numpy as np

from ..backend import Array
from . import graph
from .graph import Node, Softmax
from .placement import Shape

Box = tuple[Array, ...]  # ascending indices on each axis

_ELEMENTWISE = "add", "multiply", "plus", "times", "activation", "excess", "power", "held", "sum"


def narrowed(outputs: Sequence[Node]) -> list[Node]:
    nodes, wanted = graph.walk(outputs), {y: _whole(y.shape) for y in outputs}
    reads: dict[Node, list[Box]] = {}
    for node in reversed(nodes):
        wanted[node] = _computed(node, wanted[node], outputs[0].shape[0])
        reads[node] = _reads(node, wanted[node])
        for x, box in zip(node.operands, reads[node], strict=True):
            wanted[x] = tuple(map(np.union1d, wanted.get(x, box), box))

    new = dict[Node, Node]()

    def rebuilt(node: Node) -> Node:
        box, detail, shape = wanted[node], node.detail, tuple(map(len, wanted[node]))
        if node.op in ("reshape", "rearrange"):
            (x,) = node.operands
            if (shape, new[x].shape) == (node.shape, x.shape):
                return graph.rebuilt(node, [new[x]])
            index = np.ravel_multi_index(
                [
                    np.searchsorted(have, _cut(i, box))
                    for have, i in zip(wanted[x], detail.contraction.index, strict=True)
                ],
                new[x].shape,
            )
            return graph.gather(new[x], np.broadcast_to(index, shape))
        operands = [
            _picked(new[x], wanted[x], part)
            for x, part in zip(node.operands, reads[node], strict=True)
        ]
        if shape == node.shape:
            return graph.rebuilt(node, operands)
        if node.op in ("plus", "times"):
            detail = _cut(detail, box)
        elif node.op == "softmax" and detail.mask is not None:
            detail = Softmax(detail.axis, _cut(detail.mask, box))
        return graph.make(node.op, operands, shape, detail)

    for node in nodes:
        with graph.named(node.layer):
            new[node] = rebuilt(node)
    return [new[y] for y in outputs]


def _whole(shape: Shape) -> Box:
    return tuple(map(np.arange, shape))


def _cut(values: Array, box: Box) -> Array:
    """Of values that broadcast to the tensor."""
    for axis in range(-np.ndim(values), 0):
        values = values.take(box[axis], axis) if values.shape[axis] > 1 else values
    return values


def _picked(x: Node, have: Box, box: Box) -> Node:
    if tuple(map(len, box)) == x.shape:
        return x
    return graph.rearrange(x, lambda a: a[np.ix_(*map(np.searchsorted, have, box))])


def _computed(node: Node, box: Box, items: int) -> Box:
    """An axis is only cut to a single index, or for the items of a pack to one each."""
    whole, last = _whole(node.shape), len(node.shape) - 1
    if node.op == "matmul" and (node.detail is None or node.detail[1]):
        kept = {last} | set(range(last - 1) if node.detail and node.detail[0].ndim > 2 else ())
    elif node.op in ("softmax", "log softmax"):
        kept = {node.detail.axis}
    elif node.op in (*_ELEMENTWISE, "reshape", "rearrange"):
        kept = set()
    else:
        return whole
    return tuple(
        box[axis] if axis not in kept and len(box[axis]) <= items else whole[axis]
        for axis in range(last + 1)
    )


def _reads(node: Node, box: Box) -> list[Box]:
    if math.prod(map(len, box)) == math.prod(node.shape) and node.op != "rearrange":
        return [_whole(x.shape) for x in node.operands]
    if node.op in ("reshape", "rearrange"):
        return [tuple(np.unique(_cut(i, box)) for i in node.detail.contraction.index)]
    reads = []
    for side, x in enumerate(node.operands):
        ndim = len(x.shape)
        summed = [ndim - 1 - side] if node.op == "matmul" else []
        summed = node.detail[0] if node.op == "sum" else summed
        reads.append(
            tuple(
                np.arange(n) if n == 1 or axis in summed else box[axis - ndim]
                for axis, n in enumerate(x.shape)
            )
        )
    return reads
