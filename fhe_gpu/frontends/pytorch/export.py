"""A model's graph, by way of torch.export."""

import copy
import inspect
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils import prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from ... import nests
from ...arrays.array import plain
from ...backend import Array
from ...compiler import clear, graph
from ...compiler.calibration import FIRST
from ...compiler.graph import Node
from ...programs.saving import Output
from ..models import Model, Traced, require_one_batch
from .following import Follower, name_of
from .operators import KEPT_WHOLE

_TRAINED = torch.nn.modules.batchnorm._BatchNorm, torch.nn.modules.dropout._DropoutNd
# A model with any of these keeps its whole numbers. Any other takes them as floating point.
_FOR_WHOLE_NUMBERS = frozenset(
    "embedding _softmax scaled_dot_product_attention where eq ne index gather".split()  # noqa: SIM905
)


def model_of(model: Any, samples: Any) -> Model:
    named, constants = _named(model, samples)
    names = list(named) if isinstance(samples, Mapping) else None
    flat, values = (
        _Flat(_plain_copy(model), names, constants),
        {k: plain(x) for k, x in named.items()},
    )
    require_one_batch(values)
    kinds, programs = [_kind(x) for x in named.values()], dict[int, Any]()

    def tensors(items: Any) -> tuple[Any, ...]:
        pairs = zip(values.values(), kinds, strict=True)
        return tuple(torch.from_numpy(x[items].astype(_DTYPES[kind], "C")) for x, kind in pairs)

    if set(kinds) != {"f"}:
        try:
            _run(flat, tensors(slice(2)))
        except ValueError:
            if any(isinstance(module, torch.nn.Embedding) for module in flat.modules()):
                raise
        else:
            programs[1] = _exported(flat, tensors([0]))
        if not programs or not _needs_whole_numbers(programs[1]):
            kinds, programs = ["f"] * len(kinds), {}
    count = len(next(iter(values.values())))
    expected = _run(flat, tensors(slice(FIRST)))
    structure = flat.structure

    def traced(items: int) -> Traced:
        module = programs.pop(items, None) or _exported(flat, tensors(np.arange(items) % count))
        arguments = [
            clear.argument(name, (items, *x.shape[1:]), kind)
            for (name, x), kind in zip(values.items(), kinds, strict=True)
        ]
        follower = Follower(items)
        inputs = [follower.node_of(x) if x.kind == "f" else x for x in arguments]
        outputs = []
        for result, y in zip(follower.run(module, inputs), expected, strict=True):
            result = follower.node_of(result) if isinstance(result, clear.Clear) else result
            if not isinstance(result, Node):
                raise ValueError("the model's result does not depend on its input")
            if math.prod(result.shape) != items * y[0].size:
                raise ValueError("the model must treat each item on its own")
            # Squeezing a batch of one drops its axis.
            outputs.append(graph.reshape(result, (items, *y.shape[1:])))
            outputs[-1].layer = result.layer or "input"
        return Traced(arguments, [x for x in inputs if isinstance(x, Node)], outputs)

    return Model(values, expected, structure, traced)


_DTYPES: dict[str, Any] = {"b": np.bool_, "i": np.int64, "f": np.float32}


def _kind(samples: Any) -> str:
    dtype = str(samples.dtype if hasattr(samples, "dtype") else np.asarray(samples).dtype)
    return "b" if "bool" in dtype else "i" if "int" in dtype else "f"


@contextmanager
def _plainly() -> Iterator[None]:
    """With none of the fused kernels, which export cannot follow and which treat padding apart."""
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch's own, on how it traces
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)


def _run(flat: Any, batch: tuple[Any, ...]) -> list[Array]:
    cure = ""
    if not all(x.is_floating_point() for x in batch):
        cure = ". Are its texts longer than it has positions for? Tokenize with truncation=True."
    with _plainly(), _explained("the model fails on the samples", cure):
        outputs = flat(*batch)
    if not outputs or any(y.shape[:1] != batch[0].shape[:1] for y in outputs):
        raise ValueError("the model must return tensors, with the batch on their first axis")
    return [y.numpy() for y in outputs]


def _exported(flat: Any, example: tuple[Any, ...]) -> Any:
    table = torch.export.default_decompositions()
    for op in [op for op in table if op.__name__.partition(".")[0] in KEPT_WHOLE]:
        table.pop(op)
    cause = "torch.export cannot trace the model, whose steps must not depend on its input"
    with _plainly(), torch.backends.mkldnn.flags(enabled=False), _explained(cause):
        # Strict export, the default before PyTorch 2.8, goes through Dynamo and its limits.
        return torch.export.export(flat, example, strict=False).run_decompositions(table).module()


def _needs_whole_numbers(module: Any) -> bool:
    dependent = set[Any]()
    for node in module.graph.nodes:
        if node.op == "placeholder" or not dependent.isdisjoint(node.all_input_nodes):
            dependent.add(node)
    return any(name_of(node) in _FOR_WHOLE_NUMBERS for node in dependent)


def _named(model: Any, samples: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The batches, and the keywords that are the same for all. A tuple is a batch of items if it
    cannot be the model's arguments.
    """
    if isinstance(samples, Mapping):
        constants = {k: x for k, x in samples.items() if isinstance(x, int | float | str | None)}
        return {k: x for k, x in samples.items() if k not in constants}, constants
    names: list[str] = []
    with suppress(ValueError):  # a compiled forward has no signature
        own = inspect.signature(model.forward).parameters.values()
        names = [p.name for p in own if p.kind <= p.POSITIONAL_OR_KEYWORD]
        if isinstance(samples, tuple) and any(p.kind is p.VAR_POSITIONAL for p in own):
            names += [f"argument {i}" for i in range(len(names), len(samples))]
    if (
        isinstance(samples, tuple)
        and len(samples) <= len(names)
        and all(hasattr(x, "shape") and x.shape for x in samples)
    ):
        return dict(zip(names, samples, strict=False)), {}
    return {next(iter(names), "input"): samples}, {}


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
    if any(x.is_floating_point() for x in arguments):
        raise ValueError(
            f"the layer {name!r} (Embedding) cannot run encrypted: its ids must come from samples "
            "of whole numbers, which the client looks up."
        )


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns flat tuples of tensors."""

    def __init__(self, model: Any, names: list[str] | None, constants: dict[str, Any]) -> None:
        super().__init__()
        self.model, self._names, self._constants = model, names, constants
        self.structure: Any = None

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        own, outputs = [x.clone() for x in inputs], list[Any]()  # it may work in place
        if self._names is None:
            result = self.model(*own)
        else:
            result = self.model(**dict(zip(self._names, own, strict=True)), **self._constants)
        self.structure = _structure(result, outputs)
        return tuple(outputs)


def _structure(result: Any, outputs: list[Any]) -> Any:
    """Every kind of mapping becomes a dict. A decoder's cache of keys and values is left out."""
    if isinstance(result, torch.Tensor):
        outputs.append(result)
        return Output(len(outputs) - 1)
    if isinstance(result, Mapping):
        kept = (item for item in result.items() if not type(item[1]).__name__.endswith("Cache"))
        return {key: _structure(entry, outputs) for key, entry in kept}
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
def _explained(cause: str, cure: str = "") -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError, IndexError) as error:
        first_line = str(error).partition("\n")[0]
        raise ValueError(f"{cause}: {first_line}{cure}") from error
