"""Follows an ONNX graph, node by node.

A value is a NumPy array if it does not depend on the inputs, clear if the client computes it, and
else a node. Shapes are known, so whatever a model computes from them is an array.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import onnx

from ...compiler import clear, graph
from ...compiler.clear import Clear
from ...compiler.graph import MASKING, Node
from ..inputs import Inputs, is_additive_mask
from . import client
from .activations import ACTIVATIONS
from .moving import MOVING, SCATTERING, moved, scattered
from .operators import HANDLERS
from .steps import Step, array_of, kind_of, one_of, require

CASTS = frozenset({"Cast", "CastLike"})
OF_SHAPES = frozenset({"Shape", "Size"})
_RANDOM = "Random", "Bernoulli", "Multinomial"

_signature = cache(inspect.signature)


class Follower:
    """``masks`` has those that are added to scores, with the name of the node that adds each."""

    def __init__(self, opset: int, items: int | None = None) -> None:
        self._opset, self._values, self._types = opset, dict[str, Any](), dict[str, Any]()
        self._inputs = Inputs(items)
        self.masks, self._layer = dict[Clear, str](), ""

    def node_of(self, x: Any) -> Any:
        """What the client encrypts, if it is clear."""
        return self._inputs.node_of(x) if isinstance(x, Clear) else x

    def run(self, proto: Any, given: Mapping[str, Any]) -> list[Any]:
        """Of a GraphProto. ``given`` has its inputs, and any initializers that were read before."""
        self._values |= {x.name: array_of(x) for x in proto.initializer if x.name not in given}
        self._values |= given
        for x in proto.input:
            self._types[x.name] = onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type)
        needed, nodes = {y.name for y in proto.output}, []
        for node in reversed(proto.node):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed.update(_reads(node))
        for node in reversed(nodes):
            self._follow(node, needed)
        if missing := [y.name for y in proto.output if y.name not in self._values]:
            raise ValueError(f"the model is malformed: no node gives its output {missing[0]!r}")
        return [self._values[y.name] for y in proto.output]

    def _follow(self, node: Any, needed: set[str]) -> None:
        self._layer = node.name or next(filter(None, node.output))
        what = f"the node {self._layer!r} ({node.op_type})"
        if missing := [name for name in node.input if name and name not in self._values]:
            raise ValueError(f"{what} reads {missing[0]!r}, which no input or earlier node gives")
        inputs = [self._values[name] if name else None for name in node.input]
        try:
            step = Step(node, self._opset)
            dtype = self._result_type(step, node.input)
            with graph.named(self._layer):
                results = self._results(step, inputs, dtype, len([*filter(None, node.output)]))
            for name in node.output[len(results) :]:
                require(name not in needed, f"its output {name!r} is not supported")
        except NotImplementedError as error:
            raise ValueError(
                f"{what} cannot run encrypted: {error}. Replace it, or apply it in the clear "
                "before or after the model; docs/operators.md lists what can run."
            ) from None
        except (ValueError, TypeError, IndexError, RuntimeError, ZeroDivisionError) as error:
            shapes = ", ".join(str(getattr(x, "shape", None)) for x in inputs)
            cause = str(error).partition("\n")[0]
            raise ValueError(f"{what} fails on inputs of the shapes [{shapes}]: {cause}") from error
        for name, result in zip(node.output, results, strict=False):
            own = clear.KINDS[getattr(result, "kind", "f")] if step.op == "If" else dtype
            self._values[name], self._types[name] = result, own

    def _type(self, name: str) -> Any:
        return getattr(self._values[name], "dtype", self._types.get(name))

    def _result_type(self, step: Step, names: Sequence[str]) -> Any:
        if step.op == "Cast":
            return onnx.helper.tensor_dtype_to_np_dtype(step.attributes["to"])
        if step.op in client.COMPARISONS:
            return np.bool_
        return self._type(names[step.op in ("Where", "CastLike")]) if names else None

    def _results(self, step: Step, inputs: list[Any], dtype: Any, outputs: int) -> list[Any]:
        op = step.op
        require(not op.startswith(_RANDOM), "it is random")
        if op in OF_SHAPES:
            return step([np.broadcast_to(np.float32(0), inputs[0].shape)])
        if op == "CastLike":
            inputs = [inputs[0], np.zeros((), dtype)]
        kinds = {*map(type, inputs)}
        x: Any = inputs[0] if inputs else None
        if op == "If":
            require(isinstance(x, np.ndarray), "its condition depends on the input")
            return self.run(step.attributes["then_branch" if x else "else_branch"], {})
        require(op not in ("Loop", "Scan", "SequenceMap"), "it is not supported")
        if op == "SequenceAt":
            require(isinstance(inputs[1], np.ndarray), "its position depends on the input")
            return [x[inputs[1].item()]]
        parts = (part for each in inputs if isinstance(each, list) for part in each)
        require(not {Node, Clear} & {*map(type, parts)}, "it is not supported")
        if not kinds & {Node, Clear}:
            require(op != "Dropout" or not any(inputs[2:]), "it is in training mode")
            return step(inputs)
        if op in CASTS:
            return [_cast(x, dtype)]
        if op == "IsNaN":  # calibration refuses a model in which anything is
            return [np.zeros(x.shape, bool)]
        is_a_lookup = op in client.OPERATORS and Clear in map(type, inputs[1:])
        if op in MOVING and (Node in kinds or not is_a_lookup):
            return moved(step, x, inputs[1:])
        inputs = list(map(_numbers, inputs))
        if Node not in kinds and (own := client.computed(step, inputs, dtype)):
            return [own]
        require(op in {*HANDLERS, *ACTIVATIONS, *SCATTERING}, "it is not supported")
        require(kind_of(dtype) == "f", "it works on whole numbers")
        result = self._masking(op, inputs) or _handled(step, self._nodes(op, inputs), outputs)
        return result if isinstance(result, list) else [result]

    def _mask(self, x: Clear) -> Any:
        if x.kind == "f":
            self.masks.setdefault(x, self._layer)
        return self._inputs.mask_of(x)

    def _masking(self, op: str, inputs: list[Any]) -> Node | None:
        """Of scores, with a huge negative number."""
        if op == "Add" and {*map(type, inputs)} == {Node, Clear}:
            x, mask = inputs if isinstance(inputs[0], Node) else inputs[::-1]
            return graph.masked(x, self._mask(mask)) if is_additive_mask(mask) else None
        for i in (1, 2) * (op == "Where"):
            kept, x, other = inputs[0], inputs[i], inputs[3 - i]
            if isinstance(x, Node) and isinstance(other, np.ndarray) and other.max() <= MASKING:
                if not isinstance(kept, Clear):
                    return graph.masked(x, kept == (i == 1))
                kept = kept if i == 1 else clear.step("logical_not", [kept], "b")
                return graph.masked(x, self._mask(kept))
        return None

    def _nodes(self, op: str, inputs: list[Any]) -> list[Any]:
        if op == "Attention" and len(inputs) > 3 and type(mask := inputs[3]) in (Node, Clear):
            is_a_mask = isinstance(mask, Clear) and (mask.kind == "b" or is_additive_mask(mask))
            require(is_a_mask, "its mask must come from Booleans or whole numbers")
            inputs[3] = self._mask(mask)
        if op == "Div" and [*map(type, inputs)] == [Node, Clear]:
            inverse = clear.step("divide", [1.0, inputs[1]], "f")
            return [graph.multiply(inputs[0], self.node_of(inverse)), np.ones(())]
        return list(map(self.node_of, inputs))


def _reads(node: Any) -> Iterator[str]:
    yield from filter(None, node.input)
    for branch in (each.g for each in node.attribute):
        yield from (y.name for y in branch.output)
        yield from (name for inner in branch.node for name in _reads(inner))


def _numbers(x: Any) -> Any:
    """Without the narrow types of floating point."""
    is_narrow = isinstance(x, np.ndarray) and kind_of(x.dtype) == "f" and x.itemsize < 4
    return x.astype(np.float32) if is_narrow else x


def _cast(x: Node | Clear, dtype: Any) -> Node | Clear:
    """Half precision is not imitated: its values stay as exact as any others."""
    kind, size = kind_of(dtype), np.dtype(dtype).itemsize
    is_exact = size > 1 if kind == "f" else kind == "b" or dtype in (np.int32, np.int64)
    is_possible = x.kind == "b" or is_exact if isinstance(x, Clear) else is_exact and kind == "f"
    require(is_possible, f"it rounds to {np.dtype(dtype)}")
    return clear.step("copy", [x], kind) if isinstance(x, Clear) and x.kind != kind else x


def _handled(step: Step, inputs: list[Any], outputs: int) -> Any:
    op, attributes = step.op, step.attributes
    if op in SCATTERING:
        return scattered(step, *inputs)
    signature = _signature(handler := HANDLERS.get(op) or ACTIVATIONS[op])
    for name in attributes:
        require(name in signature.parameters, f"its attribute {name!r} is not supported")
    if op in ACTIVATIONS:
        one_of("approximate", attributes.get("approximate", "none"), "none", "tanh")
        return graph.activation(inputs[0], partial(handler, **attributes))
    for x, name, own in zip(inputs, step.input_names, signature.parameters.values(), strict=False):
        is_plain = own.kind is own.POSITIONAL_OR_KEYWORD
        require(
            not is_plain or type(x) is not Node, f"its input {name} depends on the model's input"
        )
    facts = {"version": step.version, "outputs": outputs}
    return handler(
        *inputs, **attributes, **{k: facts[k] for k in facts if k in signature.parameters}
    )
