"""An array's ciphertexts, with what is publicly known of them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..compiler import graph
from ..compiler.accuracy import Setting
from ..compiler.graph import Node
from ..compiler.placement import Placement, Shape
from ..compiler.ports import Port
from ..compiler.ranges import Range
from ..compiler.schedule import Schedule
from ..params import Parameters
from ..runtime.alarms import Alarm, merged

UNBOUNDED = 10**6  # the level of an array that has no parameters yet


class Host(Protocol):
    """A context's machine, or a rehearsal that only notes what one would need."""

    capacity: int  # the most slots of a vector
    device: str
    setting: Setting
    operations: dict[Hashable, Any]  # that were compiled lately

    @property
    def params(self) -> Parameters | None: ...

    def bootstraps_all_slots(self) -> bool:
        """Whether it has that bootstrap's own keys."""

    def require_levels(self, what: str, needed: int, level: int) -> None: ...

    def require_room(self, what: str, size: float, level: int) -> None:
        """For stored values of that size."""

    def run(
        self, schedule: Schedule, inputs: Sequence[Any], what: str
    ) -> tuple[list[Any], list[Alarm]]: ...


@dataclass(eq=False)
class Held:
    """``private`` bounds values that come from an array with no public range. It follows from the
    secret values, so neither it nor the error that rests on it ever leaves this process.
    """

    machine: Host
    data: Any
    port: Port
    alarms: tuple[Alarm, ...] = ()
    private: Range | None = None
    refreshed: Any = field(default=None, init=False)  # the same, after an operation's bootstrap

    @property
    def placement(self) -> Placement:
        return self.port.placement

    @property
    def shape(self) -> Shape:
        return self.placement.shape

    @property
    def is_complex(self) -> bool:
        return self.port.is_complex

    @property
    def range(self) -> Range:
        return self.port.range

    @property
    def facts(self) -> Hashable:
        """All that compiling an operation depends on."""
        levels = self.data.level, None if self.refreshed is None else self.refreshed.level
        return self.port.key, self.private and self.private.key, levels

    @property
    def error(self) -> Any:
        """Of its values, where it is known and public."""
        return None if self.private else self.port.value_error

    def node(self) -> Node:
        """Its detail is its error, if that is known."""
        node = graph.input_of(self.shape, self.is_complex, self.range)
        node.detail = self.error
        return node

    def __getstate__(self) -> dict[str, Any]:
        port = self.port._replace(error=None) if self.private else self.port
        return self.__dict__ | {"port": port, "private": None}


def alarms_of(inputs: Iterable[Held], new: Iterable[Alarm]) -> tuple[Alarm, ...]:
    return merged([*(alarm for x in inputs for alarm in x.alarms), *new])
