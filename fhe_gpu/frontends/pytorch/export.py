"""Follows the graph that torch.export makes of a model."""

import copy
import inspect
import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.utils import prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils._pytree import tree_leaves, tree_map

from ... import nests
from ...arrays.array import plain
from ...backend import Array
from ...compiler import graph
from ...compiler.graph import Node
from ...compiler.ranges import Range
from ...programs.saving import Output
from .operators import HANDLERS, REARRANGING, RESHAPING

_TRAINED = torch.nn.modules.batchnorm._BatchNorm, torch.nn.modules.dropout._DropoutNd


class Exported(NamedTuple):
    """The nodes are those of one item, with a first axis of length 1."""

    inputs: list[Node]
    outputs: list[Node]
    structure: Any
    samples: dict[str, Array]
    expected: list[Array]  # the model's own outputs for them


def exported(model: Any, samples: Any) -> Exported:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    named = _named(model, samples)
    batch = [torch.from_numpy(x).float() for x in named.values()]
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's own, on how it traces
        flat = _Flat(_plain_copy(model), list(named) if isinstance(samples, Mapping) else None)
        with _explained("the model fails on the samples"):
            expected = flat(*batch)
        structure = flat.structure
        if not expected or any(y.shape[:1] != batch[0].shape[:1] for y in expected):
            raise ValueError("the model must return tensors, with the batch on their first axis")
        table = torch.export.default_decompositions()
        table.pop(torch.ops.aten.silu.default)
        with (
            torch.backends.mkldnn.flags(enabled=False),
            _explained(
                "torch.export cannot trace the model, whose steps must not depend on its input"
            ),
        ):
            # Strict export, the default before PyTorch 2.8, goes through Dynamo and its limits.
            program = torch.export.export(flat, tuple(x[:1].clone() for x in batch), strict=False)
            program = program.run_decompositions(table)
        inputs = [graph.input_of((1, *x.shape[1:]), False, Range()) for x in batch]
        results = _followed(program.module(), inputs)
    outputs = []
    for result, y in zip(results, expected, strict=True):
        if not isinstance(result, Node):
            raise ValueError("the model's result does not depend on its input")
        if np.prod(result.shape) != y[0].numel():
            raise ValueError("the model must treat each item on its own")
        # Squeezing a batch of one drops its axis.
        outputs.append(graph.reshape(result, (1, *y.shape[1:])))
        outputs[-1].layer = result.layer or "input"
    return Exported(inputs, outputs, structure, named, [y.numpy() for y in expected])


def _named(model: Any, samples: Any) -> dict[str, Array]:
    """A tuple is a batch of items if it cannot be the model's arguments."""
    names: list[str] = []
    with suppress(ValueError):  # a compiled forward has no signature
        own = inspect.signature(model.forward).parameters.values()
        names = [p.name for p in own if p.kind <= p.POSITIONAL_OR_KEYWORD]
        if isinstance(samples, tuple) and any(p.kind is p.VAR_POSITIONAL for p in own):
            names += [f"argument {i}" for i in range(len(names), len(samples))]
    if isinstance(samples, Mapping):
        named = dict(samples)
    elif (
        isinstance(samples, tuple)
        and len(samples) <= len(names)
        and all(hasattr(x, "shape") and x.shape for x in samples)
    ):
        named = dict(zip(names, samples, strict=False))
    else:
        named = {next(iter(names), "input"): samples}
    values = {name: plain(x) for name, x in named.items()}
    if len({x.shape[:1] for x in values.values()}) != 1 or any(
        not x.ndim or np.iscomplexobj(x) for x in values.values()
    ):
        shapes = ", ".join(f"{x.dtype} of {x.shape}" for x in values.values()) or "nothing"
        raise ValueError(
            f"the samples must be real, with the same batch on their first axis, not {shapes}"
        )
    return values


def _plain_copy(model: Any) -> Any:
    """In float32 on the CPU, with the weights that hooks would compute on each call."""
    computed: dict[int, Any] = {}
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise ValueError(
                f"{f'the layer {name!r}' if name else 'the model'} is TorchScript, which "
                "torch.export cannot follow. Pass the torch.nn.Module that it was made from."
            )
        if module.training and isinstance(module, _TRAINED):
            raise ValueError(f"the layer {name!r} is in training mode. Call model.eval() first.")
        tensors = (x for x in vars(module).values() if isinstance(x, torch.Tensor))
        computed |= {id(x): x.detach().clone() for x in tensors if not x.is_leaf}
    model = copy.deepcopy(model, computed).to("cpu", torch.float32)
    for name, module in model.named_modules():
        for key, hook in list(module._forward_pre_hooks.items()):
            if isinstance(hook, prune.BasePruningMethod | WeightNorm | SpectralNorm):
                hook.remove(module)
                del module._forward_pre_hooks[key]
        if isinstance(module, torch.nn.Embedding):
            module.register_forward_pre_hook(partial(_refuse_lookup, name))
    return model


def _refuse_lookup(name: str, _: Any, arguments: Sequence[Any]) -> None:
    """Samples are made floats, so whole numbers do not come from them as they are."""
    if any(x.is_floating_point() for x in arguments):
        raise ValueError(
            f"the layer {name!r} (Embedding) cannot run encrypted. Look the embeddings up first."
        )


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns flat tuples of tensors."""

    def __init__(self, model: Any, names: list[str] | None) -> None:
        super().__init__()
        self.model, self._names = model, names
        self.structure: Any = None

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        own, outputs = [x.clone() for x in inputs], list[Any]()  # it may work in place
        if self._names is None:
            result = self.model(*own)
        else:
            result = self.model(**dict(zip(self._names, own, strict=True)))
        self.structure = _structure(result, outputs)
        return tuple(outputs)


def _structure(result: Any, outputs: list[Any]) -> Any:
    """Every kind of mapping becomes a dict."""
    if isinstance(result, torch.Tensor):
        outputs.append(result)
        return Output(len(outputs) - 1)
    if isinstance(result, Mapping):
        return {key: _structure(entry, outputs) for key, entry in result.items()}
    if nests.is_nest(result):
        return getattr(result, "_make", type(result))(
            _structure(entry, outputs) for entry in result
        )
    if result is not None:
        raise ValueError(
            f"the model returns a {type(result).__name__}. It must return tensors, alone or in "
            "tuples, lists and dicts."
        )
    return None


@contextmanager
def _explained(cause: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError) as error:
        first_line = str(error).partition("\n")[0]
        raise ValueError(f"{cause}: {first_line}") from error


def _followed(module: Any, inputs: Sequence[Node]) -> list[Any]:
    """Whatever does not depend on the inputs is computed now."""
    values, remaining = dict[Any, Any](), iter(inputs)
    for node in module.graph.nodes:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "placeholder":
            values[node] = next(remaining)
        elif node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(module)
        elif node.op == "call_function" and node.users:
            is_plain = not any(isinstance(x, Node) for x in tree_leaves((args, kwargs)))
            values[node] = node.target(*args, **kwargs) if is_plain else _layer(node, args, kwargs)
    return list(tree_leaves(args))


def _layer(node: Any, args: Any, kwargs: Any) -> Any:
    name = node.target.__name__.partition(".")[0]
    path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", "model"))
    path = path.removeprefix("model").removeprefix(".")
    try:
        with graph.recorded() as made:
            result = _handled(node, name, args, kwargs)
    except NotImplementedError as error:
        raise ValueError(
            f"the layer {path or node.name!r} ({kind.rpartition('.')[2]}, operator {name}) "
            f"cannot run encrypted: {error}. docs/networks.md lists what can."
        ) from None
    for each in made:
        is_view = not path and name in REARRANGING | RESHAPING
        each.layer = each.operands[0].layer if is_view else path or node.name
    return result


def _handled(node: Any, name: str, args: Any, kwargs: Any) -> Any:
    if node.target is operator.getitem:
        if args[1] >= len(args[0]):
            raise NotImplementedError("only its values can be used, not their indices")
        return args[0][args[1]]
    examples = tree_leaves(node.meta["val"])
    shapes = [tuple(example.shape) for example in examples]
    if not examples[0].is_floating_point():
        raise NotImplementedError("its result is not of floating point")
    if name in RESHAPING:
        return graph.reshape(args[0], shapes[0])
    if name in REARRANGING and not any(isinstance(x, Node) for x in tree_leaves(args[1:])):

        def how(i: int, a: Array) -> Array:
            picked = node.target(torch.from_numpy(np.array(a)), *args[1:], **kwargs)
            return tree_leaves(picked)[i].numpy()

        parts = [graph.rearrange(args[0], partial(how, i)) for i in range(len(shapes))]
        return parts if isinstance(node.meta["val"], list | tuple) else parts[0]
    if name not in HANDLERS:
        raise NotImplementedError("it is not supported")
    args = tree_map(lambda x: _numbers(x) if isinstance(x, torch.Tensor) else x, args)
    try:
        inspect.signature(HANDLERS[name]).bind(shapes[0], *args, **kwargs)
    except TypeError:
        raise NotImplementedError(f"its options {sorted(kwargs)} are not supported") from None
    return HANDLERS[name](shapes[0], *args, **kwargs)


def _numbers(tensor: Any) -> Array:
    values = tensor.detach().numpy()
    return values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
