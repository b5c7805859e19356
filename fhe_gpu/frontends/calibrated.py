"""A model's graph with its ranges, from which networks are built until one is precise enough."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..backend import Array
from ..compiler import graph, search
from ..compiler.accuracy import Error
from ..compiler.calibration import Calibration
from ..compiler.compiled import Compiled
from ..compiler.fusion import Options, attentions_in, fused
from ..compiler.fusion.log_softmax import are_narrow, with_log_softmaxes_chosen
from ..compiler.graph import Node
from ..compiler.keys import Demand
from ..compiler.merging import with_functions_merged
from ..compiler.narrowing import narrowed
from ..compiler.scaling import Scale, power_near
from ..params import Parameters
from ..programs.interface import Argument, Interface, Signature, signature_of
from ..programs.preparation import Preparation
from ..programs.program import Network, simulated
from .models import Model

_SIMULATED_VALUES = 1 << 21  # of the largest tensor, over the samples that are simulated
_UNSEEN = 3  # how much larger other inputs' errors are taken to be
_BOOTSTRAP_BITS = 15, 17  # to try for large tensors
_SMALL_SCALE_BITS = 35  # the least that a sign allows
_UNNOTICED = 1 / 4  # of an error: another as large, if independent, adds 3% to it
_SMALL, _LARGE = 2.0**-3, 2.0**8


class Built(NamedTuple):
    net: Network
    tried: Sequence[Array]  # the inputs that it simulated
    loss: float  # its largest error on them, as a share of its output
    problems: list[str]
    compiled: Compiled
    found: Sequence[Array]  # its simulated outputs
    errors: Sequence[float]  # of each


class Calibrated:
    """``by_name`` says that the arguments came in a dict."""

    def __init__(
        self, model: Model, by_name: bool, pack: int, parameters: Parameters | None, own: Options
    ) -> None:
        self._model, self._by_name, self._pack, self._parameters = model, by_name, pack, parameters
        traced = model.traced(1)
        # A sequence model's rows have room for the items of a pack. Any other's take turns.
        self._traced = model.traced(pack) if pack > 1 and attentions_in(traced.outputs) else traced
        ends = narrowed(with_functions_merged(self._traced.outputs))
        self._turns = pack // ends[0].shape[0]
        capacity = parameters.slots if parameters else 1 << (search.LARGEST_RING - 1)
        self._slots = capacity // self._turns
        for room in (self._slots, 0):
            self._ends = with_log_softmaxes_chosen(ends, room)
            self._calibration = Calibration(self._ends, model.samples, model.expected)
            if are_narrow(self._ends, self._calibration, own.margin, own.bits, own.depth):
                break
        self._nodes = graph.walk(self._ends)
        self._peaks = {x: self._calibration[x].peak for x in self._nodes if x.op == "input"}
        self._sizes = [self._calibration[y].peak for y in self._ends]

    @property
    def has_maxima(self) -> bool:
        return any(node.op == "excess" for node in self._nodes)

    def built(self, options: Options, scale_bits: int) -> Built:
        traced, peaks, parameters = self._traced, self._peaks, self._parameters
        turns, slots = self._turns, self._slots
        factors: dict[object, float] = {
            x: _factor(peaks.get(x, 1.0)) for x in (*peaks, *traced.inputs)
        }
        factors |= {-1 - i: _factor(size) for i, size in enumerate(self._sizes)}
        outputs, origins, placements = fused(self._ends, self._calibration, factors, slots, options)
        preparation = None
        if len(traced.inputs) == len(traced.arguments) and origins.keys() <= set(traced.inputs):
            origins = {x: x for x in traced.inputs}
        else:
            preparation = Preparation(traced.arguments, [x.detail for x in origins])

        stored = [options.margin * size / factors[-1 - i] for i, size in enumerate(self._sizes)]
        compiled = search.best_parameters(
            list(origins), placements, outputs, stored, turns, parameters, scale_bits
        )
        levels, arguments = compiled.schedule.input_levels, []
        for name, x, port, level in zip(
            _names(origins), origins.values(), compiled.inputs, levels, strict=True
        ):
            peak = peaks[x] if x in peaks else abs(self._model.samples[name]).max()
            radius = float(f"{options.margin * peak * 1.05:.2g}")
            port = port._replace(scale=Scale(factors[x]))
            arguments.append(Argument(name, port, level, (-radius, radius)))
        compiled.outputs = [
            port._replace(scale=Scale(factors[-1 - i])) for i, port in enumerate(compiled.outputs)
        ]
        shapes = [y.shape for y in outputs]
        signature = Signature(arguments, shapes, True, self._pack, self._by_name, (), preparation)
        net = self._network(compiled, signature)

        tried, expected = self._some_samples()
        tried = preparation(tried) if preparation else tried
        found, problems = simulated(net, tried)
        errors = [float(abs(a - b).max()) for a, b in zip(found, expected, strict=True)]
        compiled.outputs = [
            port._replace(error=Error(_UNSEEN * error / port.scale.factor, tolerance=math.inf))
            for port, error in zip(compiled.outputs, errors, strict=True)
        ]
        loss = max(error / (size or 1) for error, size in zip(errors, self._sizes, strict=True))
        return Built(net, tried, loss, problems, compiled, found, errors)

    def coarsened(self, built: Built, may_add_keys: bool) -> Network:
        """With fewer bits in its bootstraps and its scale, if that does not show in its error."""
        compiled, rows = built.compiled, self._ends[0].shape[0]
        if built.problems:
            return built.net
        count = rows * max(len(built.found[0]) // rows // 4, 1)
        for coarser in self._coarser(compiled, may_add_keys):
            net = self._network(coarser, signature_of(built.net.interface))
            found, problems = simulated(net, [x[:count] for x in built.tried])
            pairs = zip(found, built.found, built.errors, strict=True)
            if not problems and all(
                abs(a - b[:count]).max() <= _UNNOTICED * e for a, b, e in pairs
            ):
                return net
        return built.net

    def _coarser(self, compiled: Compiled, may_add_keys: bool) -> Iterator[Compiled]:
        """The fastest first. Attention's sums and variances need all the bits of their scale."""
        has_attention = bool(attentions_in(self._ends))
        for bits in filter(compiled.can_spare, _BOOTSTRAP_BITS):
            if has_attention:
                yield compiled.with_bootstraps_of(bits, 0)
                continue
            may_shrink = self._parameters is None and bits == _BOOTSTRAP_BITS[0]
            for scale_bits in [_SMALL_SCALE_BITS] * may_shrink + [None]:
                other = search.refitted(compiled, scale_bits).with_bootstraps_of(bits, 0)
                yield search.with_a_second_size(other) if may_add_keys else other

    def _network(self, compiled: Compiled, signature: Signature) -> Network:
        params = compiled.params
        compiled.inputs = [
            x.port._replace(error=Error.fresh(params, x.port.placement.slots))
            for x in signature.arguments
        ]
        ends = zip(
            signature.arguments, compiled.inputs, compiled.schedule.input_levels, strict=True
        )
        arguments = [x._replace(port=port, level=level) for x, port, level in ends]
        keys = Demand(params).add(compiled.schedule).all_keys()
        interface = Interface(params, keys, signature._replace(arguments=arguments))
        return Network(compiled, interface, self._model.structure)

    def _some_samples(self) -> tuple[list[Array], list[Array]]:
        """With their outputs."""
        expected = self._model.expected or self._calibration.first
        largest = max(math.prod(node.shape) for node in self._nodes)
        packs = max(_SIMULATED_VALUES // largest, 1)
        count = min(packs * self._ends[0].shape[0], len(self._calibration.first[0]))
        return [x[:count] for x in self._model.samples.values()], [y[:count] for y in expected]


def _factor(peak: float) -> float:
    """By which an input or an output is stored."""
    return 1.0 if _SMALL <= peak <= _LARGE else float(power_near(peak))


def _names(inputs: Iterable[Node]) -> list[str]:
    """Each is that of its first argument, with a number if that is taken."""
    names: list[str] = []
    for x in inputs:
        name = x.detail.arguments[0]
        numbered = (f"{name} {i}" for i in itertools.count(2))
        names.append(next(each for each in itertools.chain([name], numbered) if each not in names))
    return names
