"""Seeded programs on ordinary data of every magnitude, with NumPy or PyTorch as the oracle."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import fhe_gpu as fhe

Step = Callable[[Any, Any], Any]


class Case(NamedTuple):
    name: str
    function: Step
    values: list[Any]  # x and y
    samples: list[Any]  # others like them
    intervals: dict[str, Any]


def _data(rng: Any, kind: str, shape: tuple[int, ...]) -> tuple[Any, Any, tuple[Any, Any]]:
    """Values, samples and their true interval."""
    size = 10.0 ** rng.uniform(-9, 13)
    if kind == "whole":
        low = int(rng.integers(-50, 50))
        ends = low, low + int(rng.integers(5, 120))
        return *rng.integers(ends[0], ends[1] + 1, (2, *shape)), ends
    ends = {
        "signed": (-size, size),
        "from zero": (0, size),
        "positive": (size / rng.uniform(2, 100), size),
        "timestamps": (1.7e9, 1.7e9 + 10 ** rng.uniform(2, 7)),
        "columns": (0, 10.0 ** rng.uniform(-6, 9, shape[-1])),
    }[kind]
    return *rng.uniform(*ends, (2, *shape)), ends


def _arithmetic(rng: Any, shape: tuple[int, int], size: Any) -> dict[str, Step]:
    constant, shift = 10.0 ** rng.uniform(-9, 9), np.max(size) * rng.uniform(-2, 2)
    matrix, mask = rng.normal(0, constant, (shape[1], 3)), rng.random(shape) < 0.7
    cubic = np.polynomial.Polynomial(rng.normal(size=4), domain=[-np.max(size), np.max(size)])
    return {
        "sum": lambda x, y: x.sum(),
        "column means": lambda x, y: x.mean(0),
        "variance": lambda x, y: x.var(),
        "column variances": lambda x, y: x.var(0, ddof=1),
        "centred": lambda x, y: x - x.mean(0),
        "square": lambda x, y: x * x,
        "cube": lambda x, y: x**3,
        "product": lambda x, y: x * y,
        "sum of two": lambda x, y: x + y * constant,
        "affine": lambda x, y: (x + shift) / constant,
        "relative": lambda x, y: x / size,
        "matrix": lambda x, y: x @ matrix,
        "dot": lambda x, y: x[:, 0] @ y[:, -1],
        "gram": lambda x, y: x[:8].T @ y[:8],
        "masked": lambda x, y: np.where(mask, x, -constant),
        "joined": lambda x, y: np.concatenate([x, y], 1)[::2],
        "differences": lambda x, y: x[1:] - x[:-1],
        "cubic": lambda x, y: _either(cubic, partial(fhe.polyval, cubic), x),
    }


def _either(clear: Callable[..., Any], encrypted: Callable[..., Any], x: Any) -> Any:
    return (encrypted if isinstance(x, fhe.EncryptedArray) else clear)(x)


def _functions(rng: Any, ends: tuple[Any, Any]) -> dict[str, tuple[list[str], Step]]:
    """Each with the kinds of data that it takes."""
    size, middle = np.maximum(-ends[0], ends[1]), (ends[0] + ends[1]) // 2
    gain, sized = rng.uniform(1, 6) / size, ["signed", "from zero", "positive", "columns"]
    functions, everything = fhe.functions, [*sized, "timestamps"]
    softmax = partial(_either, partial(special.softmax, axis=-1), functions.softmax)
    return {
        "reciprocal": (["positive"], lambda x, y: 1 / x),
        "ratio": (["positive"], lambda x, y: y / x),
        "root": (["from zero", "positive", "columns"], lambda x, y: np.sqrt(x)),
        "inverse root": (["positive"], lambda x, y: x**-0.5),
        "deviation": (everything, lambda x, y: x.std(0)),
        "norm": (sized, lambda x, y: np.linalg.norm(x, axis=1)),
        "logarithm": (["positive"], lambda x, y: np.log(x)),
        "exponential": (sized, lambda x, y: np.exp(x * gain)),
        "tanh": (sized, lambda x, y: np.tanh(x * gain)),
        "sigmoid": (
            sized,
            lambda x, y: _either(special.expit, functions.sigmoid, x * gain).mean(0),
        ),
        "softmax": (sized, lambda x, y: softmax(x * gain / 2)),
        "absolute": (["signed"], lambda x, y: abs(x)),
        "largest": (everything, lambda x, y: x[:, :2].max(1)),
        "count": (["whole"], lambda x, y: (x >= middle).sum(0)),
        "between": (["whole"], lambda x, y: (x > middle) & ~(x == middle + 2)),
        "argmax": (["whole"], lambda x, y: x[:, :3].argmax(1)),
    }


def random_case(seed: int, with_functions: bool) -> Case:
    """One step of arithmetic or one function, and often a second step on its result."""
    rng = np.random.default_rng([seed, with_functions])
    shape, kinds = (int(rng.integers(4, 60)), int(rng.integers(2, 9))), None
    if with_functions:
        name = str(rng.choice(list(menu := _functions(rng, (0, 1)))))
        kinds = menu[name][0]
    kind = str(
        rng.choice(kinds or ["signed", "from zero", "positive", "timestamps", "columns", "whole"])
    )
    (x, other_x, ends), (y, other_y, other_ends) = (
        _data(rng, each, shape) for each in (kind, str(rng.choice(["signed", "positive"])))
    )
    if with_functions:
        first = _functions(rng, ends)[name][1]
    else:
        steps = _arithmetic(rng, shape, np.maximum(-ends[0], ends[1]))
        first = steps[name := str(rng.choice(list(steps)))]
    factor = 10.0 ** rng.uniform(-6, 6)
    endings: dict[str, Callable[[Any], Any]] = {
        "scaled": lambda z: z * factor,
        "squared": lambda z: (z * 1) ** 2,
        "averaged": lambda z: z.mean(),
    }
    ending = str(rng.choice([*endings, "", "", ""]))
    return Case(
        f"{name} of {kind} {ending}".strip(),
        lambda x, y: endings.get(ending, lambda z: z)(first(x, y)),
        [x, y],
        [other_x, other_y],
        {"x": ends, "y": other_ends},
    )


def random_network(seed: int) -> tuple[Any, Any, Any]:
    """A model of PyTorch, samples, and other inputs like them."""
    import torch

    rng, nn = np.random.default_rng(seed), torch.nn
    torch.manual_seed(seed)
    activation = [nn.Tanh, nn.SiLU, nn.GELU, nn.Sigmoid][seed % 4]
    model, (before, after) = (
        nn.Sequential(nn.Linear(6, 8), activation(), nn.Linear(8, 3)),
        10.0 ** rng.uniform(-9, 13, 2),
    )
    with torch.no_grad():
        model[0].weight /= before
        for weight in model[2].parameters():
            weight *= after
    inputs = (torch.rand(260, 6) * 2 - 1) * before
    return model.eval(), inputs[4:], inputs[:4]
