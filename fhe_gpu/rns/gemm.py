"""A plain matrix times a batch of polynomials: one modular GEMM for each prime.

Every word of an item meets the same weight, so there is no rotation and no key.
"""

from typing import NamedTuple

import numpy as np

from ..backend import Array, Backend
from ..backend.graph import unrecorded
from ..backend.protocol import GEMM_ENGINES, GEMM_TILE
from ..cost.gemm import fastest_engine
from ..params import Primes
from .conversion import ModDown
from .ring import Ring


class EncodedMatrix(NamedTuple):
    """The residues of round(matrix * scale), on a device. It belongs to no key set.

    The unit i is X^(N/2), which is one square root of -1 in the first half of a transformed limb
    and the other in the second. So a complex matrix has a residue for each half.
    """

    words: Array  # (limbs, 1 or 2 halves, rows, columns)
    primes: Primes
    scale: float
    backend: Backend  # whose pool holds the words, and frees them when it goes

    @property
    def shape(self) -> tuple[int, int]:
        return self.words.shape[2], self.words.shape[3]

    @property
    def is_complex(self) -> bool:
        return bool(self.words.shape[1] == 2)

    @property
    def nbytes(self) -> int:
        """Four for each residue."""
        return int(self.words.nbytes)


def encode_matrix(ring: Ring, primes: Primes, matrix: Array, scale: float) -> EncodedMatrix:
    backend, halves = ring.backend, 1 + (matrix.dtype.kind == "c")
    with backend, unrecorded():
        if backend.has_words:
            flat = _residues(ring, primes, matrix, scale).reshape(len(primes), halves, -1)
            words = flat[:, :, : matrix.size].reshape(len(primes), halves, *matrix.shape)
        else:
            words = backend.allocate((len(primes), halves, *matrix.shape), np.uint32)
    return EncodedMatrix(words, primes, scale, backend)


def _residues(ring: Ring, primes: Primes, matrix: Array, scale: float) -> Array:
    """The entries in rows of N, as the kernels for polynomials take them; half after half."""
    backend, count = ring.backend, -(-matrix.size // ring.n)

    def lifted(values: Array) -> Array:
        reals, words = backend.reals(count), backend.words(len(primes), count, 1)
        reals[-1].fill(0)
        reals.reshape(-1)[: values.size].reshape(values.shape)[...] = values
        reals *= scale
        ring.kernels.lift(ring.basis(primes), words, reals)
        return words

    matrix = backend.xp.asarray(matrix)
    if matrix.dtype.kind != "c":
        return lifted(matrix)
    real, imaginary = lifted(matrix.real), lifted(matrix.imag)
    roots = [pow(backend.roots[ring.index[q]], ring.n // 2, q) for q in primes]
    ring.scale_limbs(primes, imaginary, roots)
    both = backend.words(len(primes), 2 * count, 1)
    ring.add(primes, real, imaginary, out=both[:, :count])
    ring.add(primes, real, imaginary, subtract=True, out=both[:, count:])
    return both


def gemm(ring: Ring, primes: Primes, out: Array, x: Array, plain: Array, inner: int) -> Array:
    """The kernel of that name, with its scratch space and on the back end's engine."""
    backend, (limbs, halves, rows, terms) = ring.backend, plain.shape
    if (engine := backend.gemm_engine) == "auto":
        engine = fastest_engine(rows, terms, out.size // rows, plain.size)
    tiles = -(-rows // GEMM_TILE) * -(-terms // GEMM_TILE)
    fragments = 0 if engine == "cuda" else 4 * GEMM_TILE**2 * halves * tiles
    scratch = backend.words(limbs, 1, fragments // ring.n + 1)
    ring.kernels.gemm(ring.basis(primes), out, x, plain, inner, GEMM_ENGINES.index(engine), scratch)
    return out


def rescaled_product(
    ring: Ring, matrix: EncodedMatrix, x: Array, inner: int, rescale: ModDown, out: Array
) -> Array:
    """Fills ``out`` with ``rescale`` of the product, as many rows at a time as there is room for.

    One row of the matrix makes ``inner`` items, and that is the least that is done at once.
    """
    backend, primes, (rows, terms) = ring.backend, matrix.primes, matrix.shape
    total, parts = out.shape[1] // inner, x.shape[2]
    row_bytes = 4 * ring.n * inner * parts * (len(primes) + rescale.scratch_limbs)
    fragment_bytes = 4 * matrix.nbytes / rows
    room, done = max(1, int(backend.scratch_bytes / (row_bytes + fragment_bytes))), 0

    def work(count: int) -> None:
        block, first = divmod(done, rows)
        blocks = max(1, count // rows)
        product = gemm(
            ring,
            primes,
            backend.words(len(primes), count * inner, parts),
            x[:, block * terms * inner : (block + blocks) * terms * inner],
            matrix.words[:, :, first : first + count],
            inner,
        )
        result = out[:, done * inner : (done + count) * inner]
        ring.in_chunks(rescale.into, parts * rescale.scratch_limbs, result, product)

    while done < total:
        if room >= rows and done % rows == 0:
            count = min(room - room % rows, total - done)
        else:
            count = min(room - room % GEMM_TILE or room, rows - done % rows)
        try:
            work(count)
            done += count
        except MemoryError:
            if count == 1:
                raise
            room = count // 2
    return out
