"""The steps inside the operators, for those who want to share work between them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import numpy as np

from .backend import Array
from .backend.graph import refuse_inside_jit
from .ckks import Ciphertext, Context
from .ckks.access import (
    adopted,
    evaluator_of,
    layout_of,
    level_of,
    owner_of,
    plaintext_words,
    rotation_route,
    with_words,
    words_at,
    words_of,
)
from .ckks.ciphertext import require_ciphertext
from .ckks.encrypted import Encrypted
from .ckks.layout import Layout
from .ckks.plaintext import as_plaintext

__all__ = [
    "Product",
    "intt",
    "ntt",
    "relinearize",
    "rescale",
    "rotate_many",
    "sum_of_products",
    "tensor",
]


class Product(Encrypted):
    """A product that is not yet rescaled. Products of one level add and subtract."""

    __slots__ = ()

    def __add__(self, other: Product) -> Product:
        return self._combined(other, subtract=False)

    def __sub__(self, other: Product) -> Product:
        return self._combined(other, subtract=True)

    def _combined(self, other: Product, subtract: bool) -> Product:
        other = adopted(_require_product(other), owner_of(self))
        layout = layout_of(self).merged(layout_of(other))
        if level_of(other) != level_of(self):
            raise ValueError(
                f"products at levels {self.level} and {other.level} cannot be added. "
                "Bring their factors to one level with at_level first."
            )
        words = owner_of(self).add(level_of(self), words_of(self), words_of(other), subtract)
        return Product(owner_of(self), words, level_of(self), layout)


def tensor(x: Ciphertext, y: object) -> Product:
    """``x`` times a ciphertext, plaintext or array, neither relinearized nor rescaled.

    Raises:
        DepthError: no level is left for the rescale.
    """
    require_ciphertext("x", x)
    return _product(x, y, _common_level([x, y]))


def relinearize(product: Product) -> Product:
    """The same product in two polynomials instead of three."""
    words, evaluator, level = (
        words_of(_require_product(product)),
        owner_of(product),
        level_of(product),
    )
    if words.shape[2] == 2:
        return product
    return Product(evaluator, evaluator.relinearize(level, level, words), level, layout_of(product))


def rescale(product: Product) -> Ciphertext:
    """Finish a product, one level down. It is relinearized in the same pass if it needs to be."""
    words, evaluator, level = (
        words_of(_require_product(product)),
        owner_of(product),
        level_of(product),
    )
    if words.shape[2] == 2:
        words = evaluator.rescale(level, words)
    else:
        words = evaluator.relinearize(level, level - 1, words)
    return Ciphertext(evaluator, words, level - 1, layout_of(product))


def sum_of_products(xs: Iterable[Ciphertext], ys: Iterable[object]) -> Ciphertext:
    """The sum of ``x * y`` over the pairs, with one key switch and one rescale in all.

    Each ``y`` is a ciphertext, a plaintext or an array. Costs one level.
    """
    lefts, rights = [require_ciphertext("each of xs", x) for x in xs], list(ys)
    if not lefts or len(lefts) != len(rights):
        raise ValueError(
            f"xs and ys must be equally long and not empty, but have {len(lefts)} and {len(rights)}"
        )
    level = _common_level([*lefts, *rights])
    evaluator, pairs = owner_of(lefts[0]), list(zip(lefts, rights, strict=True))
    encrypted = [
        (adopted(x, evaluator), adopted(y, evaluator))
        for x, y in pairs
        if isinstance(y, Ciphertext)
    ]
    products = (_product(x, y, level) for x, y in pairs if not isinstance(y, Ciphertext))
    if encrypted:
        layout = reduce(Layout.merged, (layout_of(x) for pair in encrypted for x in pair))
        words = evaluator.tensor_sum(
            level, [(words_at(x, level), words_at(y, level)) for x, y in encrypted]
        )
        return rescale(sum(products, Product(evaluator, words, level, layout)))
    return rescale(reduce(Product.__add__, products))


def rotate_many(x: Ciphertext, steps: Iterable[int]) -> list[Ciphertext]:
    """``[x.rotate(k) for k in steps]``, word for word, hoisted: with a single ModUp of ``x``.

    Raises:
        MissingKeyError: before any work, if a step cannot be made.
    """
    evaluator, level = owner_of(require_ciphertext("x", x)), level_of(x)
    routes = [rotation_route(x, step) for step in steps]
    first_keys = list(dict.fromkeys(route[0] for route in routes if route))
    started = dict(
        zip(first_keys, evaluator.permute_hoisted(level, words_of(x), first_keys), strict=True)
    )
    return [
        with_words(x, evaluator.permute(level, started[route[0]], route[1:])) if route else x
        for route in routes
    ]


def ntt(ctx: Context, residues: Array) -> Array:
    """The negacyclic transform of each polynomial modulo each prime.

    ``residues`` is a uint32 array of shape (limbs, batch, N) on the context's device, and limb i
    belongs to ``ctx.params.levels[-1][i]``. The result is reduced, and in an order of the library's
    own: multiplying two results word by word multiplies the polynomials modulo X^N + 1.
    """
    return _transform(ctx, residues, inverse=False)


def intt(ctx: Context, residues: Array) -> Array:
    """The inverse of ``ntt``."""
    return _transform(ctx, residues, inverse=True)


def _transform(ctx: Context, residues: Array, inverse: bool) -> Array:
    ring, primes = evaluator_of(ctx).ring, ctx.params.levels[-1]
    refuse_inside_jit("fhe.ops.ntt")
    xp = ring.backend.xp
    if not isinstance(residues, xp.ndarray) or residues.dtype != np.uint32:
        raise TypeError(f"residues must be a {xp.__name__} array of uint32")
    shape = residues.shape
    if len(shape) != 3 or not residues.size or shape[0] > len(primes) or shape[2] != ring.n:
        raise ValueError(
            f"residues must have the shape (1 to {len(primes)}, batch, {ring.n}), not {shape}"
        )
    with ring.backend:
        words = ring.backend.dense(residues).reshape(shape[0], shape[1], 1, ring.n)
        transform = ring.intt if inverse else ring.ntt
        # The result is the caller's, and may outlive the context's own memory.
        return transform(primes[: shape[0]], words, xp.empty_like(words)).reshape(shape)


def _require_product(value: object) -> Product:
    if not isinstance(value, Product):
        raise TypeError(f"expected a Product from fhe.ops.tensor, not {type(value).__name__}")
    return value


def _common_level(operands: list[object]) -> int:
    lowest = min((x for x in operands if isinstance(x, Ciphertext)), key=level_of)
    owner_of(lowest).require_levels("multiplication", 1, level_of(lowest))
    return level_of(lowest)


def _product(x: Ciphertext, y: object, level: int) -> Product:
    evaluator = owner_of(x)
    if isinstance(y, Ciphertext):
        y, layout = adopted(y, evaluator), layout_of(x).merged(layout_of(y))
        return Product(
            evaluator,
            evaluator.tensor(level, words_at(x, level), words_at(y, level)),
            level,
            layout,
        )
    plain = as_plaintext(evaluator.device_ring, y)
    layout = layout_of(x).merged(layout_of(plain))
    words = evaluator.multiply_plain(level, words_at(x, level), plaintext_words(plain, level))
    return Product(evaluator, words, level, layout)
