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
from ..compiler.exact import evaluated
from ..compiler.fusion import fused
from ..compiler.graph import Node
from ..compiler.keys import Demand
from ..params import Parameters
from ..programs.interface import Argument, Interface, Signature
from ..programs.program import Network

_TOLERANCE = 1e-3  # of the largest output; float32 rounding is far below it
_CALIBRATED_AT_ONCE = 1 << 23  # values of the largest tensor
_ERROR_SAMPLES = 8


def compile(
    model: Any,
    samples: object,
    *,
    pack: int = 1,
    bits: int = 8,
    margin: float = 1.5,
    parameters: Parameters | None = None,
) -> Network:
    """Make an unmodified ``torch.nn.Module``, in eval mode, run on encrypted input.

    Args:
        samples: typical inputs, with the batch on the first axis: an array, or a tuple or dict of
            the model's arguments. They set each activation's range.
        pack: a power of two; that many inputs share their ciphertexts, and a batch has no more.
        bits: ReLU and max pooling are good to 2^-bits of their range, and other activations to
            four bits more.
        margin: each range is this many times the largest value of the samples. An input that
            leaves a range gets a wrong result, which ``net.simulate`` can tell in advance.
        parameters: by default the smallest that are secure, without bootstrapping if possible.

    Raises:
        ValueError: a layer cannot run encrypted; the message names it.
        ParameterError: the given parameters have too little precision for a ReLU.
    """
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
    outputs = fused(traced.outputs, peaks, float(margin), bits)
    magnitudes = [margin * peaks[y] for y in traced.outputs]
    compiled = search.best_parameters(traced.inputs, outputs, magnitudes, pack, parameters)
    params, levels = compiled.params, compiled.schedule.input_levels
    for y, peak, level in zip(outputs, magnitudes, compiled.output_levels, strict=True):
        if peak > params.max_value(level):
            raise ValueError(
                f"the outputs of {y.layer!r} reach {peak / margin:.6g}, too much for level "
                f"{level}. Scale them down, or use a larger depth."
            )
    arguments = list(map(Argument, traced.samples, compiled.inputs, levels))
    signature = Signature(
        arguments, [y.shape for y in outputs], True, pack, isinstance(samples, Mapping)
    )
    interface = Interface(params, Demand(params).add(compiled.schedule).all_keys(), signature)
    reference = tuple(
        [np.array(x[:_ERROR_SAMPLES]) for x in side] for side in (inputs.values(), traced.expected)
    )
    return Network(compiled, interface, traced.structure, lambda: (reference[0], reference[1]))


def _calibrated(
    inputs: Mapping[Node, Array], outputs: Sequence[Node], expected: Sequence[Array]
) -> dict[Node, float]:
    """The largest magnitude of each node. The graph must give what the model did."""
    peaks = dict.fromkeys(graph.walk(outputs), 0.0)
    step = max(_CALIBRATED_AT_ONCE // max(math.prod(node.shape) for node in peaks), 1)
    for first in range(0, len(expected[0]), step):
        batch = {
            node: np.ascontiguousarray(
                np.moveaxis(x[first : first + step], 0, -1)[None], np.float32
            )
            for node, x in inputs.items()
        }
        for node, values in evaluated(batch, outputs):
            if not math.isfinite(peak := float(abs(values).max())):
                raise ValueError(
                    f"the layer {node.layer!r} gives values that are not finite on the samples. "
                    "Check its weights for NaN and infinity."
                )
            peaks[node] = max(peaks[node], peak)
            for wanted in (x for y, x in zip(outputs, expected, strict=True) if y is node):
                error = abs(np.moveaxis(values[0], -1, 0) - wanted[first : first + step]).max()
                if not error <= _TOLERANCE * abs(wanted).max():
                    raise ValueError(
                        "the model gives other results for a batch than for its items one by one. "
                        "It must be deterministic, and treat each item on its own."
                    )
    return peaks
