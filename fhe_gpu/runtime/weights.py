"""Plain operands, encoded on the device as they are needed."""

import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from ..backend import Array
from ..backend.graph import unrecorded
from ..circuits.bsgs import EncodedDiagonals, encode_diagonals, encoded_bytes
from ..circuits.gemm import BatchProduct, EncodedMatrix
from ..ckks import Plaintext
from ..ckks.device_ring import DeviceRing
from ..ckks.evaluator import Evaluator
from ..compiler.circuit import Combination, Constant, Step, Watch
from ..compiler.slot_map import SlotMap, offsets_in
from ..params import Parameters

_MASKS_KEPT = 16


class Weights:
    """One program's operands for one ring, which all its key sets share.

    The first ones that are asked for stay, up to ``budget`` bytes. The others are encoded again on
    each use: a program passes over them in a cycle, so dropping the oldest would keep none.
    """

    def __init__(self, budget: int) -> None:
        self.budget, self.nbytes = budget, 0
        self._kept: dict[Hashable, Any] = {}
        self._masks: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def constant(self, ring: DeviceRing, constant: Constant, level: int) -> Plaintext:
        placement, values, pack = constant.placement, constant.values, constant.pack

        def encode() -> Plaintext:
            with unrecorded():
                return Plaintext(ring, constant.vectors())

        size = placement.vectors * ring.params.limbs(level) * 4 << ring.params.log_n
        if self.budget or values.size > 1:
            return self._cached(constant, size, encode)  # type: ignore[no-any-return]
        # Eager code uses the same few masks again and again.
        key = placement, pack, values.item(), values.dtype.kind
        with self._lock:
            plaintext = self._masks[key] = self._masks.pop(key, None) or encode()
            for oldest in list(self._masks)[:-_MASKS_KEPT]:
                del self._masks[oldest]
        return plaintext

    def matrix(self, evaluator: Evaluator, combination: Combination, level: int) -> EncodedMatrix:
        product, size = (
            BatchProduct(combination.matrix),
            _matrix_bytes(evaluator.params, combination, level),
        )
        key = id(combination.matrix), combination.matrix.shape, level
        return self._cached(key, size, lambda: product.encoded(evaluator, level))  # type: ignore[no-any-return]

    def blocks(self, ring: DeviceRing, slot_map: SlotMap, level: int) -> Iterator[EncodedDiagonals]:
        slots, period = slot_map.widest * slot_map.pack, slot_map.period
        backend, rows = ring.backend, None
        for i, (block, plan) in enumerate(zip(slot_map.blocks, slot_map.plans, strict=True)):
            if encoded := self._kept.get(key := (slot_map, level, i)):
                rows = None
                yield encoded
                continue
            with backend, unrecorded():
                if backend.has_words:
                    rows = rows or slot_map.diagonals(backend.xp, i)
                    values = _shortened(next(rows))
                else:
                    blank = np.zeros(period, complex if slot_map.is_complex else float)
                    values = np.broadcast_to(blank, (len(block.offsets), period))
                diagonals = dict(zip(offsets_in(plan, block.offsets, slots), values, strict=True))
                among = slot_map.diagonal_count if self.budget else 0
                encoded = encode_diagonals(ring, level, diagonals, slots, plan, among=among)
            del values, diagonals
            yield self._keep(key, encoded.nbytes, encoded)

    def _cached(self, key: Hashable, size: int, encode: Callable[[], Any]) -> Any:
        with unrecorded():
            return self._kept[key] if key in self._kept else self._keep(key, size, encode())

    def _keep(self, key: Hashable, size: int, encoded: Any) -> Any:
        with self._lock:
            if key not in self._kept and self.nbytes + size <= self.budget:
                self._kept[key], self.nbytes = encoded, self.nbytes + size
            return self._kept.get(key, encoded)


def _shortened(rows: Array) -> Array:
    """To the shortest period of them all."""
    while (half := rows.shape[1] // 2) and (rows[:, :half] == rows[:, half:]).all():
        rows = rows[:, :half]
    return rows


def _matrix_bytes(params: Parameters, combination: Combination, level: int) -> int:
    return int(4 * combination.matrix.size * params.limbs(level))


def weight_bytes(params: Parameters, step: Step, level: int) -> int:
    """At most what the step's plain operand takes once it is encoded."""
    detail = step.detail
    if isinstance(detail, SlotMap):
        return encoded_bytes(params, level, detail.diagonal_count, detail.period)
    if isinstance(detail, Combination):
        return _matrix_bytes(params, detail, level)
    if isinstance(detail, Watch) and detail.factor:
        return detail.factor.placement.vectors * params.limbs(params.depth) * 8 << params.log_n
    if isinstance(detail, Constant):
        return detail.placement.vectors * params.limbs(level) * 4 << params.log_n
    return 0
