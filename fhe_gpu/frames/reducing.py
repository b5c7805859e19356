"""The statistics that tables, columns and their groups all have."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..checks import between
from . import reductions
from .fields import pandas
from .reductions import Subject
from .statistic import EncryptedStatistic

_MOST_BITS = 16


class Reducing(ABC):
    @abstractmethod
    def _subject(self, numeric_only: bool = False) -> Subject: ...

    def count(self) -> EncryptedStatistic:
        return reductions.counts(self._subject())

    def sum(self, *, numeric_only: bool = False) -> EncryptedStatistic:
        return reductions.moments("sum", self._subject(numeric_only))

    def mean(self, *, numeric_only: bool = False) -> EncryptedStatistic:
        return reductions.moments("mean", self._subject(numeric_only))

    def var(self, *, ddof: int = 1, numeric_only: bool = False) -> EncryptedStatistic:
        return reductions.moments("var", self._subject(numeric_only), checked_ddof(ddof))

    def std(self, *, ddof: int = 1, numeric_only: bool = False) -> EncryptedStatistic:
        return reductions.moments("std", self._subject(numeric_only), checked_ddof(ddof))

    def min(self, *, numeric_only: bool = False, bits: int | None = None) -> EncryptedStatistic:
        """To about 2^-bits of the interval's width. By default that is 13 bits, and exact for
        whole numbers whose interval is at most 1,024 wide.
        """
        return reductions.extremes("min", self._subject(numeric_only), _checked_bits(bits))

    def max(self, *, numeric_only: bool = False, bits: int | None = None) -> EncryptedStatistic:
        """Like ``min``."""
        return reductions.extremes("max", self._subject(numeric_only), _checked_bits(bits))

    def median(self, *, numeric_only: bool = False, bits: int | None = None) -> EncryptedStatistic:
        """Like ``quantile``."""
        return reductions.quantiles(self._subject(numeric_only), [0.5], _checked_bits(bits))

    def quantile(
        self, q: Any = 0.5, *, numeric_only: bool = False, bits: int | None = None
    ) -> EncryptedStatistic:
        """With linear interpolation, to 2^-bits of the interval's width. By default that is 10
        bits, and exact for whole numbers whose interval is at most 1,024 wide.
        """
        levels, subject = np.array(q, float), self._subject(numeric_only)
        if levels.ndim > 1 or not levels.size or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must be a number from 0 to 1, or a list of them, not {q!r:.40}")
        pd, labels = pandas(), subject.labels
        if not levels.ndim:
            is_of_a_table = labels.rows is None and labels.columns is not None
            labels = labels._replace(name=levels.item()) if is_of_a_table else labels
        elif labels.rows is None:
            labels = labels._replace(rows=pd.Index(levels))
        else:
            groups = labels.rows.repeat(len(levels))
            keys = [groups.get_level_values(i) for i in range(groups.nlevels)]
            rows = pd.MultiIndex.from_arrays([*keys, np.tile(levels, len(labels.rows))])
            labels = labels._replace(rows=rows)
        subject = subject._replace(labels=labels)
        return reductions.quantiles(subject, levels.ravel().tolist(), _checked_bits(bits))


def checked_ddof(ddof: object) -> int:
    return between("ddof", ddof, 0, 1 << 40)


def _checked_bits(bits: object) -> int | None:
    return None if bits is None else between("bits", bits, 2, _MOST_BITS)
