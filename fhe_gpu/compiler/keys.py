"""Which rotation keys a schedule gets."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..ckks.stored_keys import KeyList
from ..params import Parameters
from ..rlwe.keys import ROTATION, KeyShape, required_levels
from ..rlwe.masters import DerivedSteps
from .costs import bootstrap_variant
from .schedule import Schedule

MOST_KEYS = 64  # of a plan, besides those of its bootstraps

_MOST_GUESTS = 32
_MOST_DIAGONALS = 1 << 15


@dataclass
class Demand:
    """Rotation steps, with their highest levels and how many vectors they turn."""

    params: Parameters
    levels: dict[int, int] = field(default_factory=dict)
    uses: Counter[int] = field(default_factory=Counter)
    bootstrappers: set[int] = field(default_factory=set)
    unlisted: int = -1  # the highest level of a linear map too large to list its steps

    def add(self, schedule: Schedule, exactly: bool = True) -> "Demand":
        for step, level in zip(schedule.circuit.steps, schedule.levels, strict=True):
            detail = step.detail
            if step.op == "rotate":
                self._note(detail, level, step.vectors)
            elif step.op == "bootstrap":
                self.bootstrappers.add(detail.kind.slots)
            elif step.op != "linear":
                continue
            elif exactly or (detail.is_quick and detail.diagonal_count <= _MOST_DIAGONALS):
                vectors = step.vectors // detail.target.vectors * len(detail.repeats.sources)
                for plan in detail.plans:
                    for rotation in (*plan.babies, *plan.giant_gaps()):
                        self._note(rotation, level, vectors)
                for rotation in detail.folds:
                    self._note(rotation, level, step.vectors)
            else:
                self.unlisted = max(self.unlisted, level)
        return self

    def _note(self, rotation: int, level: int, vectors: int) -> None:
        if rotation := rotation % self.params.slots:
            self.levels[rotation] = max(level, self.levels.get(rotation, 0))
            self.uses[rotation] += vectors

    def all_keys(self) -> dict[int, int]:
        return _merged(self.levels, *(bootstrap_steps(self.params, n) for n in self.bootstrappers))

    def few_keys(self, guest: "Demand") -> dict[int, int]:
        """At most ``MOST_KEYS``. Those for the powers of two make up whatever has none.

        Args:
            guest: other work that the keys must serve, however slowly.
        """
        extra = guest.levels.keys() - self.levels.keys()
        is_welcome = guest.unlisted < 0 and len(extra) <= _MOST_GUESTS
        keys = _merged(self.levels, guest.levels)
        if not is_welcome or len(keys) > MOST_KEYS:
            level = max([*keys.values(), guest.unlisted])
            powers = [1 << bit for bit in range(self.params.log_n - 1)]
            if len(self.levels.keys() | powers) > MOST_KEYS:
                powers += [self.params.slots - power for power in powers]
            keys = dict.fromkeys(powers, level)
            busiest = [rotation for rotation, _ in self.uses.most_common() if rotation not in keys]
            keys |= {
                rotation: self.levels[rotation] for rotation in busiest[: MOST_KEYS - len(keys)]
            }
        sizes = self.bootstrappers | guest.bootstrappers
        return _merged(keys, *(bootstrap_steps(self.params, slots) for slots in sizes))

    def detours(self, keys: Mapping[int, int]) -> Iterator[tuple[float, int]]:
        """For each step that has no key, about how many rotations make it up, and its level."""
        for step in self.uses.keys() - keys.keys():
            yield self.uses[step] * (1 + (step ^ step >> 1).bit_count() / 2), self.levels[step]


def bootstrap_steps(params: Parameters, slots: int) -> dict[int, int]:
    return bootstrap_variant(params, slots).rotation_steps(params)


def _merged(*demands: Mapping[int, int]) -> dict[int, int]:
    levels: dict[int, int] = {}
    for demand in demands:
        levels |= {step: max(level, levels.get(step, 0)) for step, level in demand.items()}
    return levels


def key_levels(params: Parameters, steps: Mapping[int, int]) -> dict[str, int]:
    """Of all public keys, by name."""
    rotations = _merged(*({step % params.slots: level} for step, level in steps.items()))
    named = {f"{ROTATION}{step}": level for step, level in rotations.items() if step}
    return required_levels(params) | named


def key_list(params: Parameters, steps: Mapping[int, int]) -> KeyList:
    """What the file of a context holds that made its keys for these steps."""
    if isinstance(steps, DerivedSteps):
        return KeyList(params, key_levels(params, steps.direct), (steps.plan,))
    return KeyList(params, key_levels(params, steps))


def key_bytes(params: Parameters, steps: Mapping[int, int]) -> int:
    shapes = (KeyShape.of(params, *key) for key in key_levels(params, steps).items())
    return sum(len(shape.primes) * shape.digits * 8 << params.log_n for shape in shapes)
