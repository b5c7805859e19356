"""What the files of contexts, secret keys and ciphertexts share."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..backend import Array
from ..files import File, Reader, Tensor, Writer, writing
from ..files.container import damaged
from ..files.paths import SECRET_KIND
from ..params import Parameters, Primes, stored
from ..rlwe import KeyShape
from ..rns import Ring

MOST_ITEMS = 1 << 16  # in a batch
MOST_KEYS = 1 << 14

_WORDS_AT_ONCE = 1 << 20


@contextmanager
def saving(
    file: File,
    kind: str,
    params: Parameters,
    identity: str | None,
    tensors: Sequence[Tensor],
    details: dict[str, Any],
    overwrite: bool = False,
    version: int = 1,
) -> Iterator[Writer]:
    description = {"parameters": stored.describe(params), "key_set": identity}
    with writing(file, secret=kind == SECRET_KIND, overwrite=overwrite) as opened:
        writer = Writer(opened, kind, description | details, tensors, version)
        yield writer
        writer.finish()


def pair_tensors(name: str, limbs: int, items: int, n: int, seeded: bool) -> list[Tensor]:
    """Pairs of polynomials, or a seed and their first halves."""
    words = Tensor(name, "U32", (limbs, items, 1 if seeded else 2, n))
    return [Tensor(f"{name}.seed", "U8", (32,)), words] if seeded else [words]


def key_tensors(params: Parameters, levels: dict[str, int]) -> list[Tensor]:
    shapes = {name: KeyShape.of(params, name, level) for name, level in levels.items()}
    return [
        tensor
        for name, shape in shapes.items()
        for tensor in pair_tensors(name, len(shape.primes), shape.digits, 2 * params.slots, True)
    ]


def write_pairs(
    writer: Writer, ring: Ring, primes: Primes, words: Array, seed: bytes | None
) -> None:
    if seed:
        writer.write(seed)
        words = words[:, :, :1]
    for limb, items in _pieces(words):
        piece = ring.fetch(primes[limb : limb + 1], words[limb : limb + 1, items])
        write_host_words(writer, piece)


def write_host_words(writer: Writer, words: Array) -> None:
    writer.write(_swap_quads(words, 4, 16))


def read_words(reader: Reader, ring: Ring, primes: Primes, out: Array) -> None:
    for limb, items in _pieces(out):
        place = out[limb, items]
        piece = read_host_words(reader, primes[limb], place.shape)
        with ring.backend:
            place[...] = ring.backend.xp.asarray(piece)


def read_host_words(reader: Reader, prime: int, shape: tuple[int, ...]) -> Array:
    """Of one limb."""
    piece = reader.read(math.prod(shape), "U32")
    if piece.max() >= prime:
        raise damaged(f"a residue is not below its prime, {prime}")
    return _swap_quads(piece, 16, 4).reshape(shape)


def _pieces(words: Array) -> Iterator[tuple[int, slice]]:
    limbs, items, parts, n = words.shape
    step = _WORDS_AT_ONCE // (parts * n)
    return ((limb, slice(i, i + step)) for limb in range(limbs) for i in range(0, items, step))


def _swap_quads(words: Array, outer: int, inner: int) -> Array:
    """Between the kernels' order, in `backend.protocol.position`, and the order of the indices."""
    quads = words.reshape(-1).view("V16").reshape(-1, outer, inner)
    return np.ascontiguousarray(quads.swapaxes(1, 2)).reshape(-1).view(np.uint32)
