"""From a model and samples of its input to a network, with the parameters that suit it."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..backend import Array
from ..backend.libraries import import_optional
from ..checks import between
from ..compiler import graph, search
from ..compiler.accuracy import Error
from ..compiler.exact import evaluated
from ..compiler.fusion import fused
from ..compiler.graph import Node
from ..compiler.keys import Demand
from ..compiler.scaling import Scale, power_near
from ..errors import warn
from ..params import Parameters
from ..programs.interface import Argument, Interface, Signature
from ..programs.program import Network, simulated
from ..programs.upload import checked_limit, within_upload

_TOLERANCE = 1e-3  # of the largest output; float32 rounding is far below it
_CALIBRATED_AT_ONCE = 1 << 23  # values of the largest tensor
_SIMULATED, _UNSEEN = 8, 3  # samples, and how much larger other inputs' errors are taken to be
_SMALL, _LARGE = 2.0**-3, 2.0**8


def compile(
    model: Any,
    samples: object,
    *,
    pack: int = 1,
    bits: int = 8,
    margin: float = 1.5,
    parameters: Parameters | None = None,
    upload_bytes: int | None = None,
) -> Network:
    """Make an unmodified ``torch.nn.Module``, in eval mode, run on encrypted input.

    It simulates some samples, and gives an ``AccuracyWarning`` if their results are far off.

    Args:
        samples: typical inputs, with the batch on the first axis: an array, or a tuple or dict of
            the model's arguments. They set each activation's range.
        pack: a power of two; that many inputs share their ciphertexts, and a batch has no more.
        bits: ReLU and max pooling are good to 2^-bits of their range, and other activations to
            four bits more.
        margin: each range is this many times the largest value of the samples. An input that
            leaves a range gets a wrong result, which decryption reports.
        parameters: by default the smallest that are secure, without bootstrapping if possible.
        upload_bytes: the most that a client's file of keys may take.

    Raises:
        ValueError: a layer cannot run encrypted; the message names it.
        ParameterError: the given parameters have too little precision for a ReLU, or no keys fit
            in ``upload_bytes``; the message gives the least that would do.
    """
    limit = checked_limit(upload_bytes)
    pack = between("pack", pack, 1, 1 << (search.LARGEST_RING - 1))
    bits = between("bits", bits, 2, 18)
    if parameters is not None and not isinstance(parameters, Parameters):
        raise TypeError(f"parameters must be Parameters, not {type(parameters).__name__}")
    if pack & (pack - 1) or (parameters and pack > parameters.slots):
        raise ValueError(f"pack must be a power of two, and at most the slots, not {pack}")
    if not isinstance(margin, numbers.Real) or not 1 <= margin < math.inf:
        raise ValueError(f"margin must be a number from 1 up, not {margin!r}")
    import_optional("torch")
    from .pytorch.export import exported

    traced = exported(model, samples)
    inputs = dict(zip(traced.inputs, traced.samples.values(), strict=True))
    peaks = _calibrated(inputs, traced.outputs, traced.expected)
    factors: dict[Any, float] = {x: _factor(peaks.get(x, 1.0)) for x in traced.inputs}
    factors |= {-1 - i: _factor(peaks[y]) for i, y in enumerate(traced.outputs)}
    outputs = fused(traced.outputs, peaks, factors, float(margin), bits)
    sizes = [float(np.max(peaks[y])) for y in traced.outputs]
    stored = [margin * size / factors[-1 - i] for i, size in enumerate(sizes)]

    def built(scale_bits: int) -> tuple[Network, float, list[str]]:
        """With its largest error on some samples, as a share of its output, and what went wrong."""
        compiled = search.best_parameters(
            traced.inputs, outputs, stored, pack, parameters, scale_bits
        )
        params, arguments = compiled.params, []
        compiled.inputs = [
            port._replace(scale=Scale(factors[x]), error=Error.fresh(params, port.placement.slots))
            for x, port in zip(traced.inputs, compiled.inputs, strict=True)
        ]
        compiled.outputs = [
            port._replace(scale=Scale(factors[-1 - i])) for i, port in enumerate(compiled.outputs)
        ]
        for (name, values), port, level in zip(
            traced.samples.items(), compiled.inputs, compiled.schedule.input_levels, strict=True
        ):
            radius = float(f"{margin * abs(values).max() * 1.05:.2g}")
            arguments.append(Argument(name, port, level, (-radius, radius)))
        signature = Signature(
            arguments, [y.shape for y in outputs], True, pack, isinstance(samples, Mapping)
        )
        interface = Interface(params, Demand(params).add(compiled.schedule).all_keys(), signature)
        net = Network(compiled, interface, traced.structure)
        found, problems = simulated(net, [x[:_SIMULATED] for x in inputs.values()])
        errors = [
            float(abs(a - b[:_SIMULATED]).max())
            for a, b in zip(found, traced.expected, strict=True)
        ]
        compiled.outputs = [
            port._replace(error=Error(_UNSEEN * error / port.scale.factor, tolerance=math.inf))
            for port, error in zip(compiled.outputs, errors, strict=True)
        ]
        return (
            net,
            max(error / (size or 1) for error, size in zip(errors, sizes, strict=True)),
            problems,
        )

    net, loss, problems = built(40)
    if not loss <= 2.0**-bits and parameters is None and not net.parameters.bootstrap:
        finer = built(50)
        net, loss, problems = finer if 4 * finer[1] < loss else (net, loss, problems)
    if problems or not loss <= 2.0 ** (3 - bits):
        warn(
            f"on its own samples, the network would be off by {loss:.3g} of its largest output. "
            + (
                "; ".join(problems)
                or "Ask for more bits, a smaller margin, or parameters with a larger scale."
            )
        )
    return within_upload(net, limit, parameters is None, [x[:_SIMULATED] for x in inputs.values()])


def _factor(peaks: Array) -> float:
    """By which an input or an output is stored."""
    peak = float(np.max(peaks))
    return 1.0 if _SMALL <= peak <= _LARGE else float(power_near(peak))


def _calibrated(
    inputs: Mapping[Node, Array], outputs: Sequence[Node], expected: Sequence[Array]
) -> dict[Node, Array]:
    """The largest magnitude of each node, by channel. The graph must give what the model did."""
    peaks: dict[Node, Array] = dict.fromkeys(graph.walk(outputs), 0.0)
    step = max(_CALIBRATED_AT_ONCE // max(math.prod(node.shape) for node in peaks), 1)
    for first in range(0, len(expected[0]), step):
        batch = {
            node: np.ascontiguousarray(
                np.moveaxis(x[first : first + step], 0, -1)[None], np.float32
            )
            for node, x in inputs.items()
        }
        for node, values in evaluated(batch, outputs):
            others = tuple(axis for axis in range(values.ndim) if axis != 1 or values.ndim < 3)
            peak = np.maximum(
                values.max(others, keepdims=True), -values.min(others, keepdims=True)
            )[..., 0]
            if not np.isfinite(peak).all():
                raise ValueError(
                    f"the layer {node.layer!r} gives values that are not finite on the samples. "
                    "Check its weights for NaN and infinity."
                )
            peaks[node] = np.maximum(peaks[node], peak.astype(float))
            for wanted in (x for y, x in zip(outputs, expected, strict=True) if y is node):
                error = abs(np.moveaxis(values[0], -1, 0) - wanted[first : first + step]).max()
                if not error <= _TOLERANCE * abs(wanted).max():
                    raise ValueError(
                        "the model gives other results for a batch than for its items one by one. "
                        "It must be deterministic, and treat each item on its own."
                    )
    return peaks
