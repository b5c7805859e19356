"""Paterson and Stockmeyer's evaluation of a polynomial, at the least depth and at exact scales.

Both bases are handled as one. With x_1 = x, let x_2k be x_k^2, or 2 x_k^2 - 1 for Chebyshev's, and
let any other x_k be the product of those for the bits of k. Dividing by x_2^j is then a slice of
the coefficients. Only the x_k with a coefficient are made, so odd and even polynomials cost less.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..ckks.evaluator import Evaluator
from ..cost.ratios import RESCALE, SUM_OF_TERMS
from ..params.access import rescale_divisor, scales
from ..rns.ring import Gaussian


class Scaled(NamedTuple):
    words: Array
    level: int
    scale: float


def depth_of_power(k: int) -> int:
    return (k - 1).bit_length()


def from_chebyshev(coefficients: Array) -> Array:
    """By T_(g + i) = 2 T_g T_i - T_(g - i)."""
    if len(coefficients) <= 3:
        return coefficients
    g = 1 << (len(coefficients) - 1).bit_length() - 1
    low, high = coefficients[:g].copy(), coefficients[g:].copy()
    low[g - 1 : g - len(high) : -1] -= high[1:]
    high[1:] *= 2
    return np.concatenate([from_chebyshev(low), from_chebyshev(high)])


class Sum(NamedTuple):
    """Terms c x_k and products q(x) x_g, which share one relinearization and one rescale."""

    below_input: int  # the level of the operands
    constant: complex
    terms: dict[int, complex]
    products: dict[int, "Sum"]

    @classmethod
    def cheapest(cls, coefficients: Array) -> "Sum":
        """For a degree of 1 or more. The result is ceil(log2(degree + 1)) levels down."""
        depth = (len(coefficients) - 1).bit_length()
        plans = [cls._split(coefficients, depth - 1, 2 << bits) for bits in range(depth)]
        return min(plans, key=cls._cost)

    @classmethod
    def _split(cls, c: Array, below_input: int, babies: int) -> "Sum":
        terms, products = {}, {}
        while len(c := np.trim_zeros(c, "b")) > min(babies, (1 << below_input) + 1):
            g = 1 << (len(c) - 1).bit_length() - 1
            if len(c) == g + 1:
                terms[g] = c[g]
            else:
                products[g] = cls._split(c[g:], below_input - 1, babies)
            c = c[:g]
        terms |= {k: c[k] for k in range(1, len(c)) if c[k]}
        return cls(below_input, c[0] if len(c) else 0, terms, products)

    def _walk(self) -> Iterator["Sum"]:
        yield self
        for factor in self.products.values():
            yield from factor._walk()

    def _cost(self) -> float:
        sums = list(self._walk())
        operands = {(k, s.below_input) for s in sums for k in (*s.terms, *s.products)}
        made = {k for k, _ in operands}
        for k in range(max(made), 1, -1):
            made |= set(_factors(k)) if k in made else set()
        lowered = sum(depth_of_power(k) < below for k, below in operands)
        return len(made) + sum(1 if s.products else SUM_OF_TERMS for s in sums) + RESCALE * lowered


def _factors(k: int) -> tuple[int, int]:
    high = 1 << depth_of_power(k) - 1
    return high, k - high


def _rounded(value: complex) -> Gaussian:
    return round(value.real), round(value.imag)


class Powers:
    """The x_k of one input, each made once. Use it inside ``with backend:``."""

    def __init__(self, evaluator: Evaluator, x: Scaled, chebyshev: bool) -> None:
        self._evaluator, self._chebyshev, self._top = evaluator, chebyshev, x.level
        self._known = {(1, x.level): x}

    def evaluate(self, plan: Sum, scale: float) -> Scaled:
        evaluator, level = self._evaluator, self._top - plan.below_input
        unrescaled = scale * rescale_divisor(evaluator.params, level)
        terms, products = [], []
        for g, factor in plan.products.items():
            power = self.at(g, level)
            products.append((self.evaluate(factor, unrescaled / power.scale).words, power.words))
        for k, coefficient in plan.terms.items():
            power = self.at(k, level)
            terms.append((power.words, _rounded(coefficient * (unrescaled / power.scale))))
        if len(products) == 1 and not terms:
            words = evaluator.relinearize(level, level - 1, *products[0])
            return add_constant(evaluator, Scaled(words, level - 1, scale), plan.constant)
        offset = _rounded(plan.constant * unrescaled)
        words = evaluator.ring.combine(evaluator.params.levels[level], terms, products, offset)
        if products:
            return Scaled(evaluator.relinearize(level, level - 1, words), level - 1, scale)
        return Scaled(evaluator.rescale(level, words), level - 1, scale)

    def at(self, k: int, level: int) -> Scaled:
        if (k, level) not in self._known:
            highest = self._top - depth_of_power(k)
            power = (
                self._make(k, level + 1)
                if level == highest
                else self._lower(k, self.at(k, highest), level)
            )
            self._known[k, level] = power
        return self._known[k, level]

    def _make(self, k: int, level: int) -> Scaled:
        a, b = (self.at(factor, level) for factor in _factors(k))
        if self._chebyshev and a is b:
            return double_angle(self._evaluator, a)
        return _multiply(self._evaluator, a, b, 1)

    def _lower(self, k: int, x: Scaled, level: int) -> Scaled:
        """With no rescale, if x_k is known at a level that has all this one's primes in a run."""
        params = self._evaluator.params
        primes = params.levels[level]
        for known in (self._known.get((k, above)) for above in range(x.level, level, -1)):
            if known and primes[0] in (own := params.levels[known.level]):
                run = slice(first := own.index(primes[0]), first + len(primes))
                if own[run] == primes:
                    return Scaled(known.words[run], level, known.scale)
        scale = x.scale * scales(params)[level] / scales(params)[x.level]
        return Scaled(self._evaluator.lower(x.level, level, x.words), level, scale)


def double_angle(evaluator: Evaluator, x: Scaled, constant: float = -1) -> Scaled:
    """2 x^2 + constant."""
    return add_constant(evaluator, _multiply(evaluator, x, x, 2), constant)


def add_constant(evaluator: Evaluator, x: Scaled, constant: complex) -> Scaled:
    """In place."""
    if constant:
        first, offset = x.words[:, :, :1], _rounded(constant * x.scale)
        evaluator.ring.combine(
            evaluator.params.levels[x.level], [(first, (1, 0))], (), offset, first
        )
    return x


def _multiply(evaluator: Evaluator, a: Scaled, b: Scaled, multiplier: int) -> Scaled:
    level, key = a.level, evaluator.keys.relinearization
    words = evaluator.switcher.switch(level, level - 1, a.words, b.words, key, multiplier)
    return Scaled(words, level - 1, a.scale * b.scale / rescale_divisor(evaluator.params, level))
