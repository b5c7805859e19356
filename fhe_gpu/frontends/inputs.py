"""From the values that a client computes, such as masks and embeddings, to a graph's inputs."""

import numpy as np

from ..compiler import clear, graph
from ..compiler.clear import Clear
from ..compiler.graph import MASKING, Node


class Inputs:
    """Each value is encrypted once, with the items on its first axis."""

    def __init__(self, items: int | None) -> None:
        self._items, self._nodes, self._kept = items, dict[Clear, Node](), dict[Clear, Clear]()

    def node_of(self, x: Clear) -> Node:
        if x in self._nodes:
            return self._nodes[x]
        if self._items is None or x.shape[:1] == (self._items,):
            node = graph.prepared(x)
        elif x.op == "gather" and x.detail.min() >= 0:
            node = graph.gather(self.node_of(x.operands[0]), x.detail)
        else:
            shape = (1, *x.shape) if self._items == 1 else (self._items, -1)
            whole = clear.rearranged(x, lambda a: a.reshape(shape))
            node = graph.reshape(graph.prepared(whole), x.shape)
        return self._nodes.setdefault(x, node)

    def mask_of(self, x: Clear) -> Node:
        """Ones for what it keeps."""
        return self.node_of(self._kept.setdefault(x, kept_by(x)))


def is_additive_mask(x: Clear) -> bool:
    """Whether a huge negative number goes into it, whatever the samples hold."""
    return x.kind == "f" and any(
        each.op == "constant" and np.min(each.detail) <= MASKING for each in clear.walk([x])
    )


def kept_by(mask: Clear) -> Clear:
    return mask if mask.kind == "b" else clear.step("greater", [mask, MASKING / 2], "b")


def has_embeddings(x: Clear) -> bool:
    return any(each.op == "lookup" and each.kind == "f" for each in clear.walk([x]))
