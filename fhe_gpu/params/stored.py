"""Parameters as JSON values, and back with every check."""

import itertools
import math
from typing import Any

from ..checks import integer
from ..errors import ParameterError
from . import bootstrapping, chain
from .digits import MARGIN, MAX_CONVERTED
from .parameters import Parameters
from .primes import MAX_PRIMES, log2_product
from .search import Shape
from .security import max_log_qp


def describe(params: Parameters) -> dict[str, Any]:
    return {
        "log_n": params.log_n,
        "security": params.security,
        "scale_bits": params.scale_bits,
        "base_scale": params._scales[0],
        "levels": params.levels[: params._top + 1],
        "bootstrap_levels": params.levels[params._top + 1 :],
        "special": params.special,
        "digits": [len(digit) for digit in params._digits],
    } | ({"parties": params.parties} if params.parties > 1 else {})


def rebuild(stored: Any) -> Parameters:
    """A security level that the primes do not reach becomes None.

    Raises:
        ParameterError, TypeError, ValueError, KeyError: ``describe`` cannot have made it.
    """
    log_n, scale_bits = integer("log_n", stored["log_n"]), stored["scale_bits"]
    lower = Parameters.from_primes(
        log_n, stored["levels"], stored["special"], scale_bits=scale_bits, security=None
    )
    upper = bootstrapping.checked_upper_levels(
        log_n, lower.levels, lower.special, stored["bootstrap_levels"]
    )
    levels, special = lower.levels + upper, lower.special
    primes = chain.spanned(levels)
    if len(primes + special) > MAX_PRIMES:
        raise ParameterError(f"a key can have at most {MAX_PRIMES} primes")

    ends = [0, *itertools.accumulate(integer("a digit", size) for size in stored["digits"])]
    digits = tuple(primes[start:end] for start, end in itertools.pairwise(ends))
    if (
        ends[-1] != len(primes)
        or ends != sorted(set(ends))
        or any(
            len(digit) > MAX_CONVERTED or MARGIN * math.prod(digit) > math.prod(special)
            for digit in digits
        )
    ):
        raise ParameterError("the digits do not fit the primes")
    if not abs(math.log2(stored["base_scale"]) - scale_bits) < 1:
        raise ParameterError("the scale is not that of scale_bits")
    scales = chain.canonical_scales(lower.levels, float(stored["base_scale"]))

    security = None if stored["security"] is None else integer("security", stored["security"])
    if log2_product(primes + special) > max_log_qp(log_n, security) or (upper and security != 128):
        security = None
    params = object.__new__(Parameters)
    params._adopt(Shape(log_n, levels, special, digits, scales), scale_bits, security)
    return params._shared_by(stored.get("parties", 1))
