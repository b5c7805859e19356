"""The steps that a client takes in the clear, from a model's arguments to what it encrypts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays.array import plain
from ..arrays.stored import read_shape
from ..backend import Array
from ..checks import between
from ..compiler import clear
from ..compiler.clear import Clear
from ..files.pools import Pools, ReadPools

_MOST_STEPS, _MOST_VALUES = 1 << 12, 1 << 28  # the latter in all that the steps compute


class Preparation(NamedTuple):
    """The first axis of each value is that of the items that are prepared at once."""

    arguments: Sequence[Clear]
    results: Sequence[Clear]

    @property
    def names(self) -> list[str]:
        return [x.detail for x in self.arguments]

    @property
    def tables(self) -> list[Array]:
        """Of embeddings: the only weights that it holds."""
        lookups = (x for x in clear.walk(self.results) if x.op == "lookup" and x.kind == "f")
        return list({id(x.operands[0].detail): x.operands[0].detail for x in lookups}.values())

    def __call__(self, given: Sequence[Any]) -> list[Array]:
        """Raises ValueError: an argument has another shape or kind, or an id is in no table."""
        values = {x.detail: _checked(x, own) for x, own in zip(self.arguments, given, strict=True)}
        if len(counts := {len(x) for x in values.values()}) > 1:
            raise ValueError(f"the arguments must have one batch, not batches of {sorted(counts)}")
        count, step = counts.pop(), self.arguments[0].shape[0]
        firsts = range(0, count, step)
        parts = [self._pack({k: v[i : i + step] for k, v in values.items()}) for i in firsts]
        results = list(map(np.concatenate, zip(*parts, strict=True)))
        for x, result in zip(self.results, results, strict=True):
            if not np.isfinite(result).all():
                raise ValueError(f"the model divides by zero for this {x.arguments[0]!r}")
        return [x.astype(float) for x in results]

    def _pack(self, values: Mapping[str, Array]) -> list[Array]:
        """Spare places repeat real items."""
        count, pack = len(values[self.names[0]]), self.arguments[0].shape[0]
        filled = np.arange(pack) % count
        results = clear.evaluated(self.results, {k: v[filled] for k, v in values.items()})
        if count < pack and not all(np.array_equal(x, x[filled]) for x in results):
            raise ValueError(
                f"the model moves its batch off the first axis before it is encrypted, so it takes "
                f"whole packs of {pack}, not {count}. Fill the batch, or compile with pack=1."
            )
        return [x[:count] for x in results]

    def described(self, pools: Pools) -> dict[str, Any]:
        steps = clear.walk([*self.arguments, *self.results])
        number = {x: i for i, x in enumerate(steps)}

        def detail(x: Clear) -> Any:
            if x.op == "argument":
                return [x.detail, x.shape]
            return pools.add(x.detail) if x.op in ("constant", "gather") else x.detail

        return {
            "steps": [[x.op, [number[y] for y in x.operands], x.kind, detail(x)] for x in steps],
            "results": [number[x] for x in self.results],
        }

    @classmethod
    def read(cls, described: dict[str, Any], pools: ReadPools) -> Preparation:
        steps, size = list[Clear](), 0
        between("the number of steps", len(described["steps"]), 1, _MOST_STEPS)

        def earlier(numbers: Sequence[int]) -> list[Clear]:
            return [steps[between("a source", i, 0, len(steps) - 1)] for i in numbers]

        for op, sources, kind, detail in described["steps"]:
            if op == "argument" and kind in clear.KINDS:
                steps.append(
                    clear.argument(str(detail[0]), read_shape(detail[1], _MOST_VALUES), kind)
                )
            elif op == "constant":
                steps.append(clear.constant(pools.get(detail, "bif")))
            else:
                detail = pools.get(detail, "i") if op == "gather" else detail
                detail = read_shape(detail, _MOST_VALUES) if op == "reshape" else detail
                steps.append(clear.step(op, earlier(sources), kind, detail))
            size += (op != "constant") * math.prod(steps[-1].shape)
            between("the values that a client prepares", size, 0, _MOST_VALUES)
        own = cls([x for x in steps if x.op == "argument"], earlier(described["results"]))
        if (
            len({x.shape[:1] for x in (*own.arguments, *own.results)}) > 1
            or not own.arguments[0].shape
        ):
            raise ValueError("the arguments are malformed")
        return own


def _checked(argument: Clear, given: Any) -> Array:
    name, wanted, values = argument.detail, argument.shape[1:], plain(given)
    if values.shape[1:] != wanted or not values.ndim:
        cure = ""
        if argument.kind != "f" and values.ndim == 2 and len(wanted) == 1:
            cure = (
                f". The text is too {'long' if values.shape[1] > wanted[0] else 'short'}: tokenize "
                f'with padding="max_length", max_length={wanted[0]} and truncation=True, or '
                "compile for its length."
            )
        shape = ", ".join(["items", *map(str, wanted)])
        raise ValueError(
            f"the argument {name!r} must have the shape ({shape}), not {values.shape}{cure}"
        )
    own = values.real.astype(clear.KINDS[argument.kind])
    if not np.array_equal(own, values):
        what = {"b": "Booleans", "i": "whole numbers", "f": "real numbers"}[argument.kind]
        raise ValueError(f"the argument {name!r} must hold {what}, as its samples did")
    return own
