"""What the parties agree on before anything is secret."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ..backend.base import fresh_seed
from ..checks import between, flag, integer
from ..compiler.accuracy import TOLERANCE
from ..compiler.flooding import RESULTS, STATISTICAL_BITS, Flooding, flood_error
from ..errors import FormatError, ParameterError
from ..files import File, writing
from ..params import Parameters, stored
from ..params.access import shared_by
from ..params.parameters import MOST_PARTIES
from ..params.primes import descending
from .messages import Letter, Message, as_damage, listed, packed

_KIND = "multiparty group"
_LONGEST_NAME = 100


class Group:
    """The parties, their parameters and their rules. It is public, and all need the same one.

    Args:
        parties: their names.
        program: a plan, a network or an interface, whose keys are to be made; or ``Parameters``.
            Either must be made with ``parties=``. Without it, the group can only add and average.
        threshold: how many parties it takes to decrypt. By default, all.
        rotations: further steps that need keys. Bare parameters get those of ``ctx.keygen()``
            unless this is given.
        results: the most vectors that a party will ever answer for. Four times as many cost a bit
            of precision.
        statistical_bits: the flooding's security, from 30 to 128. Two more cost a bit of precision.

    Raises:
        ParameterError: the parameters are for fewer parties, or have no room for the flooding.
    """

    def __init__(
        self,
        parties: Iterable[str],
        program: Any = None,
        *,
        threshold: int | None = None,
        rotations: Iterable[int] | None = None,
        results: int = RESULTS,
        statistical_bits: int = STATISTICAL_BITS,
    ) -> None:
        names = checked_names("parties", parties)
        count = between("the number of parties", len(names), 2, MOST_PARTIES)
        params = _for_sums(count) if program is None else getattr(program, "parameters", program)
        if not isinstance(params, Parameters):
            raise TypeError(
                f"program must be a plan, a network or Parameters, not {type(program).__name__}"
            )
        if params.parties < count:
            raise ParameterError(
                f"the parameters allow for the noise of {params.parties} of the {count} parties. "
                f"Use fhe.plan(..., parties={count}) or "
                f"fhe.Parameters(depth, scale_bits=90, parties={count})."
            )
        if rotations is None and program is params:
            rotations = [sign << i for i in range(params.log_n - 1) for sign in (1, -1)]
        self._names, self._params = names, params
        self._steps = _steps(params, getattr(program, "rotation_steps", {}), rotations)
        self._threshold = between("threshold", count if threshold is None else threshold, 2, count)
        self._results = between("results", results, 1, 1 << 60)
        # With t - 1 parties colluding, each of the others can answer that often by itself.
        self._flooding = Flooding(
            self._results * (count - self._threshold + 1),
            between("statistical_bits", statistical_bits, STATISTICAL_BITS, 128),
        )
        least = flood_error(self._flooding.deviation(params, 3, 1), self._threshold, 1).absolute(1)
        if least > TOLERANCE:
            raise ParameterError(
                f"a scale of {params.scale_bits} bits has no room for the flooding, which would "
                f"add {least:.2g} even to a fresh value. Use a larger scale_bits: 90 serves most "
                "work."
            )
        self._identify(fresh_seed().hex())

    @property
    def parties(self) -> tuple[str, ...]:
        return self._names

    @property
    def parameters(self) -> Parameters:
        return self._params

    @property
    def threshold(self) -> int:
        return self._threshold

    @property
    def results(self) -> int:
        return self._results

    @property
    def statistical_bits(self) -> int:
        return self._flooding.statistical_bits

    @property
    def identity(self) -> str:
        """A hash of all that it holds, which the parties can compare. Each new group differs."""
        return self._identity

    def save(self, file: File) -> None:
        """For ``Group.load``."""
        with writing(file) as opened:
            opened.write(packed(_KIND, self._described))

    @classmethod
    def load(cls, file: Message, *, allow_insecure: bool = False) -> Group:
        """From a path, a binary file object or bytes.

        Raises:
            FormatError: it is damaged or no group, or its parameters are not rated for 128 bits.
        """
        letter = Letter(file)
        if cause := letter.mismatch(_KIND, {}):
            raise FormatError(f"this is not what Group.save wrote: {cause}.")
        letter.read()
        with as_damage():
            fields = letter.details
            params = stored.rebuild(fields["parameters"])
            rules = {name: fields[name] for name in ("threshold", "results", "statistical_bits")}
            group = cls(fields["parties"], params, rotations=dict(fields["keys"]), **rules)
            group._identify(bytes.fromhex(fields["seed"]).hex())
        if params.security is None and not flag("allow_insecure", allow_insecure):
            raise FormatError(
                "the group's parameters are not rated for 128-bit security. If you know and accept "
                "that, pass allow_insecure=True."
            )
        return group

    def _identify(self, seed: str) -> None:
        self._described = {
            "parties": self._names,
            "parameters": stored.describe(self._params),
            "keys": sorted(self._steps.items()),
            "threshold": self._threshold,
            "results": self._results,
            "statistical_bits": self.statistical_bits,
            "seed": seed,
        }
        text = json.dumps(self._described, sort_keys=True, separators=(",", ":"))
        self._identity = hashlib.sha256(text.encode()).hexdigest()

    def _common_seed(self, purpose: str) -> bytes:
        """Of a uniform polynomial that all the parties have in common."""
        return hashlib.sha256(f"{self._identity} {purpose}".encode()).digest()

    def _decryptors(self, by: Iterable[str] | None) -> tuple[str, ...]:
        names = self._names if by is None else checked_names("by", by)
        if strangers := [name for name in names if name not in self._names]:
            raise ValueError(
                f"by names {listed(strangers)}, but the group is {listed(self._names)}"
            )
        if len(names) < self._threshold:
            raise ValueError(
                f"it takes {self._threshold} parties to decrypt, but by names {len(names)}"
            )
        return names

    def __repr__(self) -> str:
        return f"Group({self._threshold} of {listed(self._names)}, {self._params})"


def checked_group(group: object) -> Group:
    if not isinstance(group, Group):
        raise TypeError(f"group must be a Group, not {type(group).__name__}")
    return group


def checked_names(what: str, names: Iterable[str]) -> tuple[str, ...]:
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    found = tuple(names) if is_list else ()
    if not is_list or not all(isinstance(name, str) for name in found):
        raise TypeError(f"{what} must be a list of names, such as ['north', 'south']")
    if len(set(found)) < len(found) or not all(0 < len(name) <= _LONGEST_NAME for name in found):
        raise ValueError(
            f"the names in {what} must differ, and have from 1 to {_LONGEST_NAME} characters"
        )
    return found


def _for_sums(parties: int) -> Parameters:
    """Three full primes, in the smallest ring that is secure with them."""
    primes = tuple(itertools.islice(descending(13), 5))
    return shared_by(Parameters.from_primes(13, [primes[2:]], primes[:2], scale_bits=75), parties)


def _steps(
    params: Parameters, planned: Mapping[int, int], more: Iterable[int] | None
) -> dict[int, int]:
    """With the highest level at which each is taken."""
    more = () if more is None else more
    if not isinstance(more, Iterable):
        raise TypeError(f"rotations must be a list of steps, such as [1, -1], not {more!r}")
    others = more if isinstance(more, Mapping) else dict.fromkeys(more, params.depth)
    levels: dict[int, int] = {}
    for step, level in (*planned.items(), *others.items()):
        if step := integer("a rotation step", step) % params.slots:
            levels[step] = max(between("a level", level, 0, params.depth), levels.get(step, 0))
    return levels
