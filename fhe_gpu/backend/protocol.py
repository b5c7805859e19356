"""What a compiled back end computes.

Polynomials are uint32 arrays of shape (limbs, items, parts, N), transformed and reduced unless a
method says otherwise. An input of one item broadcasts. Reals are float64 arrays of shape
(items, N). Results go to ``out``, and scratch space is an array of any (limbs, items, parts).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

Array: TypeAlias = Any  # NumPy or CuPy, as the back end has it
Basis: TypeAlias = object

MOST_PRODUCTS, MOST_TERMS, MOST_CONSTANTS = 3, 6, 768  # in one `combine`
MOST_GATHERED = 256  # items of one `gather`
MOST_ROTATIONS, MOST_SUMS = 16, 4  # in one `rotated_sums`
GEMM_ROTATIONS, GEMM_SUMS, GEMM_LEAST_LOG_RUN = 128, 16, 4  # of one `rotated_gemm`
GEMM_ENGINES = ("cuda", "int8", "fp64")  # in the order of ProductEngine in csrc/cuda/tables.hpp
GEMM_TILE = 32  # rows and columns that tensor cores pad a matrix to


def position(index: Array) -> Array:
    """Where a transformed limb keeps the value of that index; see csrc/common/order.hpp."""
    return index & ~0xFC | (index & 0x0C) << 4 | (index & 0xF0) >> 2


class Limb(NamedTuple):
    """One limb's share of an operation."""

    prime: int  # its index in the ring
    limb: int  # where a source is read or a target is written ...
    part: int = 0  # ... counting parts from here
    factor: int = 1  # multiplies a source, or the limb that ModDown subtracts from
    origin: int = -1  # that limb's index in ModDown's input, or -1 if that lacks the prime
    owner: int = -1  # the digit that holds this prime
    key_limb: int = 0  # the prime's index in a key


class ConversionSpec(NamedTuple):
    """Each target is a row of ``matrix`` times (y_1, ..., y_k, v).

    y_i is the coefficient of source i times its factor, below q_i, and v is sum(y_i / q_i),
    rounded.
    """

    sources: list[Limb]
    targets: list[Limb]
    matrix: list[int]


class Conversion(Protocol):
    @property
    def scratch_limbs(self) -> int:
        """For each polynomial that is converted."""

    @property
    def jobs(self) -> list[tuple[int, int]]:
        """How many sources and targets each of its conversions has."""


class Kernels(Protocol):
    def basis(self, limbs: Sequence[Limb]) -> Basis: ...

    def conversion(self, specs: Sequence[ConversionSpec]) -> Conversion:
        """Conversions that run together."""

    def ntt(self, basis: Basis, out: Array, x: Array) -> None:
        """From coefficients, which may be any words. ``out`` cannot be ``x``."""

    def intt(self, basis: Basis, out: Array, x: Array, scratch: Array) -> None:
        """To coefficients, from any words. Needs scratch space the size of ``x``."""

    def add(self, basis: Basis, out: Array, a: Array, b: Array, subtract: bool) -> None:
        """Here and below, parts that an operand lacks are zero, and None has no parts."""

    def gather(self, out: Array, sources: list[Array], picks: list[int]) -> None:
        """Item i is item ``picks[i]`` of the sources, counted through all of them in turn."""

    def multiply(self, basis: Basis, out: Array, a: Array, b: Array, c: Array) -> None:
        """Each part of a times the one part of b, plus c."""

    def combine(
        self,
        basis: Basis,
        out: Array,
        products: list[tuple[Array, Array]],
        terms: list[Array],
        constants: list[int],
    ) -> None:
        """The sum of (a0 b0, a0 b1 + a1 b0, a1 b1) over the products, and of each term times its
        constant, plus one more in part 0. A constant has a word for each half of each limb.
        """

    def lift(self, basis: Basis, out: Array, values: Array) -> None:
        """The residues, not transformed, of rounded reals below 2^192."""

    def compose(self, basis: Basis, out: Array, x: Array) -> None:
        """The centred reals that up to 12 limbs of coefficients stand for."""

    def uniform(self, basis: Basis, out: Array, seed: bytes) -> None: ...

    def ternary(self, out: Array, seed: bytes) -> None: ...

    def gaussian(self, out: Array, seed: bytes) -> None: ...

    def convert(self, plan: Conversion, out: Array, x: Array, parts: int, scratch: Array) -> None:
        """Converts ``parts`` consecutive parts. Limbs of ``out`` that are no target are left."""

    def divide(
        self, plan: Conversion, out: Array, x: Array, galois_inverse: int, scratch: Array
    ) -> None:
        """ModDown or a rescale: x * factor minus the conversion of x. Then X -> X^g.

        ``galois_inverse`` is g^-1 mod 2N. Needs scratch space for the conversion and for ``out``.
        """

    def inner_product(
        self,
        basis: Basis,
        out: Array,
        raised: Array,
        own: Array,
        key: Array,
        digits: bytes,
        parts: bytes,
        on_tensor_cores: bool,
    ) -> None:
        """Part p is the sum over d of raised[:, :, d] * key[:, digits[d], parts[p]].

        A limb reads its owner's digit from ``own``.
        """

    def rotated_sums(
        self,
        basis: Basis,
        out: Array,
        plus: Array,
        raised: Array,
        own: Array,
        digits: bytes,
        rotations: list[tuple[Array, Array, int, list[int]]],
        plain: Array,
        log_run: int,
    ) -> None:
        """Parts 2s and 2s + 1 are those of ``plus``, and each rotation times its factor s.

        A rotation (x, key, g, factors) is x, plus ``inner_product`` with the key if there is one,
        through X -> X^g for the Galois element g. Limbs that x lacks are zero. A factor is an item
        of ``plain``, or 1 if that is None; -1 is zero. Unless ``log_run`` is 0, word i of ``plain``
        is the value at every index j with j >> log_run = i.
        """

    def rotated_gemm(
        self,
        basis: Basis,
        out: Array,
        plus: Array,
        x: Array,
        raised: Array,
        digits: bytes,
        steps: list[tuple[Array, int]],
        picks: list[list[int]],
        plain: Array,
        log_run: int,
        engine: int,
    ) -> None:
        """``rotated_sums`` for long runs, as a GEMM for each run, with more rotations and sums.

        A step (key, g) is a hoisted rotation of the ciphertext x, or with no key, x itself. Its
        factor in sum s is ``picks[s][step]``, and the factors of a sum are consecutive items.
        """

    def gemm(
        self,
        basis: Basis,
        out: Array,
        x: Array,
        plain: Array,
        inner: int,
        engine: int,
        scratch: Array,
    ) -> None:
        """Item (o m + i) inner + r is the sum over j of plain[i, j] times item (o k + j) inner + r.

        ``plain`` has the shape (limbs, halves, m, k): one matrix of residues, or one for each half
        of a limb. Tensor cores need four words of scratch space for each residue, with m and k
        padded to ``GEMM_TILE``.
        """


class FusedKernels(Kernels, Protocol):
    def switch_key(
        self,
        up: Conversion,
        down: Conversion,
        out: Array,
        a: Array,
        b: Array,
        key: Array,
        digits: bytes,
        galois_inverse: int,
        scratch: Array,
    ) -> None:
        """The product unless b is None, then ``convert`` of the last part, ``inner_product``,
        ``add`` of the other parts and ``divide``, in five kernels.
        """

    def fuses_klss(self, width: int, removed: int) -> bool:
        """Whether ``switch_key_klss`` runs with that many auxiliary and removed primes."""

    def switch_key_klss(
        self,
        up: Conversion,
        basis: Basis,
        recovery: Conversion,
        down: Conversion,
        out: Array,
        a: Array,
        b: Array,
        key: Array,
        digits: bytes,
        parts: bytes,
        galois_inverse: int,
        on_tensor_cores: bool,
        scratch: Array,
    ) -> None:
        """``switch_key`` with the key product modulo the auxiliary primes of ``basis``.

        Each job of ``recovery`` starts from one key block's sums. The first jobs give the y_i of
        ``down``, short of the unswitched parts. The others give what ``down`` subtracts from those
        parts. After the sums, their sources stand for the sums' v and for the y_i.
        """

    def rotate_extended(
        self,
        up: Conversion,
        basis: Basis,
        out: Array,
        x: Array,
        own: Array,
        plus: Array,
        key: Array,
        digits: bytes,
        galois_inverse: int,
        scratch: Array,
    ) -> None:
        """``convert`` of ``own``, then ``rotated_sums`` of x with the key and no factor, in three
        kernels.
        """
