"""Arithmetic on arrays of shape (limbs, items, parts, N), whose limbs belong to ``primes``."""

import functools
import secrets
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, ParamSpec, TypeVar

from ..backend import Array, Backend, Limb
from ..params import Primes

Gaussian = tuple[int, int]  # a + bi, where i is X^(N/2)

_Self = TypeVar("_Self")
_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")


def planned(
    method: Callable[Concatenate[_Self, _Arguments], _Result],
) -> Callable[Concatenate[_Self, _Arguments], _Result]:
    """Caches a method's results in its object, so that they are freed with it."""
    name = f"_plans_of_{method.__name__}"

    @functools.wraps(method)
    def cached(self: Any, /, *key: Hashable) -> Any:
        plans = vars(self).setdefault(name, {})
        plan = plans.get(key)
        return plans.setdefault(key, method(self, *key)) if plan is None else plan  # type: ignore[call-arg, arg-type]

    return cached  # type: ignore[return-value]


def fresh_seed() -> bytes:
    return secrets.token_bytes(32)


class Ring:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.kernels = backend.kernels
        self.n = backend.n
        self.index = {q: i for i, q in enumerate(backend.primes)}
        self._root_of_minus_one = {
            q: pow(root, self.n // 2, q)
            for q, root in zip(backend.primes, backend.roots, strict=True)
        }

    @planned
    def basis(self, primes: Primes) -> object:
        return self.kernels.basis([Limb(self.index[q], i) for i, q in enumerate(primes)])

    def in_chunks(
        self, work: Callable[..., None], scratch_limbs: int, out: Array, *inputs: Array
    ) -> Array:
        """Fills ``out`` by ``work(out, *inputs)``, on as many items at a time as there is room for.

        ``scratch_limbs`` is what the work allocates for each item.
        """
        items, done = out.shape[1], 0
        step = min(items, max(1, self.backend.scratch_bytes // (4 * self.n * scratch_limbs)))
        while done < items:
            arrays = [out, *inputs]
            if step < items:
                chunk = slice(done, done + step)
                arrays = [x if x is None or x.shape[1] == 1 else x[:, chunk] for x in arrays]
            try:
                work(*arrays)
                done += step
            except MemoryError:
                if step == 1:
                    raise
                step //= 2
        return out

    def ntt(self, primes: Primes, x: Array, out: Array = None) -> Array:
        if out is None:
            out = self.backend.words(*x.shape[:3])
        self.kernels.ntt(self.basis(primes), out, x)
        return out

    def intt(self, primes: Primes, x: Array, out: Array = None) -> Array:
        def work(out: Array, x: Array) -> None:
            self.kernels.intt(self.basis(primes), out, x, self.backend.words(*x.shape[:3]))

        if out is None:
            out = self.backend.words(*x.shape[:3])
        return self.in_chunks(work, len(primes) * x.shape[2], out, x)

    def add(
        self, primes: Primes, a: Array, b: Array, *, subtract: bool = False, out: Array = None
    ) -> Array:
        if out is None:
            out = self._result(a, b, max(a.shape[2], b.shape[2]))
        self.kernels.add(self.basis(primes), out, a, b, subtract)
        return out

    def multiply(
        self, primes: Primes, a: Array, b: Array, plus: Array = None, out: Array = None
    ) -> Array:
        """Each part of ``a`` times the one part of ``b``."""
        if out is None:
            out = self._result(a, b, a.shape[2])
        self.kernels.multiply(self.basis(primes), out, a, b, plus)
        return out

    def tensor(self, primes: Primes, a: Array, b: Array) -> Array:
        out = self._result(a, b, 3)
        self.kernels.tensor(self.basis(primes), out, a, b)
        return out

    def affine(
        self, primes: Primes, a: Array, factor: Gaussian, offset: Gaussian = (0, 0)
    ) -> Array:
        """``a * factor``, plus ``offset`` in part 0."""
        out = self.backend.words(*a.shape[:3])
        constants = self._halves(primes, factor), self._halves(primes, offset)
        self.kernels.scale(self.basis(primes), out, a, *constants)
        return out

    def scale_limbs(self, primes: Primes, x: Array, factors: list[int]) -> None:
        """In place, with a factor for each limb."""
        both_halves = [factor for factor in factors for _ in range(2)]
        self.kernels.scale(self.basis(primes), x, x, both_halves, [0] * len(both_halves))

    def from_reals(self, primes: Primes, coefficients: Array, parts: int = 1) -> Array:
        """The transformed polynomials with these rows, rounded, as coefficients."""
        residues = self.backend.words(len(primes), len(coefficients) // parts, parts)
        self.kernels.lift(self.basis(primes), residues, coefficients)
        return self.ntt(primes, residues)

    def to_reals(self, primes: Primes, x: Array) -> Array:
        out = self.backend.reals(x.shape[1])
        self.kernels.compose(self.basis(primes), out, self.intt(primes, x))
        return out

    def ternary(self, count: int) -> Array:
        """Secret coefficients, as reals."""
        out = self.backend.reals(count)
        self.kernels.ternary(out, fresh_seed())
        return out

    def noise(self, primes: Primes, items: int, parts: int) -> Array:
        errors = self.backend.reals(items * parts)
        self.kernels.gaussian(errors, fresh_seed())
        return self.from_reals(primes, errors, parts)

    def _result(self, a: Array, b: Array, parts: int) -> Array:
        return self.backend.words(a.shape[0], max(a.shape[1], b.shape[1]), parts)

    def _halves(self, primes: Primes, value: Gaussian) -> list[int]:
        real, imaginary = value
        turns = ((q, imaginary * self._root_of_minus_one[q]) for q in primes)
        return [half % q for q, turn in turns for half in (real + turn, real - turn)]
