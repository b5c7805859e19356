"""A contraction between two placements, as the cyclic diagonals of matrices between vectors.

The diagonal method is Halevi and Shoup's ("Algorithms in HElib", 2014). A matrix that is wider than
it is high leaves partial sums for a few rotations to add up, as in GAZELLE (Juvekar et al., 2018).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from ..circuits.bsgs import BsgsPlan
from ..cost.ratios import GIANT_STEP
from .contraction import Contraction, axes_of
from .placement import Placement

_QUICK = 1 << 23  # entries that can be listed while layouts are still being compared
_ENTRIES_AT_ONCE = 1 << 22
_VALUES_AT_ONCE = 1 << 26


class Block(NamedTuple):
    """Some diagonals of the matrix from one source vector to one target vector."""

    source: int
    target: int
    offsets: tuple[int, ...]  # ascending


class _Repeats(NamedTuple):
    """Axes along which the same matrix is applied again and again."""

    axes: set[int]
    sources: Array  # the vectors to add to a block's, for each time
    targets: Array
    period: int  # of the diagonals


class SlotMap:
    """The sum of some contractions.

    Args:
        terms: or a function that makes real ones, if they hold an index for each of ``entries``.
        clean: the source is zero wherever it has no element.
        most: diagonals in one block.
        pack: so many items take turns slot by slot. The placements are those of one.
    """

    def __init__(
        self,
        terms: Sequence[Contraction] | Callable[[], Sequence[Contraction]],
        source: Placement,
        target: Placement,
        clean: bool,
        most: int,
        *,
        entries: int = 0,
        pack: int = 1,
    ) -> None:
        self._terms, self._entries = terms, entries
        self.source, self.target, self.clean, self.most, self.pack = (
            source,
            target,
            clean,
            most,
            pack,
        )
        self.widest = max(source.slots, target.slots)

    def packed(self, pack: int) -> SlotMap:
        return SlotMap(self.terms, self.source, self.target, self.clean, self.most, pack=pack)

    def __getstate__(self) -> dict[str, Any]:
        fields = "source", "target", "clean", "most", "pack", "widest", "_entries", "plans"
        return {name: getattr(self, name) for name in fields} | {"_terms": self.terms}

    @cached_property
    def terms(self) -> Sequence[Contraction]:
        return self._terms() if callable(self._terms) else self._terms

    @property
    def is_complex(self) -> bool:
        return not callable(self._terms) and any(term.is_complex for term in self.terms)

    @property
    def is_quick(self) -> bool:
        """Whether ``blocks`` takes well under a second."""
        return self._entries <= _QUICK and all(
            math.prod(f.shape[1] for f in factors) <= _QUICK
            or (self._never_carries(factors) and self._most_diagonals <= _QUICK)
            for factors in self._factors
        )

    @property
    def _most_diagonals(self) -> int:
        ends = self.source.vectors * self.target.vectors // len(self.repeats.sources) ** 2
        return max(ends, 1) * self._modulus

    @property
    def period(self) -> int:
        """Of the diagonals."""
        return self.repeats.period * self.pack

    @property
    def folds(self) -> list[int]:
        """The rotations that add up the partial sums."""
        count = (self.widest // self.target.slots).bit_length() - 1
        return [self.pack * self.target.slots << bit for bit in range(count)]

    @cached_property
    def repeats(self) -> _Repeats:
        source, target = self.source, self.target
        axes, sources, targets = set[int](), np.zeros(1, int), np.zeros(1, int)
        if rows := self._repeating_rows():
            return rows
        if len(source.shape) != len(target.shape) or source.masks or target.masks:
            return _Repeats(axes, sources, targets, self.widest)
        period, vectors = self.widest, 1
        for axis in sorted(range(len(source.shape)), key=lambda axis: -target.strides[axis]):
            n, before, after = source.shape[axis], source.strides[axis], target.strides[axis]
            if n == 1 == target.shape[axis] or not all(_is_a_batch(t, axis) for t in self.terms):
                continue
            rests = source.resized(axis, 1), target.resized(axis, 1)
            if rests[0].end > before or rests[1].end > after or min(r.start for r in rests) < 0:
                break
            if not before % source.slots and not after % target.slots:
                sources = np.add.outer(sources, np.arange(n) * before // source.slots).ravel()
                targets = np.add.outer(targets, np.arange(n) * after // target.slots).ravel()
            elif (before, source.slots) == (after, target.slots) and not before & (before - 1):
                if n * before % period and not self.clean:
                    break
                period, vectors = before, max(vectors, source.vectors)
            else:
                break
            source, target, axes = *rests, axes | {axis}
        sources, targets = (np.add.outer(v, np.arange(vectors)).ravel() for v in (sources, targets))
        return _Repeats(axes, sources, targets, period)

    def _repeating_rows(self) -> _Repeats | None:
        """If the highest bits of a slot's number belong to axes along which the map stays the same,
        though other axes go on across vectors, and the source has its axes in another order.
        """
        source, target, slots = self.source, self.target, self.widest
        if source.slots != target.slots or source.offset or target.offset:
            return None
        axes, sources, targets, period = set[int](), np.zeros(1, int), np.zeros(1, int), slots
        for axis in sorted(range(len(target.shape)), key=lambda axis: -target.strides[axis]):
            n, after = target.shape[axis], target.strides[axis]
            own, *others = {_followed(term, axis, n * after == slots) for term in self.terms}
            if after <= 0 or own is None or others or (before := source.strides[own]) <= 0:
                continue
            if not before % slots and not after % slots:
                sources = np.add.outer(sources, np.arange(n) * before // slots).ravel()
                targets = np.add.outer(targets, np.arange(n) * after // slots).ravel()
            else:
                rests = source.resized(own, 1), target.resized(axis, 1)
                if n * after > period:
                    return None
                if before != after or period % after or max(map(_reach, rests)) >= after:
                    break
                if n * after < period and not self.clean:
                    break
                period = after
            source, target, axes = source.resized(own, 1), target.resized(axis, 1), axes | {axis}
        return _Repeats(axes, sources, targets, period) if period < slots else None

    @cached_property
    def blocks(self) -> list[Block]:
        pairs, offsets = np.divmod(self._keys, self._modulus)
        runs = np.split(offsets * self.pack, starts := np.flatnonzero(np.diff(pairs)) + 1)
        return [
            Block(*divmod(int(pair), self.source.vectors)[::-1], tuple(part.tolist()))
            for pair, run in zip(pairs[np.r_[0, starts]], runs, strict=True)
            for part in np.split(run, range(self.most, len(run), self.most))
        ]

    @property
    def diagonal_count(self) -> int:
        return len(self._keys)

    @property
    def diagonal_counts(self) -> Array:
        """For each pair of vectors that has any."""
        return np.unique(self._keys // self._modulus, return_counts=True)[1]

    @cached_property
    def plans(self) -> Sequence[BsgsPlan]:
        """For each block. A stored map has its own, since keys were made for them."""
        slots = self.widest * self.pack
        return [_cheapest(block.offsets, slots, self.period) for block in self.blocks]

    def diagonals(self, xp: Any, first: int = 0) -> Iterator[Array]:
        """For each block from ``first`` on, a row for each of its offsets, made by ``xp``."""
        period, ends = self.repeats.period, np.cumsum([0, *(len(b.offsets) for b in self.blocks)])
        while first < len(self.blocks):
            reach = np.searchsorted(ends, ends[first] + _VALUES_AT_ONCE // period, "right") - 1
            last = max(int(reach), first + 1)
            values = self._values(xp, xp.asarray(self._keys[ends[first] : ends[last]]))
            for part in xp.split(values, (ends[first + 1 : last] - ends[first]).tolist()):
                yield part.repeat(self.pack, 1) if self.pack > 1 else part
            first = last

    def _values(self, xp: Any, wanted: Array) -> Array:
        period, is_complex = self.repeats.period, self.is_complex
        parts = [xp.zeros(len(wanted) * period) for _ in range(1 + is_complex)]
        for term, factors in zip(self.terms, self._factors, strict=True):
            tensors = [xp.asarray(w.tensor).ravel() for w in term.weights]
            for sources, targets, *picks in _entries(factors, xp):
                keys, places = self._keys_and_places(sources, targets)
                ranks = xp.searchsorted(wanted, keys).clip(0, len(wanted) - 1)
                values = (wanted[ranks] == keys) * term.gain
                for tensor, pick in zip(tensors, picks, strict=True):
                    values = values * tensor[pick]
                for part, numbers in zip(parts, (values.real, values.imag), strict=False):
                    xp.add.at(part, ranks * period + places, numbers)
        return (parts[0] + 1j * parts[1] if is_complex else parts[0]).reshape(-1, period)

    @property
    def _modulus(self) -> int:
        return min(self.source.slots, self.target.slots)

    def _keys_and_places(self, sources: Array, targets: Array) -> tuple[Array, Array]:
        """A key numbers a diagonal among those of all blocks, and a place is a slot of it."""
        wide, high, modulus = self.source.slots, self.target.slots, self._modulus
        offsets = (sources - targets) % modulus
        keys = (targets // high * self.source.vectors + sources // wide) * modulus + offsets
        return keys, targets % high if high >= wide else (sources - offsets) % wide

    @cached_property
    def _keys(self) -> Array:
        found = []
        for factors in self._factors:
            places = [f[:2] for f in factors]
            if self._never_carries(places):
                keys = np.zeros(1, int)
                for f in places:
                    keys = self._sumset(keys, np.unique(self._keys_and_places(*f)[0]))
                found.append(keys)
            else:
                found += [np.unique(self._keys_and_places(*f)[0]) for f in _entries(places, np)]
        keys = np.unique(np.concatenate([np.zeros(0, int), *found]))
        return keys if len(keys) else np.zeros(1, int)

    def _never_carries(self, factors: Sequence[Array]) -> bool:
        """Whether an entry's vectors are the sums of its factors' vectors."""
        return all(
            sum((f[side] % p.slots).max(initial=0) for f in factors) < p.slots
            for side, p in enumerate((self.source, self.target))
        )

    def _sumset(self, a: Array, b: Array) -> Array:
        modulus, found = self._modulus, [a[:0]]
        step = max(_ENTRIES_AT_ONCE // max(len(b), 1), 1)
        for first in range(0, len(a), step):
            rows = a[first : first + step, None]
            found.append(np.unique(rows + b - modulus * (rows % modulus + b % modulus >= modulus)))
        return np.unique(np.concatenate(found))

    @cached_property
    def _factors(self) -> list[list[Array]]:
        return [_factors(term, self.source, self.target, self.repeats.axes) for term in self.terms]


def _is_a_batch(term: Contraction, axis: int) -> bool:
    """Whether each index of the axis reads its own part of the source, and all in the same way."""
    others = *term.index[:axis], *term.index[axis + 1 :], *term.valid
    return (
        term.rows is None
        and term.shape[axis] == term.source_shape[axis]
        and np.array_equal(term.index[axis], term.targets[axis])
        and axis not in axes_of(*others, *(i for w in term.weights for i in w.index))
    )


def _followed(term: Contraction, axis: int, cyclic: bool) -> int | None:
    """The axis of the source that a batch axis of the result runs along, perhaps rotated."""
    owners = [own for own, i in enumerate(term.index) if axis in axes_of(i)]
    others = *term.valid, *(i for w in term.weights for i in w.index)
    if term.rows is not None or len(owners) != 1 or axis in axes_of(*others):
        return None
    index, n = term.index[owners[0]], term.shape[axis]
    first = index.take([0], axis) if cyclic else 0
    is_batch = (
        n == term.source_shape[owners[0]] and (index == (first + term.targets[axis]) % n).all()
    )
    return owners[0] if is_batch else None


def _reach(placement: Placement) -> int:
    """At least the highest slot that holds an element."""
    return sum(
        int((placement.along(axis, np.arange(n)) % placement.slots).max())
        for axis, n in enumerate(placement.shape)
    )


def _factors(
    term: Contraction, source: Placement, target: Placement, skip: set[int]
) -> list[Array]:
    """The entries, as a product of independent lists.

    A list's rows are what its entries add to the source place, to the target place, and to the
    flat index of each weight.
    """
    rows = 2 + len(term.weights)
    first = tuple(slice(1 if axis in skip else None) for axis in range(len(term.loops)))
    parts = [
        (row, np.asarray(placement.along(axis, i[first])))
        for row, placement, index in [(0, source, term.index), (1, target, term.targets)]
        for axis, i in enumerate(index)
    ]
    for row, w in enumerate(term.weights, 2):
        parts += [(row, i * math.prod(w.tensor.shape[a + 1 :])) for a, i in enumerate(w.index)]
    parts += [(rows, ~mask) for mask in term.valid]
    groups = [{axis} for axis in range(len(term.loops)) if axis not in skip]
    for _, part in parts:
        if axes := axes_of(part):
            joined = set[int]().union(*(group for group in groups if group & axes))
            groups = [group for group in groups if not group & axes] + [joined]
    factors = []
    for group in [set(), *groups]:
        shape = [n if axis in group else 1 for axis, n in enumerate(term.loops)]
        table = np.zeros((rows + 1, *shape), np.int64)
        for row, part in parts:
            if (axes := axes_of(part)) & group or not (axes or group):
                table[row] += part
        table = table.reshape(rows + 1, -1)
        factors.append(table[:rows, table[rows] == 0] if term.valid else table[:rows])
    factors[0][:2] += [[source.offset], [target.offset]]
    return factors


def _entries(factors: Sequence[Array], xp: Any) -> Iterator[Array]:
    """The sums of one column of each factor, some millions at a time."""
    if not all(f.shape[1] for f in factors):
        return
    inner, *outer = (xp.asarray(f) for f in sorted(factors, key=lambda f: f.shape[1]))
    while outer and inner.shape[1] * outer[0].shape[1] <= _ENTRIES_AT_ONCE >> 4:
        inner = (inner[:, :, None] + outer.pop(0)[:, None]).reshape(len(inner), -1)
    count, step = math.prod(f.shape[1] for f in outer), max(_ENTRIES_AT_ONCE // inner.shape[1], 1)
    for first in range(0, count, step):
        numbers, columns = xp.arange(first, min(first + step, count)), inner[:, :1] * 0
        for f in outer:
            numbers, columns = numbers // f.shape[1], columns + f[:, numbers % f.shape[1]]
        yield (columns[:, :, None] + inner[:, None]).reshape(len(inner), -1)


@lru_cache(maxsize=1024)
def _cheapest(offsets: tuple[int, ...], slots: int, period: int) -> BsgsPlan:
    """Steps may be negative: they add up to the offsets modulo the slots.

    The offsets of a transpose are multiples of an odd number, and its steps must be so too.
    """
    plans = [BsgsPlan.cheapest(offsets, True, period, slots)]
    signed = [d - slots * (2 * d > slots) for d in offsets]
    if (stride := math.gcd(*signed)) & (stride - 1):
        babies, giants = BsgsPlan.cheapest([d // stride for d in signed], True, period, slots)
        plans.append(BsgsPlan([b * stride for b in babies], [g * stride for g in giants]))
    return min(plans, key=lambda plan: len(plan.babies) + GIANT_STEP * len(plan.giants))


def offsets_in(plan: BsgsPlan, offsets: Sequence[int], slots: int) -> list[int]:
    """Each offset as the sum of the plan's steps that is equal to it modulo the slots."""
    sums = {g + b for g in plan.giants for b in plan.babies}
    return [d if d in sums else d - slots for d in offsets]
