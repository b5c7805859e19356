"""Where to bootstrap, and the level of every step."""

from collections.abc import Callable
from typing import NamedTuple

from ..errors import DepthError
from .program import Program, Step, last_uses

_BEAM = 64


class Schedule(NamedTuple):
    steps: list[Step]  # with the bootstraps among them
    levels: list[int]  # of each step's operands, and the lowest that will do; of the input itself
    cost: float


def depth_of(program: Program) -> int:
    depths: list[int] = []
    for step in program.steps:
        depths.append(step.levels + max((depths[i] for i in step.sources), default=0))
    return depths[-1]


def schedule(
    program: Program, depth: int, bootstrap_cost: Callable[[Step], float] | None
) -> Schedule:
    """The cheapest bootstraps that a beam search over the levels of all live vectors finds.

    A vector that was bootstrapped for one branch stays fresh for the others.
    """
    last = last_uses(program.steps)
    # From the live vectors and their levels, to a cost and the (step, vector) of each bootstrap.
    states: dict[tuple[tuple[int, int], ...], tuple[float, tuple[tuple[int, int], ...]]] = {
        ((0, depth),): (0, ())
    }
    for i, step in enumerate(program.steps[1:], 1):
        following, needed = type(states)(), step.levels
        for state, (cost, chosen) in states.items():
            levels = dict(state)
            for floor in {depth, *(levels[source] for source in step.sources)}:
                low = [source for source in set(step.sources) if levels[source] < floor]
                if floor < needed or (low and not bootstrap_cost):
                    continue
                after = levels | dict.fromkeys(low, depth) | {i: floor - needed}
                key = tuple(item for item in after.items() if last.get(item[0], i + 1) > i)
                price = cost + sum(bootstrap_cost(program.steps[j]) for j in low if bootstrap_cost)
                if key not in following or price < following[key][0]:
                    following[key] = price, chosen + tuple((i, j) for j in low)
        if not following:
            needed = needed if bootstrap_cost else depth_of(program)
            raise DepthError(
                f"the network needs {needed} levels at {step.layer!r}, but the parameters "
                f"have {depth}. Use a larger depth."
            )
        ranked = sorted(
            following, key=lambda key: (following[key][0], -sum(level for _, level in key))
        )
        states = {key: following[key] for key in ranked[:_BEAM]}
    cost, chosen = next(iter(states.values()))
    steps = _with_bootstraps(program, chosen)
    return Schedule(steps, _lowest_levels(steps), cost)


def _with_bootstraps(program: Program, chosen: tuple[tuple[int, int], ...]) -> list[Step]:
    steps: list[Step] = []
    latest: dict[int, int] = {}
    for i, step in enumerate(program.steps):
        for j in (j for before, j in chosen if before == i):
            steps.append(Step("bootstrap", step.layer, program.steps[j].size, (latest[j],)))
            latest[j] = len(steps) - 1
        steps.append(step._replace(sources=tuple(latest[j] for j in step.sources)))
        latest[i] = len(steps) - 1
    return steps


def _lowest_levels(steps: list[Step]) -> list[int]:
    wanted, levels = [0] * len(steps), [0] * len(steps)
    for i, step in reversed(list(enumerate(steps))):
        levels[i] = 0 if step.kind == "bootstrap" else wanted[i] + step.levels
        for j in step.sources:
            wanted[j] = max(wanted[j], levels[i])
    return levels
