"""ONNX's functions of one element. Keywords are their attributes."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import erf, expit

from ...backend import Array


def _elu(x: Array, alpha: float) -> Array:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


def _gelu(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return x * expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return x * (1 + erf(x * math.sqrt(0.5))) / 2


def _plain(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(x)


ACTIVATIONS: dict[str, Callable[..., Array]] = {
    **{
        name: _plain(getattr(np, name.lower()))
        for name in "Abs Cos Cosh Exp Expm1 Log Log1p Sin Sinh Tan Tanh".split()  # noqa: SIM905
    },
    **{
        name: _plain(getattr(np, f"arc{name[1:]}"))
        for name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh")
    },
    "Celu": lambda x, alpha: np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0),
    "Elu": _elu,
    "Erf": _plain(erf),
    "Gelu": _gelu,
    "HardSigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Selu": lambda x, alpha, gamma: gamma * _elu(x, alpha),
    "Shrink": lambda x, bias, lambd: np.where(abs(x) > lambd, x - bias * np.sign(x), 0),
    "Sigmoid": _plain(expit),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": lambda x, alpha: x * expit(alpha * x),
}
