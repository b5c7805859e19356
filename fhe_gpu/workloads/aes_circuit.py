"""AES-128 in counter mode, bit-sliced, with one block in each slot.

A state is eight batches, one for each bit of a byte, and each batch has a vector for each of a
block's 16 bytes.
"""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from operator import add

import numpy as np
from numpy.polynomial import Polynomial

from ..backend import Array
from ..compiler.circuit import (
    Builder,
    Checkpoint,
    Circuit,
    Constant,
    Given,
    Wire,
    concatenated,
    sum_of_products,
)
from ..compiler.interval import UNIT
from ..compiler.placement import Placement
from .rijndael import BLOCK, POLYNOMIAL, ROUNDS, sbox

State = list[Wire]

KEY_BYTES = 256  # of the key's vector, which then repeats

# Squares a bit's error, in two levels. That grows about five times in a round.
_CLEANING = Polynomial([0, 0, 3, -2])
_BYTES_AT_ONCE = 4  # through the S-box, whose tables are 80 ciphertexts for each

_COLUMN, _ROW = np.divmod(np.arange(BLOCK), 4)
_SHIFT_ROWS = 4 * ((_COLUMN + _ROW) % 4) + _ROW
_NEXT_ROW = 4 * _COLUMN + (_ROW + 1) % 4


def counter_mode(slots: int) -> Circuit:
    """From the expanded key, with 1/2 for a bit of 0 and -1/2 for 1, to the message's state.

    It is given "counter j" and "data j", which are -1 where bit j is 0 and else 1, and "present",
    which is 1/2. The last two are 0 past the end of the data.
    """
    builder = Builder(slots)
    builder.layer = "AES"
    key = builder.input(1, slots, False).then("checkpoint", Checkpoint(UNIT))
    state = [k * Given(f"counter {j}") + 0.5 for j, k in enumerate(_round_key(key, 0))]
    for i in range(1, ROUNDS + 1):
        state = _ready(_sub_bytes(_ready(state)))
        state = state if i % 2 else [x.polynomial(_CLEANING) for x in state]
        signs, halves = [(x * -2 + 1).take(_SHIFT_ROWS) for x in state], _round_key(key, i)
        if i < ROUNDS:
            state = _mix_columns(signs, halves)
    keystream = list(map(Wire.__mul__, signs, halves))
    return builder.finish(list(xor_with_data(keystream)))


def xor_with_data(keystream: State) -> Iterator[Wire]:
    return (x * Given(f"data {j}") + Given("present") for j, x in enumerate(keystream))


def _ready(state: State) -> State:
    """A state is bootstrapped as a whole, or not at all."""
    whole = concatenated(state).then("checkpoint", Checkpoint(UNIT))
    return [whole[j * BLOCK : (j + 1) * BLOCK] for j in range(8)]


def _round_key(key: Wire, index: int) -> State:
    """Each of its bits in every slot: a mask and a sum pick the byte, and then the bit."""
    period = 8 * KEY_BYTES
    shape = BLOCK, key.slots // period, KEY_BYTES, 8
    placement = Placement.spaced(shape, shape, key.slots)

    def spread(x: Wire, mask: Array, steps: range) -> Wire:
        x *= Constant(placement if mask.ndim > 1 else placement.resized(0, 1), mask * 1.0)
        for bit in steps:
            x += x.rotate(1 << bit)
        return x

    wanted = BLOCK * index + np.arange(BLOCK).reshape(-1, 1, 1, 1)
    mask = np.arange(KEY_BYTES)[:, None] == wanted
    octets = spread(key.take([0] * BLOCK), mask, range(3, period.bit_length() - 1))
    return [spread(octets, np.arange(8) == j, range(3)) for j in range(8)]


def _sub_bytes(state: State) -> State:
    pieces = [
        _substituted([x[first : first + _BYTES_AT_ONCE] for x in state])
        for first in range(0, BLOCK, _BYTES_AT_ONCE)
    ]
    return list(map(concatenated, zip(*pieces, strict=True)))


def _substituted(bits: State) -> State:
    """A table lookup: the sum, over the high nibble's values, of its indicator times the row."""
    low, high = _indicators(bits[:4]), _indicators(bits[4:])

    @cache
    def among(values: tuple[int, ...]) -> Wire:
        return low[values[0]] if len(values) == 1 else among(values[:-1]) + low[values[-1]]

    def row(j: int, h: int) -> Wire:
        """Sums of up to four indicators are shared between the rows."""
        groups = (
            tuple(x for x in range(i, i + 4) if sbox()[16 * h + x] >> j & 1)
            for i in range(0, 16, 4)
        )
        return reduce(add, map(among, filter(None, groups)))

    return [sum_of_products(high, [row(j, h) for h in range(16)]) for j in range(8)]


def _indicators(bits: Sequence[Wire]) -> list[Wire]:
    """For each value of the bits, 1 where they have it and 0 elsewhere."""
    if len(bits) == 1:
        return [1 - bits[0], bits[0]]
    low, high = _indicators(bits[: len(bits) // 2]), _indicators(bits[len(bits) // 2 :])
    return [x * y for y in high for x in low]


def _mix_columns(signs: State, key: State) -> State:
    """Row r becomes 2 t_r + a_(r + 1) + t_(r + 2), for t_r = a_r + a_(r + 1). XOR is a product."""
    below = [x.take(_NEXT_ROW) for x in signs]
    t = list(map(Wire.__mul__, signs, below))
    doubled = [t[7], *(t[j - 1] * t[7] if POLYNOMIAL >> j & 1 else t[j - 1] for j in range(1, 8))]
    opposite = _NEXT_ROW[_NEXT_ROW]
    return [0.5 - below[j] * key[j] * t[j].take(opposite) * doubled[j] for j in range(8)]
