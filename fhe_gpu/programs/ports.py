"""Placements, intervals and ports in a file's description, and back with every check."""

import math
from typing import Any

from ..checks import between, flag
from ..ckks.stored import MOST_ITEMS
from ..compiler.graph import Port
from ..compiler.interval import Interval
from ..compiler.placement import Placement, Shape
from ..params import Parameters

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


def described_port(port: Port) -> list[Any]:
    return [*port[:3], port.interval.described()]


def read_port(described: Any, params: Parameters) -> Port:
    placement, is_complex, clean, interval = described
    port = Port(
        read_placement(placement, params),
        flag("complex", is_complex),
        flag("clean", clean),
        read_interval(interval),
    )
    if port.placement.masks:
        raise ValueError("an input or output is multiplexed")
    return port
