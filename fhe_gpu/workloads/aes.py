"""Transciphering: data under AES-128-CTR becomes data under CKKS, without being in the clear."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.encrypting import checked_owner
from ..arrays.held import Held
from ..backend import Array
from ..checks import flag
from ..circuits.operands import needing_keys_of, own_ciphertext
from ..ckks import Ciphertext, Context, SecretKey
from ..ckks.access import context_of, evaluator_of, layout_of, with_layout
from ..ckks.ciphertext import joined, require_ciphertext
from ..ckks.pickling import reduced
from ..compiler.bootstraps import Prices, cheapest
from ..compiler.circuit import Kind
from ..compiler.keys import bootstrap_steps
from ..compiler.placement import Placement
from ..compiler.ports import Port
from ..compiler.ranges import Range
from ..compiler.schedule import Schedule, scheduled, with_bootstraps
from ..errors import ParameterError
from ..params import Parameters
from ..runtime.machine import machine_of
from .aes_circuit import KEY_BYTES, counter_mode
from .rijndael import BLOCK, bit_planes, counters, round_keys

_LEAST_DEPTH, _LEAST_SCALE_BITS = 5, 40
_LEVELS_AFTER_THE_LAST_BOOTSTRAP = 4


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
        self._machine, self._schedule = machine_of(self._evaluator), _schedule(ctx.params)
        self._machine.bootstrapper(Kind(ctx.slots))

    @property
    def rotation_steps(self) -> dict[int, int]:
        """The keys that it needs: each step, with its level."""
        params = self._evaluator.params
        steps, depth = bootstrap_steps(params, params.slots), params.depth
        sums = (1 << bits for bits in range((8 * KEY_BYTES).bit_length() - 1))
        return steps | {step: max(depth, steps.get(step, 0)) for step in sums}

    @staticmethod
    def encrypt_key(ctx: Context | SecretKey, key: bytes) -> Ciphertext:
        """The client's 16-byte key, expanded to its round keys, as one ciphertext at level 0."""
        _require_parameters(checked_owner(ctx))
        schedule = round_keys(_bytes("key", key, BLOCK)).ljust(KEY_BYTES, b"\0")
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
        evaluator, machine, slots = self._evaluator, self._machine, self._evaluator.params.slots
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
            key = with_layout(key, layout_of(key)._replace(batch=1))
            for start in range(0, blocks, slots):
                given = _clear_operands(
                    first + start, data[BLOCK * start : BLOCK * (start + slots)], slots
                )
                state = machine.executor(given=given).run(self._schedule, [key], "AES")[::-1]
                pieces += state if bits else [reduce(lambda high, low: high * 2 + low, state)]
        # Blocks run through the vectors of one byte and bit, chunk after chunk.
        width, span = 8 if bits else 1, blocks + -blocks % slots
        order = np.arange(len(pieces) * BLOCK).reshape(-1, width, BLOCK).T.ravel()
        axes = 2 + bits
        placement = Placement.of(
            (blocks, BLOCK, 8)[:axes], (1, width * span, span)[:axes], 0, slots
        )
        port = Port(placement, False, True, Range.between(0, 1 if bits else 255, grid=1.0))
        return EncryptedArray(Held(machine, joined(pieces)[order], port))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, AesCtr, context_of(self._evaluator))

    def __repr__(self) -> str:
        return f"AesCtr(blocks={self._evaluator.params.slots}, keys={len(self.rotation_steps)})"


@lru_cache(maxsize=4)
def _schedule(params: Parameters) -> Schedule:
    circuit = counter_mode(params.slots)
    levels = [params.depth - _LEVELS_AFTER_THE_LAST_BOOTSTRAP] * len(circuit.outputs)
    chosen = cheapest(circuit, [0], levels, params.depth, Prices.modelled(params)).checkpoints
    return scheduled(with_bootstraps(circuit, chosen, one_size=True), levels, params.depth)


def _clear_operands(first: int, data: bytes, slots: int) -> dict[str, Callable[[], Array]]:
    """Past the end of the data, the bits are 0."""
    size = BLOCK * slots
    present = bit_planes(bytes([1] * len(data)).ljust(size, b"\0"))[0]
    counted, sent = bit_planes(counters(first, slots)), bit_planes(data.ljust(size, b"\0"))

    def minus_signs(planes: Array, mask: Array, j: int) -> Array:
        return (2 * planes[j] - 1) * mask

    return {
        "present": lambda: present / 2,
        **{f"counter {j}": partial(minus_signs, counted, 1.0, j) for j in range(8)},
        **{f"data {j}": partial(minus_signs, sent, present, j) for j in range(8)},
    }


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
