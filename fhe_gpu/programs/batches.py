"""Encrypted arguments in chunks of their vectors or rows, and the chunks' results as one."""

import math
from functools import partial
from typing import Any

from .. import nests
from ..arrays import EncryptedArray
from ..arrays.chunks import concatenated, least_rows, rows_of
from ..ckks import Ciphertext, stack
from ..frames import EncryptedStatistic
from ..frames.statistic import recipe_of


def rows_in(x: Any) -> int:
    leaves = list(nests.leaves(x))
    if any(len(leaf.shape) < 1 + isinstance(leaf, Ciphertext) for leaf in leaves):
        raise ValueError("x must be a batch. Join single vectors with fhe.stack.")
    if len(lengths := {len(leaf) for leaf in leaves}) > 1:
        raise ValueError(f"the arguments must be equally long, but have {sorted(lengths)} rows")
    return lengths.pop()


def cut(x: Any, chunk: int) -> list[Any]:
    unit = math.lcm(*(least_rows(y) for y in nests.leaves(x) if isinstance(y, EncryptedArray)))
    step = -(-chunk // unit) * unit

    def part(start: int, y: Any) -> Any:
        stop = start + step
        return y[start:stop] if isinstance(y, Ciphertext) else rows_of(y, start, stop)

    return [nests.with_leaves(partial(part, start), x) for start in range(0, rows_in(x), step)]


def joined(results: list[Any], lengths: list[int]) -> Any:
    def outline(y: Any) -> Any:
        if (
            isinstance(y, EncryptedStatistic) and recipe_of(y).how != "label"
        ):  # a class for each row
            raise ValueError(
                "the function must return a row for each that it takes, but it returned a "
                "statistic. Take statistics of the result, or pass a list of tables."
            )
        if isinstance(y, nests.Branch):
            return repr(nests.description_of(y))
        return type(y) if isinstance(y, Ciphertext | EncryptedArray) else repr(y)

    outlines = [nests.with_leaves(outline, y, nests.Branch) for y in results]
    for y, rows in zip(results, lengths, strict=True):
        arrays = [leaf for leaf in nests.leaves(y) if isinstance(leaf, Ciphertext | EncryptedArray)]
        batches = {
            leaf.shape[:-1] if isinstance(leaf, Ciphertext) else leaf.shape[:1] for leaf in arrays
        }
        if batches != {(rows,)}:
            found = (
                f"the shapes {[leaf.shape for leaf in arrays]}" if arrays else "nothing encrypted"
            )
            raise ValueError(
                "the function must return a vector for each that it takes, or a row for each row, "
                f"but for {rows} it returned {found}"
            )
    if any(other != outlines[0] for other in outlines):
        raise ValueError("the function must return the same kind of result for every chunk")
    columns = zip(*(nests.leaves(y) for y in results), strict=True)

    def whole(first: Any) -> Any:
        column = next(columns)
        if isinstance(first, Ciphertext):
            return stack(vector for y in column for vector in y)
        return concatenated(column) if isinstance(first, EncryptedArray) else first

    return nests.with_leaves(whole, results[0])
