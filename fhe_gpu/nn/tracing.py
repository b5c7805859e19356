"""Follows the graph that torch.export makes of a model."""

import copy
import inspect
import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from ..backend import Array
from ..params import Parameters
from ..params.chain import HEADROOM_BITS
from .builder import Affine, Builder
from .layers import HANDLERS, REARRANGING
from .program import Program

_TOLERANCE = 1e-3  # of the largest output; float32 rounding is far below it


def trace(
    model: Any, samples: Array, margin: float, bits: int, params: Parameters | None
) -> Program:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        if module.training and isinstance(
            module, torch.nn.modules.batchnorm._BatchNorm | torch.nn.modules.dropout._DropoutNd
        ):
            raise ValueError(f"the layer {name!r} is in training mode. Call model.eval() first.")
        if isinstance(module, torch.nn.Embedding):
            raise ValueError(
                f"the layer {name!r} (Embedding) cannot run encrypted. "
                "Look the embeddings up first."
            )
    model, batch = copy.deepcopy(model).to("cpu", torch.float32), torch.from_numpy(samples).float()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's own, on how it traces
        model.register_forward_pre_hook(lambda _, x: x[0].clone())  # it may work in place
        with _explained("the model fails on the samples"):
            expected = model(batch)
        if not isinstance(expected, torch.Tensor) or expected.shape[:1] != batch.shape[:1]:
            raise ValueError("the model must return one tensor, with the batch on its first axis")
        table = torch.export.default_decompositions()
        table.pop(torch.ops.aten.silu.default)
        with (
            torch.backends.mkldnn.flags(enabled=False),
            _explained(
                "torch.export cannot trace the model, whose steps must not depend on its input"
            ),
        ):
            # Strict export, the default before PyTorch 2.8, goes through Dynamo and its limits.
            exported = torch.export.export(model, (batch[:1],), strict=False)
            exported = exported.run_decompositions(table)
        builder = Builder(samples, margin, bits, params)
        result = _Follower(exported.module(), builder).run(builder.input)
    if not isinstance(result, Affine):
        raise ValueError("the model's result does not depend on its input")
    if result.bias.size == expected[0].numel():  # squeezing a batch of one drops its axis
        result.shape = (1, *expected.shape[1:])
    program, found = builder.finish(result)
    if (
        found.shape != expected.shape
        or not abs(found - expected.numpy()).max() <= _TOLERANCE * abs(found).max()
    ):
        raise ValueError(
            "the model gives other results for a batch than for its items one by one. It must be "
            "deterministic, and treat each item on its own."
        )
    if margin * abs(found).max() > 2 ** (HEADROOM_BITS - 2):
        raise ValueError(
            f"the outputs reach {abs(found).max():.6g}, too much for level 0. Scale them down."
        )
    return program


@contextmanager
def _explained(cause: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        first_line = str(error).partition("\n")[0]
        raise ValueError(f"{cause}: {first_line}") from error


class _Follower:
    def __init__(self, module: Any, builder: Builder) -> None:
        self._module, self._builder = module, builder

    def run(self, x: Affine) -> Any:
        values: dict[Any, Any] = {}
        for node in self._module.graph.nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return tree_leaves(args)[0]
            if node.op == "placeholder":
                values[node] = x
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(self._module)
            elif node.op == "call_function" and node.users:
                values[node] = self._call(node, args, kwargs)
            for source in node.all_input_nodes:
                if all(user in values for user in source.users):
                    values[source] = None

    def _call(self, node: Any, args: Any, kwargs: Any) -> Any:
        if not any(isinstance(x, Affine) for x in tree_leaves((args, kwargs))):
            return node.target(*args, **kwargs)
        name = node.target.__name__.partition(".")[0]
        path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", "model"))
        if path or name not in REARRANGING:
            self._builder.layer = path or node.name
        try:
            return self._handle(node, name, args, kwargs)
        except NotImplementedError as error:
            raise ValueError(
                f"the layer {path or node.name!r} ({kind.rpartition('.')[2]}, operator {name}) "
                f"cannot run encrypted: {error}. docs/networks.md lists what can."
            ) from None

    def _handle(self, node: Any, name: str, args: Any, kwargs: Any) -> Any:
        if node.target is operator.getitem:
            if args[1] >= len(args[0]):
                raise NotImplementedError("only its values can be used, not their indices")
            return args[0][args[1]]
        examples = tree_leaves(node.meta["val"])
        if not examples[0].is_floating_point():
            raise NotImplementedError("its result is not of floating point")
        if name in REARRANGING and not any(isinstance(x, Affine) for x in tree_leaves(args[1:])):
            x = args[0]
            if name == "_to_copy":
                return x
            numbers = node.target(torch.from_numpy(x.numbered()), *args[1:], **kwargs)
            return tree_map(lambda each: x.picked(each.numpy()), numbers)
        if name not in HANDLERS:
            raise NotImplementedError("it is not supported")
        shapes = [tuple(example.shape) for example in examples]
        args = tree_map(
            lambda x: x.detach().numpy().astype(np.float64) if isinstance(x, torch.Tensor) else x,
            args,
        )
        args = [self._builder, shapes if len(shapes) > 1 else shapes[0], *args]
        try:
            inspect.signature(HANDLERS[name]).bind(*args, **kwargs)
        except TypeError:
            raise NotImplementedError(f"its options {sorted(kwargs)} are not supported") from None
        return HANDLERS[name](*args, **kwargs)
