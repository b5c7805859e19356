"""From a PyTorch model to a network, with the parameters that suit it."""

import math
import numbers
from contextlib import suppress
from typing import Any

from ..arrays.array import plain
from ..backend.libraries import import_optional
from ..checks import between
from ..errors import ParameterError
from ..params import Parameters
from ..params.security import RING_SIZES
from .costs import Costs
from .interface import checked_batch
from .network import Network
from .packing import Packing
from .program import Program
from .schedule import depth_of

_LARGEST_RING = 16
_BOOTSTRAPPING_DEPTHS = range(9, 17)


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
        samples: typical inputs, with the batch on the first axis. They set each activation's range.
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
    values = plain(samples)
    values = checked_batch(values, values.shape[1:])
    pack, bits = between("pack", pack, 1, 1 << (_LARGEST_RING - 1)), between("bits", bits, 2, 18)
    if parameters is not None and not isinstance(parameters, Parameters):
        raise TypeError(f"parameters must be Parameters, not {type(parameters).__name__}")
    if pack & (pack - 1) or (parameters and pack > parameters.slots):
        raise ValueError(f"pack must be a power of two, and at most the slots, not {pack}")
    if not isinstance(margin, numbers.Real) or not 1 <= margin < math.inf:
        raise ValueError(f"margin must be a number from 1 up, not {margin!r}")
    for library in ("torch", "scipy"):
        import_optional(library)
    from .tracing import trace

    program = trace(model, values, float(margin), bits, parameters)
    candidates = [parameters] if parameters else _candidates(program, pack)
    packing = Packing(program, candidates[0].slots, pack)
    if not candidates[0].bootstrap:
        return Network(packing, candidates[0], ())
    choices = {params: Costs(packing, params).best_choice() for params in candidates}
    best = min(choices, key=choices.__getitem__)
    return Network(packing, best, choices[best].bootstraps)


def _candidates(program: Program, pack: int) -> list[Parameters]:
    """All in one ring, which holds the largest tensor whole, up to 2^16."""
    slots = pack * max(step.size for step in program.steps)
    least = min(max((slots - 1).bit_length() + 1, RING_SIZES[0]), _LARGEST_RING)
    for log_n in range(least, _LARGEST_RING + 1):
        with suppress(ParameterError):
            return [Parameters(depth_of(program), log_n=log_n)]
    return [
        Parameters(depth, bootstrap=True, log_n=_LARGEST_RING) for depth in _BOOTSTRAPPING_DEPTHS
    ]
