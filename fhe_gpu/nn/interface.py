"""All that a client needs to know of a network."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import plain
from ..arrays.interval import Interval
from ..arrays.machine import machine_of
from ..arrays.packed import Packed
from ..arrays.placement import Placement
from ..backend import Array
from ..ckks import Context, SecretKey
from ..ckks.layout import slots_for
from ..ckks.stored import saving
from ..errors import ParameterError
from ..files import File
from ..params import Parameters
from .program import Shape, plane_of

INTERFACE_KIND = "network interface"


@dataclass(frozen=True, eq=False)
class Interface:
    """A network without its weights. It is a circuit for ``Context(parameters).keygen``."""

    parameters: Parameters
    input_shape: Shape
    output_shape: Shape
    pack: int
    level: int  # of an input
    rotation_steps: dict[int, int] = field(repr=False)

    def encrypt(self, ctx: Context | SecretKey, batch: object) -> EncryptedArray:
        """Inputs of shape (items, *input_shape), laid out for the network."""
        if not isinstance(ctx, Context | SecretKey):
            raise TypeError(f"ctx must be a Context or a SecretKey, not {type(ctx).__name__}")
        self._require_parameters(ctx.params)
        values = checked_batch(batch, self.input_shape)
        placement = self._input_placement(len(values))
        # Spare places repeat real items, since zeros might leave the calibrated ranges.
        filled = values[np.arange(max(len(values), self.pack)) % len(values)]
        data = ctx.encrypt(self._input_placement(len(filled)).scattered(filled), level=self.level)
        return EncryptedArray(
            Packed(machine_of(ctx._evaluator), data, placement, False, Interval())
        )

    def save(self, file: File) -> None:
        """For ``fhe.load``. It is small, and needs neither PyTorch nor SciPy."""
        details = self._details() | {"level": self.level, "keys": list(self.rotation_steps.items())}
        with saving(file, INTERFACE_KIND, self.parameters, None, [], details):
            pass

    def _details(self) -> dict[str, Any]:
        return {
            "input_shape": self.input_shape,
            "output_shape": self.output_shape,
            "pack": self.pack,
        }

    def _require_parameters(self, params: Parameters) -> None:
        if params != self.parameters:
            raise ParameterError(
                "the network was compiled for other parameters. Use Context(net.parameters)."
            )

    def _input_placement(self, items: int) -> Placement:
        shape = self.input_shape
        room = (shape[0], *plane_of(shape)[3 - len(shape) :]) if len(shape) in (2, 3) else shape
        return self._placement(items, shape, room)

    def _placement(self, items: int, shape: Shape, room: Shape) -> Placement:
        """Packed items take turns slot by slot; otherwise each has ciphertexts of its own."""
        if self.pack > 1 and items > self.pack:
            raise ValueError(
                f"the network takes {self.pack} items at a time, not {items}. Split the batch."
            )
        one = Placement.spaced(shape, room, self.parameters.slots // self.pack)
        strides = [
            1 if self.pack > 1 else one.vectors * one.slots,
            *(s * self.pack for s in one.strides),
        ]
        return Placement.of((items, *shape), strides, 0, slots_for(one.slots) * self.pack)


def checked_batch(batch: object, shape: Shape) -> Array:
    values = plain(batch)
    if values.shape[1:] != shape or not values.ndim or np.iscomplexobj(values):
        raise ValueError(
            f"the batch must be real and of the shape (items, {', '.join(map(str, shape))}), "
            f"not {values.dtype} of {values.shape}"
        )
    return values
