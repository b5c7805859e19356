"""Eager arrays whose vectors are in the clear, and as short as a test likes."""

from typing import NamedTuple

import numpy as np

import fhe_gpu as fhe
from fhe_gpu.arrays.held import Held
from fhe_gpu.compiler.accuracy import Setting
from fhe_gpu.compiler.placement import Placement
from fhe_gpu.compiler.ports import Port
from fhe_gpu.compiler.ranges import Range
from fhe_gpu.compiler.simulation import Simulation


class Roomy:
    def max_value(self, level):
        return np.inf


def by_diagonals(slot_map, x):
    """What the executor does with a map's blocks, for vectors of shape (batch, slots)."""
    repeats, widest = slot_map.repeats, slot_map.widest
    result = np.zeros((slot_map.target.vectors, widest), complex)
    for block, rows in zip(slot_map.blocks, slot_map.diagonals(np), strict=True):
        vectors = np.tile(x[block.source + repeats.sources], widest // x.shape[1])
        for offset, row in zip(block.offsets, rows, strict=True):
            term = np.resize(row, widest) * np.roll(vectors, -offset, 1)
            result[block.target + repeats.targets] += term
    for steps in slot_map.folds:
        result = result + np.roll(result, -steps, 1)
    return result[:, : slot_map.target.slots]


class Checked(Simulation):
    """Every linear map must give the same by its diagonals as by its contractions."""

    def __init__(self):
        super().__init__(Roomy())

    def _result(self, step, x, *others):
        result = super()._result(step, x, *others)
        assert result.shape[:2] == (step.vectors, step.slots)
        if step.op == "linear":
            found = by_diagonals(step.detail, x[..., 0])
            np.testing.assert_allclose(
                found, result[..., 0], atol=1e-9 * max(abs(x).max(), abs(found).max(), 1)
            )
        return result


class Vectors(NamedTuple):
    level: int
    values: np.ndarray
    dtype: np.dtype


class ClearMachine:
    params, device = None, "clear"

    def __init__(self, capacity, generous=False):
        self.capacity, self.setting, self.operations = capacity, Setting(generous=generous), {}

    def bootstraps_all_slots(self):
        return True

    def require_room(self, what, size, level):
        pass

    def array(self, values, known=None):
        placement = Placement.fresh(values.shape, self.capacity)
        port = Port.fresh(placement, np.iscomplexobj(values), known or Range(), None)
        data = Vectors(1000, placement.scattered(port.scale.stored(values)), values.dtype)
        return fhe.EncryptedArray(Held(self, data, port))

    def run(self, schedule, inputs, what):
        (steps, outputs, _), levels = schedule
        found = Checked().run(schedule, [x.values[..., None] for x in inputs])
        kinds = [np.dtype(complex if steps[i].is_complex else float) for i in outputs]
        return [
            Vectors(levels[i] - steps[i].levels, y[..., 0], kind)
            for i, y, kind in zip(outputs, found, kinds, strict=True)
        ], []


def require_holds(vectors, port, expected, note, atol=1e-9):
    placement = port.placement
    assert vectors.shape == (placement.vectors, placement.slots), note
    found = port.scale.values(vectors.take(placement.places()))
    assert np.shape(found) == np.shape(expected), note
    np.testing.assert_allclose(found, expected, atol=atol, err_msg=str(note))
    others = np.delete(vectors, np.ravel(placement.places()))
    assert not port.clean or abs(others).max(initial=0) < 1e-9 * max(abs(vectors).max(), 1), note
