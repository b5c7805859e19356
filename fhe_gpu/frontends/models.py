"""What a front end for networks gives the compiler."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from ..compiler.clear import Clear
from ..compiler.graph import Node


class Traced(NamedTuple):
    """The first axis of every argument and output is that of the items."""

    arguments: list[Clear]
    inputs: list[Node]  # the arguments of floating point
    outputs: list[Node]


class Model(NamedTuple):
    samples: dict[str, Array]
    expected: list[Array] | None  # the model's own outputs for the first few, if it can run
    structure: Any  # of its results
    traced: Callable[[int], Traced]  # for so many items at once


def require_one_batch(samples: Mapping[str, Array]) -> None:
    values = samples.values()
    if len({x.shape[:1] for x in values}) != 1 or any(
        not x.ndim or np.iscomplexobj(x) for x in values
    ):
        shapes = ", ".join(f"{x.dtype} of {x.shape}" for x in values) or "nothing"
        raise ValueError(
            f"the samples must be real, with the same batch on their first axis, not {shapes}"
        )
