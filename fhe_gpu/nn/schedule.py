"""Where to bootstrap, and the level of every step."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from ..errors import DepthError
from .program import Program, Step

_BEAM = 64

# Each is a step and one of its operands, which is refreshed for it and for all later steps.
Bootstraps = tuple[tuple[int, int], ...]
_Wanted = tuple[tuple[int, int], ...]  # vectors, and the levels that later steps need them at


class Task(NamedTuple):
    """A step of the program, or a bootstrap of that step's result."""

    step: int
    is_bootstrap: bool
    layer: str
    sources: tuple[int, ...]  # earlier tasks
    level: int = 0  # the lowest that will do for its operands


class Choice(NamedTuple):
    seconds: float
    bootstraps: Bootstraps


def depth_of(program: Program) -> int:
    depths: list[int] = []
    for step in program.steps:
        depths.append(step.levels + max((depths[i] for i in step.sources), default=0))
    return depths[-1]


def cheapest(
    program: Program,
    depth: int,
    step_seconds: Callable[[int, int], float],
    bootstrap_seconds: Callable[[int], float],
) -> Choice:
    """The bootstraps that give the least time, by a beam search from the output backwards.

    Going backwards, the lowest level at which a step can run is known when it is reached.

    Args:
        step_seconds: of a step, at a level.
        bootstrap_seconds: of a step's result.
    """
    steps, needs = program.steps, [step.levels for step in program.steps]
    states: dict[_Wanted, Choice] = {(): Choice(0, ())}
    a_level = max(map(bootstrap_seconds, range(len(steps)))) / depth
    first_use = {j: i for i, step in reversed(list(enumerate(steps))) for j in step.sources}
    for step, needed in zip(steps, needs, strict=True):
        _require_depth(step, needed, depth)
    for i in range(len(steps) - 1, 0, -1):
        following: dict[_Wanted, Choice] = {}
        for state, (seconds, chosen) in states.items():
            wanted = dict(state)
            level = wanted.pop(i, 0) + needs[i]
            wanted |= {j: max(level, wanted.get(j, 0)) for j in steps[i].sources}
            for fresh in _subsets(sorted(set(steps[i].sources) - {0})):
                after = tuple(sorted((wanted | dict.fromkeys(fresh, 0)).items()))
                if all(level + needs[j] <= depth for j, level in after if first_use[j] == i):
                    choice = Choice(
                        seconds + step_seconds(i, level) + sum(map(bootstrap_seconds, fresh)),
                        tuple((i, j) for j in fresh) + chosen,
                    )
                    following[after] = min(choice, following.get(after, choice))
        ranked = sorted(
            following, key=lambda s: following[s].seconds + a_level * sum(dict(s).values())
        )
        states = {state: following[state] for state in ranked[:_BEAM]}
    return min(states.values())


def scheduled(program: Program, depth: int, bootstraps: Bootstraps) -> list[Task]:
    """The first is the input, at the level that it must have."""
    tasks: list[Task] = []
    latest: dict[int, int] = {}
    chosen = set(bootstraps)
    for i, step in enumerate(program.steps):
        for j in sorted({j for j in step.sources if (i, j) in chosen}):
            tasks.append(Task(j, True, step.layer, (latest[j],)))
            latest[j] = len(tasks) - 1
        tasks.append(Task(i, False, step.layer, tuple(latest[j] for j in step.sources)))
        latest[i] = len(tasks) - 1
    wanted = [0] * len(tasks)
    for i, task in reversed(list(enumerate(tasks))):
        if not task.is_bootstrap:
            tasks[i] = task._replace(level=wanted[i] + program.steps[task.step].levels)
        for j in task.sources:
            wanted[j] = max(wanted[j], tasks[i].level)
    for task in tasks[1:]:
        _require_depth(program.steps[task.step], task.level, depth)
    return tasks


def _require_depth(step: Step, needed: int, depth: int) -> None:
    if needed > depth:
        raise DepthError(
            f"the network needs {needed} levels at {step.layer!r}, but the parameters "
            f"have {depth}. Use a larger depth."
        )


def _subsets(vectors: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Of many operands, only none, each alone, and all."""
    for count in sorted({0, 1, len(vectors)}):
        yield from combinations(vectors, count)
