"""A machine with no keys, which follows levels and clear values, and notes what is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..backend import Array
from ..circuits.bootstrap.tables import bootstrap_steps
from ..circuits.diagonals import Diagonals
from ..circuits.giant_steps import Split
from ..circuits.polynomial import levels_of
from ..errors import DepthError
from ..params import Parameters
from .interval import Interval
from .machine import Vectors

UNBOUNDED = 10**6  # the depth of a trace that has no parameters yet
_SLACK = 2**-9  # of an interval's width, for the error of earlier approximations


@dataclass(frozen=True, eq=False)
class Traced:
    """Stands in for a batch of ciphertexts. It has values only if there are samples."""

    tracer: Tracer
    level: int
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    values: Array

    __array_ufunc__ = None

    def derived(
        self, what: str, levels: int, compute: Callable[..., Array], *others: Any, **changes: Any
    ) -> Traced:
        operands = [self, *others]
        level = min(x.level for x in operands if isinstance(x, Traced))
        self.tracer.require_levels(what, levels, level)
        values = None
        if self.values is not None:
            with np.errstate(all="ignore"):
                values = compute(*(getattr(x, "values", x) for x in operands))
        dtype = np.result_type(*(getattr(x, "dtype", x) for x in operands), float)
        result = replace(Traced(self.tracer, level - levels, self.shape, dtype, values), **changes)
        self.tracer.note(what, result)
        return result

    def __add__(self, other: Any) -> Traced:
        return self.derived("a sum", 0, np.add, other)

    def __sub__(self, other: Any) -> Traced:
        return self.derived("a sum", 0, np.subtract, other)

    def __mul__(self, other: Any) -> Traced:
        is_whole = isinstance(other, int | float | complex) and bool(np.round(other + 0.0) == other)
        return self.derived("a product", 1 - is_whole, np.multiply, other)

    def rotate(self, steps: int) -> Traced:
        if steps % self.shape[1]:
            self.tracer.need({steps: self.level})
        return self.derived("a rotation", 0, lambda x: np.roll(x, -steps, axis=1))

    def conj(self) -> Traced:
        return self.derived("a conjugate", 0, np.conj)

    @property
    def real(self) -> Traced:
        return self.derived("a real part", self.dtype.kind == "c", np.real, dtype=np.dtype(float))

    @property
    def nbytes(self) -> int:
        params = self.tracer.params
        return 16 * params.limbs(self.level) * params.slots * len(self) if params else 0

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Traced:
        shape = len(np.arange(len(self))[index]), self.shape[1]
        return replace(
            self, shape=shape, values=None if self.values is None else self.values[index]
        )


class Tracer:
    device = "trace"

    def __init__(self, capacity: int, params: Parameters | None) -> None:
        self.capacity, self.params = capacity, params
        self.bootstraps = bool(params and params.bootstrap)
        self.depth = self.lowest = params.depth if params else UNBOUNDED
        self.steps: dict[int, int] = {}
        self.bootstrapped: Counter[int] = Counter()  # vectors, by their slots
        self.problems: dict[str, str] = {}  # the first of each kind

    def input(self, shape: tuple[int, int], dtype: np.dtype[Any], values: Array) -> Traced:
        x = Traced(self, self.depth, shape, dtype, values)
        self.note("an input", x)
        return x

    def note(self, what: str, x: Traced) -> None:
        self.lowest = min(self.lowest, x.level)
        if self.params and x.values is not None:
            peak, limit = abs(x.values).max(), self.params.max_value(x.level)
            if not peak <= limit:
                message = f"{what} reaches {peak:.6g} at level {x.level}, which holds {limit:.6g}"
                self.problems.setdefault("the modulus", message)

    def need(self, steps: dict[int, int]) -> None:
        for step, level in steps.items():
            self.steps[step % self.capacity] = max(level, self.steps.get(step % self.capacity, 0))

    def require_levels(self, what: str, needed: int, level: int) -> None:
        if level < needed:
            raise DepthError(f"{what} needs {needed} levels, but the plan has {level} there")

    def progress(self, what: str, rounds: range) -> range:
        return rounds

    def adopt(self, x: Vectors) -> Vectors:
        raise TypeError("a planned function cannot use encrypted arrays other than its arguments")

    def constant(self, key: Hashable, make: Callable[[], Array]) -> Array:
        return make()

    def with_slots(self, x: Traced, slots: int) -> Traced:
        values = None if x.values is None else x.values[:, np.arange(slots) % x.shape[1]]
        return replace(x, shape=(len(x), slots), values=values)

    def concatenate(self, batches: Sequence[Traced]) -> Traced:
        shape = sum(map(len, batches)), batches[0].shape[1]
        return batches[0].derived(
            "an array", 0, lambda *x: np.concatenate(x), *batches[1:], shape=shape
        )

    def linear(self, matrix: Diagonals, x: Traced) -> Traced:
        self.need(dict.fromkeys(Split.cheapest(matrix, hoisted=True).steps(hoisted=True), x.level))

        def product(values: Array, _: Array) -> Array:
            return sum(diagonal * np.roll(values, -d, axis=1) for d, diagonal in matrix.items())

        return x.derived("a rearrangement", 1, product, next(iter(matrix.values())))

    def polyval(self, poly: Polynomial | Chebyshev, x: Traced) -> Traced:
        return x.derived("a polynomial", levels_of(poly), lambda values, _: poly(values), poly.coef)

    def bootstrap(self, x: Traced, bound: float = 1.0) -> Traced:
        assert self.params
        self.require_levels("a bootstrap", bound > 1, x.level)
        if x.shape[1] not in self.bootstrapped:
            self.need(bootstrap_steps(self.params, x.shape[1]))
        self.bootstrapped[x.shape[1]] += len(x)
        return replace(x, level=self.depth)

    def expect(self, what: str, x: Traced, places: Callable[[], Array], interval: Interval) -> None:
        if x.values is not None:
            found, slack = (
                Interval.of(x.values.take(places())),
                _SLACK * (interval.high - interval.low),
            )
            if not interval.low - slack <= found.low <= found.high <= interval.high + slack:
                self.problems.setdefault(
                    f"{what} {interval}",
                    f"{what} expects values in [{interval.low:.6g}, {interval.high:.6g}], but gets "
                    f"[{found.low:.6g}, {found.high:.6g}]",
                )
