"""Where two paths from one tensor meet, element by element and with an activation on the way,
all of that becomes one activation. A GELU that is written out is then one polynomial.
"""

from collections.abc import Sequence

import numpy as np

from ..backend import Array
from . import graph
from .graph import Function, Node


def with_functions_merged(outputs: Sequence[Node]) -> list[Node]:
    new = dict[Node, Node]()
    paths = dict[Node, list[Node]]()  # the tensors that each is a function of, the latest first
    for node in graph.walk(outputs):
        y, path = graph.rebuilt(node, [new[x] for x in node.operands]), []
        if y.op in ("add", "multiply"):
            a, b = (paths[x] for x in y.operands)
            path = [x for x in a if x in b]
            steps = _between(path[0], y) if path else []
            if any(x.op == "activation" for x in steps):
                y = graph.activation(path[0], _function(path[0], steps))
                y.layer = node.layer
        elif _is_of_one_element(y):
            path = paths[y.operands[0]]
        new[node], paths[y] = y, [y, *path]
    return [new[y] for y in outputs]


def _is_of_one_element(node: Node) -> bool:
    if node.op in ("plus", "times"):
        return bool(np.size(node.detail) == 1) and node.shape == node.operands[0].shape
    return node.op == "activation" and node.detail is not None


def _between(root: Node, node: Node) -> list[Node]:
    return graph.walk([node], lambda x: [each for each in x.operands if each is not root])


def _function(root: Node, steps: Sequence[Node]) -> Function:
    def function(x: Array) -> Array:
        values = {root: x}
        for node in steps:
            a, *others = (values[each] for each in node.operands)
            if node.op == "activation":
                values[node] = node.detail(a)
            else:
                b = others[0] if others else np.asarray(node.detail).item()
                values[node] = a + b if node.op in ("add", "plus") else a * b
        return values[steps[-1]]

    return function
