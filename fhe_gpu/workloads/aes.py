"""Transciphering: data under AES-128-CTR becomes data under CKKS, without ever being in the clear.

The cipher runs bit-sliced, with one block in each slot. A state is eight batches, one for each bit
of a byte, and each batch has a vector for each of a block's 16 bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial, reduce
from operator import add

import numpy as np
from numpy.polynomial import Polynomial

from ..arrays import EncryptedArray
from ..arrays.interval import Interval
from ..arrays.machine import machine_of
from ..arrays.packed import Packed
from ..arrays.placement import Placement
from ..checks import flag
from ..circuits import Bootstrapper, polyval
from ..circuits.operands import needing_keys_of, own_ciphertext
from ..ckks import Ciphertext, Context, SecretKey
from ..ckks.access import evaluator_of
from ..ckks.ciphertext import joined, require_ciphertext
from ..errors import ParameterError
from ..ops import sum_of_products
from .rijndael import BLOCK, POLYNOMIAL, ROUNDS, bit_planes, counters, round_keys, sbox

State = list[Ciphertext]

_KEY_BYTES = 256  # of the key's vector, which then repeats
_STAGE_LEVELS = 3  # of SubBytes, and of MixColumns with the round key
_CLEANING = Polynomial([0, 0, 3, -2])  # squares a bit's error, in two levels
# Errors grow about five times in a round, so bits are cleaned at least every second one.
_HIGHEST_LEVEL, _LEAST_DEPTH, _LEAST_SCALE_BITS = 4 * _STAGE_LEVELS, 2 + _STAGE_LEVELS, 40
_BYTES_AT_ONCE = 4  # through the S-box, whose tables are 80 ciphertexts for each

_COLUMN, _ROW = np.divmod(np.arange(BLOCK), 4)
_SHIFT_ROWS = 4 * ((_COLUMN + _ROW) % 4) + _ROW
_NEXT_ROW = 4 * _COLUMN + (_ROW + 1) % 4


class AesCtr:
    """``aes(key, counter, data)`` decrypts AES-128-CTR under encryption.

    It is a circuit: pass it to ``ctx.keygen``. Up to ``ctx.slots`` blocks take as long as one.
    It is fastest with ``Parameters(14, bootstrap=True)``, and results have four levels fewer.

    Raises:
        ParameterError: the parameters cannot bootstrap, or have too little depth or precision.
    """

    def __init__(self, ctx: Context) -> None:
        self._evaluator = evaluator_of(ctx)
        _require_parameters(ctx)
        self._boot = Bootstrapper(ctx)

    @property
    def rotation_steps(self) -> dict[int, int]:
        """The keys that it needs: each step, with its level."""
        steps, depth = self._boot.rotation_steps, self._evaluator.params.depth
        sums = (1 << bits for bits in range((8 * _KEY_BYTES).bit_length() - 1))
        return steps | {step: max(depth, steps.get(step, 0)) for step in sums}

    @staticmethod
    def encrypt_key(ctx: Context | SecretKey, key: bytes) -> Ciphertext:
        """The client's 16-byte key, expanded to its round keys, as one ciphertext at level 0."""
        if not isinstance(ctx, Context | SecretKey):
            raise TypeError(f"ctx must be a Context or a SecretKey, not {type(ctx).__name__}")
        _require_parameters(ctx)
        schedule = round_keys(_bytes("key", key, BLOCK)).ljust(_KEY_BYTES, b"\0")
        bits = np.unpackbits(np.frombuffer(schedule, np.uint8), bitorder="little")
        return ctx.encrypt(np.resize(0.5 - bits, ctx.params.slots), level=0)

    def __call__(
        self, key: Ciphertext, counter: bytes, data: bytes, *, bits: bool = False
    ) -> EncryptedArray:
        """The bytes of the message, as numbers from 0 to 255 in an array of shape (blocks, 16).

        A last block that is short is filled with zeros. CTR has no integrity: a wrong key or
        counter gives wrong bytes and no error.

        Args:
            key: from ``encrypt_key``.
            counter: the 16 bytes of the first counter block, which some libraries call the nonce.
            data: the AES ciphertext.
            bits: give each byte as eight numbers of 0 or 1, in the order of ``np.unpackbits``.

        Raises:
            MissingKeyError: the context lacks this circuit's keys.
        """
        evaluator, slots = self._evaluator, self._evaluator.params.slots
        key, bits = (
            own_ciphertext(evaluator, require_ciphertext("key", key), "the circuit"),
            flag("bits", bits),
        )
        first, data = int.from_bytes(_bytes("counter", counter, BLOCK), "big"), _bytes("data", data)
        if key.shape != (slots,) or key.dtype.kind == "c":
            raise ValueError("key must be what AesCtr.encrypt_key returned")
        if not data:
            raise ValueError("data is empty. Pass at least one byte.")
        blocks, pieces = -(-len(data) // BLOCK), []
        with needing_keys_of("aes"):
            for step, level in self.rotation_steps.items():
                evaluator.keys.route(step, slots, level)
            key = self._boot(key)
            for start in range(0, blocks, slots):
                chunk = data[BLOCK * start : BLOCK * (start + slots)]
                state = _xor_with_clear(self._keystream(key, first + start), chunk)
                pieces += (
                    state[::-1] if bits else [reduce(lambda high, low: high * 2 + low, state[::-1])]
                )
        # Blocks run through the vectors of one byte and bit, chunk after chunk.
        width, span = 8 if bits else 1, blocks + -blocks % slots
        order = np.arange(len(pieces) * BLOCK).reshape(-1, width, BLOCK).T.ravel()
        axes = 2 + bits
        placement = Placement.of(
            (blocks, BLOCK, 8)[:axes], (1, width * span, span)[:axes], 0, slots
        )
        interval = Interval.checked((0, 1 if bits else 255))
        return EncryptedArray(
            Packed(machine_of(evaluator), joined(pieces)[order], placement, True, interval)
        )

    def _keystream(self, key: Ciphertext, first: int) -> State:
        """With 1/2 for a bit of 0, and -1/2 for 1."""
        clear = 1 - 2 * bit_planes(counters(first, len(key)))
        halves = _round_key(key, 0, min(key.level - 2, _HIGHEST_LEVEL))
        state = [0.5 - k * signs for k, signs in zip(halves, clear, strict=True)]
        for i in self._evaluator.progress("AES rounds", range(1, ROUNDS + 1)):
            state = _sub_bytes(self._ready(state))
            state = self._ready(state) if i < ROUNDS else self._refreshed(state)
            signs, halves = (
                [(x * -2 + 1)[_SHIFT_ROWS] for x in state],
                _round_key(key, i, state[0].level),
            )
            if i < ROUNDS:
                state = _mix_columns(signs, halves)
        return list(map(Ciphertext.__mul__, signs, halves))

    def _ready(self, state: State) -> State:
        if state[0].level >= _STAGE_LEVELS:
            return state
        return [x.at_level(min(x.level, _HIGHEST_LEVEL)) for x in self._refreshed(state)]

    def _refreshed(self, state: State) -> State:
        return [polyval(_CLEANING, self._boot(x)) for x in state]

    def __repr__(self) -> str:
        return f"AesCtr(blocks={self._evaluator.params.slots}, keys={len(self.rotation_steps)})"


def _round_key(key: Ciphertext, index: int, level: int) -> State:
    """Each of its bits in every slot: a mask and a sum pick the byte, and then the bit."""

    def spread(x: Ciphertext, mask: object, steps: range) -> Ciphertext:
        x *= mask
        for bits in steps:
            x += x.rotate(1 << bits)
        return x

    byte, bit = np.divmod(np.arange(len(key)) % (8 * _KEY_BYTES), 8)
    wanted = BLOCK * index + np.arange(BLOCK)[:, None]
    octets = spread(
        key.at_level(level + 2), byte == wanted, range(3, (8 * _KEY_BYTES).bit_length() - 1)
    )
    return [spread(octets, bit == j, range(3)) for j in range(8)]


def _sub_bytes(state: State) -> State:
    pieces = [
        _substituted([x[first : first + _BYTES_AT_ONCE] for x in state])
        for first in range(0, BLOCK, _BYTES_AT_ONCE)
    ]
    return list(map(joined, zip(*pieces, strict=True)))


def _substituted(bits: State) -> State:
    """A table lookup: the sum, over the high nibble's values, of its indicator times the row."""
    low, high = _indicators(bits[:4]), _indicators(bits[4:])

    @cache
    def among(values: tuple[int, ...]) -> Ciphertext:
        return low[values[0]] if len(values) == 1 else among(values[:-1]) + low[values[-1]]

    def row(j: int, h: int) -> Ciphertext:
        """Sums of up to four indicators are shared between the rows."""
        groups = (
            tuple(x for x in range(i, i + 4) if sbox()[16 * h + x] >> j & 1)
            for i in range(0, 16, 4)
        )
        return reduce(add, map(among, filter(None, groups)))

    result = [sum_of_products(high, map(partial(row, j), range(16))) for j in range(8)]
    among.cache_clear()  # it refers to itself, and would hold its memory until a collection
    return result


def _indicators(bits: Sequence[Ciphertext]) -> list[Ciphertext]:
    """For each value of the bits, 1 where they have it and 0 elsewhere."""
    if len(bits) == 1:
        return [1 - bits[0], bits[0]]
    low, high = _indicators(bits[: len(bits) // 2]), _indicators(bits[len(bits) // 2 :])
    return [x * y for y in high for x in low]


def _mix_columns(signs: State, key: State) -> State:
    """Row r becomes 2 t_r + a_(r + 1) + t_(r + 2), for t_r = a_r + a_(r + 1). XOR is a product."""
    below = [x[_NEXT_ROW] for x in signs]
    t = list(map(Ciphertext.__mul__, signs, below))
    doubled = [t[7], *(t[j - 1] * t[7] if POLYNOMIAL >> j & 1 else t[j - 1] for j in range(1, 8))]
    return [0.5 - below[j] * key[j] * t[j][_NEXT_ROW[_NEXT_ROW]] * doubled[j] for j in range(8)]


def _xor_with_clear(halves: State, data: bytes) -> State:
    """Past the end of the data, the bits are 0."""
    size = BLOCK * halves[0].slots
    present = bit_planes(bytes([1] * len(data)).ljust(size, b"\0"))[0]
    signs = (1 - 2 * bit_planes(data.ljust(size, b"\0"))) * present
    return [x * -sign + present / 2 for x, sign in zip(halves, signs, strict=True)]


def _require_parameters(owner: Context | SecretKey) -> None:
    params = owner.params
    if not params.bootstrap or params.depth < _LEAST_DEPTH or params.scale_bits < _LEAST_SCALE_BITS:
        raise ParameterError(
            f"AES needs bootstrapping, a depth of {_LEAST_DEPTH} and a scale of "
            f"{_LEAST_SCALE_BITS} bits or more. Use Parameters(14, bootstrap=True)."
        )


def _bytes(name: str, value: object, length: int | None = None) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(f"{name} must be bytes, not {type(value).__name__}")
    data = bytes(value)
    if length not in (None, len(data)):
        raise ValueError(f"{name} must have {length} bytes for AES-128, not {len(data)}")
    return data
