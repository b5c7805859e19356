"""The trace (SubSum): x += rot(x) for steps that double, which leaves a subring's coefficients."""

from collections.abc import Sequence

from ...backend import Array
from ...ckks.evaluator import Evaluator
from ...params.access import key_level
from ...rns import SwitchKey


def trace_routes(evaluator: Evaluator, level: int, steps: Sequence[int]) -> list[list[SwitchKey]]:
    params = evaluator.params
    return [evaluator.keys.route(step, params.slots, key_level(params, level)) for step in steps]


def trace(
    evaluator: Evaluator, level: int, result_level: int, x: Array, steps: Sequence[int]
) -> Array:
    """Where s, 2s and 3s have keys, two steps share a ModUp, and the sum stays modulo QP.

    If ``result_level`` is one lower, it also rescales.
    """
    hoisting, routes = evaluator.hoisting, trace_routes(evaluator, level, steps)
    shortcuts = trace_routes(evaluator, level, [3 * step for step in steps[:-1:2]])
    done = 0
    for three in zip(routes[::2], routes[1::2], shortcuts, strict=False):
        if any(len(route) > 1 for route in three):
            break
        x, done = hoisting.plus_rotations(level, x, [key for (key,) in three]), done + 2
    if done and done == len(steps):
        return hoisting.mod_down(level, result_level)(x)
    x = hoisting.mod_down(level, level)(x) if done else x
    for route in routes[done:]:
        x = evaluator.add(level, x, evaluator.permute(level, x, route))
    return x if result_level == level else evaluator.rescale(level, x)
