"""From a model and samples of its input to a network, with the parameters that suit it."""

import itertools
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ..backend.libraries import import_optional, is_instance
from ..checks import between
from ..compiler import graph, search
from ..compiler.accuracy import Error
from ..compiler.calibration import Calibration
from ..compiler.fusion import attentions_in, fused
from ..compiler.graph import Node
from ..compiler.keys import Demand
from ..compiler.merging import with_functions_merged
from ..compiler.narrowing import narrowed
from ..compiler.scaling import Scale, power_near
from ..errors import warn
from ..params import Parameters
from ..programs.interface import Argument, Interface, Signature
from ..programs.preparation import Preparation
from ..programs.program import Network, simulated
from ..programs.upload import checked_limit, within_upload
from .models import Model
from .scikit import compile_estimator, is_estimator

_SIMULATED_VALUES = 1 << 21  # of the largest tensor, over the samples that are simulated
_UNSEEN = 3  # how much larger other inputs' errors are taken to be
_SMALL, _LARGE = 2.0**-3, 2.0**8


def compile(
    model: Any,
    samples: object,
    *,
    pack: int = 1,
    bits: int | None = None,
    margin: float = 1.5,
    parameters: Parameters | None = None,
    upload_bytes: int | None = None,
    method: str | None = None,
) -> Network:
    """Make an unmodified model run on encrypted input.

    It simulates some samples, and gives an ``AccuracyWarning`` if their results are far off.

    Args:
        model: a ``torch.nn.Module`` in eval mode, an ``onnx.ModelProto``, or an ONNX file's path.
        samples: typical inputs, with the batch on the first axis: an array, or a tuple or dict of
            the model's arguments. They set each activation's range.
        pack: a power of two; that many inputs share their ciphertexts, and a batch has no more.
        bits: ReLU and max pooling are good to 2^-bits of their range, and other activations to
            four bits more. By default it is 8, and for an estimator 16, which its trees resolve.
        margin: each range is this many times the largest value of the samples. An input that
            leaves a range gets a wrong result, which decryption reports.
        parameters: by default the smallest that are secure, without bootstrapping if possible.
        upload_bytes: the most that a client's file of keys may take.
        method: of an estimator. By default, the first that it has of ``predict_proba``,
            ``decision_function``, ``predict`` and ``transform``.

    Raises:
        ValueError: a layer cannot run encrypted; the message names it.
        ParameterError: the given parameters have too little precision for a ReLU, or no keys fit
            in ``upload_bytes``; the message gives the least that would do.
    """
    limit = checked_limit(upload_bytes)
    pack = between("pack", pack, 1, 1 << (search.LARGEST_RING - 1))
    bits = None if bits is None else between("bits", bits, 2, 18)
    if parameters is not None and not isinstance(parameters, Parameters):
        raise TypeError(f"parameters must be Parameters, not {type(parameters).__name__}")
    if pack & (pack - 1) or (parameters and pack > parameters.slots):
        raise ValueError(f"pack must be a power of two, and at most the slots, not {pack}")
    if not isinstance(margin, numbers.Real) or not 1 <= margin < math.inf:
        raise ValueError(f"margin must be a number from 1 up, not {margin!r}")
    if is_estimator(model):
        options = method, pack, bits, float(margin), parameters, limit
        return compile_estimator(model, samples, *options)
    if method is not None:
        raise TypeError(f"method is for scikit-learn's estimators, not for {type(model).__name__}")
    bits = bits or 8
    own, slots = (
        _model_of(model, samples),
        parameters.slots if parameters else 1 << (search.LARGEST_RING - 1),
    )
    traced = own.traced(1)
    # A sequence model's rows have room for the items of a pack. Any other's take turns.
    if pack > 1 and attentions_in(traced.outputs):
        traced = own.traced(pack)
    ends, turns = (
        narrowed(with_functions_merged(traced.outputs)),
        pack // traced.outputs[0].shape[0],
    )
    calibration, nodes = Calibration(ends, own.samples, own.expected), graph.walk(ends)
    peaks = {x: calibration[x].peak for x in nodes if x.op == "input"}
    sizes = [calibration[y].peak for y in ends]
    factors: dict[object, float] = {x: _factor(peaks.get(x, 1.0)) for x in (*peaks, *traced.inputs)}
    factors |= {-1 - i: _factor(size) for i, size in enumerate(sizes)}
    may_deepen = parameters is None or parameters.bootstrap
    outputs, origins, placements = fused(
        ends, calibration, factors, float(margin), bits, slots // turns, may_deepen
    )
    stored = [margin * size / factors[-1 - i] for i, size in enumerate(sizes)]

    preparation = None
    if len(traced.inputs) == len(traced.arguments) and origins.keys() <= set(traced.inputs):
        origins = {x: x for x in traced.inputs}
    else:
        preparation = Preparation(traced.arguments, [x.detail for x in origins])
    largest = max(math.prod(node.shape) for node in nodes) // ends[0].shape[0]
    count = max(min(_SIMULATED_VALUES // largest, len(calibration.first[0])), 1)
    tried = [x[:count] for x in own.samples.values()]
    tried = preparation(tried) if preparation else tried

    def built(scale_bits: int) -> tuple[Network, float, list[str]]:
        """With its largest error on some samples, as a share of its output, and what went wrong."""
        compiled = search.best_parameters(
            list(origins), placements, outputs, stored, turns, parameters, scale_bits
        )
        params, arguments = compiled.params, []
        compiled.inputs = [
            port._replace(scale=Scale(factors[x]), error=Error.fresh(params, port.placement.slots))
            for x, port in zip(origins.values(), compiled.inputs, strict=True)
        ]
        compiled.outputs = [
            port._replace(scale=Scale(factors[-1 - i])) for i, port in enumerate(compiled.outputs)
        ]
        for name, x, port, level in zip(
            _names(origins),
            origins.values(),
            compiled.inputs,
            compiled.schedule.input_levels,
            strict=True,
        ):
            peak = peaks[x] if x in peaks else abs(own.samples[name]).max()
            radius = float(f"{margin * peak * 1.05:.2g}")
            arguments.append(Argument(name, port, level, (-radius, radius)))
        shapes, by_name = [y.shape for y in outputs], isinstance(samples, Mapping)
        signature = Signature(arguments, shapes, True, pack, by_name, preparation=preparation)
        interface = Interface(params, Demand(params).add(compiled.schedule).all_keys(), signature)
        net = Network(compiled, interface, own.structure)
        found, problems = simulated(net, tried)
        errors = [
            float(abs(a - b[:count]).max())
            for a, b in zip(found, own.expected or calibration.first, strict=True)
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
    return within_upload(net, limit, parameters is None, tried)


def _model_of(model: Any, samples: object) -> Model:
    if isinstance(model, str | os.PathLike) or is_instance(model, "onnx", "ModelProto"):
        import_optional("onnx")
        from .onnx import model as onnx_model

        return onnx_model.model_of(model, samples)
    if not is_instance(model, "torch.nn", "Module"):
        raise TypeError(
            "model must be a torch.nn.Module, an ONNX model or the path of one, not "
            f"{type(model).__name__}"
        )
    from .pytorch.export import model_of

    return model_of(model, samples)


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
