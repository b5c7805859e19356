"""From an estimator's scores to its chances, its predictions and its labels."""

from __future__ import annotations

import math

import numpy as np

from ...arrays import softmax as of_arrays
from ...arrays.notes import known
from ...arrays.ordering import signs
from ...backend import Array
from ...circuits.approximation import TooSteep
from .forests import is_zero
from .signals import Signal

CHANCE_BITS, VALUE_BITS = 12, 18

_SIGN_ERROR_BITS = 12
_NARROWEST = 2.0**-6  # range of one score, as a share of the widest


def logistic(z: Array) -> Array:
    return (1 + np.tanh(z / 2)) / 2


def linked(z: Signal, link: str) -> Signal:
    try:
        return _linked(z, link)
    except ValueError as error:
        raise ValueError(
            f"the scores reach {abs(z.clear).max():.3g}, too far for the {link} function. Scale "
            'the features, regularise the model, or pass method="predict" or "decision_function".'
        ) from error


def _linked(z: Signal, link: str) -> Signal:
    match link:
        case "logistic" | "doubled":
            return _logistic(z.scaled(2.0) if link == "doubled" else z)
        case "softmax":
            return _softmax(z)
        case "one versus rest":  # the logistic functions, over their sum
            return _softmax(z.mapped("the scores", lambda v: -np.logaddexp(0, -v), VALUE_BITS - 2))
        case "exp":
            return z.mapped("the scores", np.exp, VALUE_BITS + 4)
    return z


def _logistic(z: Signal) -> Signal:
    try:
        return z.mapped("the scores", logistic, CHANCE_BITS, (0.0, z.radius()))
    except TooSteep:
        if z.width > 1:
            raise
        return _softmax(z.times(np.array([[0.0, 1.0]]))).times(np.array([[0.0], [1.0]]))


def _softmax(z: Signal) -> Signal:
    z = z.times(np.eye(z.width) - 1 / z.width)
    centre, radius = z.calibrated()
    scores = (
        z.unit(centre, whole := math.ceil(radius), "the scores") * whole
    )  # which takes no level
    powers = np.exp(z.clear - z.clear.max(1, keepdims=True))
    chances = of_arrays.softmax(scores, axis=1, bits=CHANCE_BITS)
    return z.replaced(chances, powers / powers.sum(1, keepdims=True))


def duels(classes: int) -> Array:
    """For each pair i < j in turn, a row with 1 for i and -1 for j."""
    first, second = np.triu_indices(classes, 1)
    return np.eye(classes)[first] - np.eye(classes)[second]


def sides(z: Signal, bits: int, ties: int) -> Signal:
    """The signs, which are ``ties`` at zero: 1, or 0 for anything."""
    radius = np.maximum(z.radius(0), z.radius() * _NARROWEST)
    unit = z.unit(-ties * radius * 2.0**-bits, radius, "the scores")
    found = signs("the scores", unit, bits, _SIGN_ERROR_BITS, -1)
    return z.replaced(found, np.where(z.clear == 0, ties, np.sign(z.clear)))


def winners(z: Signal, bits: int) -> Signal:
    """1 for the first of the largest scores, and 0 for the others. A lone score is against zero."""
    z = z.times(np.array([[0.0, 1.0]])) if z.width == 1 else z
    pairs, rivals = duels(z.width), z.width - 1
    losses = sides(z.times(pairs.T), bits, 1).times(-pairs / 2, rivals / 2)
    if rivals == 1:
        return losses.scaled(-1.0, 1.0)
    found = known(is_zero(losses.unit(rivals / 2, rivals / 2), rivals), -1, 1)
    return z.replaced(found, np.eye(z.width)[z.clear.argmax(1)])
