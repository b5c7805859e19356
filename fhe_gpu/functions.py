"""Functions of encrypted arrays, on a stated interval and to a stated precision."""

from .arrays.iterations import reciprocal
from .arrays.ordering import absolute, amax, argmax, greater, maximum, minimum, relu, sign, sort
from .arrays.smooth import (
    approximate,
    exp,
    gelu,
    log,
    rsqrt,
    sigmoid,
    sqrt,
    tanh,
)
from .arrays.softmax import log_softmax, softmax

__all__ = [
    "absolute",
    "amax",
    "approximate",
    "argmax",
    "exp",
    "gelu",
    "greater",
    "log",
    "log_softmax",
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
