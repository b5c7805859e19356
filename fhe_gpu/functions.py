"""Functions of encrypted arrays, on a stated interval and to a stated precision."""

from .arrays.ordering import absolute, amax, argmax, greater, maximum, minimum, relu, sign, sort
from .arrays.smooth import (
    approximate,
    exp,
    gelu,
    log,
    reciprocal,
    rsqrt,
    sigmoid,
    softmax,
    sqrt,
    tanh,
)

__all__ = [
    "absolute",
    "amax",
    "approximate",
    "argmax",
    "exp",
    "gelu",
    "greater",
    "log",
    "maximum",
    "minimum",
    "reciprocal",
    "relu",
    "rsqrt",
    "sigmoid",
    "sign",
    "softmax",
    "sort",
    "sqrt",
    "tanh",
]
