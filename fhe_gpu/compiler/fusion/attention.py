"""softmax(Q K^T) V for tensors in rows, with the scores kept as their diagonals:

    S[t, e] = sum over d of Q[t, d] K[t + e, d]        O[t, d] = sum over e of P[t, e] V[t + e, d]

Tokens are counted cyclically, so a shift of them is a rotation with no mask. K and V are skewed as
in Jiang, Kim, Lauter and Song, "Secure Outsourced Matrix Computation" (2018). The shifts then split
into baby steps along a row, and two kinds of giant step down the tokens, one for each operand.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...ckks.layout import slots_for
from ..contraction import Contraction, collapsed, grid
from ..graph import Node, ShiftedProducts, View
from ..placement import Placement, Shape
from .pending import Fusion, Pending
from .softmax import Recipe

Cost = Callable[[int, int, int], float]  # of so many baby steps, giant steps and tokens

_A_MAP = 1.5  # two masked rotations, in plain ones


class Attention(NamedTuple):
    """softmax(gain * query @ key + bias) @ value. The key comes transposed."""

    query: Node
    key: Node
    value: Node
    softmax: Node
    gain: float
    bias: Array

    @property
    def sources(self) -> list[Node]:
        return [self.query, self.key, self.value, *self.softmax.operands[1:]]


def recognised(node: Node) -> Attention | None:
    """Between the two products, only the axes before the last two may be reshaped."""
    if node.op != "matmul" or node.detail is not None:
        return None
    weights, value = node.operands
    sides, size = weights.shape[-2:], math.prod(weights.shape)
    while weights.op == "reshape":
        weights = weights.operands[0]
    if weights.op != "softmax" or weights.detail.axis != len(weights.shape) - 1:
        return None
    x, gain, bias = weights.operands[0], 1.0, np.zeros(())
    while x.op in ("reshape", "plus") or (x.op == "times" and np.size(x.detail) == 1):
        if x.op == "plus":
            bias = bias + gain * np.broadcast_to(x.detail, x.shape).reshape(weights.shape)
        gain, x = gain * (np.asarray(x.detail).item() if x.op == "times" else 1), x.operands[0]
    if x.op != "matmul" or x.detail is not None or not sides == x.shape[-2:] == weights.shape[-2:]:
        return None
    batches = {math.prod(each.shape[:-2]) for each in (*x.operands, x, value, node)}
    if batches != {size // math.prod(sides)} or sides[1] == 1:
        return None
    return Attention(x.operands[0], x.operands[1], value, weights, gain, bias)


def _gather(
    source: Shape, shape: Shape, index: Sequence[Array], summed: int = 0, valid: Array = True
) -> Contraction:
    """The last ``summed`` axes of the shape are added up."""
    ndim, ones = len(shape) - summed, np.zeros((1,) * len(shape), int)
    picks = (collapsed(np.minimum(i + ones, n - 1)) for i, n in zip(index, source, strict=True))
    masks = () if np.all(valid) else (collapsed(valid + ones > 0),)
    return Contraction(source, shape[:ndim], shape[ndim:], tuple(picks), masks)


class Heads:
    """Tensors (..., groups, tokens, items, heads, columns), for the heads of one attention."""

    def __init__(self, fusion: Fusion, attention: Attention) -> None:
        assert fusion.rows
        self._fusion, self._rows = fusion, (rows := fusion.rows)
        *batch, self.queries, self.keys = attention.softmax.shape
        self.count, depth = math.prod(batch) // rows.items, attention.query.shape[-1]
        self.columns = min(slots_for(depth), rows.tokens, rows.width)
        self.together = rows.width // self.columns
        self._groups = -(-self.count // self.together)
        heads = min(self.count, self.together)
        self._block = self._groups, rows.tokens, rows.items, heads, self.columns
        self._runs = rows.tokens // self.columns  # vectors that a head's diagonals take

    def diagonals(self, heads: int) -> Placement:
        """Of a tensor (items, heads, queries, diagonals)."""
        rows, columns, runs = self._rows, self.columns, self._runs
        fields = (
            (rows.items - 1) * rows.width,
            rows.width - columns | (slots_for(self._groups) - 1) * runs * rows.slots,
            (rows.tokens - 1) * rows.stride,
            columns - 1 | (runs - 1) * rows.slots,
        )
        return Placement.of_fields(
            (rows.items, heads, self.queries, rows.tokens), fields, rows.slots
        )

    def skewed(self, values: Array, outside: float) -> Array:
        """From (items, heads, queries, keys) to diagonals."""
        t, e = np.indices((self.queries, self._rows.tokens), sparse=True)
        keys = (t + e) % self._rows.tokens
        return np.where(keys < self.keys, values[:, :, t, np.minimum(keys, self.keys - 1)], outside)

    def repeated(self, mask: Node) -> Node:
        """The diagonals of one group of heads, for every group."""
        picks = np.arange(self._groups * self._runs) % self._runs
        return self._view(mask, View(self.diagonals(self.count), False, picks))

    def scores(self, query: Pending, key: Pending, attention: Attention, recipe: Recipe) -> Node:
        """As diagonals, in the recipe's [-1, 1]."""
        rows, columns = self._rows, self.columns
        (q, q_scale), (k, k_scale) = self._split(query, False), self._split(key, True)
        depth = q.shape[0]
        babies, span = self._steps(
            lambda b, g, n: depth * (b * g + n // g + _A_MAP * b) + (1 + _A_MAP) * n / b
        )
        q, k = self._shifted(q, babies, False), self._shifted(self._skew(k), babies, True)
        giants, parts = np.indices((rows.tokens // babies, babies * depth))
        early = giants * babies % span
        sums = self._products(q, k, [parts, parts], [-early, giants * babies - early])

        shape = self._groups, self._runs, *self._block[1:], columns // babies
        group, run, t, item, head, j, i = grid(shape)
        giant = ((run * columns + j) // babies - i) % len(giants)
        token = (t + giant * babies % span) % rows.tokens
        index = giant, group, token, item, head, j % babies + babies * i
        term = _gather(sums.shape, shape, index, 1).scaled(
            np.array(attention.gain * q_scale * k_scale)
        )
        placement = self.diagonals(self.count)
        whole = rows.blocks(shape[:-1], columns)
        offsets = np.broadcast_to(attention.bias - recipe.centres, attention.softmax.shape)
        offsets = self.skewed(offsets.reshape(*placement.shape[:3], -1), 0)
        bias = collapsed(placement.scattered(offsets).ravel()[whole.places()])
        x = self._fusion.made(
            Pending(shape[:-1], [(sums, term)], bias), recipe.half, placement=whole
        )
        return self._view(x, View(placement))

    def mixed(self, weights: Pending, value: Pending, shape: Shape, reach: float) -> Pending:
        """Of weights as diagonals. The result is at most ``reach``."""
        assert weights.held
        fusion, rows, columns, n = self._fusion, self._rows, self.columns, self._rows.tokens
        (p, p_scale), (v, v_scale) = weights.held, self._split(value, False)
        depth = v.shape[0]
        babies, span = self._steps(
            lambda b, g, n: depth * (n // g + _A_MAP * b + (1 + _A_MAP) * b * g) + _A_MAP * n / b
        )
        v = self._shifted(self._skew(v), babies, True)
        p = self._view(p, View(rows.blocks((self._groups, self._runs, *self._block[1:]), columns)))
        own: Shape = n // babies, *self._block
        giant, group, t, item, head, j = grid(own)
        e, token = (j + giant * babies) % n, (t - giant * babies % span) % n
        p = self._mapped(
            p, _gather(p.shape, own, (group, e // columns, token, item, head, e % columns))
        )
        early, part, late = np.indices((span // babies, babies * depth, n // span))
        indices, shifts = [early + late * (span // babies), part], [0 * late, late * span]
        sums = self._products(
            p,
            v,
            [x.reshape(-1, n // span) for x in indices],
            [x.reshape(-1, n // span) for x in shifts],
        )

        own = depth, *self._block, span // babies, babies
        block, group, t, item, head, d, early, baby = grid(own)
        part, token = (early * babies + baby) * depth + block, (t + early * babies) % n
        term = _gather(sums.shape, own, (part, group, token, item, head, (d + baby) % columns), 2)
        total = Pending(own[:-2], [(sums, term.scaled(np.array(p_scale * v_scale)))], np.zeros(()))
        y = fusion.made(total, reach, placement=(whole := rows.blocks(own[:-2], columns)))
        y = self._view(y, View(whole.resized(2, self.queries)))
        *batch, t, d = grid(shape)
        item, head = np.divmod(
            np.ravel_multi_index(np.broadcast_arrays(*batch), shape[:-2]) if batch else 0,
            self.count,
        )
        index = d // columns, head // self.together, t, item, head % self.together, d % columns
        return fusion.mapped(Pending.of(y, reach, y.shape), _gather(y.shape, shape, index))

    def _steps(self, rotations: Cost) -> tuple[int, int]:
        """The baby steps, and how many tokens they cover with the first kind of giant step."""
        n = self._rows.tokens
        powers = [1 << bit for bit in range(n.bit_length())]
        choices = [
            (b, g) for b, g in itertools.product(powers, powers) if b <= self.columns and b * g <= n
        ]
        babies, giants = min(choices, key=lambda choice: rotations(choice[0], choice[1], n))
        return babies, babies * giants

    def _split(self, x: Pending, transposed: bool) -> tuple[Node, float]:
        """With a first axis for the runs of columns, and zeros for the tokens that it lacks."""
        fusion, rows, (*batch, tokens, depth) = self._fusion, self._rows, x.shape
        tokens, depth = (depth, tokens) if transposed else (tokens, depth)
        shape = -(-depth // self.columns), self._groups, tokens, *self._block[2:]
        block, group, t, item, head, j = grid(shape)
        d, head = block * self.columns + j, group * self.together + head
        outer = (
            np.unravel_index(item * self.count + np.minimum(head, self.count - 1), batch)
            if batch
            else ()
        )
        index = *outer, *((d, t) if transposed else (t, d))
        term = _gather(x.shape, shape, index, valid=(d < depth) & (head < self.count))
        scale, placement = fusion.scale(x), rows.blocks(shape, self.columns)
        y = fusion.made(fusion.mapped(x, term), scale, placement=placement)
        return self._view(y, View(rows.blocks((shape[0], *self._block), self.columns))), scale

    def _skew(self, x: Node) -> Node:
        """Column j moves up by j tokens."""
        block, group, t, item, head, j = grid(x.shape)
        index = block, group, (t + j) % self._rows.tokens, item, head, j
        return self._mapped(x, _gather(x.shape, x.shape, index))

    def _shifted(self, x: Node, babies: int, is_skewed: bool) -> Node:
        """For each baby step, the columns move right by as much, cyclically. A skew stays."""
        baby, block, group, t, item, head, j = grid(shape := (babies, *x.shape))
        d = (j - baby) % self.columns
        token = (t + j - d) % self._rows.tokens if is_skewed else t
        return self._mapped(x, _gather(x.shape, shape, (block, group, token, item, head, d)))

    def _mapped(self, x: Node, term: Contraction) -> Node:
        placement = self._rows.blocks(term.shape, self.columns)
        return self._fusion.made(
            Pending(term.shape, [(x, term)], np.zeros(())), None, placement=placement
        )

    def _products(self, a: Node, b: Node, parts: list[Array], tokens: list[Array]) -> Node:
        placement = self._rows.blocks((len(parts[0]), *self._block), self.columns)
        rotations = np.array(tokens) * self._rows.stride
        detail = ShiftedProducts(np.array(parts), rotations, self._groups, placement)
        return self._fusion.node("shifted products", [a, b], placement.shape, detail)

    def _view(self, x: Node, view: View) -> Node:
        return self._fusion.node("view", [x], view.placement.shape, view)
