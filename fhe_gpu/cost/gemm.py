"""The blocks of matrix products of residues, on each engine."""

from .blocks import Block

_TILE = 32  # rows and terms: tensor cores work on whole tiles
_ROWS_AT_ONCE = 8  # on the integer units, for each reading of the input
_WIDE = 0.6  # a product that is only added to a 64-bit sum, in modular products
_FP64 = 2.8  # a product of words on the FP64 tensor cores, in those on the INT8 ones
_FILL = 96  # terms' worth of time to start and to finish a tile


def gemm(engine: str, rows: int, terms: int, columns: float, weights: float) -> list[Block]:
    """``columns`` counts the words of one term over all limbs, and ``weights`` the residues."""
    block = Block(4 * terms * columns, 4 * rows * columns, constants=4 * weights)
    if engine == "cuda":
        padded = rows + -rows % min(_ROWS_AT_ONCE, 1 << (rows - 1).bit_length())
        return [block._replace(products=_WIDE * padded * (terms + 4) * columns, passes=terms / 32)]
    tensor = (rows + -rows % _TILE) * (terms + -terms % _TILE + _FILL) * columns
    return [
        Block(scratch=16 * weights, constants=4 * weights, products=4 * weights),
        block._replace(
            scratch=16 * weights,
            constants=0,
            tensor_products=tensor * (_FP64 if engine == "fp64" else 1),
            passes=2 + terms / 96,
        ),
    ]


def fastest_engine(rows: int) -> str:
    """A few rows leave the tensor cores' tiles empty, and are bound by memory anyway."""
    return "cuda" if rows <= _ROWS_AT_ONCE else "int8"
