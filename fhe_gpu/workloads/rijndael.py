"""The parts of AES-128 (FIPS 197) that are computed in the clear."""

from functools import cache, reduce
from operator import xor

import numpy as np

from ..backend import Array

ROUNDS, BLOCK = 10, 16
POLYNOMIAL = 0x11B  # of the field


def _doubled(x: int) -> int:
    return x << 1 ^ POLYNOMIAL * (x >> 7)


@cache
def sbox() -> list[int]:
    """The inverse in GF(2^8), which 3 generates, and then an affine map."""
    powers = [1]
    while len(powers) < 255:
        powers.append(powers[-1] ^ _doubled(powers[-1]))
    inverses = {0: 0} | {x: powers[-i] for i, x in enumerate(powers)}
    return [
        reduce(xor, (inverses[x] * 0x101 >> 8 - k & 0xFF for k in range(5)), 0x63)
        for x in range(256)
    ]


def round_keys(key: bytes) -> bytes:
    """All eleven."""
    schedule, constant = list(key), 1
    while len(schedule) < BLOCK * (ROUNDS + 1):
        word = schedule[-4:]
        if len(schedule) % BLOCK == 0:
            word = [sbox()[x] for x in word[1:] + word[:1]]
            word[0] ^= constant
            constant = _doubled(constant)
        schedule += map(xor, schedule[-BLOCK:], word)
    return bytes(schedule)


def counters(first: int, count: int) -> bytes:
    """The whole block counts, big-endian, and wraps (NIST SP 800-38A, B.1)."""
    return b"".join(((first + i) % 2**128).to_bytes(BLOCK, "big") for i in range(count))


def bit_planes(blocks: bytes) -> Array:
    """Indexed by bit, from the lowest, then by byte and by block."""
    values = np.frombuffer(blocks, np.uint8).reshape(1, -1, BLOCK).transpose(0, 2, 1)
    return np.unpackbits(values, axis=0, bitorder="little").astype(float)
