"""An ONNX model or its file, with the samples of its inputs."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from ...arrays.array import plain
from ...backend import Array
from ...compiler import clear, exact, graph
from ...compiler.clear import Clear
from ...compiler.graph import MASKING, Node
from ...programs.saving import Output
from ..models import Model, Traced, require_one_batch
from .following import Follower
from .steps import array_of, kind_of

_TOLERANCE = 1e-3  # of the largest output
_FIXED = "Export it with a dynamic first axis, or with a batch of 1."


def model_of(model: Any, samples: Any) -> Model:
    reader = _Reader(_loaded(model), samples)
    one, fixed = reader.traced(1), reader.fixed_batch
    try:
        several = None if fixed == 1 else reader.traced(fixed or 2)
    except ValueError:  # its first axis is said to be dynamic, but its nodes take only one item
        several = None
    if several:
        shapes = [y.shape for y in several.outputs]
        _require_items_apart(one, several, reader.samples)
    else:
        shapes = [(1, *y.shape[y.shape[:1] == (1,) :]) for y in one.outputs]

    def traced(items: int) -> Traced:
        """A model of a fixed batch has only the graph for one item."""
        own = one if items == 1 or fixed or not several else reader.traced(items)
        inputs = (x for x in graph.walk(own.outputs) if x.op == "input")
        own, outputs = own if all(x.shape[0] == items for x in inputs) else one, []
        for y, shape in zip(own.outputs, shapes, strict=True):
            with graph.named(y.layer):  # squeezing a batch of one drops its axis
                outputs.append(graph.reshape(y, (own.arguments[0].shape[0], *shape[1:])))
        return own._replace(outputs=outputs)

    names = reader.output_names
    structure = {name: Output(i) for i, name in enumerate(names)} if names[1:] else Output(0)
    return Model(reader.samples, None, structure, traced)


def _loaded(model: Any) -> Any:
    if not isinstance(model, onnx.ModelProto):
        path = os.fspath(model)
        try:
            model = onnx.load(path, format="protobuf")
        except DecodeError:
            raise ValueError(f"{path!r} is not an ONNX model, or it is cut short") from None
        except onnx.checker.ValidationError as error:
            raise ValueError(
                f"the external data of {path!r} must lie in its folder: {error}"
            ) from None
    if not model.graph.output:
        raise ValueError("the ONNX model has no outputs")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


class _Reader:
    def __init__(self, model: Any, samples: Any) -> None:
        self._graph, self.output_names = model.graph, [y.name for y in model.graph.output]
        self._opset = max(
            (x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0
        )
        self._weights = {x.name: array_of(x) for x in model.graph.initializer}
        inputs = {
            x.name: x.type.tensor_type for x in model.graph.input if x.name not in self._weights
        }
        self.samples = {name: plain(x) for name, x in _named(list(inputs), samples).items()}
        require_one_batch(self.samples)
        self._kinds = {name: _checked(name, inputs[name], x) for name, x in self.samples.items()}
        # Zero stands for a dynamic axis.
        self.fixed_batch = max(
            [0, *(d.dim_value for x in inputs.values() for d in x.shape.dim[:1])]
        )

    def traced(self, items: int) -> Traced:
        follower = Follower(self._opset, items)
        arguments = [
            clear.argument(name, (items, *x.shape[1:]), self._kinds[name])
            for name, x in self.samples.items()
        ]
        inputs = {x.detail: follower.node_of(x) if x.kind == "f" else x for x in arguments}
        try:
            results = follower.run(self._graph, self._weights | inputs)
        except ValueError as error:
            if self.fixed_batch > items and "fails on inputs" in str(error):
                raise ValueError(
                    f"the model has a fixed batch of {self.fixed_batch}, and for one item "
                    f"{error}. {_FIXED}"
                ) from None
            raise
        outputs = [follower.node_of(y) for y in results]
        for name, y in zip(self.output_names, outputs, strict=True):
            if not isinstance(y, Node):
                raise ValueError(f"the model's output {name!r} does not depend on its input")
            y.layer = y.layer or "input"
        if items == 1:
            _require_plain_masks(follower.masks, self.samples)
        return Traced(arguments, [x for x in inputs.values() if isinstance(x, Node)], outputs)


def _named(names: Sequence[str], samples: Any) -> dict[str, Any]:
    """A tuple is a batch of items if it cannot be the model's inputs."""
    if isinstance(samples, Mapping) and set(samples) == set(names):
        return dict(samples)
    if isinstance(samples, tuple) and len(samples) == len(names):
        return dict(zip(names, samples, strict=True))
    if isinstance(samples, Mapping) or len(names) != 1:
        given = f", not for {list(samples)}" if isinstance(samples, Mapping) else ""
        raise ValueError(f"give a dict or a tuple of samples for the model's inputs {names}{given}")
    return {names[0]: samples}


def _checked(name: str, declared: Any, samples: Array) -> str:
    """The input's kind."""
    try:
        kind = kind_of(onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))
    except (KeyError, NotImplementedError):
        raise ValueError(f"the model's input {name!r} is not a tensor of real numbers") from None
    lengths = [d.dim_value if d.dim_value > 0 else None for d in declared.shape.dim]
    fits = len(lengths) == samples.ndim and all(
        n in (None, own) for n, own in zip(lengths[1:], samples.shape[1:], strict=True)
    )
    if not len(samples) or (declared.HasField("shape") and not fits):
        shape = ", ".join(["items", *(str(n or "any") for n in lengths[1:])])
        raise ValueError(
            f"the samples of {name!r} must have the shape ({shape}), not {samples.shape}"
        )
    if kind != "f" and not np.array_equal(samples.astype(clear.KINDS[kind]), samples):
        what = "Booleans" if kind == "b" else "whole numbers"
        raise ValueError(f"the samples of {name!r} must hold {what}, as the model says")
    return kind


def _require_plain_masks(masks: Mapping[Clear, str], samples: Mapping[str, Array]) -> None:
    """The server only learns what a mask keeps, so it must add nothing to that."""
    for i in range(len(next(iter(samples.values()))) if masks else 0):
        values = clear.evaluated(masks, {name: x[i : i + 1] for name, x in samples.items()})
        for layer, mask in zip(masks.values(), values, strict=True):
            if not ((mask == 0) | (mask <= MASKING / 2)).all():
                raise ValueError(
                    f"the node {layer!r} adds a mask that holds more than zeros and huge negative "
                    "numbers. Add any bias to the scores in a node of its own."
                )


def _require_items_apart(one: Traced, several: Traced, samples: Mapping[str, Array]) -> None:
    """Each item is encrypted alone, which must give what the model does for a batch."""
    count = several.arguments[0].shape[0]
    for a, b in zip(one.outputs, several.outputs, strict=True):
        if b.shape[:1] != (count,) or math.prod(b.shape) != count * math.prod(a.shape):
            raise ValueError("the model must return tensors, with the batch on their first axis")
    picks = np.linspace(len(next(iter(samples.values()))) - 1, 0, count).astype(int)
    together = outputs_of(several, {name: x[picks] for name, x in samples.items()})
    for i in (0, count - 1):
        alone = outputs_of(one, {name: x[picks[i], None] for name, x in samples.items()})
        pairs = zip(alone, together, strict=True)
        if any(abs(a.ravel() - b[i].ravel()).max() > _TOLERANCE * abs(b).max() for a, b in pairs):
            raise ValueError(
                "the model gives other results for a batch than for its items one by one. It must "
                "treat each item on its own."
            )


def outputs_of(traced: Traced, arguments: Mapping[str, Array]) -> list[Array]:
    """In the clear, with the true functions."""
    inputs = [x for x in graph.walk(traced.outputs) if x.op == "input"]
    values = clear.evaluated((x.detail for x in inputs), arguments)
    given = {x: own[..., None].astype(np.float32) for x, own in zip(inputs, values, strict=True)}
    found = {y: own for y, own in exact.evaluated(given, traced.outputs) if y in traced.outputs}
    return [found[y][..., 0] for y in traced.outputs]
