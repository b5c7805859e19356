"""Arithmetic on arrays of shape (limbs, items, parts, N), whose limbs belong to ``primes``."""

import bisect
import functools
import itertools
import secrets
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from ..backend import Array, Backend, Limb
from ..backend.base import fresh_seed
from ..backend.graph import unrecorded
from ..backend.protocol import (
    MOST_CONSTANTS,
    MOST_GATHERED,
    MOST_PRODUCTS,
    MOST_TERMS,
    Conversion,
    Kernels,
)
from ..params import Primes

Gaussian = tuple[int, int]  # a + bi, where i is X^(N/2)

PLANS = "_plans_of_"  # starts the attributes in which `planned` keeps its results

_Self = TypeVar("_Self")
_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")


def planned(
    method: Callable[Concatenate[_Self, _Arguments], _Result],
) -> Callable[Concatenate[_Self, _Arguments], _Result]:
    """Caches a method's results in its object, so that they are freed with it."""
    name = PLANS + method.__name__

    @functools.wraps(method)
    def cached(self: Any, /, *key: Hashable) -> Any:
        try:
            return self.__dict__[name][key]
        except KeyError:
            plans = vars(self).setdefault(name, {})
        with unrecorded():
            return plans.setdefault(key, method(self, *key))  # type: ignore[call-arg, arg-type]

    return cached  # type: ignore[return-value]


class Ring:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.n = backend.n
        self.index = {q: i for i, q in enumerate(backend.primes)}
        self._root_of_minus_one = {
            q: pow(root, self.n // 2, q)
            for q, root in zip(backend.primes, backend.roots, strict=True)
        }

    @property
    def kernels(self) -> Kernels:
        return self.backend.kernels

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

    def copy(self, primes: Primes, x: Array, out: Array = None) -> Array:
        """Unlike an array's own copy, this is recorded in graphs."""
        if out is None:
            out = self.backend.words(*x.shape[:3])
        return self.add(primes, x, None, out=out)

    def gather(self, batches: list[Array], picks: list[int] | None = None) -> Array:
        """Those items of the batches, counted through all of them in turn; by default, all."""
        starts = [0, *itertools.accumulate(x.shape[1] for x in batches)]
        picks = list(range(starts[-1])) if picks is None else picks
        limbs, _, parts, _ = batches[0].shape
        out = self.backend.words(limbs, len(picks), parts)
        if len(picks) <= MOST_GATHERED:
            self.kernels.gather(out, batches, picks)
            return out
        for done in range(0, len(picks), MOST_GATHERED):
            now = picks[done : done + MOST_GATHERED]
            first, end = bisect.bisect(starts, min(now)) - 1, bisect.bisect(starts, max(now))
            now = [pick - starts[first] for pick in now]
            self.kernels.gather(out[:, done : done + len(now)], batches[first:end], now)
        return out

    def fetch(self, primes: Primes, x: Array) -> Array:
        """A dense NumPy copy."""
        with self.backend, unrecorded():
            return self.backend.export(self.copy(primes, x), "numpy")

    def seeded(self, primes: Primes, items: int, seed: bytes) -> Array:
        """Pairs whose second halves are the seed's uniform polynomials; the first are not set."""
        out = self.backend.words(len(primes), items, 2)
        self.kernels.uniform(self.basis(primes), out[:, :, 1:], seed)
        return out

    def tensor(self, primes: Primes, *pairs: tuple[Array, Array]) -> Array:
        """The sum of the pairs' tensor products."""
        items = max(x.shape[1] for pair in pairs for x in pair)
        return self.combine(primes, [], pairs, out=self.backend.words(len(primes), items, 3))

    def affine(
        self, primes: Primes, a: Array, factor: Gaussian, offset: Gaussian = (0, 0)
    ) -> Array:
        return self.combine(primes, [(a, factor)], offset=offset)

    def combine(
        self,
        primes: Primes,
        terms: Sequence[tuple[Array, Gaussian]],
        products: Sequence[tuple[Array, Array]] = (),
        offset: Gaussian = (0, 0),
        out: Array = None,
    ) -> Array:
        """The sum of terms times their factors, tensor products, and ``offset`` in part 0."""
        if out is None:
            items, parts = (products or terms)[0][0].shape[1:3]
            out = self.backend.words(len(primes), items, parts + bool(products))
        room = min(MOST_TERMS, MOST_CONSTANTS // (2 * len(primes)) - 1)
        while True:
            now, pairs = terms[:room], list(products[:MOST_PRODUCTS])
            constants = self._halves(primes, [*(factor for _, factor in now), offset])
            self.kernels.combine(self.basis(primes), out, pairs, [x for x, _ in now], constants)
            if len(terms) <= room and len(products) <= MOST_PRODUCTS:
                return out
            terms, products, offset = [(out, (1, 0)), *terms[room:]], products[len(pairs) :], (0, 0)

    def scale_limbs(self, primes: Primes, x: Array, factors: list[int]) -> None:
        """In place, with a factor for each limb."""
        both_halves = [factor for factor in factors for _ in range(2)]
        self.kernels.combine(self.basis(primes), x, [], [x], both_halves + [0] * len(both_halves))

    def convert(self, plan: Conversion, out: Array, x: Array, parts: int) -> Array:
        scratch = self.backend.words(plan.scratch_limbs, x.shape[1], parts)
        self.kernels.convert(plan, out, x, parts, scratch)
        return out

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

    def sparse_ternary(self, weight: int) -> Array:
        """A secret with exactly that many coefficients of 1 or -1, at uniform places."""
        q, words = self.backend.primes[0], self.backend.words(1, 1, 1)
        self.kernels.uniform(self.basis((q,)), words, fresh_seed())
        coefficients, draws = np.zeros((1, self.n)), iter(words.ravel().tolist())
        while np.count_nonzero(coefficients) < weight:
            # q - 1 is a multiple of 2N, so the words below it give unbiased places and signs.
            if (word := next(draws)) < q - 1:
                coefficients[0, word % self.n] = 1 if word & self.n else -1
        return self.backend.keep(coefficients)

    def noise(self, primes: Primes, items: int, parts: int) -> Array:
        errors = self.backend.reals(items * parts)
        self.kernels.gaussian(errors, fresh_seed())
        return self.from_reals(primes, errors, parts)

    def wide_noise(self, primes: Primes, items: int, deviation: float) -> Array:
        """Rounded Gaussians of any width, by Box and Muller from the system's generator."""
        bits = np.frombuffer(secrets.token_bytes(8 * items * self.n), np.uint64) >> np.uint64(11)
        u, v = (bits.reshape(2, items, -1) + 0.5) / 2**53
        pairs = deviation * np.sqrt(-2 * np.log(u)) * np.exp(2j * np.pi * v)
        return self.from_reals(primes, self.backend.keep(pairs.view(float)))

    def _result(self, a: Array, b: Array, parts: int) -> Array:
        return self.backend.words(a.shape[0], max(a.shape[1], b.shape[1]), parts)

    def _halves(self, primes: Primes, values: Sequence[Gaussian]) -> list[int]:
        """a + bi transforms to a + br in one half of a limb and a - br in the other; r^2 = -1."""
        halves = []
        for real, imaginary in values:
            for q in primes:
                turn = imaginary * self._root_of_minus_one[q]
                halves += [(real + turn) % q, (real - turn) % q]
        return halves
