"""The ends that each value of a network reaches on the samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..progress import shown
from . import clear
from .exact import mask_of, with_operands
from .graph import Node, walk

MOST_HALVINGS = 8  # of a softmax's input
FIRST = 8  # samples whose outputs are kept

_TOLERANCE = 1e-3  # of the largest output; float32 rounding is far below it
_AT_ONCE = 1 << 23  # values of the largest tensor
_ALONE = 1 << 16  # values, from which a sample's matrix products are large enough on their own
_VIEWS = "reshape", "rearrange", "held", "within", "masked"


class Ends(NamedTuple):
    """Of each element."""

    low: Array
    high: Array

    @property
    def peak(self) -> float:
        return float(max(np.max(self.high), -np.min(self.low)))

    def peaks(self, axis: int) -> Array:
        """For each index of one axis. They broadcast to the tensor."""
        sizes = np.maximum(self.high, -self.low)
        others = tuple(each for each in range(sizes.ndim) if each != axis)
        return sizes.max(others, keepdims=True).astype(float)

    def through(self, how: Callable[[Array], Array]) -> Ends:
        return Ends(how(self.low), how(self.high))


class Calibration:
    """Runs the graph on the samples, and checks that it gives what the model did.

    Args:
        samples: of each argument. The graph takes as many at once as its first axis is long.
        expected: the model's outputs for the first samples, if they are known.

    Attributes:
        first: each output for the first samples.
        log_sums: for each softmax, the ends of log(sum(exp(x / 2^k))) by row, with k on a new
            first axis.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        samples: Mapping[str, Array],
        expected: Sequence[Array] | None,
    ) -> None:
        self._ends, self.log_sums = dict[Node, Ends](), dict[Node, Ends]()
        nodes, pack, count = walk(outputs), outputs[0].shape[0], len(next(iter(samples.values())))
        found = {y: list[Array]() for y in outputs}
        inputs = [node for node in nodes if node.op == "input"]
        largest = max(math.prod(node.shape) for node in nodes)
        is_large = any(node.op == "matmul" and math.prod(node.shape) >= _ALONE for node in nodes)
        step = pack * (1 if is_large else max(_AT_ONCE // largest, 1))
        for first in shown("calibrating", range(0, count, step)):
            groups = np.add.outer(range(first, min(first + step, count), pack), range(pack)) % count
            values = [
                clear.evaluated((x.detail for x in inputs), {k: v[i] for k, v in samples.items()})
                for i in groups
            ]
            batch = {
                x: np.stack(each, -1, dtype=np.float32, casting="unsafe")
                for x, each in zip(inputs, zip(*values, strict=True), strict=True)
            }
            for node, result, operands in with_operands(batch, outputs):
                if node.op == "softmax":
                    _widen(self.log_sums, node, _log_sums(node, *operands))
                if node.op not in _VIEWS:
                    _widen(self._ends, node, result)
                if node in found and first < FIRST:
                    found[node].append(np.moveaxis(result, -1, 0).reshape(-1, *node.shape[1:]))
        self._require_finite()
        for known, outer in [(self._ends, 1), (self.log_sums, MOST_HALVINGS + 1)]:
            for node, ends in known.items():
                if pack > 1 and not node.shape[0] % pack:
                    _share(ends, outer, pack)
        self.first = [np.concatenate(found[y])[: min(FIRST, count)] for y in outputs]
        for own, wanted in zip(self.first, expected or (), strict=False):
            if not abs(own - wanted[:FIRST]).max() <= _TOLERANCE * abs(wanted).max():
                raise ValueError(
                    "the model gives other results for a batch than for its items one by one. It "
                    "must be deterministic, treat each item on its own, and mask with 0 and -inf."
                )

    def __getitem__(self, node: Node) -> Ends:
        if node.op not in _VIEWS:
            return self._ends[node]
        ends = self[node.operands[0]]
        return ends.through(node.detail.how) if node.op in ("reshape", "rearrange") else ends

    def _require_finite(self) -> None:
        for node, ends in self._ends.items():
            if not math.isfinite(ends.peak + np.min(ends.low)):
                raise ValueError(
                    f"the layer {node.layer!r} gives values that are not finite on the samples. "
                    + (
                        "Its mask must leave something in every row: pad texts on the right."
                        if node.op == "softmax"
                        else "Check its weights for NaN and infinity."
                    )
                )


def _share(ends: Ends, outer: int, pack: int) -> None:
    """Any sample may come in any place of a pack."""
    low, high = (end.reshape(outer, pack, -1) for end in ends)
    low[...], high[...] = low.min(1, keepdims=True), high.max(1, keepdims=True)


def _widen(known: dict[Node, Ends], node: Node, values: Array) -> None:
    low, high = (values[..., 0],) * 2 if values.shape[-1] == 1 else (values.min(-1), values.max(-1))
    if (ends := known.get(node)) is None:
        known[node] = Ends(*(np.array(end, np.float32, order="C") for end in (low, high)))
    else:
        np.minimum(ends.low, low, out=ends.low)
        np.maximum(ends.high, high, out=ends.high)


def _log_sums(node: Node, x: Array, *others: Array) -> Array:
    axis, mask, sums = node.detail.axis, mask_of(node, others), []
    with np.errstate(all="ignore"):
        top = np.where(mask > 0, x, -np.inf).max(axis, keepdims=True)
        y = np.exp(np.minimum(x - top, 0) * 2.0**-MOST_HALVINGS) * mask
        for k in reversed(range(MOST_HALVINGS + 1)):
            sums.append(top * 2.0**-k + np.log(y.sum(axis, keepdims=True)))
            y = np.maximum(y * y, 1e-18)  # subnormal numbers are slow
    return np.stack(sums[::-1])
