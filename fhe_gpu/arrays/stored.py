"""Arrays and ports in a file, and back with every check."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..backend import Array
from ..checks import between, flag
from ..ckks import Ciphertext
from ..ckks.access import save_as
from ..ckks.evaluator import Evaluator
from ..ckks.layout import Layout
from ..ckks.stored import MOST_ITEMS, pair_tensors, read_words
from ..compiler.accuracy import Error
from ..compiler.interval import Interval
from ..compiler.placement import Placement, Shape
from ..compiler.ports import Port
from ..compiler.ranges import Range, compact
from ..compiler.scaling import Scale
from ..files import File, Reader, Tensor
from ..files.pools import Pools, ReadPools, tensors_of
from ..params import Parameters
from ..runtime.alarms import Alarm, merged
from ..runtime.machine import machine_of
from ..tables import printable
from .held import Held

VERSION = 2
MOST_AXES = 32


def read_shape(lengths: Any, most: int) -> Shape:
    between("the number of axes", len(lengths), 0, MOST_AXES)
    shape = tuple(between("a length", n, 1, most) for n in lengths)
    between("the size", math.prod(shape), 1, most)
    return shape


def read_placement(described: Any, params: Parameters) -> Placement:
    shape, strides, offset, slots, masks = described
    most = MOST_ITEMS * params.slots
    placement = Placement.of(
        read_shape(shape, most),
        (between("a stride", stride, -most, most) for stride in strides),
        between("the offset", offset, 0, most),
        between("the slots", slots, 1, params.slots),
        tuple(between("a mask", mask, 0, most) for mask in masks),
    )
    if slots & (slots - 1) or len(masks) not in (0, len(shape)) or placement.start < 0:
        raise ValueError("the array's shape does not fit its ciphertexts")
    between("the number of vectors", placement.vectors, 1, MOST_ITEMS)
    return placement


def read_interval(described: Any) -> Interval:
    low, high, stated = described
    interval = Interval(
        -math.inf if low is None else float(low),
        math.inf if high is None else float(high),
        float(stated),
    )
    if not (interval.low <= interval.high and 1 <= interval.stated < math.inf):
        raise ValueError("the array's interval is malformed")
    return interval


def _finite_or_none(x: float) -> float | None:
    return x if math.isfinite(x) else None


def _size(x: Any) -> float:
    if x is not None and not float(x) >= 0:
        raise ValueError("a size is negative")
    return math.inf if x is None else float(x)


def described_port(port: Port, pools: Pools) -> dict[str, Any]:
    known, error = port.range, port.error
    return {
        "placement": port.placement,
        "complex": port.is_complex,
        "clean": port.clean,
        "ends": [
            pools.add(end) if np.isfinite(end).all() else None for end in (known.low, known.high)
        ],
        "range": [known.stated, known.grid, known.claim, known.listed],
        "scale": [pools.add(np.asarray(part, float)) for part in port.scale],
        "typical": _finite_or_none(port.typical),
        "error": error
        and list(map(_finite_or_none, (*error[:2], error.tolerance, *error.variances))),
    } | ({"noise": [port.noise, _finite_or_none(port.reach)]} if port.noise < math.inf else {})


def read_numbers(described: Any, shape: Shape, pools: ReadPools) -> Array:
    """They broadcast to the shape."""
    values = pools.get(described, "f")
    np.broadcast_to(values, shape)
    return compact(values.astype(float))


def read_port(described: Any, params: Parameters, pools: ReadPools) -> Port:
    placement, error = read_placement(described["placement"], params), described["error"]
    low, high = (
        infinity if end is None else read_numbers(end, placement.shape, pools)
        for end, infinity in zip(described["ends"], (-math.inf, math.inf), strict=True)
    )
    stated, grid, claim, listed = described["range"]
    scale = Scale(*(read_numbers(part, placement.shape, pools) for part in described["scale"]))
    if error is not None:
        bias, relative, tolerance, *variances = map(_size, error)
        error = Error(bias, relative, tuple(variances), tolerance)
    if (
        placement.masks
        or not (np.all(low <= high) and np.all(scale.factor > 0) and isinstance(claim, str))
        or not math.isfinite(_size(stated) + _size(grid))
        or (error and len(error.variances) != len(Error().variances))
    ):
        raise ValueError("an array's description is malformed")
    facts = {
        "stated": max(stated, 1),
        "grid": grid,
        "claim": printable(claim),
        "listed": flag("listed", listed),
    }
    kinds = flag("complex", described["complex"]), flag("clean", described["clean"])
    return Port(
        placement,
        *kinds,
        Range.between(low, high, **facts),
        scale,
        _size(described["typical"]),
        error,
        *map(_size, described.get("noise", ())),
    )


def save_array(file: File, x: Held) -> None:
    pools, alarms = Pools(), merged(x.alarms, 1)
    details = {
        "port": described_port(x.port._replace(error=None) if x.private else x.port, pools),
        "alarms": [[alarm.data.slots, alarm.terms, alarm.ranges] for alarm in alarms],
        "numbers": list(pools.sizes.values()),
    }
    plain = (
        tensors_of(details["numbers"]),
        [part for parts in pools.parts.values() for part in parts],
    )
    save_as(x.data, file, "array", details, VERSION, [alarm.data for alarm in alarms], *plain)


def array_reader(
    reader: Reader, params: Parameters
) -> tuple[Shape, list[Tensor], Callable[[Evaluator, Ciphertext], Held]]:
    """The shape, the tensors that follow the array's own words, and what reads them."""
    described = reader.description
    if "port" not in described:
        port = _first_format(described, params)
        return (
            port.placement.shape,
            [],
            lambda evaluator, data: Held(machine_of(evaluator), data, port),
        )
    placement, alarms = (
        read_port(described["port"], params, ReadPools(reader, blank=True)).placement,
        [],
    )
    for slots, terms, names in described["alarms"][
        : between("the alarms", len(described["alarms"]), 0, 64)
    ]:
        if between("the slots", slots, 1, params.slots) & (slots - 1) or not all(
            isinstance(name, str) for name in names
        ):
            raise ValueError("an alarm is malformed")
        alarms.append(
            (
                Layout(1, slots, False),
                between("the terms", terms, 1, 1 << 30),
                tuple(map(printable, names)),
            )
        )
    own = placement.vectors, placement.slots, described["port"]["complex"]
    if own != (described["batch"], described["length"], described["complex"]):
        raise ValueError("the array's shape does not fit its ciphertexts")
    primes = params.levels[0]
    tensors = [
        t
        for i in range(len(alarms))
        for t in pair_tensors(f"other.{i}", len(primes), 1, 2 * params.slots, False)
    ]

    def read(evaluator: Evaluator, data: Ciphertext) -> Held:
        found = []
        for layout, terms, names in alarms:
            with evaluator.backend:
                words = evaluator.backend.words(len(primes), 1, 2)
            read_words(reader, evaluator.ring, primes, words)
            found.append(Alarm(Ciphertext(evaluator, words, 0, layout), terms, names))
        port = read_port(described["port"], params, ReadPools(reader))
        return Held(machine_of(evaluator), data, port, tuple(found))

    return placement.shape, [*tensors, *tensors_of(described["numbers"])], read


def _first_format(described: dict[str, Any], params: Parameters) -> Port:
    fields = (described[name] for name in ("shape", "strides", "offset", "length"))
    placement, (low, high, stated) = (
        read_placement([*fields, ()], params),
        read_interval(described["interval"]),
    )
    if placement.vectors != described["batch"]:
        raise ValueError("the array's shape does not fit its ciphertexts")
    known = replace(Range.between(low, high), stated=stated, typical=min(stated, max(-low, high)))
    return Port(
        placement,
        described["complex"],
        flag("clean", described["clean"]),
        known,
        typical=known.typical if known.hull.is_finite else math.inf,
    )
