"""Runs the graph in the clear, with the true functions. Tensors end in an axis for the samples."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..backend import Array
from .contraction import matrix_product
from .graph import Node, walk

_NEGLIGIBLE = 60  # an exponent; subnormal numbers are slow


def evaluated(
    inputs: Mapping[Node, Array], outputs: Sequence[Node]
) -> Iterator[tuple[Node, Array]]:
    """Each node with its value, which is None if it comes from a compiled circuit."""
    return ((node, value) for node, value, _ in with_operands(inputs, outputs))


def with_operands(
    inputs: Mapping[Node, Array], outputs: Sequence[Node]
) -> Iterator[tuple[Node, Array, list[Array]]]:
    nodes, values = walk(outputs), dict[Node, Any]()
    uses = Counter(x for node in nodes for x in node.operands)
    for node in nodes:
        operands = [values[x] for x in node.operands] or [inputs[node]]
        with np.errstate(all="ignore"):
            is_known = node.op != "call" and all(x is not None for x in operands)
            values[node] = _value(node, *operands) if is_known else None
        yield node, values[node], operands
        uses.subtract(node.operands)
        for x in {x for x in node.operands if not uses[x]}:
            del values[x]


def mask_of(softmax: Node, others: Sequence[Array]) -> Array:
    plain: Array = np.ones((), np.float32) if softmax.detail.mask is None else softmax.detail.mask
    return math.prod(others, start=plain[..., None])


def _plain(values: Array, x: Array) -> Array:
    """Single precision stays so."""
    return np.asarray(values, x.dtype if x.dtype == np.float32 else None)[..., None]


def _value(node: Node, x: Array, *others: Array) -> Array:
    detail = node.detail
    match node.op:
        case "add" | "plus":
            return x + (others[0] if others else _plain(detail, x))
        case "multiply" | "times":
            return x * (others[0] if others else _plain(detail, x))
        case "reshape":
            return x.reshape(*node.shape, x.shape[-1])
        case "rearrange" if x.shape[-1] == 1:
            return np.asarray(detail.how(x[..., 0]))[..., None]
        case "rearrange":
            return detail.contraction(x)
        case "linear":
            return detail(x)
        case "sum":
            return x.sum(detail[0], keepdims=True) * detail[1]
        case "variance":
            return x.var(detail[0], ddof=detail[1], keepdims=True)
        case "concatenate":
            rest = iter((x, *others))
            parts = [
                next(rest) if p is None else p[..., None].repeat(x.shape[-1], -1) for p in detail[1]
            ]
            return np.concatenate(parts, detail[0])
        case "matmul" if others:
            a, b = (np.ascontiguousarray(np.moveaxis(each, -1, -3)) for each in (x, others[0]))
            return np.moveaxis(a @ b, -3, -1)
        case "matmul" if x.shape[-1] == 1:
            return (x[..., 0] @ detail[0] if detail[1] else detail[0] @ x[..., 0])[..., None]
        case "matmul":
            return matrix_product(x.shape[:-1], *detail)(x)
        case "polynomial":
            for poly in detail.polynomials:
                x = poly(x)
        case "approximation":
            return x if detail.exact is None else np.broadcast_to(detail.exact(others[0]), x.shape)
        case "activation" | "excess":
            return np.maximum(x, 0) if detail is None else detail(x)
        case "inner products":
            return np.stack([np.prod([(x, *others)[i] for i in t], 0).sum(0) for t in detail])
        case "power":
            return x**detail
        case "masked":
            return x + np.log(others[0] if others else detail[..., None])
        case "softmax":
            x = x + np.log(mask_of(node, others))
            powers = np.exp(np.maximum(x - x.max(detail.axis, keepdims=True), -_NEGLIGIBLE))
            return powers / powers.sum(detail.axis, keepdims=True)
        case "log softmax":
            x = x - x.max(detail.axis, keepdims=True)
            return x - np.logaddexp.reduce(x, detail.axis, keepdims=True)
        case "sort":
            return np.sort(x, detail[0])
        case "conjugate":
            return x.conj()
        case "real":
            return x.real
    return x
