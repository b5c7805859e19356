"""The estimated error of every stored tensor, by one set of rules for eager and compiled code.

Each rescaling, key switch and encryption rounds the coefficients, which adds noise to every slot
(Kim, Papadimitriou and Polyakov, "Approximate Homomorphic Encryption with Reduced Approximation
Error", 2022). Noise adds in squares, and whatever is the same in every run adds as it is.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from ..params import Parameters
from .graph import Node, walk
from .ranges import Range, range_of

TOLERANCE = 2.0**-10  # of a result's size, beyond which its owner is told
TWO_PASS_SCALE_BITS = 50

_BOOTSTRAP, _TWO_PASSES = 2.0**-20, 2.0**-29  # of the bound, in the worst slot
_WORST_SLOT = 10  # deviations
_LOOSEST = 16  # times its typical size, that a tensor is taken to reach
_LENGTHS = 18  # of vectors, as powers of two
_DOUBLES = 2.0**-48  # of the largest element, for the transforms that encode and decode
_MASKS = 64
_MOVING = "rearrange", "reshape", "copy", "concatenate", "add", "plus"
_KEEPING = "rearrange", "reshape", "copy", "conjugate", "real", "within", "watch", "concatenate"


class Setting(NamedTuple):
    """What functions need to know of the parameters while they are traced."""

    noise: float = 2.0**-23  # in the worst slot, of values near 1
    generous: bool = False  # more levels can be had, by bootstraps or by deeper parameters
    bootstraps: bool = False

    @classmethod
    def of(cls, scale_bits: int, log_n: int, bootstraps: bool, generous: bool = False) -> Setting:
        noise = _WORST_SLOT * _deviation(scale_bits, log_n, 1 << (log_n - 1))
        if bootstraps:
            noise = max(noise, _TWO_PASSES if scale_bits >= TWO_PASS_SCALE_BITS else _BOOTSTRAP)
        return cls(noise, generous or bootstraps, bootstraps)


setting = ContextVar("setting", default=Setting())  # noqa: B039


def _deviation(scale_bits: int, log_n: int, slots: int) -> float:
    """Of one rounding. Decoding a short vector averages the noise of its copies."""
    return math.sqrt(slots * (1 + 2 ** (log_n + 1) / 3) / 12) / 2.0**scale_bits


def rounding_noise(params: Parameters, slots: int) -> float:
    return _deviation(params.scale_bits, params.log_n, slots) * math.sqrt(params.parties)


def bootstrap_passes(params: Parameters, bits: int | None = None) -> int:
    """``bits`` are those that a bootstrap must keep, if not all that it can."""
    return 1 + (params.scale_bits >= TWO_PASS_SCALE_BITS and bits is None)


def bootstrap_error(params: Parameters) -> float:
    return Setting.of(params.scale_bits, params.log_n, True).noise


class Error(NamedTuple):
    """``variances[k]`` is of noise whose copies are independent from 2^k slots apart."""

    bias: float = 0.0
    relative: float = 0.0  # of each element
    variances: tuple[float, ...] = (0.0,) * _LENGTHS
    tolerance: float = TOLERANCE  # or more, if the user asked for few bits

    @classmethod
    def fresh(cls, params: Parameters, slots: int) -> Error:
        return cls().with_noise(rounding_noise(params, slots) ** 2, slots)

    def absolute(self, count: int) -> float:
        """In the worst of so many elements, without the relative part. Slots have heavy tails."""
        return self.bias + (4.2 + 0.8 * math.log(count)) * math.sqrt(sum(self.variances))

    def bound(self, count: int, size: float) -> float:
        return self.absolute(count) + (self.relative and self.relative * size)

    def with_noise(self, variance: float, slots: int) -> Error:
        variances = list(self.variances)
        variances[slots.bit_length() - 1] += variance
        return self._replace(variances=tuple(variances))

    def widened(self, slots: int) -> Error:
        """Longer vectors have fewer copies to average."""
        k = slots.bit_length() - 1
        grown = sum(v * 2 ** (k - i) for i, v in enumerate(self.variances[: k + 1]))
        return self._replace(variances=(*[0.0] * k, grown, *self.variances[k + 1 :]))

    def scaled(self, gain: float, of_noise: float | None = None) -> Error:
        of_noise = gain if of_noise is None else of_noise
        variances = tuple(v and of_noise * of_noise * v for v in self.variances)
        return self._replace(bias=self.bias and gain and gain * self.bias, variances=variances)

    def plus(self, other: Error) -> Error:
        variances = tuple(map(float.__add__, self.variances, other.variances))
        tolerance = max(self.tolerance, other.tolerance)
        return Error(self.bias + other.bias, self.relative + other.relative, variances, tolerance)

    def flat(self, size: float) -> Error:
        """With no relative part."""
        return self._replace(
            bias=self.bias + (self.relative and self.relative * size), relative=0.0
        )

    def repeated(self, count: int) -> Error:
        """The noise of so many elements, once each is copied to where a sum may meet the copies."""
        return Error(self.absolute(count), self.relative, tolerance=self.tolerance)


class Trail(NamedTuple):
    """What the lowering made of each node."""

    slots: Mapping[Node, int]  # of its longest vectors
    levels: Mapping[Node, int]  # that it uses
    checkpoints: Mapping[int, Node]  # by step


class Accuracy:
    """Of a graph of stored tensors.

    Args:
        inputs: the error of each, or None if it is not known.
        private: for inputs with no public range, one that only this process knows.
        chosen: the checkpoints that bootstrap.

    Attributes:
        shortfall: names the first function whose noise exceeds its stated bits, if any does.
    """

    def __init__(
        self,
        params: Parameters,
        outputs: Sequence[Node],
        trail: Trail,
        inputs: Mapping[Node, Error | None],
        private: Mapping[Node, Range],
        chosen: Collection[int],
    ) -> None:
        self._params, self._trail, self.shortfall = params, trail, ""
        self.errors, self.ranges = dict(inputs), ranges_of(outputs, private)
        refreshed, self._latest = (
            [trail.checkpoints[i] for i in chosen if i in trail.checkpoints],
            -1,
        )
        for node in walk(outputs):
            if node in refreshed and node.op != "within":
                self._bootstrap(node, set(node.operands))
            if node.op != "input":
                self.errors[node] = self._of(node)
            if node in refreshed and node.op == "within":
                self._bootstrap(node, {node})

    def size(self, node: Node) -> float:
        known = self.ranges[node]
        return min(known.hull.radius, _LOOSEST * known.typical)

    def _bootstrap(self, place: Node, nodes: set[Node]) -> None:
        self._latest = place.serial
        for node in nodes:
            if error := self.errors[node]:
                worst = bootstrap_error(self._params) * max(self.ranges[node].hull.radius, 1)
                noise = error.with_noise((worst / _WORST_SLOT) ** 2, self._params.slots)
                self.errors[node] = noise._replace(bias=error.bias + worst / 4)

    def _of(self, node: Node) -> Error | None:
        if node.op == "result":
            call, operands = node.operands[0].detail, node.operands[0].operands
            # A compiled program's estimate is for fresh inputs.
            fresh = Error.fresh(self._params, self._params.slots).absolute(1 << 20) * 8
            given = (self.errors[x] for x in operands)
            estimate: Error | None = call.outputs[node.detail].error
            return estimate if all(e and e.absolute(1) <= fresh for e in given) else None
        if node.op == "approximation":
            return self._approximated(node)
        slots = self._trail.slots.get(node, 1)
        errors = [error.widened(slots) for x in node.operands if (error := self.errors[x])]
        if len(errors) < len(node.operands) or node.op == "call":
            return None
        error, roundings = self._propagated(node, errors)
        levels = self._trail.levels.get(node, 0) * (node.op != "inner products")
        roundings += levels
        if levels and math.isfinite(largest := max(map(self.size, node.operands))):
            # Masks and diagonals are rounded too, in every slot, which shows beside large values.
            masks = levels * min(math.prod(node.shape), _MASKS) * (node.op in _MOVING)
            roundings += masks * largest**2 / (2 * self._params.slots)
        error = error.with_noise(roundings * rounding_noise(self._params, slots) ** 2, slots)
        if math.isfinite(size := self.size(node)):
            # A product may first clear an operand's other slots, by a mask that is rounded.
            clears = levels > 1 and node.op in ("multiply", "variance", "matmul")
            share = _DOUBLES + clears * 4 * math.sqrt(slots) / 2.0**self._params.scale_bits
            error = error._replace(bias=error.bias + share * size)
        is_known = all(math.isfinite(self.size(x)) for x in node.operands) or math.isfinite(
            error.absolute(1)
        )
        return error if is_known and not math.isnan(error.absolute(1)) else None

    def _propagated(self, node: Node, errors: list[Error]) -> tuple[Error, float]:
        """With the roundings of its rotations, in variances of one."""
        op, detail, x, sizes = node.op, node.detail, errors[0], list(map(self.size, node.operands))
        counts, count = [math.prod(each.shape) for each in node.operands], math.prod(node.shape)
        a_constant = sizes[0] * 2.0**-self._params.scale_bits if math.isfinite(sizes[0]) else 0.0
        slots, known = self._trail.slots.get(node, 1), self.ranges[node.operands[0]].hull
        adds_up = known.low >= 0 or known.high <= 0
        copies = [count // n - 1 for n in counts]
        if op in _KEEPING:
            worst = max(errors, key=lambda error: error.absolute(1))
            worst = worst._replace(
                relative=max(e.relative for e in errors), tolerance=max(e.tolerance for e in errors)
            )
            return (
                worst.repeated(counts[0]) if count > sum(counts) and op != "concatenate" else worst
            ), len(errors) - 1
        if op in ("add", "plus", "multiply", "times"):
            # Copies are made by rotations, which also add up the noise of the empty slots.
            noise = 2 * rounding_noise(self._params, slots) ** 2
            errors = [
                error.with_noise(more * noise, slots).repeated(n) if more else error
                for error, more, n in zip(errors, copies, counts, strict=True)
            ]
            x, twice = errors[0], len(errors) == 2 and node.operands[0] is node.operands[1]
            if op == "plus":
                return x.flat(sizes[0]), 0.001
            if op == "add":
                return (
                    x.scaled(2) if twice else x.flat(sizes[0]).plus(errors[1].flat(sizes[1]))
                ), 0.5
            if op == "times":
                plain = self._trail.levels.get(node, 0) * a_constant
                encoding = plain * plain * slots / 12  # even a scalar can come as a mask
                x = x.scaled(float(np.max(abs(detail)))).with_noise(encoding, self._params.slots)
                return x._replace(bias=x.bias + plain), 0
            if twice:
                return x.scaled(2 * sizes[0])._replace(relative=2 * x.relative), 0
            return x.scaled(sizes[1]).plus(errors[1].scaled(sizes[0])), 0.5 * max(sizes) ** 2
        if op in ("sum", "variance"):
            n = counts[0] // count
            if op == "variance":
                x, gain = x.flat(sizes[0]), 2 * sizes[0] * n / (n - detail[1])
                return x.scaled(gain, gain / math.sqrt(n))._replace(
                    relative=min(n, 1 << 12) * 2.0**-self._params.scale_bits
                ), 0
            x, factor = x if adds_up else x.flat(sizes[0]), detail[1]
            x = x.scaled(n * factor, math.sqrt(n) * factor)
            rounded = (
                2.0**-self._params.scale_bits
                / max(factor, min(math.sqrt(factor), 2**-12))
                * (factor != 1)
            )
            return x._replace(relative=x.relative + rounded), min(n - 1, slots) * factor**2
        if op == "inner products":
            flat = [error.flat(size) for error, size in zip(errors, sizes, strict=True)]
            terms = (
                flat[t[0]].scaled(sizes[t[1]]).plus(flat[t[1]].scaled(sizes[t[0]]))
                if t[1:]
                else flat[t[0]]
                for t in detail
            )
            x, n = max(terms, key=lambda error: error.absolute(1)), counts[0]
            # Each sum leaks into the others, by the rounding of its mask.
            leak = count * max(sizes) ** 4 * n * n * 2.0 ** (-2 * self._params.scale_bits) * 32
            x = x.scaled(n * detail.gain, math.sqrt(2 * n) * detail.gain).with_noise(leak, slots)
            return x._replace(tolerance=math.inf), 1 + 4 * n * detail.gain**2
        if op == "matmul" and detail is None:
            n = node.operands[0].shape[-1]
            each = (
                errors[0]
                .flat(sizes[0])
                .scaled(sizes[1])
                .plus(errors[1].flat(sizes[1]).scaled(sizes[0]))
            )
            return each.scaled(n, math.sqrt(2 * n)), n * (
                2 + 2 * max(node.shape[-2:]) * max(sizes) ** 2
            )
        if op == "matmul":
            axis, n = -2 if detail[1] else -1, node.operands[0].shape[-1 if detail[1] else -2]
            gains = (float(np.linalg.norm(detail[0], order, axis).max()) for order in (1, 2))
            encoding = a_constant**2 * n * slots / 12
            return x.flat(sizes[0]).scaled(*gains).with_noise(encoding, self._params.slots), n * (
                count <= counts[0] // n
            ) + 4
        if op == "polynomial":
            poly = detail.polynomials[0]
            if not known.is_finite or len(detail.polynomials) > 1:
                return Error(math.nan), 0
            slope = float(abs(poly.deriv()(np.linspace(known.low, known.high, 257))).max())
            powers = np.arange(len(poly.coef))
            gain = float(
                abs(poly.coef) @ (powers * max(known.radius, 1) ** np.maximum(powers - 2, 0))
            )
            return x.flat(sizes[0]).scaled(slope), gain * gain
        return x, 0  # a sort has a note of its own

    def _approximated(self, node: Node) -> Error | None:
        note, (_, operand) = node.detail, node.operands
        params, slots = self._params, max(self._trail.slots.get(x, 1) for x in node.operands)
        noise = _WORST_SLOT * rounding_noise(
            params, max(slots, params.slots if note.limit < math.inf else 1)
        )
        noise = max(noise, bootstrap_error(params)) if self._latest > operand.serial else noise
        count, size = math.prod(operand.shape), self.size(operand)
        own, relative = note.noise * noise, note.relative_noise * noise
        if note.promised and own + relative * self.size(node) > note.promised:
            self.shortfall = self.shortfall or note.what
        if (error := self.errors[operand]) is None or note.slope is None:
            return None
        result = error.flat(size).scaled(note.slope)
        return result._replace(
            bias=math.inf
            if error.bound(count, size) > note.limit
            else result.bias + note.bias + own,
            relative=note.relative + relative + note.relative_slope * error.bound(count, size),
            tolerance=max(error.tolerance, note.tolerance),
        )


def ranges_of(outputs: Sequence[Node], private: Mapping[Node, Range]) -> dict[Node, Range]:
    """Where a node has no finite range, the one that follows from those of the inputs."""
    ranges: dict[Node, Range] = {}
    for node in walk(outputs):
        if node.interval.is_finite or node.op == "input":
            ranges[node] = private.get(node, node.range)
        else:
            ranges[node] = range_of(node, [ranges[x] for x in node.operands])
    return ranges


def reach(known: Range) -> float:
    """What a level must hold. A worst case far beyond the typical size is not believed."""
    return min(known.hull.radius, 2**10 * known.typical)
