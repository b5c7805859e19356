"""Runs a schedule in the clear, under the same approximations, and with its noise if asked."""

from collections.abc import Sequence

import numpy as np

from ..backend import Array
from ..params import Parameters
from .accuracy import bootstrap_error, rounding_noise
from .circuit import Claim, Constant, Step, Watch, last_uses
from .placement import Placement
from .schedule import Schedule

_SLACK = 2**-8  # of an interval's width, for the error of earlier approximations
_NOISE = 2**-12  # on a value that is 1 exactly, such as a mask
_NAMES = {"input": "an input", "multiply": "a product", "times": "a product", "add": "a sum"}


class Simulation:
    """Values have the shape (vectors, slots, samples)."""

    def __init__(self, params: Parameters, noise: np.random.Generator | None = None) -> None:
        self._params, self._noise = params, noise
        self._problems: dict[str, str] = {}  # the first of each kind
        # At each layer, the worst of the samples that had not left a calibrated range before.
        self._escapes: list[tuple[str, int, float]] = []

    def messages(self, first: int, together: int = 1) -> list[str]:
        """What went wrong, for samples that are numbered from ``first``, so many to a vector."""
        return [
            f"input {first + sample * together}{' or one in its pack' * (together > 1)} reaches "
            f"{excess:.3g} times the calibrated range of the layer {layer!r}, so its result is "
            "wrong. Compile with more samples like it, or with a larger margin."
            for layer, sample, excess in self._escapes
        ] or list(self._problems.values())

    def run(self, schedule: Schedule, inputs: Sequence[Array]) -> list[Array]:
        steps, outputs, _ = schedule.circuit
        last, values = last_uses(steps, outputs), dict[int, Array]()
        self._lost = np.zeros(inputs[0].shape[-1], bool)
        for i, (step, level) in enumerate(zip(steps, schedule.levels, strict=True)):
            with np.errstate(all="ignore"):
                operands = [values[j] for j in step.sources] or [inputs[step.detail]]
                values[i] = self._noisy(step, self._result(step, *operands))
                if step.op not in ("bootstrap", "expect", "watch", "take", "resize"):
                    self._check_modulus(step, values[i], level - step.levels)
            for j in set(step.sources):
                if last[j] == i:
                    del values[j]
        return [values[i] for i in outputs]

    def _result(self, step: Step, x: Array, *others: Array) -> Array:
        detail = step.detail
        match step.op:
            case "add":
                return x + others[0]
            case "subtract":
                return x - others[0]
            case "multiply" | "sum_of_products":
                factors, count = (x, *others), len(step.sources) // 2
                return sum(map(np.multiply, factors[:count], factors[count:]))
            case "plus" | "times":
                if isinstance(detail, Constant):
                    detail = _vectors(detail, len(x))
                elif self._noise and step.levels:  # a scalar is rounded at the scale
                    detail = (
                        np.round(detail * 2.0**self._params.scale_bits) / 2**self._params.scale_bits
                    )
                return x + detail if step.op == "plus" else x * detail
            case "rotate":
                return np.roll(x, -detail, 1)
            case "conjugate":
                return x.conj()
            case "real":
                return x.real
            case "take":
                return x[detail]
            case "concatenate":
                return np.concatenate([x, *others])
            case "resize":
                return x[:, np.arange(detail) % x.shape[1]]
            case "linear":
                elements = elements_of(x, detail.source)
                result = sum(term(elements) for term in detail.terms)
                vectors = vectors_of(result, detail.target)
                vectors = vectors.reshape(*vectors.shape[:2], -1, detail.pack, x.shape[-1])
                return vectors.transpose(0, 2, 1, 3, 4).reshape(step.vectors, step.slots, -1)
            case "combine":
                batch = x.reshape(-1, detail.matrix.shape[1], detail.inner * x[0].size)
                return (detail.matrix @ batch).reshape(-1, *x.shape[1:])
            case "polynomial":
                return detail(x)
            case "expect":
                self._check_claim(detail, x)
            case "watch":
                self._check_watch(detail, x)
        return x

    def _noisy(self, step: Step, x: Array) -> Array:
        """Every key switch and rescaling rounds the coefficients, as a fresh encryption does."""
        rounds = step.levels or step.op in ("input", "rotate", "conjugate", "bootstrap")
        if self._noise is None or not rounds:
            return x
        deviation, detail = rounding_noise(self._params, step.slots), step.detail
        if step.op == "polynomial":
            deviation *= 1 + np.abs(detail.coef) @ np.arange(len(detail.coef))
        elif step.op == "bootstrap":
            error = 2.0**-detail.kind.bits if detail.kind.bits else bootstrap_error(self._params)
            deviation = detail.bound * error / 5
        return x + self._noise.standard_normal(x.shape, np.float32) * np.float32(deviation)

    def _check_modulus(self, step: Step, x: Array, level: int) -> None:
        peak, limit = abs(x).max(), self._params.max_value(level)
        if not peak <= limit:
            what = _NAMES.get(step.op, step.layer)
            message = f"{what} reaches {peak:.6g} at level {level}, which holds {limit:.6g}"
            self._problems.setdefault("the modulus", message)

    def _check_claim(self, claim: Claim, x: Array) -> None:
        elements = elements_of(x, claim.placement)
        peaks = np.where(self._lost, 0, abs(elements).reshape(-1, x.shape[-1]).max(0))
        if peaks.max() > 1 + _NOISE:
            self._lost |= peaks > 1 + _NOISE
            self._escapes.append((claim.layer, int(peaks.argmax()), float(peaks.max())))

    def _check_watch(self, watch: Watch, x: Array) -> None:
        if watch.factor and watch.shift:
            x = x * _vectors(watch.factor, len(x)) + _vectors(watch.shift, len(x))
        if not abs(x).max() <= 1 + _SLACK:
            self._problems.setdefault(watch.name, f"a value leaves {watch.name}")


def _vectors(constant: Constant, count: int) -> Array:
    vectors = constant.vectors()
    return vectors.repeat(count // len(vectors), 0)[..., None]


def elements_of(x: Array, placement: Placement) -> Array:
    """The items of a batch, and those that are packed together, become more samples."""
    split = x.reshape(placement.vectors, len(x) // placement.vectors, placement.slots, -1)
    return split.swapaxes(1, 2).reshape(placement.vectors * placement.slots, -1)[placement.places()]


def vectors_of(elements: Array, placement: Placement) -> Array:
    slots = np.zeros((placement.vectors * placement.slots, elements.shape[-1]), elements.dtype)
    slots[placement.places()] = elements
    return slots.reshape(placement.vectors, placement.slots, -1)
