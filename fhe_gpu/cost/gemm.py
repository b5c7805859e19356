"""The blocks of matrix products of residues on each engine, and the fastest engine for a shape.

Only ``"cuda"`` and ``"int8"`` compete: every card has them, and FP64 is slow on most.
"""

from functools import lru_cache
from typing import NamedTuple

from .blocks import Block, Blocks
from .cards import H100

_TILE, _STAGE = 32, 16  # rows and terms that tensor cores work on at once
_ROWS_AT_ONCE = 8  # on the integer units, for each reading of the input
_WIDE = 0.53  # a product that is only added to a 64-bit sum, in modular products
_FP64 = 4.2  # a product of words on the FP64 tensor cores, in those on the INT8 ones
_FILL = {"int8": 80, "fp64": 12}  # terms' worth of time to start and to finish a tile

_GROUP, _MOST_DIGITS = 8, 3  # of rotated_gemm: rotations and sums at once, and digits of a launch
_SMALL_TILES = {"int8": 3.1, "fp64": 4.2}  # its products, with their factors' preparation
_CLEAR_GAIN = 0.9


def gemm(engine: str, rows: int, terms: int, columns: float, weights: float) -> list[Block]:
    """``columns`` counts the words of one term over all limbs, and ``weights`` the residues."""
    block = Block(4 * terms * columns, 4 * rows * columns, constants=4 * weights)
    if engine == "cuda":
        padded = rows + -rows % min(_ROWS_AT_ONCE, 1 << (rows - 1).bit_length())
        return [block._replace(products=_WIDE * padded * (terms + 5) * columns, passes=terms / 8.5)]
    tensor = (rows + -rows % _TILE) * (terms + -terms % _STAGE + _FILL[engine]) * columns
    return [
        Block(scratch=16 * weights, constants=4 * weights, products=4 * weights),
        block._replace(
            scratch=16 * weights,
            constants=0,
            tensor_products=tensor * (_FP64 if engine == "fp64" else 1),
            passes=2 + terms / 64,
        ),
    ]


@lru_cache(1024)
def fastest_engine(rows: int, terms: int, columns: int, weights: int) -> str:
    """Of ``gemm``. A few rows leave the tensor cores' tiles empty, and are bound by memory."""
    return min("cuda", "int8", key=lambda x: H100.seconds(gemm(x, rows, terms, columns, weights)))


class BabySteps(NamedTuple):
    """Hoisted rotations, and their sums with ``factors`` periodic plaintexts."""

    limbs: int
    digits: int
    rotations: int
    sums: int
    factors: int
    log_run: int


def rotated_gemm(engine: str, blocks: Blocks, shape: BabySteps) -> list[Block]:
    """Each launch takes a few digits, and adds to the sums of the one before."""
    limbs, rotations, sums = shape.limbs, shape.rotations, shape.sums
    launches, groups = -(-shape.digits // _MOST_DIGITS), -(-sums // _GROUP)
    digits, padded = shape.digits / launches, rotations + -rotations % _GROUP
    terms = 2 * limbs * padded * _GROUP * groups
    first = Block(
        operands=limbs * (digits + 0.5),
        results=2 * limbs * sums,
        constants=limbs * (2 * digits * rotations + shape.factors / 2**shape.log_run),
        products=2 * limbs * padded * digits + (0.4 * terms if engine == "cuda" else 0),
        passes=2 + padded / _GROUP,
        tensor_products=terms * _SMALL_TILES.get(engine, 0),
        gathers=2 * limbs * (1.3 * padded + 24 + 18 * groups),
    )
    later = first._replace(operands=first.operands + first.results)
    return [blocks.scaled(block) for block in [first, *[later] * (launches - 1)]]


@lru_cache(1024)
def gemms_are_faster(blocks: Blocks, shape: BabySteps, in_gemm: int, in_sums: int) -> bool:
    """Whether INT8 ``rotated_gemm`` beats ``rotated_sums``, with that many sums in a pass."""

    def passes(most: int) -> list[BabySteps]:
        counts = (min(most, shape.sums - first) for first in range(0, shape.sums, most))
        return [shape._replace(sums=n, factors=shape.factors * n // shape.sums) for n in counts]

    with_gemms = sum(H100.seconds(rotated_gemm("int8", blocks, x)) for x in passes(in_gemm))
    without = 0.0
    for limbs, digits, rotations, sums, factors, log_run in passes(in_sums):
        counts = rotations - 1, limbs / 2, factors, factors * limbs / 2**log_run, sums
        without += H100.seconds(blocks.rotated_sums(limbs, digits, *counts))
    return with_gemms < _CLEAR_GAIN * without
