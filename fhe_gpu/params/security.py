"""How large a modulus each ring can carry.

The figures are for a uniform ternary secret and errors of standard deviation 3.19, from table 5.2
of Bossuat et al., "Security Guidelines for Implementing Homomorphic Encryption" (2024).
"""

import math

from ..errors import ParameterError

RING_SIZES = range(12, 18)

_MAX_LOG_QP = {
    128: (106, 214, 430, 868, 1747, 3523),
    192: (73, 147, 297, 597, 1199, 2411),
    256: (56, 114, 230, 462, 929, 1866),
}


def max_log_qp(log_n: int, security: int | None) -> float:
    """The most bits that all the primes of a key may have together."""
    if log_n not in RING_SIZES:
        raise ParameterError(f"log_n must be from 12 to 17, not {log_n}")
    if security is None:
        return math.inf
    if security not in _MAX_LOG_QP:
        raise ParameterError(
            f"security must be 128, 192 or 256, not {security}. "
            "For insecure experiments, pass security=None."
        )
    return _MAX_LOG_QP[security][RING_SIZES.index(log_n)]
