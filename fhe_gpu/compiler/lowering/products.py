"""Matrix products. Operands have two or more axes."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from ...backend import Array
from ...ckks.layout import slots_for
from ..circuit import Combination, Wire, concatenated, sum_of_products
from ..contraction import Contraction, collapsed, grid, matrix_product
from ..graph import ShiftedProducts
from ..interval import Interval
from ..placement import Placement, Shape
from .algebra import beside_plain, multiply
from .moving import FEW_DIAGONALS, MANY_DIAGONALS, mapped, placed, viewed, window_sum
from .packed import Packed
from .sums import summed

# How to multiply two encrypted matrices.
METHODS = "outer products", "in place", "skewed"

_MANY_VECTORS, _SPARSEST = 1 << 13, 64


def _with_axis(x: Packed, axis: int) -> Packed:
    """One more, of length 1."""
    view = x.placement.viewed(lambda a: np.expand_dims(a, axis))
    assert view is not None
    return viewed(x, view)


def _over_the_inner_axis(products: Packed) -> Packed:
    """Of products with the axes (..., rows, inner, columns)."""
    inner = len(products.placement.shape) - 2
    total = summed(products, (inner,))
    return viewed(total, total.placement.without([inner]))


def times_plain(x: Packed, matrix: Array, on_the_right: bool, shape: Shape, whole: bool) -> Packed:
    """``whole`` is for a program, which keeps all of a matrix's diagonals."""
    inner = len(x.placement.shape) - (1 if on_the_right else 2)
    if math.prod(matrix.shape[:-2]) == 1 and len(shape) == len(x.placement.shape):
        weights = matrix.reshape(matrix.shape[-2:])
        if combined := _across_vectors(x, weights.T if on_the_right else weights, inner):
            return combined
    if x.placement.size == math.prod(shape) * x.placement.shape[inner]:
        x = _with_axis(x, -1 if on_the_right else -3)
        values = np.expand_dims(matrix, -3 if on_the_right else -1)
        return _over_the_inner_axis(beside_plain(x, values).times_plain(values))
    term = matrix_product(x.placement.shape, matrix, on_the_right)
    result = _beside_the_source(x, shape, -1 if on_the_right else -2)
    return mapped(x, [term], result, MANY_DIAGONALS if whole else FEW_DIAGONALS)


def _across_vectors(x: Packed, matrix: Array, axis: int) -> Packed | None:
    """If each index of the axis has vectors of its own, the product is a GEMM of their words."""
    source, (rows, columns) = x.placement, matrix.shape
    stride, slots = source.strides[axis], source.slots
    outer = [a for a, each in enumerate(source.strides) if each > stride]
    rest = source.first_along([axis, *outer])
    if stride <= 0 or rest.start < 0 or rest.end > stride:
        return None
    if any(source.strides[a] % slots for a in (axis, *outer)):
        return None
    starts, strides, span = np.zeros(1, int), list(source.strides), rows * stride
    for a in sorted(outer, key=source.strides.__getitem__):
        starts = np.add.outer(
            np.arange(source.shape[a]) * source.strides[a] // slots, starts
        ).ravel()
        strides[a], span = span, span * source.shape[a]
    picks = np.add.outer(starts, np.arange(columns * stride // slots)).ravel()
    shape = (*source.shape[:axis], rows, *source.shape[axis + 1 :])
    result = Placement.of(shape, strides, source.offset, slots)
    data = x.ready().take(picks % len(x.data)).then("combine", Combination(matrix, stride // slots))
    clean = x.clean and bool(picks.max() < len(x.data))
    return Packed(data[: result.vectors], result, clean, x.interval)


def _beside_the_source(x: Packed, shape: Shape, new_axis: int) -> Placement:
    """The new axis takes the inner one's stride where it can, which keeps the diagonals few."""
    own = x.placement.shape
    source = x.placement.broadcast_to((*shape[:-2], *own[-2:]))
    stride = source.strides[new_axis]
    result = Placement.of(shape, source.strides, source.offset, source.slots)
    fits = shape[new_axis] <= own[new_axis]
    is_outermost = stride == max(map(abs, source.strides))
    if not fits and stride > 0 and (result.used_bits is not None or is_outermost):
        fits = True
        result = result._replace(slots=x.capacity).narrowed() if source.vectors == 1 else result
    return result if fits and not result.broadcast_axes else Placement.fresh(shape, x.capacity)


def times_encrypted(a: Packed, b: Packed, shape: Shape, method: str) -> Packed:
    is_thin = min(shape[-2:]) == 1
    if method == "skewed" and not is_thin and (product := _skewed(a, b, shape)):
        return product
    a, b = _with_axis(a, -1), _with_axis(b, -3)
    if method != "in place" and not is_thin:
        cube = np.broadcast_shapes(a.placement.shape, b.placement.shape)
        target = _outer_products(a.placement.broadcast_to(cube), a.capacity)
        # Rows as far apart as a long inner axis would take room for its square.
        if target.vectors > _MANY_VECTORS and target.end > _SPARSEST * target.size:
            return _inner_products(a, b, shape)
        a, b = placed(a, target), placed(b, target)
    return _over_the_inner_axis(multiply(a, b))


def _inner_products(a: Packed, b: Packed, shape: Shape) -> Packed:
    """Each row of a and each column of b gets vectors of its own, and so does each result."""
    inner = a.placement.shape[-2]
    slots = min(slots_for(inner), a.capacity)
    length = -(-inner // slots)  # in vectors

    def parts(x: Packed) -> Iterator[Wire]:
        own = x.placement.shape
        lines = np.arange(math.prod(own) // inner).reshape(*own[:-2], own[-1])
        *outer, last = (length * slots * stride // lines.itemsize for stride in lines.strides)
        data = placed(x, Placement.of(own, (*outer, 1, last), 0, slots)).cleaned().ready()
        starts = np.broadcast_to(lines, shape).ravel() * length
        return (data.take(starts + i) for i in range(length))

    total = functools.reduce(Wire.__add__, map(Wire.__mul__, parts(a), parts(b)))
    result = Placement.spaced(shape, shape, 1)
    return Packed(window_sum(total, slots, 1).resized(1), result, True, Interval())


def _outer_products(left: Placement, capacity: int) -> Placement:
    """With the inner axis outermost and the left rows as far apart as they were, if that is room
    enough. Each operand then moves by one step for each inner index.
    """
    *batch, rows, inner, columns = left.shape
    width = slots_for(max(columns, min(abs(left.strides[-3]), slots_for(inner))))
    room = (*map(slots_for, (*batch, inner, rows)), width)
    spaced = Placement.spaced((*batch, inner, rows, columns), room, capacity)
    *outer, by_inner, by_row, by_column = spaced.strides
    return Placement.of(left.shape, (*outer, by_row, by_inner, by_column), 0, capacity).narrowed()


def _skewed(a: Packed, b: Packed, shape: Shape) -> Packed | None:
    """After Jiang, Kim, Lauter and Song, "Secure Outsourced Matrix Computation" (2018).

    With A'[i, u] = A[i, i + u] and B'[v, j] = B[v + j, j], indices of the inner axis being cyclic,

        (A B)[i, j] = sum over k of A'[i, j + k] B'[i + k, j].

    A' and B' run on past one period, so that each shift is a rotation with no mask. The two skews
    take O(sqrt(n)) keys, and the shifts two more. Each matrix of the batch must fit a vector.
    """
    *batch, rows, columns = shape
    inner = a.placement.shape[-1]
    high, wide = rows + inner - 1, columns + inner - 1
    room = tuple(map(slots_for, (*batch, high, wide)))
    if room[-2] * room[-1] > a.capacity:
        return None
    frame = Placement.spaced((*batch, high, wide), room, a.capacity)
    result = frame.resized(len(batch), rows).resized(len(batch) + 1, columns)

    def skew(x: Packed, is_left: bool) -> Packed:
        own = x.placement.shape
        target = (
            frame.resized(len(batch), rows) if is_left else frame.resized(len(batch) + 1, columns)
        )
        *outer, i, j = grid(target.shape)
        loops = (*outer, *((i, (i + j) % inner) if is_left else ((i + j) % inner, j)))[-len(own) :]
        index = tuple(collapsed(loop % n) for loop, n in zip(loops, own, strict=True))
        return mapped(x, [Contraction(own, target.shape, (), index)], target, MANY_DIAGONALS)

    left, right = [skew(a, True).ready()], [skew(b, False).ready()]
    for _ in range(inner - 1):
        left.append(left[-1].rotate(1))
        right.append(right[-1].rotate(room[-1]))
    return Packed(sum_of_products(left, right), result, False, a.interval)


def shifted(a: Packed, b: Packed, detail: ShiftedProducts) -> Packed:
    """Each operand is rotated as one batch, by steps that follow one another and so share a key."""
    parts, rotations, vectors, placement = detail
    rotated: dict[tuple[int, int], Wire] = {}
    for side, x in enumerate((a, b)):
        data, done = x.data, 0
        for steps in sorted(np.unique(rotations[side]).tolist(), key=abs):
            rotated[side, steps] = data = data.rotate(steps - done)
            done = steps

    @functools.cache
    def factor(side: int, part: int, steps: int) -> Wire:
        return rotated[side, steps][part * vectors : (part + 1) * vectors]

    def factors(side: int, i: int) -> list[Wire]:
        pairs = zip(parts[side, i].tolist(), rotations[side, i].tolist(), strict=True)
        return [factor(side, *pair) for pair in pairs]

    sums = [sum_of_products(factors(0, i), factors(1, i)) for i in range(parts.shape[1])]
    return Packed(concatenated(sums), placement, True, Interval())
