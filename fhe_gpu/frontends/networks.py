"""From a model and samples of its input to a network, with the parameters that suit it."""

import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

from ..backend.libraries import import_optional, is_instance
from ..checks import between
from ..compiler import search
from ..compiler.fusion import Options
from ..errors import warn
from ..params import Parameters
from ..programs.program import Network
from ..programs.upload import checked_limit, within_upload
from .calibrated import Calibrated
from .models import Model
from .scikit import compile_estimator, is_estimator

_MOST_BITS = 18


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
        parameters: by default the smallest that are secure, without bootstrapping if practical.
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
    bits = None if bits is None else between("bits", bits, 2, _MOST_BITS)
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
    bits, by_name = bits or 8, isinstance(samples, Mapping)
    may_bootstrap = parameters is None or parameters.bootstrap
    depth = parameters.depth if parameters else search.NETWORK_DEPTHS[-1]
    own = Options(float(margin), bits, bits, may_bootstrap, depth)
    calibrated = Calibrated(_model_of(model, samples), by_name, pack, parameters, own)
    best = calibrated.built(own, 40)
    if not best.loss <= 2.0**-bits and best.net.parameters.bootstrap and calibrated.has_maxima:
        # Neighbouring pixels mostly differ by a tiny share of the range of their differences.
        finer = calibrated.built(own._replace(maximum_bits=min(bits + 2, _MOST_BITS)), 40)
        best = finer if 1.5 * finer.loss < best.loss else best
    elif not best.loss <= 2.0**-bits and parameters is None and not best.net.parameters.bootstrap:
        finer = calibrated.built(own, 50)
        best = finer if 4 * finer.loss < best.loss else best
    loss, problems = best.loss, best.problems
    if problems or not loss <= 2.0 ** (3 - bits):
        warn(
            f"on its own samples, the network would be off by {loss:.3g} of its largest output. "
            + (
                "; ".join(problems)
                or "Ask for more bits, a smaller margin, or parameters with a larger scale."
            )
        )
    net = calibrated.coarsened(best, may_add_keys=limit is None)
    return within_upload(net, limit, parameters is None, best.tried)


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
