"""The keys of a schedule under a limit on their file.

Three things are traded for bytes. Keys up to some level are derived from master keys, which costs
a query nothing. Above that level, steps without a key are composed. And other special primes make
keys smaller, or leave room for the master keys of higher levels.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..ckks.stored import MOST_KEYS
from ..params import Parameters
from ..params.access import key_digits, special_at
from ..params.digits import switching_seconds
from ..params.masters import master_special, most_hops, with_other_special_primes
from ..rlwe.keys import ROTATION, KeyShape, required_levels
from ..rlwe.masters import MOST_GROWTH, MOST_HOPS, DerivedSteps, MasterPlan
from .composing import Choice, choices
from .keys import key_list
from .master_steps import master_steps
from .rotations import Switches, Use
from .schedule import Schedule

_MOST_MASTERS = 8
_OTHER_SIZES = 2  # how many times smaller other special primes might make a key


class Option(NamedTuple):
    seconds: float  # of its key switches
    tensor_bytes: int  # its file has a header besides
    params: Parameters
    choice: Choice
    plan: MasterPlan | None

    @property
    def steps(self) -> dict[int, int]:
        """As a circuit declares them."""
        direct = self.choice.keys
        return DerivedSteps(self.params, direct, self.plan) if self.plan else direct

    @property
    def file_bytes(self) -> int:
        return key_list(self.params, self.steps).file_bytes


def options(schedule: Schedule, params: Parameters, limit: int, may_change: bool) -> list[Option]:
    """Those that might fit, and the smallest in any case.

    Args:
        may_change: the special primes and the digits may be others than those of ``params``.
    """
    (uses, products), found = Switches.of(schedule, params), []
    variants = [params, *(with_other_special_primes(params) if may_change else ())]
    for level in sorted({-1, *(use.level for use in uses)}):
        below = [use for use in uses if use.level <= level]
        derived = _all_steps(below, params.slots)
        plans = {each: _fewest_masters(each, derived) for each in variants}
        if derived and not any(plans.values()):
            continue
        known = products.copy()
        for use in below:
            rotations = sum(bool(step % use.slots) for step in use.steps)
            known[use.level] += uses[use] * (rotations + use.hoisted_switches)
        above = {use: vectors for use, vectors in uses.items() if use.level > level}
        path = list(_within(choices(above, _seconds(params), _sizes(params)), params, limit))
        for each, plan in plans.items():
            for choice in path if plan or not derived else ():
                seconds = float((known + choice.switches) @ _seconds(each))
                found.append(Option(seconds, _bytes(each, choice.keys, plan), each, choice, plan))
    return found


def with_more_masters(option: Option, limit: int) -> Option:
    """Bytes to spare make keys quicker to derive, for as long as each master halves the hops."""
    while plan := option.plan:
        wanted, slots = tuple(dict(plan.derived)), option.params.slots
        hops = max(map(sum, plan.hops(option.params).values()))
        steps, fewer = master_steps(wanted, slots, len(plan.steps) + 1)
        other = option._replace(plan=plan._replace(steps=steps))
        if 2 * fewer > hops or other.file_bytes > limit:
            break
        option = other
    return option


def _within(path: Iterator[Choice], params: Parameters, limit: int) -> Iterator[Choice]:
    for choice in path:
        yield choice
        if _bytes(params, choice.keys, None) > _OTHER_SIZES * limit:
            return


def _all_steps(uses: Sequence[Use], slots: int) -> tuple[tuple[int, int], ...]:
    """With their highest levels."""
    pairs = (
        (use.level, x % slots) for use in uses for x in use.steps + use.babies if x % use.slots
    )
    return tuple(sorted({step: level for level, step in sorted(pairs)}.items()))


def _fewest_masters(params: Parameters, derived: tuple[tuple[int, int], ...]) -> MasterPlan | None:
    """None if the table has no room for them, or if the derived keys would be too noisy."""
    level = max((level for _, level in derived), default=0)
    if not 0 < len(derived) <= MOST_KEYS or not (special := master_special(params, level)):
        return None
    allowed = min(most_hops(params, level, special), MOST_HOPS)
    for count in range(1, _MOST_MASTERS + 1) if allowed else ():
        steps, hops = master_steps(tuple(dict(derived)), params.slots, count)
        plan = MasterPlan(steps, special, derived)
        if hops <= allowed and plan.growth(params) <= MOST_GROWTH:
            return plan
    return None


def _bytes(params: Parameters, keys: Mapping[int, int], plan: MasterPlan | None) -> int:
    masters = len(plan.steps) * plan.shape(params).limbs if plan else 0
    rotations = _sizes(params)[list(keys.values())].sum()
    return int(rotations) + ((_required_limbs(params) + masters) * 4 << params.log_n)


@lru_cache(maxsize=256)
def _required_limbs(params: Parameters) -> int:
    return sum(KeyShape.of(params, *key).limbs for key in required_levels(params).items())


@lru_cache(maxsize=256)
def _sizes(params: Parameters) -> Array:
    """Of a rotation key in a file, by level."""
    shapes = (KeyShape.of(params, f"{ROTATION}1", level) for level in range(len(params.levels)))
    return np.array([shape.limbs * 4 << params.log_n for shape in shapes])


@lru_cache(maxsize=256)
def _seconds(params: Parameters) -> Array:
    """Of a key switch, by level."""
    return np.array(
        [
            switching_seconds(params.log_n, primes, special_at(params, level), key_digits(params))
            for level, primes in enumerate(params.levels)
        ]
    )
