"""Where to bootstrap: the one policy for eager arrays, plans, networks and the workloads.

A beam search runs from the outputs backwards, since the lowest level at which a step can run is
then known when it is reached. A state holds the level that later steps want of each live value.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..errors import DepthError
from ..params import Parameters
from . import costs
from .circuit import Circuit, Step, last_uses

_BEAM = 10  # states for each level
_LOOSEST = 2**10  # an interval that has grown by more would cost a bootstrap half its precision
_A_LOST_BIT = 0.25  # of a bootstrap's time: the price of an interval that has doubled
_ITS_NOISE = 1.1  # a bootstrap also costs precision, so it must save clearly more than it takes
_DIVISOR_BITS_OF_A_LEVEL = 16
_A_SPARE_LEVEL = 0.4  # of what it takes to make one, so that none is bought for its own sake


class Prices(NamedTuple):
    step: Callable[[Step], Array]  # by level
    bootstrap: Callable[[Step, int], float]  # of so many vectors like the step's
    shares: Array = None  # of that, by the level of its result, if it is fitted to that

    @classmethod
    def modelled(cls, params: Parameters, shares: Array = None) -> "Prices":
        return cls(
            lambda step: costs.step_seconds(params, step),
            lambda step, count: (
                _ITS_NOISE * costs.bootstrap_seconds(params, step.slots, count, step.is_complex)
            ),
            shares,
        )


class Choice(NamedTuple):
    checkpoints: tuple[int, ...]  # the steps that become bootstraps
    seconds: float


def bound_of(step: Step) -> int:
    return math.ceil(max(1.0, step.detail.interval.radius))


def level_before(step: Step) -> int | None:
    """What a checkpoint's bootstrap needs, or None if its interval is too loose for one."""
    interval = step.detail.interval
    if interval.radius > _LOOSEST * interval.stated:
        return None
    bound = bound_of(step)
    return int(step.detail.masked or bound > 1) + int(bound > 2**_DIVISOR_BITS_OF_A_LEVEL)


def groups_with(steps: Sequence[Step], earlier: int, later: int) -> bool:
    """Whether two checkpoints can share a bootstrap, in which real vectors pair up."""
    a, b = steps[earlier], steps[later]
    between = range(earlier + 1, later + 1)
    return (
        later - earlier <= 3
        and all(steps[i].op in ("expect", "watch", "checkpoint") for i in between)
        and all(
            source < earlier or source in between
            for i in between
            if steps[i].op != "watch"
            for source in steps[i].sources
        )
        and (a.slots, a.is_complex, a.detail.masked, bound_of(a))
        == (b.slots, b.is_complex, b.detail.masked, bound_of(b))
    )


def levels_of(circuit: Circuit, inputs: Sequence[int], fresh: dict[int, int]) -> list[int]:
    """Of each step's result, if the steps in ``fresh`` have those levels. They may be negative."""
    levels: list[int] = []
    for i, step in enumerate(circuit.steps):
        if step.op == "input":
            levels.append(inputs[step.detail])
        else:
            levels.append(fresh.get(i, min(levels[j] for j in step.sources) - step.levels))
    return levels


def _reach(
    circuit: Circuit, inputs: Sequence[int], wanted: Sequence[int], depth: int, start: int
) -> list[int]:
    """The highest level that each result can have.

    Raises:
        DepthError: no bootstraps are enough.
    """
    reach: list[int] = []
    causes: list[Step | None] = []  # the last checkpoint that could not help
    for step in circuit.steps:
        if step.op == "input":
            level, cause = inputs[step.detail], None
        else:
            lowest = min(step.sources, key=reach.__getitem__)
            level, cause = reach[lowest] - step.levels, causes[lowest]
            if level < 0:
                raise _too_deep(step, step.levels, reach[lowest], cause)
        if step.op == "checkpoint":
            before = level_before(step)
            level, cause = (
                (depth, None) if before is not None and level >= start + before else (level, step)
            )
        reach.append(level)
        causes.append(cause)
    for i, level in zip(circuit.outputs, wanted, strict=True):
        if reach[i] < level:
            step = circuit.steps[i]
            raise _too_deep(step, step.levels + level, step.levels + reach[i], causes[i])
    return reach


def _too_deep(step: Step, needed: int, level: int, checkpoint: Step | None) -> DepthError:
    if checkpoint and level_before(checkpoint) is None:
        low, high, _ = checkpoint.detail.interval
        return DepthError(
            "the array needs a bootstrap, but its values are only known to lie in "
            f"[{low:.6g}, {high:.6g}]. State their interval with x.within(low, high)."
        )
    cure = (
        f"A bootstrap of these values needs level {level_before(checkpoint)}. Plan the whole "
        "function with fhe.plan, which leaves it that."
        if checkpoint
        else "Use a larger depth."
    )
    return DepthError(f"{step.layer!r} needs {needed} levels, but can have only {level}. {cure}")


def cheapest(
    circuit: Circuit,
    inputs: Sequence[int],
    wanted: Sequence[int],
    depth: int,
    prices: Prices,
    spare: bool = False,
    start: int = 0,
) -> Choice:
    """The bootstraps that give the least time.

    Args:
        inputs: the level of each.
        wanted: the least level of each output.
        spare: more levels are of use to whatever follows.
        start: the level at which a bootstrap starts.
    """
    steps, reach = circuit.steps, _reach(circuit, inputs, wanted, depth, start)
    natural, columns = levels_of(circuit, inputs, {}), _columns(circuit)
    allowed = {
        i: start + before
        for i, step in enumerate(steps)
        if step.op == "checkpoint"
        and (before := level_before(step)) is not None
        and start + before <= reach[step.sources[0]]
        and natural[i] < depth
    }
    # A level costs a share of the cheapest bootstrap that makes it, unless the value has it anyway.
    a_level = np.zeros(len(steps))
    for i, step in enumerate(steps):
        own = prices.bootstrap(step, step.vectors) / (depth - start) if i in allowed else 0
        earlier = max((a_level[j] for j in step.sources), default=0)
        a_level[i] = min(own, earlier) or own or earlier

    # Column 0 is 1 while the next checkpoint's bootstrap has room for another real vector.
    extras = np.arange(depth + 1 if spare else 1)
    states, seconds = np.zeros((len(extras), max(columns) + 1), np.int16), np.zeros(len(extras))
    weights = np.zeros(states.shape[1])
    for i, level in zip(circuit.outputs, wanted, strict=True):
        levels = np.maximum(np.clip(extras, level, reach[i]), states[:, columns[i]])
        seconds -= _A_SPARE_LEVEL * a_level[i] * (levels - level)
        states[:, columns[i]], weights[columns[i]] = levels, a_level[i]

    history, following = [], None
    for i, step in reversed(list(enumerate(steps))):
        levels = states[:, columns[i]] + step.levels
        states[:, columns[i]] = weights[columns[i]] = 0
        if step.op in ("input", "watch"):
            continue
        if i in allowed:
            shares = following is not None and groups_with(steps, i, following)
            waiting, count = states[:, 0] * shares, len(states)
            interval = step.detail.interval
            looseness = 1 + _A_LOST_BIT * math.log2(max(interval.radius / interval.stated, 1))
            alone, beside = (prices.bootstrap(step, step.vectors + n) for n in (0, 1))
            price = np.where(waiting, beside - prices.bootstrap(step, 1), alone) * looseness
            price = price if prices.shares is None else price * prices.shares[levels]
            states, seconds = np.r_[states, states], np.r_[seconds, seconds + price]
            states[:count, 0], states[count:, 0] = 0, (waiting + step.vectors) % 2
            levels, following = np.r_[levels, np.full(count, allowed[i])], i
        else:
            seconds += prices.step(step)[levels]
        for j in step.sources:
            np.maximum(states[:, columns[j]], levels, out=states[:, columns[j]], casting="unsafe")
            weights[columns[j]] = a_level[j]
        if i in allowed:
            feasible = np.flatnonzero(levels <= reach[step.sources[0]])
            kept = feasible[_best(states[feasible], seconds[feasible], weights)]
            states, seconds = states[kept], seconds[kept]
            history.append((i, kept, count))

    state, chosen = int(seconds.argmin()), []
    for i, kept, count in reversed(history):
        is_chosen, state = divmod(int(kept[state]), count)
        chosen += [i] * is_chosen
    return Choice(tuple(chosen), float(seconds.min()))


def _best(states: Array, seconds: Array, weights: Array) -> list[int]:
    """The cheapest way to each of the most promising states.

    A few stay for each highest level, so that no estimate can rule out a later bootstrap.
    """
    first, counts = dict[bytes, int](), Counter[int]()
    highest = (states * (weights > 0)).max(1).tolist()
    for i in np.argsort(seconds + states @ weights, kind="stable").tolist():
        if counts[highest[i]] < _BEAM and first.setdefault(states[i].tobytes(), i) == i:
            counts[highest[i]] += 1
    return list(first.values())


def _columns(circuit: Circuit) -> list[int]:
    """A column of the state for each value, shared by those that are never live together."""
    last, columns, free, count = (
        last_uses(circuit.steps, circuit.outputs),
        list[int](),
        list[int](),
        0,
    )
    for i, step in enumerate(circuit.steps):
        if not free:
            free.append(count := count + 1)
        columns.append(free.pop())
        free += [columns[j] for j in {*step.sources, i} if last[j] == i]
    return columns
