"""The operators that a client runs in the clear, on whole numbers and the masks made of them."""

from typing import Any

import numpy as np
import torch

from ...backend import Array
from ...compiler import clear
from ...compiler.clear import Clear
from ..inputs import has_embeddings
from .operators import REARRANGING, RESHAPING

_NUMPY_NAMES = {
    **{name: name for name in clear.ELEMENTWISE},
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "bitwise_not": "invert",
}
OPERATORS = frozenset({*_NUMPY_NAMES, "clamp", "cumsum", "embedding", "gather", "sum"}) - {
    "copy",
    "invert",
}


def kind_of(tensor: Any) -> str:
    return "f" if tensor.is_floating_point() else "b" if tensor.dtype == torch.bool else "i"


def step(node: Any, name: str, args: Any, kwargs: Any) -> Clear | None:
    """Constants are still tensors. None leaves the operator to the server."""
    example = node.meta["val"]
    if not isinstance(example, torch.Tensor):
        return None
    kind, shape, (x, *others) = kind_of(example), tuple(example.shape), args

    def own(value: Any) -> Any:
        return value.detach().numpy() if isinstance(value, torch.Tensor) else value

    def how(a: Array) -> Array:
        return node.target(torch.from_numpy(a), *others, **kwargs).numpy()

    if name == "embedding":
        return None if isinstance(x, Clear) else clear.step("lookup", [own(x), others[0]], "f")
    if name in RESHAPING:
        y = clear.rearranged(x, lambda a: a.reshape(shape))
        return y if y.kind == kind else clear.step("copy", [y], kind)
    if any(isinstance(each, Clear) and has_embeddings(each) for each in args):
        is_a_sum = name == "add" and not kwargs and all(isinstance(each, Clear) for each in args)
        return clear.step("add", args, kind) if is_a_sum else None
    if name == "gather" and not isinstance(x, Clear):
        axis, ids = others[0] % x.ndim, others[1]
        places = list(np.indices(shape))
        places[axis], stride = 0 * places[axis], int(np.prod(x.shape[axis + 1 :]))
        steps = clear.step("multiply", [ids, stride], "i")
        flat = clear.step("add", [steps, np.ravel_multi_index(places, x.shape)], "i")
        return clear.step("lookup", [own(x).ravel(), flat], kind)
    if name in REARRANGING and not any(
        isinstance(each, Clear) for each in torch.utils._pytree.tree_leaves(others)
    ):
        return clear.rearranged(x, how)
    if name in ("sum", "cumsum"):
        axes = np.atleast_1d(others[0] if others and others[0] != [] else range(len(x.shape)))
        y = clear.step(name, [x], kind, (axes % len(x.shape)).tolist())
        return clear.rearranged(y, lambda a: a.reshape(shape))
    if name == "clamp":
        for op, end in zip(("maximum", "minimum"), others, strict=False):
            x = x if end is None else clear.step(op, [x, own(end)], kind)
        return x  # type: ignore[no-any-return]
    if name in _NUMPY_NAMES and name != "copy" and not kwargs:
        return clear.step(_NUMPY_NAMES[name], map(own, args), kind)
    return None
