"""A key set as a file, and back with every check. docs/format.md has the fields."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..checks import between
from ..errors import FormatError
from ..files import File, Reader, Tensor
from ..files.container import file_bytes
from ..params import Parameters, stored
from ..params.masters import most_hops
from ..params.primes import prime_list
from ..progress import Progress
from ..rlwe import KeySet, KeyShape
from ..rlwe.keys import ROTATION, required_levels
from ..rlwe.masters import MOST_GROWTH, MOST_MASTERS, DerivedSteps, MasterKeys, MasterPlan
from .stored import (
    MOST_KEYS,
    key_tensors,
    pair_tensors,
    read_host_words,
    read_words,
    saving,
    write_host_words,
    write_pairs,
)

MOST_PLANS = 16


class KeyList(NamedTuple):
    """What a context's file holds."""

    params: Parameters
    levels: dict[str, int]  # of the keys, by name, in the order of the file
    plans: tuple[MasterPlan, ...] = ()

    @classmethod
    def read(cls, reader: Reader, params: Parameters) -> KeyList:
        """From the header, whose tensors it checks."""
        levels, plans = dict(reader.description["keys"]), reader.description.get("masters", [])
        if len(levels) > MOST_KEYS:
            raise FormatError(f"the file has {len(levels)} keys, but the limit is {MOST_KEYS}")
        required = required_levels(params) if reader.description["key_set"] else {}
        if not required.items() <= levels.items() or ((levels or plans) and not required):
            raise ValueError("its keys are not those of a key set")
        for name in levels.keys() - required:
            step = re.fullmatch(r"rotation\.([1-9][0-9]{0,5})", name)
            if not step or int(step[1]) >= params.slots:
                raise ValueError(f"{name!r:.40} is not a key")
        for level in levels.values():
            between("a key's level", level, 0, len(params.levels) - 1)
        between("the number of sets of master keys", len(plans), 0, MOST_PLANS)
        listed = cls(params, levels, tuple(_read_plan(plan, params) for plan in plans))
        reader.expect(listed.tensors)
        return listed

    @property
    def tensors(self) -> list[Tensor]:
        tensors, n = key_tensors(self.params, self.levels), 2 * self.params.slots
        for i, plan in enumerate(self.plans):
            primes, digits, _ = plan.shape(self.params)
            for step in plan.steps:
                tensors += pair_tensors(f"master.{i}.{step}", len(primes), digits, n, True)
        return tensors

    @property
    def details(self) -> dict[str, Any]:
        masters = [plan._asdict() for plan in self.plans]
        return {"keys": self.levels} | ({"masters": masters} if masters else {})

    @property
    def file_bytes(self) -> int:
        listed = self._replace(levels=dict(sorted(self.levels.items())))
        description = {"parameters": stored.describe(self.params), "key_set": "0" * 32}
        return file_bytes("context", description | listed.details, listed.tensors)

    @property
    def facts(self) -> dict[str, object]:
        """For people to read."""
        masters = {
            "master keys": sum(len(plan.steps) for plan in self.plans),
            "derived keys": sum(len(plan.derived) for plan in self.plans),
        }
        rotations = {"rotation keys": sum(name.startswith(ROTATION) for name in self.levels)}
        return {**rotations, **(masters if self.plans else {})}


def save_keys(file: File, key_set: KeySet, progress: Progress) -> None:
    """Derived keys are left out, since whoever loads the file can derive them."""
    params, identity = key_set.params, key_set.identity
    with key_set.changing:
        keys, masters = (
            dict(sorted(key_set.public.named.items() if identity else ())),
            key_set.masters,
        )
    if len(keys) > MOST_KEYS:
        raise ValueError(f"a file holds at most {MOST_KEYS} keys, not {len(keys)}")
    if len(masters) > MOST_PLANS:
        raise ValueError(f"a file holds the master keys of at most {MOST_PLANS} programs")
    levels = {name: key.level for name, key in keys.items()}
    listed, version = KeyList(params, levels, tuple(x.plan for x in masters)), 1 + bool(masters)
    with saving(
        file, "context", params, identity, listed.tensors, listed.details, version=version
    ) as writer:
        for name, key in progress("saving keys", keys.items()):
            primes = KeyShape.of(params, name, key.level).primes
            write_pairs(writer, key_set.ring, primes, key.words, key.seed)
        for seed, halves in (key for each in masters for key in each.keys):
            writer.write(seed)
            for limb in halves:
                write_host_words(writer, limb)


def read_keys(reader: Reader, listed: KeyList, key_set: KeySet, progress: Progress) -> None:
    """Into an empty set."""

    def seed() -> bytes:
        return bytes(reader.read(32, "U8"))

    key_set.restore(listed.levels, seed, partial(read_words, reader, key_set.ring), progress)
    for plan in listed.plans:
        primes, digits, _ = plan.shape(listed.params)
        limb = partial(read_host_words, reader, shape=(digits, 1, key_set.ring.n))
        keys = [(seed(), np.stack([limb(q) for q in primes])) for _ in plan.steps]
        key_set.add_masters(MasterKeys(plan, keys), progress)


def described_steps(steps: Mapping[int, int]) -> dict[str, Any]:
    """The fields of a program that say which keys it needs."""
    if isinstance(steps, DerivedSteps):
        return {"keys": list(steps.direct.items()), "masters": steps.plan._asdict()}
    return {"keys": list(steps.items())}


def with_masters(
    direct: dict[int, int], described: Mapping[str, Any], params: Parameters
) -> dict[int, int]:
    """The inverse of ``described_steps``, given what its ``keys`` list."""
    if "masters" not in described:
        return direct
    return DerivedSteps(params, direct, _read_plan(described["masters"], params))


def _read_plan(described: Any, params: Parameters) -> MasterPlan:
    """It is within the security table, and the work, memory and noise of deriving are bounded."""
    between("the number of master keys", len(described["steps"]), 1, MOST_MASTERS)
    between("the number of derived keys", len(described["derived"]), 1, MOST_KEYS)
    last, top = params.slots - 1, len(params.levels) - 1
    plan = MasterPlan(
        tuple(between("a step", step, 1, last) for step in described["steps"]),
        prime_list("the master keys' special primes", described["special"], params.log_n),
        tuple(
            (between("a step", step, 1, last), between("a key's level", level, 0, top))
            for step, level in described["derived"]
        ),
    )
    if len(set(plan.steps)) < len(plan.steps) or len(dict(plan.derived)) < len(plan.derived):
        raise ValueError("a step is listed twice")
    if plan.growth(params) > MOST_GROWTH:
        raise FormatError(
            f"the file's derived keys would be {plan.growth(params):,.0f} times as large as its "
            f"master keys, but the limit is {MOST_GROWTH:,}"
        )
    if max(map(sum, plan.hops(params).values())) > most_hops(params, plan.level, plan.special):
        raise ValueError("its derived keys would have too much noise")
    return plan
