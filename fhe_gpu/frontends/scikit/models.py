"""The scores of linear models, perceptrons, support vector machines and k-means."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...arrays import smooth
from ...arrays.iterations import reciprocal
from ...arrays.notes import known
from ...arrays.ordering import absolute, relu
from ...backend import Array
from . import links
from .names import dense, name_of, refuse
from .signals import Signal

_KERNELS = "SVC", "NuSVC", "SVR", "NuSVR"
_CLUSTERS = "KMeans", "MiniBatchKMeans"
_PERCEPTRONS = "MLPClassifier", "MLPRegressor"
_FAR = 2  # times the calibrated squared distance, since a wide exponential is cheap


def is_model(step: Any) -> bool:
    is_linear = type(step).__module__.startswith("sklearn.linear_model.") and hasattr(step, "coef_")
    return is_linear or name_of(step) in (
        *_KERNELS,
        *_CLUSTERS,
        *_PERCEPTRONS,
        "LinearSVC",
        "LinearSVR",
    )


def scores(model: Any, x: Signal, method: str, bits: int) -> tuple[Signal, str]:
    """With the link that leads from them to chances or predictions."""
    name = name_of(model)
    if name in _PERCEPTRONS:
        return _perceptron(model, x, bits), model.out_activation_
    if name in _KERNELS:
        return _machine(model, x, method, bits), "identity"
    if name in _CLUSTERS:
        centres = model.cluster_centers_
        if method == "transform":
            return _distances(x, centres), "identity"
        nearness = x.times(2 * centres.T, -np.square(centres).sum(1))
        return nearness, "identity"
    weights = np.atleast_2d(dense(model.coef_)).T
    return x.times(weights, model.intercept_), _linear_link(model, weights.shape[1], method)


def _linear_link(model: Any, outputs: int, method: str) -> str:
    name = name_of(model)
    if name == "TweedieRegressor":
        is_log = model.link == "log" or (model.link == "auto" and model.power > 0)
        return "exp" if is_log else "identity"
    if method != "predict_proba":
        return "exp" if name in ("PoissonRegressor", "GammaRegressor") else "identity"
    if getattr(model, "loss", "log_loss") != "log_loss":
        refuse(model, f"with loss={model.loss!r}", 'Pass method="decision_function" or "predict"')
    is_apart = name == "SGDClassifier" or model.solver == "liblinear"
    is_apart |= getattr(model, "multi_class", "") == "ovr"
    return "logistic" if outputs == 1 else "one versus rest" if is_apart else "softmax"


def _perceptron(model: Any, x: Signal, bits: int) -> Signal:
    *hidden, last = zip(model.coefs_, model.intercepts_, strict=True)
    for i, layer in enumerate(hidden):
        x, what = x.times(*layer), f"the hidden layer {i}"
        if model.activation == "relu":
            y = relu(x.unit(0.0, radius := x.radius(), what), bits=max(bits - 2, 2))
            x = x.replaced(y, np.maximum(x.clear, 0), radius)
        elif model.activation != "identity":
            function = np.tanh if model.activation == "tanh" else links.logistic
            x = x.mapped(what, function, bits, (0.0, x.radius()))
    return x.times(*last)


def _squared_distances(x: Signal, points: Array) -> Signal:
    """From the samples' mean, so that little cancels."""
    mean = x.clear.mean(0)
    x, points = x.scaled(1.0, -mean), points - mean
    unit = x.unit(0.0, radius := x.radius())
    norms = x.replaced(unit * unit, x.clear**2, radius**2).times(np.ones((x.width, len(points))))
    return norms.plus(x.times(-2 * points.T, np.square(points).sum(1)))


def _distances(x: Signal, points: Array) -> Signal:
    squares = _squared_distances(x, points)
    half = squares.radius() / 2
    unit = squares.unit(half, half, "the distances")
    roots = smooth.sqrt(known(unit + 1, 0, 2), bits=12)
    return x.replaced(roots, np.sqrt(squares.clear.clip(0)), half**0.5)


def _kernel(model: Any, x: Signal) -> Signal:
    vectors, gamma = dense(model.support_vectors_), vars(model)["_gamma"]
    if model.kernel == "linear":
        return x.times(vectors.T)
    if model.kernel == "rbf":
        exponents = _squared_distances(x, vectors).scaled(-gamma)
        half = _FAR * exponents.radius() / 2
        return exponents.mapped("the kernel", np.exp, links.VALUE_BITS + 2, (-half, half))
    bases = x.times(gamma * vectors.T, model.coef0)
    return bases.mapped("the kernel", lambda v: v**model.degree, 40)


def _machine(model: Any, x: Signal, method: str, bits: int) -> Signal:
    if model.kernel not in ("linear", "poly", "rbf"):
        refuse(model, f"with kernel={model.kernel!r:.40}")
    kernel, duals = _kernel(model, x), dense(model.dual_coef_)
    if len(duals) == 1:
        z = kernel.times(duals.T, model.intercept_)
        return _calibrated(model, z) if method == "predict_proba" else z
    if method == "predict_proba":
        refuse(
            model,
            "with probability=True and over two classes",
            'Pass method="decision_function" or "predict"',
        )
    # One against one: a support vector has a coefficient for each class but its own.
    classes = len(model.classes_)
    own, pairs = np.repeat(np.arange(classes), model.n_support_), links.duels(classes)
    weights = [
        duals[j - 1] * (own == i) + duals[i] * (own == j)
        for i, j in zip(*np.triu_indices(classes, 1), strict=True)
    ]
    z = kernel.times(np.transpose(weights), model.intercept_)
    if method == "decision_function" and model.decision_function_shape == "ovo":
        return z
    votes = links.sides(z, bits + 1, 0).times(pairs / 2, (classes - 1) / 2)
    if method == "predict" and not model.break_ties:
        return votes
    return votes.plus(_squashed(z.times(pairs)).scaled(1 / 3))


def _calibrated(model: Any, z: Signal) -> Signal:
    """Platt's sigmoid. libsvm only iterates toward it, and stops up to 0.005 away."""
    slope, shift = (float(vars(model)[name][0]) for name in ("_probA", "_probB"))
    return links.linked(z.scaled(-slope, shift), "logistic")


def _squashed(z: Signal) -> Signal:
    """z / (|z| + 1)."""
    radius = int(z.radius()) + 1
    unit = z.unit(0.0, radius, "the scores")
    inverse = reciprocal(known(absolute(unit, bits=12) * radius + 1, 0.9, radius + 1), bits=12)
    return z.replaced(known(unit * radius * inverse, -1, 1), z.clear / (abs(z.clear) + 1))
