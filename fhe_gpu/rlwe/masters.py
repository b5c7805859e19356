"""Master keys: a few rotation keys at a larger modulus, from which a server derives the others.

It follows Lee, Lee, Kim and No, "Rotation Key Reduction for Client-Server Systems of Deep Neural
Network on Fully Homomorphic Encryption", with two levels of keys in one ring.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..backend import Array, Engines, open_backend
from ..backend.graph import unrecorded
from ..params import Parameters, Primes
from ..params.access import key_primes
from ..params.masters import master_parameters
from ..progress import Progress
from ..rns import Ring
from .keygen import KeyMaker
from .keys import ROTATION, KeyShape
from .rotations import Routes

MOST_HOPS = 128  # master keys in a row, for one derived key
MOST_MASTERS = 16  # of one plan
MOST_GROWTH = 1024  # the words of the derived keys, over those of the master keys


class MasterPlan(NamedTuple):
    """Which master keys there are, and what is derived from them."""

    steps: tuple[int, ...]
    special: Primes
    derived: tuple[tuple[int, int], ...]  # each key's step and level

    @property
    def level(self) -> int:
        return max(level for _, level in self.derived)

    def parameters(self, params: Parameters) -> Parameters:
        return master_parameters(params, self.level, self.special)

    def shape(self, params: Parameters) -> KeyShape:
        """The primes and digits of each master key."""
        return KeyShape.of(self.parameters(params), f"{ROTATION}1", self.level)

    def growth(self, params: Parameters) -> float:
        shapes = (KeyShape.of(params, f"{ROTATION}1", level) for _, level in self.derived)
        return sum(shape.limbs for shape in shapes) / (len(self.steps) * self.shape(params).limbs)

    def hops(self, params: Parameters) -> dict[int, tuple[int, ...]]:
        """For each derived step, how many times it takes each master's.

        Raises:
            ValueError: one takes more than ``MOST_HOPS``, or cannot be made at all.
        """
        routes, hops = Routes(self.steps, params.slots, MOST_HOPS), {}
        for step, _ in self.derived:
            if (route := routes.to(step)) is None:
                raise ValueError(f"no {MOST_HOPS} master keys add up to the step {step}")
            hops[step] = tuple(map(route.count, self.steps))
        return hops


class DerivedSteps(dict[int, int]):
    """A circuit's rotation steps with their levels, where only the ``direct`` ones are sent."""

    def __init__(self, params: Parameters, direct: Mapping[int, int], plan: MasterPlan) -> None:
        super().__init__(sorted([*plan.derived, *direct.items()], key=lambda pair: pair[1]))
        self.params, self.direct, self.plan = params, dict(direct), plan

    def __reduce__(self) -> tuple[Any, ...]:
        return DerivedSteps, (self.params, self.direct, self.plan)


class MasterKeys(NamedTuple):
    """They stay on the host, since they are used once."""

    plan: MasterPlan
    keys: list[tuple[bytes, Array]]  # for each step, the seed and the first halves

    @classmethod
    def make(
        cls, ring: Ring, params: Parameters, plan: MasterPlan, secret: Array, progress: Progress
    ) -> MasterKeys:
        """``secret`` has the coefficients, on the device of ``ring``."""
        larger, keys = plan.parameters(params), []
        wide = master_ring(ring, larger)
        with ring.backend, wide.backend, unrecorded():
            maker = KeyMaker(wide, larger, secret)
            for step in progress("master keys", plan.steps):
                words, seed = maker.make(f"{ROTATION}{step}", plan.level)
                keys.append((seed, wide.fetch(key_primes(larger), words[:, :, :1])))
        return cls(plan, keys)


def master_ring(ring: Ring, larger: Parameters) -> Ring:
    """On the same device. A prime's transform is the same in both, so words pass between them."""
    return Ring(open_backend(ring.backend.name, larger.log_n, key_primes(larger), Engines()))
