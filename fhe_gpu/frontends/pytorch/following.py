"""Follows the graph that torch.export makes of a model, operator by operator.

A value is a tensor if it does not depend on the inputs, clear if the client computes it, and
else a node.
"""

import inspect
import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from ...backend import Array
from ...compiler import clear, graph
from ...compiler.clear import Clear
from ...compiler.graph import MASKING, Node
from .. import layers
from ..inputs import Inputs, is_additive_mask
from . import client
from .operators import (
    ACTIVATIONS,
    HANDLERS,
    REARRANGING,
    RESAMPLING,
    RESHAPING,
    SCATTERING,
    resampled,
)

_ATTENTION = "scaled_dot_product_attention"


def name_of(node: Any) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0]


class Follower:
    def __init__(self, items: int) -> None:
        inputs = Inputs(items)
        self.node_of, self._mask = inputs.node_of, inputs.mask_of

    def run(self, module: Any, inputs: Sequence[Node | Clear]) -> list[Any]:
        values, remaining, learned = dict[Any, Any](), iter(inputs), set[Any]()
        for node in module.graph.nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            kinds = set(map(type, tree_leaves((args, kwargs))))
            if node.op == "placeholder":
                values[node] = next(remaining)
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
                learned.update([node] * isinstance(values[node], torch.nn.Parameter))
            elif node.op != "call_function" or not node.users:
                continue
            elif not kinds & {Node, Clear}:
                values[node] = node.target(*args, **kwargs)
                learned.update([node] * (not learned.isdisjoint(node.all_input_nodes)))
            elif name_of(node) == "full_like":
                example = node.meta["val"]
                values[node] = torch.full(example.shape, args[1], dtype=example.dtype)
            else:
                # No weight but a table goes to the client.
                is_public = learned.isdisjoint(node.all_input_nodes) or name_of(node) == "embedding"
                own = (
                    Node not in kinds
                    and is_public
                    and client.step(node, name_of(node), args, kwargs)
                )
                values[node] = own or self._layer(node, args, kwargs)
        return list(tree_leaves(args))

    def _layer(self, node: Any, args: Any, kwargs: Any) -> Any:
        name = name_of(node)
        path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", "model"))
        path = path.removeprefix("model").removeprefix(".")
        try:
            with graph.recorded() as made:
                result = self._masking(name, args) or _handled(
                    node, name, *self._nodes(name, args, kwargs)
                )
        except NotImplementedError as error:
            raise ValueError(
                f"the layer {path or node.name!r} ({kind.rpartition('.')[2]}, operator {name}) "
                f"cannot run encrypted: {error}. Replace it, or apply it in the clear before or "
                "after the model; docs/networks.md lists what can run."
            ) from None
        for each in made:
            is_view = not path and name in REARRANGING | RESHAPING
            each.layer = each.operands[0].layer if is_view else path or node.name
        return result

    def _masking(self, name: str, args: Any) -> Node | None:
        """Of scores, with a huge negative number."""
        if name == "add" and len(args) == 2 and {*map(type, args)} == {Node, Clear}:
            x, mask = sorted(args, key=lambda each: isinstance(each, Clear))
            return graph.masked(x, self._mask(mask)) if is_additive_mask(mask) else None
        if name != "where" or isinstance(condition := args[0], Node):
            return None
        for x, other, is_kept in [(args[1], args[2], True), (args[2], args[1], False)]:
            if isinstance(x, Node) and isinstance(other, torch.Tensor) and other.max() <= MASKING:
                if not isinstance(condition, Clear):
                    return graph.masked(x, condition.numpy() == is_kept)
                kept = condition if is_kept else clear.step("logical_not", [condition], "b")
                return graph.masked(x, self.node_of(kept))
        return None

    def _nodes(self, name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if name == _ATTENTION and len(args) > 3 and (mask := args[3]) is not None:
            if isinstance(mask, Node) or (
                isinstance(mask, Clear) and mask.kind != "b" and not is_additive_mask(mask)
            ):
                raise NotImplementedError("its mask must come from Booleans or whole numbers")
            if isinstance(mask, Clear):
                mask = self._mask(mask)
            elif mask.dtype == torch.bool:
                mask = torch.where(mask, 0.0, -math.inf)
            args = *args[:3], mask, *args[4:]
        if name == "div" and isinstance(args[0], Node) and isinstance(args[1], Clear):
            inverse = self.node_of(clear.step("divide", [1.0, args[1]], "f"))
            return (graph.multiply(args[0], inverse), 1), kwargs
        return tree_map_only(Clear, self.node_of, (args, kwargs))  # type: ignore[no-any-return]


def _handled(node: Any, name: str, args: Any, kwargs: Any) -> Any:
    if node.target is operator.getitem:
        if args[1] >= len(args[0]):
            raise NotImplementedError("only its values can be used, not their indices")
        return args[0][args[1]]
    examples = tree_leaves(node.meta["val"])
    shapes, (x, *others) = [tuple(example.shape) for example in examples], args
    is_unary = isinstance(x, Node) and Node not in map(type, tree_leaves((others, kwargs)))
    if name == "embedding":
        raise NotImplementedError("its ids must come from samples of whole numbers")
    if client.kind_of(examples[0]) == "i" and any(
        each.meta["val"].is_floating_point() for each in node.all_input_nodes
    ):
        raise NotImplementedError("its result is not of floating point")

    def applied(a: Array) -> Any:
        return node.target(torch.from_numpy(np.array(a)), *others, **kwargs)

    if name in RESHAPING or (name == "as_strided" and _moves_nothing(node)):
        return graph.reshape(x, shapes[0])
    if name in REARRANGING and is_unary:
        if name == "expand" and math.prod(shapes[0]) == math.prod(x.shape):
            return graph.reshape(x, shapes[0])

        def how(i: int, a: Array) -> Array:
            return tree_leaves(applied(a))[i].numpy()

        parts = [graph.rearrange(x, partial(how, i)) for i in range(len(shapes))]
        return parts if isinstance(node.meta["val"], list | tuple) else parts[0]
    if name in RESAMPLING:
        return resampled(lambda units: node.target(units, *others, **kwargs), x)
    if name in SCATTERING:
        return _scattered(node, name, args, kwargs)
    if name not in HANDLERS:
        is_pointwise = name in ACTIVATIONS or torch.Tag.pointwise in node.target.tags
        sizes = [each.numel() for each in tree_leaves(others) if isinstance(each, torch.Tensor)]
        if not is_pointwise or not is_unary or max(sizes, default=1) > 1 or shapes[0] != x.shape:
            raise NotImplementedError("it is not supported")
        return graph.activation(x, lambda t: applied(t).numpy().astype(t.dtype, copy=False))
    args = tree_map(lambda x: _numbers(x) if isinstance(x, torch.Tensor) else x, args)
    try:
        inspect.signature(HANDLERS[name]).bind(shapes[0], *args, **kwargs)
    except TypeError:
        raise NotImplementedError(f"its options {sorted(kwargs)} are not supported") from None
    return HANDLERS[name](shapes[0], *args, **kwargs)


def _moves_nothing(node: Any) -> bool:
    """Pooling with channels last changes the strides of its axes of length 1."""
    a, b = (x.meta["val"] for x in (node, node.args[0]))
    same = (n == 1 or a.stride(axis) == b.stride(axis) for axis, n in enumerate(a.shape))
    return (a.shape, a.storage_offset()) == (b.shape, b.storage_offset()) and all(same)


def _scattered(node: Any, name: str, args: Any, kwargs: Any) -> Node:
    """The operator itself shows where it puts each element."""
    places = 0, 2 if name == "index_put" else 1
    rest = [each for i, each in enumerate(args) if i not in places]
    if Node in map(type, tree_leaves(rest)) or (name == "index_put" and any(args[3:])):
        raise NotImplementedError("it accumulates, or its indices depend on the input")
    parts = [x if isinstance(x := args[i], Node) else _numbers(x) for i in places]
    sizes, numbered = [math.prod(part.shape) for part in parts], list(args)
    for i, part, size, end in zip(places, parts, sizes, itertools.accumulate(sizes), strict=True):
        numbered[i] = torch.arange(end - size, end).reshape(part.shape)
    return layers.scattered(parts, node.target(*numbered, **kwargs).numpy())


def _numbers(tensor: Any) -> Array:
    values = tensor.detach().numpy()
    return values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
