"""All that a client needs to know of a program."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import checked_owner, plain, require_within
from ..arrays.eager import Held
from ..backend import Array
from ..ckks import Context, SecretKey
from ..ckks.access import owner_of
from ..ckks.stored import key_tensors, saving
from ..compiler.graph import Port
from ..compiler.keys import key_bytes, key_levels
from ..compiler.lowering.calls import batch_placement
from ..compiler.placement import Placement, Shape
from ..errors import ParameterError
from ..files import File
from ..params import Parameters
from ..runtime.machine import machine_of
from .ports import described_port

INTERFACE_KIND, VERSION = "program interface", 2


class Argument(NamedTuple):
    name: str
    port: Port
    level: int
    ends: tuple[float, float] | None = None  # that its values, or their parts, must lie between


class Signature(NamedTuple):
    arguments: Sequence[Argument]
    output_shapes: Sequence[Shape]
    batched: bool  # the ports are those of one item, whose first axis has length 1
    pack: int = 1
    by_name: bool = False  # the arguments came in a dict

    def bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """One value for each argument. Several may also come in one tuple or dict."""
        names = [argument.name for argument in self.arguments]
        if len(args) == 1 and not kwargs and isinstance(args[0], Mapping):
            args, kwargs = [], args[0]
        elif len(args) == 1 and not kwargs and len(names) > 1 and isinstance(args[0], tuple | list):
            args = args[0]
        if len(names) == 1 and not args and kwargs.keys() in ({"batch"}, {"x"}):
            return list(kwargs.values())
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            raise TypeError(
                f"the program takes the arguments {names}, but got {len(args)} by position "
                f"and {list(kwargs)} by name"
            )
        return [*args, *(kwargs[name] for name in names[len(args) :])]

    def items(self, shapes: Sequence[Shape]) -> int | None:
        """Of the batch, if the program takes one.

        Raises:
            ValueError: the shapes are not those of the arguments.
        """
        items = next(iter(shapes[0]), 1) if self.batched else None
        for (name, port, *_), shape in zip(self.arguments, shapes, strict=True):
            own = port.placement.shape
            if shape != ((items, *own[1:]) if self.batched else own):
                wanted = f"({', '.join(['items', *map(str, own[1:])])})" if self.batched else own
                raise ValueError(f"the argument {name!r} must have the shape {wanted}, not {shape}")
        if items and 1 < self.pack < items:
            raise ValueError(
                f"the network takes {self.pack} items at a time, not {items}. Split the batch."
            )
        return items

    def placement(self, port: Port, items: int | None) -> Placement:
        return batch_placement(port.placement, items, self.pack)

    def checked(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], any_count: bool = False
    ) -> list[Array]:
        """Plain values for each argument."""
        values = list(map(plain, self.bound(args, kwargs)))
        (self._replace(pack=1) if any_count else self).items([x.shape for x in values])
        for x, (name, port, *_) in zip(values, self.arguments, strict=True):
            if np.iscomplexobj(x) and not port.is_complex:
                raise ValueError(f"the argument {name!r} must be real, not {x.dtype}")
        return values

    def vectors(self, port: Port, values: Array) -> Array:
        items = len(values) if self.batched else None
        if items and items < self.pack:
            # Spare places repeat real items, since zeros might leave the calibrated ranges.
            values, items = values[np.arange(self.pack) % items], self.pack
        return self.placement(port, items).scattered(values + 0j if port.is_complex else values)


@dataclass(frozen=True, eq=False)
class Interface:
    """A program without its weights. It is a circuit for ``Context(parameters).keygen``.

    With several inputs or outputs, ``input_shape`` or ``output_shape`` is a tuple of shapes.
    """

    parameters: Parameters
    rotation_steps: dict[int, int] = field(repr=False)
    _signature: Signature = field(repr=False)

    @property
    def input_shape(self) -> Any:
        return self._shapes([x.port.placement.shape for x in self._signature.arguments])

    @property
    def output_shape(self) -> Any:
        return self._shapes(self._signature.output_shapes)

    def _shapes(self, shapes: Sequence[Shape]) -> Any:
        own = tuple(shape[self._signature.batched :] for shape in shapes)
        return own[0] if len(own) == 1 else own

    @property
    def pack(self) -> int:
        return self._signature.pack

    @property
    def level(self) -> int:
        """The highest of an input."""
        return max(argument.level for argument in self._signature.arguments)

    @property
    def key_bytes(self) -> int:
        """The memory of all public keys."""
        return key_bytes(self.parameters, self.rotation_steps)

    @property
    def upload_bytes(self) -> int:
        """The size of a saved context with these keys, to within a few bytes."""
        levels = key_levels(self.parameters, self.rotation_steps)
        tensors, header = key_tensors(self.parameters, levels), io.BytesIO()
        with saving(header, "context", self.parameters, "0" * 32, tensors, {"keys": levels}):
            pass
        sizes = (math.prod(t.shape) * (4 if t.dtype == "U32" else 1) for t in tensors)
        return len(header.getvalue()) + sum(sizes)

    def encrypt(self, ctx: Context | SecretKey, *args: Any, **kwargs: Any) -> Any:
        """The arguments, laid out for the program: an array, or a tuple or dict of several.

        A network's have the batch on their first axis.

        Raises:
            ValueError: a shape is wrong, or a value is outside the interval that a plan assumed.
        """
        signature, machine = self._signature, machine_of(owner_of(checked_owner(ctx)))
        if ctx.params != self.parameters:
            raise ParameterError(
                "the program was compiled for other parameters. Use Context(net.parameters) or "
                "Context(plan.parameters)."
            )
        values, arrays = signature.checked(args, kwargs), {}
        for x, argument in zip(values, signature.arguments, strict=True):
            if argument.ends:
                require_within(x, argument.ends, "Plan with an interval that holds them.")
        for x, (name, port, level, _) in zip(values, signature.arguments, strict=True):
            placement = signature.placement(port, len(x) if signature.batched else None)
            data = ctx.encrypt(signature.vectors(port, x), level=level)
            arrays[name] = EncryptedArray(Held(machine, data, placement, port.clean, port.interval))
        if signature.by_name:
            return arrays
        return tuple(arrays.values()) if len(arrays) > 1 else arrays.popitem()[1]

    def save(self, file: File) -> None:
        """For ``fhe.load``. It is small, and needs no PyTorch."""
        with saving(
            file,
            INTERFACE_KIND,
            self.parameters,
            None,
            [],
            described_interface(self),
            version=VERSION,
        ):
            pass

    def __repr__(self) -> str:
        return f"Interface({self.input_shape} to {self.output_shape}, {self.parameters})"


def signature_of(interface: Interface) -> Signature:
    return interface._signature


def described_interface(interface: Interface) -> dict[str, Any]:
    arguments, output_shapes, batched, pack, by_name = interface._signature
    return {
        "arguments": [[name, described_port(port), *rest] for name, port, *rest in arguments],
        "output_shapes": output_shapes,
        "batched": batched,
        "pack": pack,
        "by_name": by_name,
        "keys": list(interface.rotation_steps.items()),
    }
