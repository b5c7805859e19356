"""The operators that only move elements. Run on their numbers, they show where each one goes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import Array
from ...compiler import clear, graph
from ...compiler.clear import Clear
from ...compiler.graph import Node
from .. import layers
from .steps import Step, one_of, require

MOVING = frozenset(
    """DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad Reshape Slice
    SpaceToDepth Split SplitToSequence Squeeze Tile Transpose Trilu Unsqueeze""".split()  # noqa: SIM905
)
SCATTERING = frozenset({"ScatterElements", "ScatterND"})


def numbered(x: Any, first: int = 0) -> Array:
    return np.arange(first, first + math.prod(x.shape)).reshape(x.shape)


def moved(step: Step, x: Any, others: Sequence[Array]) -> list[Any]:
    require(
        not {Node, Clear} & {*map(type, others)}, "its indices or its shape depend on the input"
    )
    if step.op == "Pad":
        return [_padded(x, *others, **step.attributes)]
    indices = step([numbered(x, 1), *others])
    if step.op == "SplitToSequence":
        return [[_picked(x, index - 1) for index in indices[0]]]
    return [_picked(x, index - 1) for index in indices]


def _picked(x: Node | Clear, index: Array) -> Any:
    """An index of -1 gives zero."""
    if not (index >= 0).any():
        return np.zeros(index.shape, np.float32 if isinstance(x, Node) else clear.KINDS[x.kind])
    if isinstance(x, Clear):
        return clear.gathered(x, index)
    return graph.gather(x, index) if index.min() >= 0 else layers.scattered([x], index)


def _padded(
    x: Node | Clear, pads: Any, value: Any = None, axes: Any = None, *, mode: str
) -> Node | Clear:
    """Negative pads crop, and do so first."""
    one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    widths = np.zeros((len(x.shape), 2), int)
    widths[slice(None) if axes is None else axes] = np.reshape(pads, (2, -1)).T
    value = np.asarray(value).item() if mode == "constant" and value is not None else 0
    require(math.isfinite(value), f"it pads with {value}")
    require(min(x.shape + widths.clip(max=0).sum(1)) > 0, "it crops all of its input")
    if isinstance(x, Node) and mode == "constant":
        starts = {axis: int(pair[0]) for axis, pair in enumerate(widths) if pair.any()}
        shape = tuple(map(int, x.shape + widths.sum(1)))
        return layers.padded(x, shape, starts, value) if starts else x
    cuts = zip(x.shape, np.maximum(-widths, 0), strict=True)
    kept = numbered(x, 1)[tuple(slice(first, n - last) for n, (first, last) in cuts)]
    index = np.pad(kept, widths.clip(0), mode) - 1  # type: ignore[call-overload]
    y: Node | Clear = _picked(x, index)
    return clear.step("where", [index < 0, value, y], y.kind) if value and type(y) is Clear else y


def scattered(step: Step, data: Any, indices: Any, updates: Any) -> Any:
    one_of("reduction", step.attributes.get("reduction", "none"), "none")
    require(not isinstance(indices, Node), "its indices depend on the input")
    (index,) = step([numbered(data), indices, numbered(updates, size := math.prod(data.shape))])
    if index.min() >= size and not isinstance(updates, Node):
        return updates.ravel()[index - size]
    return layers.scattered([data, updates], index)
