"""Matrix products, and attention."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...backend import Array
from ...compiler import graph
from ...compiler.graph import Node, Operand
from .steps import one_of, require


def viewed(x: Operand, how: Callable[[Array], Array]) -> Any:
    """``how`` only picks and orders elements."""
    if not isinstance(x, Node):
        return how(x)
    return graph.gather(x, how(np.arange(math.prod(x.shape)).reshape(x.shape)))


def plus(a: Any, b: Any) -> Any:
    return graph.add(a, b) if Node in (type(a), type(b)) else a + b


def times(a: Any, b: Any) -> Any:
    return graph.multiply(a, b) if Node in (type(a), type(b)) else a * b


def product(a: Any, b: Any) -> Any:
    return graph.matmul(a, b) if Node in (type(a), type(b)) else a @ b


def gemm(
    a: Operand,
    b: Operand,
    c: Operand = None,
    /,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Any:
    def turned(x: Operand) -> Any:
        return viewed(x, lambda each: each.swapaxes(-1, -2)) if len(x.shape) > 1 else x

    y = product(turned(a) if transA else a, turned(b) if transB else b)
    y = y if alpha == 1 else times(y, alpha)
    return y if c is None or not beta else plus(y, c if beta == 1 else times(c, beta))


def einsum(*operands: Operand, equation: str) -> Any:
    """From left to right, each product as one batched matrix product."""
    terms, arrow, wanted = equation.replace(" ", "").partition("->")
    spare = "".join(c for c in string.ascii_letters if c not in equation)
    labels, dots = [], ""
    for term, x in zip(terms.split(","), operands, strict=True):
        own = spare[: len(x.shape) - len(term) + 3][::-1] if "..." in term else ""
        labels.append(term.replace("...", own))
        dots = max(dots, own, key=len)
    once = "".join(sorted(c for c in terms if c.isalpha() and terms.count(c) == 1))
    wanted = (wanted if arrow else "..." + once).replace("...", dots)
    sizes = dict[str, int]()
    for own, x in zip(labels, operands, strict=True):
        for c, n in zip(own, x.shape, strict=True):
            require(sizes.setdefault(c, n) == n, "it broadcasts an axis")

    def arranged(x: Operand, own: str, *groups: Sequence[str]) -> Any:
        """An axis for each group of labels. The other labels are summed."""
        kept = "".join(c for group in groups for c in group)
        rest = "".join(dict.fromkeys(c for c in own if c not in kept))
        shape = tuple(math.prod(sizes[c] for c in group) for group in groups)
        if not isinstance(x, Node):
            return np.einsum(f"{own}->{kept}", x).reshape(shape)
        y = viewed(x, lambda a: np.einsum(f"{own}->{kept}{rest}", a))
        return graph.reshape(
            graph.total(y, (*range(len(kept), len(y.shape)),)) if rest else y, shape
        )

    y, have = operands[0], labels[0]
    for i, (x, own) in enumerate(zip(operands[1:], labels[1:], strict=True), 2):
        later = wanted + "".join(labels[i:])
        batch, left, right = (
            [c for c in sizes if c in later and (c in have, c in own) == sides]
            for sides in [(True, True), (True, False), (False, True)]
        )
        inner = [c for c in sizes if c in have and c in own and c not in later]
        y = product(arranged(y, have, *batch, left, inner), arranged(x, own, *batch, inner, right))
        have = "".join(batch + left + right)
        shape = tuple(sizes[c] for c in have)
        y = graph.reshape(y, shape) if isinstance(y, Node) else y.reshape(shape)
    return arranged(y, have, *wanted)


def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand = None,
    /,
    *caches: Any,
    is_causal: int,
    softcap: float,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,  # of an output that it does not give
) -> Node:
    """A mask that is a node has ones for what is kept."""
    require(all(x is None for x in caches), "it has a cache of keys and values")
    require((left_window_size, right_window_size) == (-1, -1), "it has a sliding window")
    one_of("softcap", softcap, 0)

    def by_head(x: Operand, heads: int) -> Any:
        return viewed(x, lambda a: a.reshape(*a.shape[:2], heads, -1).swapaxes(1, 2))

    if is_joined := len(query.shape) == 3:
        query = by_head(query, q_num_heads)
        key, value = by_head(key, kv_num_heads), by_head(value, kv_num_heads)
    copies = query.shape[1] // key.shape[1]
    scores = product(query, viewed(key, lambda a: a.repeat(copies, 1).swapaxes(2, 3)))
    require(isinstance(scores, Node), "neither its queries nor its keys depend on the input")
    scores = graph.multiply(scores, query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = graph.masked(scores, np.tri(scores.shape[-2], scores.shape[-1]))
    if mask is not None:
        require(mask.shape[-1] == key.shape[2], "its mask is shorter than its keys")
        is_kept = isinstance(mask, Node) or mask.dtype == bool
        scores = graph.masked(scores, mask) if is_kept else graph.add(scores, mask)
    y = graph.matmul(graph.softmax(scores, -1), viewed(value, lambda a: a.repeat(copies, 1)))
    if is_joined:
        y = viewed(y, lambda a: a.swapaxes(1, 2).reshape(len(a), a.shape[2], -1))
    return y
