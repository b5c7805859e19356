"""Bars for work that takes more than a few seconds."""

from collections.abc import Collection, Iterable
from typing import Protocol, TypeVar, cast

from tqdm import tqdm

_Item = TypeVar("_Item")


class Progress(Protocol):
    def __call__(self, what: str, work: Collection[_Item], /) -> Iterable[_Item]: ...


class _Bar(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # leaves no thread behind


def shown(what: str, work: Collection[_Item], /) -> Iterable[_Item]:
    return cast(Iterable[_Item], _Bar(work, f"fhe_gpu: {what}", leave=False, delay=3))


def silent(what: str, work: Collection[_Item], /) -> Iterable[_Item]:
    return work
