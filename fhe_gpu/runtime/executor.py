"""The encrypted run of a schedule. On the trace back end, it is the modelled one."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..backend import Array
from ..circuits import Bootstrapper, polyval
from ..circuits.bsgs import multiply
from ..circuits.gemm import BatchProduct
from ..ckks import Ciphertext, Plaintext
from ..ckks.access import layout_of, with_layout
from ..ckks.ciphertext import joined
from ..ckks.evaluator import Evaluator
from ..compiler.circuit import Constant, Given, Kind, Step, Watch, batched, last_uses
from ..compiler.schedule import KEEPING_LEVELS, Schedule
from ..compiler.slot_map import SlotMap
from ..errors import MissingKeyError
from ..ops import sum_of_products
from .alarms import Alarm, merged
from .weights import Weights

# Lowering the operand would cost more than it saves these.
_AT_ANY_LEVEL = *KEEPING_LEVELS, "bootstrap"
_SHOWN_FROM = 200  # steps


class Executor:
    """With one key set, and one store of weights.

    Args:
        bootstrapper: of each kind.
        items: of a batch that the schedule is applied to, with vector v of item i at v * items + i.
        given: makes the plain operands that are only known now.
        may_adapt: to meet the keys, results may have fewer levels, and bootstraps more slots.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        bootstrapper: Callable[[Kind], Bootstrapper],
        weights: Weights,
        items: int = 1,
        given: Mapping[str, Callable[[], Array]] | None = None,
        may_adapt: bool = False,
    ) -> None:
        self._evaluator, self._bootstrapper = evaluator, bootstrapper
        self._weights, self._items, self._given = weights, items, given or {}
        self._may_adapt = may_adapt
        self.alarms: list[Alarm] = []  # of what it has run

    def run(self, schedule: Schedule, inputs: Sequence[Ciphertext], what: str) -> list[Ciphertext]:
        (steps, outputs, _), levels = schedule
        last, order = last_uses(steps, outputs), range(len(steps))
        values: dict[int, dict[int, Ciphertext]] = {}  # at each level that it was needed at
        for i in self._evaluator.progress(what, order) if len(steps) > _SHOWN_FROM else order:
            step, level = batched(steps[i], self._items) if self._items > 1 else steps[i], levels[i]
            if step.op == "input":
                result = inputs[step.detail]
            else:
                wanted = None if step.op in _AT_ANY_LEVEL else level
                result = self._with_its_keys(step, *[_at(values[j], wanted) for j in step.sources])
            values[i] = {result.level: result}
            del result
            for j in {*step.sources, i}:
                if last[j] == i:
                    del values[j]
        return [_at(values[i], None) for i in outputs]

    def _with_its_keys(self, step: Step, x: Ciphertext, *others: Ciphertext) -> Ciphertext:
        """An array can have more levels left, or fewer slots, than its keys were made for."""
        try:
            return self.apply(step, x, *others)
        except MissingKeyError:
            slots = self._evaluator.params.slots
            if self._may_adapt and step.op == "bootstrap" and step.detail.kind.slots < slots:
                widest = step.detail.kind._replace(slots=slots)
                return self._bootstrapper(widest)(x, step.detail.bound)
            levels = (key.level for key in self._evaluator.keys.rotations.values())
            lower = [level for level in levels if step.levels <= level < x.level]
            if not (self._may_adapt and lower and step.op in ("rotate", "linear")):
                raise
        return self._with_its_keys(step, x.at_level(max(lower)))

    def apply(self, step: Step, x: Ciphertext, *others: Ciphertext) -> Ciphertext:
        detail = step.detail
        match step.op:
            case "add":
                return x + others[0]
            case "subtract":
                return x - others[0]
            case "multiply":
                return x * others[0]
            case "sum_of_products":
                factors, count = (x, *others), len(step.sources) // 2
                return sum_of_products(factors[:count], factors[count:])
            case "plus":
                return self._with_plain(Ciphertext.__add__, x, detail)
            case "times":
                return self._with_plain(Ciphertext.__mul__, x, detail)
            case "rotate":
                return x.rotate(detail)
            case "conjugate":
                return _conjugate(x)
            case "real":
                return x.real
            case "take":
                return _take(x, detail)
            case "concatenate":
                return joined([x, *others])
            case "resize":
                return _resized(x, detail)
            case "linear":
                return self._linear(detail, x)
            case "combine":
                encoded = self._weights.matrix(self._evaluator, detail, x.level)
                return BatchProduct(detail.matrix)(x, detail.inner, encoded)
            case "polynomial":
                return polyval(detail, x)
            case "bootstrap":
                return self._bootstrapper(detail.kind)(x, detail.bound)
            case "watch":
                self._watch(detail, x)
                return x
            case "expect":
                return x
        raise AssertionError(step.op)

    def _watch(self, watch: Watch, x: Ciphertext) -> None:
        if not self._evaluator.options.alarms or (watch.factor and not x.level):
            return
        if watch.factor:
            x = x.at_level(min(x.level, watch.squarings + 1))
            x = self._with_plain(Ciphertext.__mul__, x, watch.factor)
            x = self._with_plain(Ciphertext.__add__, x, watch.shift)
        self.alarms = list(merged([*self.alarms, Alarm.of(x, watch.squarings, watch.name)], 1))

    def _with_plain(
        self, operator: Callable[[Ciphertext, object], Ciphertext], x: Ciphertext, operand: object
    ) -> Ciphertext:
        ring = self._evaluator.device_ring
        if isinstance(operand, Given):
            return operator(x, Plaintext(ring, self._given[operand.name]()))
        if not isinstance(operand, Constant):
            return operator(x, operand)
        plaintext, vectors = (
            self._weights.constant(ring, operand, x.level),
            operand.placement.vectors,
        )
        if vectors in (1, len(x)):
            return operator(x, plaintext)
        items = len(x) // vectors
        return transposed(joined([operator(x[i::items], plaintext) for i in range(items)]), items)

    def _linear(self, slot_map: SlotMap, x: Ciphertext) -> Ciphertext:
        items, repeats = len(x) // slot_map.source.vectors, slot_map.repeats

        def of_each_item(vectors: Array) -> Array:
            return np.add.outer(vectors * items, np.arange(items)).ravel()

        x, sums = _resized(x, slot_map.widest * slot_map.pack), dict[int, Ciphertext]()
        matrices = self._weights.blocks(self._evaluator.device_ring, slot_map, x.level)
        for (source, target, _), matrix in zip(slot_map.blocks, matrices, strict=True):
            term = multiply(matrix, _take(x, of_each_item(source + repeats.sources)))
            sums[target] = sums[target] + term if target in sums else term
        parts, made = list(sums.values()), of_each_item(np.add.outer(list(sums), repeats.targets))
        order = np.full(slot_map.target.vectors * items, len(made))
        order[made] = np.arange(len(made))
        zeros = [parts[0][:1] * 0] if len(made) < len(order) else []
        total = joined([*parts, *zeros], order.tolist())
        for steps in slot_map.folds:
            total += total.rotate(steps)
        return _resized(total, slot_map.target.slots * slot_map.pack)


def _at(versions: dict[int, Ciphertext], level: int | None) -> Ciphertext:
    """None asks for the highest."""
    if level is None or level > max(versions):
        return versions[max(versions)]
    if level not in versions:
        versions[level] = versions[min(n for n in versions if n > level)].at_level(level)
    return versions[level]


def _conjugate(x: Ciphertext) -> Ciphertext:
    """Of real values too, whose noise has an imaginary part."""
    layout = layout_of(x)
    return with_layout(with_layout(x, layout._replace(is_complex=True)).conj(), layout)


def _take(x: Ciphertext, indices: Array) -> Ciphertext:
    gaps = np.diff(indices)
    gap = int(gaps[0]) if len(gaps) else 1
    if gap < 1 or (gaps != gap).any():
        return x[indices]
    return x if len(indices) == len(x) else x[indices[0] : indices[-1] + 1 : gap]


def transposed(x: Ciphertext, rows: int) -> Ciphertext:
    """The batch as a matrix of vectors."""
    return _take(x, np.arange(len(x)).reshape(rows, -1).T.ravel())


def _resized(x: Ciphertext, slots: int) -> Ciphertext:
    return with_layout(x, layout_of(x)._replace(length=slots))
