"""A call of the kernel protocol as data: its operands, and the blocks that it launches."""

import inspect
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from typing import Any, NamedTuple

from ..cost import Block, Blocks, Timeline
from ..cost.gemm import BabySteps, gemm, rotated_gemm
from .protocol import GEMM_ENGINES, Array, FusedKernels, Kernels

_SHARED = ("key", "steps", "plain")  # arguments whose second axis is not the batch


class Call(NamedTuple):
    kernel: str
    arguments: dict[str, Any]

    @classmethod
    def of(cls, kernel: str, arguments: tuple[Any, ...]) -> "Call":
        return cls(kernel, dict(zip(parameters(kernel), arguments, strict=True)))

    def run(self, kernels: Kernels) -> None:
        getattr(kernels, self.kernel)(*self.arguments.values())

    @property
    def out(self) -> Array:
        return self.arguments["out"]

    @property
    def items(self) -> int:
        return int(self.out.shape[1]) if len(self.out.shape) == 4 else 1

    @property
    def mixes_items(self) -> bool:
        """Whether an item of the result depends on other items of an operand."""
        return self.kernel in ("gather", "gemm")

    @property
    def switches_key(self) -> bool:
        return self.kernel in ("switch_key", "switch_key_klss")

    def written(self) -> list[Array]:
        return [x for name, x in self.arguments.items() if name in ("out", "scratch")]

    def operands(self) -> Iterator[Array]:
        """What it reads, apart from keys and a matrix's plaintexts."""
        for name, x in self.arguments.items():
            if name == "rotations":
                yield from _arrays([rotation[0] for rotation in x])
            elif name not in ("out", "scratch", *_SHARED):
                yield from _arrays(x)

    def mapped(self, function: Callable[[Array], Array]) -> "Call":
        """With ``function`` applied to the operands and to what it writes."""

        def each(name: str, x: Any) -> Any:
            if name == "rotations":
                return [(_mapped(function, first), *rest) for first, *rest in x]
            return x if name in _SHARED else _mapped(function, x)

        return Call(self.kernel, {name: each(name, x) for name, x in self.arguments.items()})

    def blocks(self) -> list[Block]:
        given, shape = self.arguments, self.out.shape
        blocks, written = Blocks(shape[-1].bit_length() - 1, self.items), self._limbs(self.out)
        match self.kernel:
            case "ntt" | "intt":
                return blocks.transform(written, shape[0])
            case "gather":
                return blocks.word_by_word(written * len(set(given["picks"])) / self.items, written)
            case "convert":
                return blocks.convert(given["plan"].jobs, given["parts"])
            case "divide":
                return blocks.divide(given["plan"].jobs[0], shape[2])
            case "inner_product":
                return blocks.inner_product(shape[0], len(given["digits"]), shape[2])
            case "switch_key" | "switch_key_klss":
                return self._switch_key(blocks)
            case "rotate_extended":
                return blocks.rotate_extended(given["up"].jobs)
            case "rotated_sums":
                return self._rotated_sums(blocks)
            case "rotated_gemm":
                return self._rotated_gemm(blocks)
            case "gemm":
                plain, engine = given["plain"], GEMM_ENGINES[given["engine"]]
                rows, terms = plain.shape[2:]
                return gemm(engine, rows, terms, self.out.nbytes / 4 / rows, plain.size)
        read = self._limbs(*self.operands())
        return blocks.word_by_word(read, written, 0 if self.kernel == "add" else read + written)

    def _limbs(self, *arrays: Array) -> float:
        """For each item, so that one which is broadcast counts as read once."""
        return float(sum(x.nbytes for x in arrays) / (4 * self.out.shape[-1] * self.items))

    def _switch_key(self, blocks: Blocks) -> list[Block]:
        given = self.arguments
        up, down = given["up"].jobs, given["down"].jobs[0]
        parts = given["a"].shape[2] if given["b"] is None else 4
        if self.kernel == "switch_key":
            return blocks.switch_key(up, down, parts)
        return blocks.switch_key_klss(up, given["recovery"].jobs, len(given["parts"]), parts)

    def _rotated_sums(self, blocks: Blocks) -> list[Block]:
        given, (limbs, _, parts, _) = self.arguments, self.out.shape
        keyed = [x for x, key, _, _ in given["rotations"] if key is not None]
        unkeyed = [x for x, key, _, _ in given["rotations"] if key is None]
        read = self._limbs(*_arrays([*keyed[:1], *unkeyed, given["plus"]]))
        factors = sum(factor >= 0 for *_, picks in given["rotations"] for factor in picks)
        words = 0 if given["plain"] is None else factors * limbs / 2 ** given["log_run"]
        return blocks.rotated_sums(
            limbs, len(given["digits"]), len(keyed), read, factors, words, parts // 2
        )

    def _rotated_gemm(self, blocks: Blocks) -> list[Block]:
        given, picks = self.arguments, self.arguments["picks"]
        factors = sum(len(row) - row.count(-1) for row in picks)
        counts = len(given["digits"]), len(given["steps"]), len(picks), factors
        shape = BabySteps(self.out.shape[0], *counts, given["log_run"])
        return rotated_gemm(GEMM_ENGINES[given["engine"]], blocks, shape)

    def add_to(
        self, timeline: Timeline, owner: Callable[[Array], Hashable], in_graph: bool = True
    ) -> float:
        """Its modelled time there. ``owner`` tells which arrays share their memory."""
        read = {owner(x): x.nbytes for x in self.operands()}
        return timeline.run(self.blocks(), read, owner(self.out), in_graph)


class Launch(NamedTuple):
    """A call of a graph. It follows the earlier calls of its stream, and those that it awaits."""

    call: Call
    stream: int
    waits: list[int]
    finished: list[int]  # the last call of each stream that has finished when it starts


@cache
def parameters(kernel: str) -> list[str]:
    method = getattr(FusedKernels, kernel, None)
    return list(inspect.signature(method).parameters)[1:] if callable(method) else []


class Intercepted:
    """Stands in for a back end's kernels, and hands each launch to ``handle``."""

    def __init__(self, kernels: Any, handle: Callable[[Call], None]) -> None:
        self._kernels, self._handle = kernels, handle

    def __getattr__(self, name: str) -> Any:
        if "out" not in parameters(name):
            return getattr(self._kernels, name)
        return lambda *arguments: self._handle(Call.of(name, arguments))


def _arrays(x: Any) -> Iterator[Array]:
    if hasattr(x, "shape"):
        yield x
    elif _is_nested(x):
        for entry in x:
            yield from _arrays(entry)


def _mapped(function: Callable[[Array], Array], x: Any) -> Any:
    if _is_nested(x):
        return type(x)(_mapped(function, entry) for entry in x)
    return function(x) if hasattr(x, "shape") else x


def _is_nested(x: Any) -> bool:
    return type(x) in (list, tuple) and bool(x) and type(x[0]) is not int
