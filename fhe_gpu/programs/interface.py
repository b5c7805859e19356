"""All that a client needs to know of a program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..arrays import EncryptedArray
from ..arrays.array import plain
from ..arrays.encrypting import checked_owner, require_within
from ..arrays.held import Held
from ..arrays.stored import VERSION, described_port
from ..backend import Array
from ..ckks import Context, SecretKey
from ..ckks.access import owner_of
from ..ckks.stored import saving
from ..ckks.stored_keys import described_steps
from ..compiler.keys import key_bytes, key_list
from ..compiler.lowering.calls import batch_placement
from ..compiler.placement import Placement, Shape
from ..compiler.ports import Port
from ..errors import ParameterError, warn
from ..files import File
from ..files.pools import Pools, tensors_of
from ..frames.forms import Forms, described_forms, flattened, gathered
from ..params import Parameters
from ..runtime.machine import machine_of
from .preparation import Preparation

INTERFACE_KIND = "program interface"


class Argument(NamedTuple):
    name: str
    port: Port
    level: int
    ends: tuple[Any, Any] | None = (
        None  # that its values, or their parts, were planned to lie between
    )


class Signature(NamedTuple):
    arguments: Sequence[Argument]
    output_shapes: Sequence[Shape]
    batched: bool  # the ports are those of one item or one pack, which is on their first axis
    pack: int = 1
    by_name: bool = False  # the arguments came in a dict
    forms: Forms = ()  # of the arguments as users give them, if those are not all arrays
    preparation: Preparation | None = None  # from a model's own arguments to these

    @property
    def turns(self) -> int:
        """The items that take turns slot by slot, since the ports have no place for them."""
        return self.pack // self.output_shapes[0][0] if self.batched else 1

    def bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """One value for each argument. Several may also come in one tuple or dict."""
        is_flat = len(args) == len(self.arguments) and {*map(type, args)} == {EncryptedArray}
        if not self.forms or is_flat:
            return self._bound([argument.name for argument in self.arguments], args, kwargs)
        return flattened(self.forms, self._bound([name for name, _ in self.forms], args, kwargs))

    def _bound(self, names: list[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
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

    def port(self, port: Port, items: int | None) -> Port:
        """Of a whole batch."""
        return port._replace(
            placement=self.placement(port, items), clean=port.clean and self.pack == 1
        )

    def checked(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], any_count: bool = False
    ) -> list[Array]:
        """Plain values for each argument."""
        if self.preparation:
            values = self.preparation(self._bound(self.preparation.names, args, kwargs))
        else:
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
        stored = port.scale.stored(values + 0j if port.is_complex else values)
        return self.placement(port, items).scattered(stored)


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
        if preparation := self._signature.preparation:
            return self._shapes([x.shape for x in preparation.arguments])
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
        return key_list(self.parameters, self.rotation_steps).file_bytes

    def encrypt(self, ctx: Context | SecretKey, *args: Any, **kwargs: Any) -> Any:
        """The arguments, laid out for the program: an array, or a tuple or dict of several.

        A network's have the batch on their first axis. Token ids are first looked up, and masks
        laid out, in the clear.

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
            _check_values(x, argument, signature.batched)
        for x, (name, port, level, _) in zip(values, signature.arguments, strict=True):
            whole = signature.port(port, len(x) if signature.batched else None)
            data = ctx.encrypt(signature.vectors(port, x), level=level)
            arrays[name] = EncryptedArray(Held(machine, data, whole.encrypted(ctx.params)))
        arrays = gathered(signature.forms, list(arrays.values())) if signature.forms else arrays
        if signature.by_name:
            return arrays
        return tuple(arrays.values()) if len(arrays) > 1 else arrays.popitem()[1]

    def save(self, file: File) -> None:
        """For ``fhe.load``. It needs no PyTorch, and holds no weights but embedding tables."""
        pools = Pools()
        write_file(file, INTERFACE_KIND, self.parameters, described_interface(self, pools), pools)

    def __repr__(self) -> str:
        return f"Interface({self.input_shape} to {self.output_shape}, {self.parameters})"


def _check_values(values: Array, argument: Argument, is_calibrated: bool) -> None:
    name, port, _, ends = argument
    if ends and is_calibrated and (peak := abs(values).max()) > ends[1]:
        warn(
            f"the argument {name!r} reaches {peak:.6g}, beyond its calibrated range of "
            f"{ends[1]:.6g}, so the result may be wrong. Compile with more samples like it, or "
            "with a larger margin."
        )
    elif ends and not is_calibrated:
        require_within(values, ends, "Plan with an interval that holds them.")
    if port.range.grid and (values % port.range.grid).any():
        raise ValueError(
            f"the argument {name!r} must hold whole numbers, as its samples did. Plan with samples "
            "of floating point."
        )


def write_file(
    file: File, kind: str, params: Parameters, details: dict[str, Any], pools: Pools
) -> None:
    details["numbers"] = list(pools.sizes.values())
    with saving(
        file, kind, params, None, tensors_of(details["numbers"]), details, version=VERSION
    ) as writer:
        for parts in pools.parts.values():
            for part in parts:
                writer.write(part)


def signature_of(interface: Interface) -> Signature:
    return interface._signature


def described_interface(interface: Interface, pools: Pools) -> dict[str, Any]:
    arguments, output_shapes, batched, pack, by_name, forms, preparation = interface._signature
    return {
        "arguments": [
            [
                name,
                described_port(port, pools),
                level,
                ends and [pools.add(np.asarray(end, float)) for end in ends],
            ]
            for name, port, level, ends in arguments
        ],
        "output_shapes": output_shapes,
        "batched": batched,
        "pack": pack,
        "by_name": by_name,
        "forms": described_forms(forms),
        **described_steps(interface.rotation_steps),
    } | ({"preparation": preparation.described(pools)} if preparation else {})
