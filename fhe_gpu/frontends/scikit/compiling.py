"""From a fitted estimator and samples of its rows to a program."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...arrays.array import node_of, traced
from ...backend.libraries import is_instance
from ...checks import one_of
from ...compiler import search
from ...compiler.accuracy import Error, Setting
from ...compiler.compiled import Compiled
from ...compiler.keys import Demand
from ...compiler.scaling import Scale, Scaled, scaled
from ...errors import warn
from ...frames.statistic import class_labels
from ...params import Parameters
from ...programs.interface import Argument, Interface, Signature
from ...programs.program import Network, simulated
from ...programs.saving import Output
from ...programs.upload import within_upload
from . import forests, links, models
from .choosing import cheapest
from .inputs import Inputs
from .names import dense, refuse
from .signals import Signal
from .transformers import steps_of
from .trees import ensemble_of

BITS = 16
METHODS = "predict_proba", "decision_function", "predict", "transform"

_SCALES = 40, 50
_SIMULATED, _UNSEEN = 32, 3  # samples, and how much larger other rows' errors are taken to be
_UNLIKE, _MOST_UNLIKE = 1e-2, 0.02  # of the outputs' span, and the share of rows that differ so
_WANTED, _TOLERATED = 2.0**-11, 2.0**-5  # of the outputs' span
_MOST_ROWS = 0.75


def is_estimator(model: object) -> bool:
    return is_instance(model, "sklearn.base", "BaseEstimator")


def compile_estimator(
    estimator: Any,
    samples: Any,
    method: str | None,
    pack: int,
    bits: int | None,
    margin: float,
    parameters: Parameters | None,
    upload_bytes: int | None,
) -> Network:
    """The arguments are those of ``fhe.compile``, which has checked all but the method."""
    job = _Job(estimator, samples, method, pack, bits or BITS, margin)
    best = None
    for scale_bits in [parameters.scale_bits] if parameters else _SCALES:
        try:
            found = job.built(scale_bits, parameters)
        except forests.TooFine:
            if parameters or scale_bits == _SCALES[-1]:
                raise
            continue
        best = found if best is None or 4 * found.loss < best.loss else best
        if best.loss <= _WANTED:
            break
    assert best
    if best.problems or not best.loss <= _TOLERATED:
        warn(
            f"on its own samples, the program would be off by {best.loss:.3g} of its outputs. "
            + ("; ".join(best.problems) or "Ask for more bits, or for a smaller margin.")
        )
    return within_upload(best.program, upload_bytes, parameters is None, job.some_samples)


class _Built(NamedTuple):
    program: Network
    loss: float  # its largest error on some samples, as a share of the outputs' span
    problems: Sequence[str]


class _Job:
    def __init__(
        self, estimator: Any, samples: Any, method: str | None, pack: int, bits: int, margin: float
    ) -> None:
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(estimator)
        *steps, last = steps_of(estimator)
        self._model, self._trees = last, ensemble_of(last)
        if not self._trees and not models.is_model(last):
            steps, self._model = [*steps, last], None
        self._inputs = Inputs(estimator, steps, samples, self._trees)
        self.some_samples = [self._inputs.first(_SIMULATED)]
        offered = [each for each in METHODS if hasattr(estimator, each)]
        self._method = offered[0] if method is None else method
        one_of(f"the method of this {type(last).__name__}", self._method, offered)
        self._pack, self._bits, self._margin = pack, bits, margin
        self._classes = getattr(last, "classes_", None) if self._method == "predict" else None
        if self._method == "predict" and hasattr(last, "cluster_centers_"):
            self._classes = np.arange(len(last.cluster_centers_), dtype=np.int32)
        expected = np.asarray(dense(getattr(estimator, self._method)(self._inputs.as_fitted())))
        if self._classes is not None and expected.ndim > 1:
            refuse(last, "with several labels for a row", 'Pass method="predict_proba"')
        self._expected = expected if self._classes is None else expected[:, None] == self._classes
        is_voted = hasattr(last, "support_vectors_") and len(getattr(last, "classes_", ())) > 2
        self._has_steps = bool(self._trees) or self._classes is not None or is_voted

    def built(self, scale_bits: int, parameters: Parameters | None) -> _Built:
        node, x = self._inputs.signal(self._margin)
        setting = Setting.of(scale_bits, search.LARGEST_RING, True)
        y = traced(setting, self._result, x)
        expected = self._expected.reshape(len(y.clear), -1).astype(float)
        span = float(np.ptp(expected) or abs(expected).max() or 1)
        if (abs(y.clear - expected).max(1) > _UNLIKE * span).mean() > _MOST_UNLIKE:
            refuse(
                self._model, "as it is set up", "Its results are not those of its stored weights"
            )
        # Outputs of unlike sizes each keep their digits.
        spans, is_common = np.ptp(y.clear, axis=0), hasattr(self._model, "classes_")
        spans = np.where(is_common | (spans < 2.0**-40 * span), span, spans)
        offset = np.round(y.clear.mean(0) / spans) * spans
        sizes = np.maximum(abs(y.clear - offset).max(0), 2.0**-10 * spans)
        own = Scale(2.0 ** np.ceil(np.log2(sizes)), offset)
        unit = y.unit(own.offset, own.factor)
        if self._expected.ndim == 1:
            unit, own = unit[:, 0], Scale(own.factor[0], own.offset[0])
        (stored,) = scaled({node: Scaled(node)}, [node_of(unit)], generous=True)
        compiled = cheapest(node, stored.node, self._pack, parameters, scale_bits)
        return self._program(compiled, stored.scale, own, span)

    def _result(self, x: Signal) -> Signal:
        method, bits, inputs = self._method, self._bits, self._inputs
        if self._trees:
            scales, link = inputs.scales(x), self._trees.link
            z = forests.evaluated(self._trees, x, scales, bits, self._pack, not inputs.is_bounded)
        elif self._model is None:
            return x
        else:
            z, link = models.scores(self._model, x, method, bits)
        if self._classes is not None:
            return links.winners(z, bits)
        y = z if method == "decision_function" else links.linked(z, link)
        is_binary = method == "predict_proba" and y.width < self._expected.shape[1]
        return y.times(np.array([[-1.0, 1.0]]), np.array([1.0, 0.0])) if is_binary else y

    def _program(self, compiled: Compiled, inner: Scale, outer: Scale, span: float) -> _Built:
        params, inputs, (given,), (made,) = (
            compiled.params,
            self._inputs,
            compiled.inputs,
            compiled.outputs,
        )
        error = Error.fresh(params, given.placement.slots)
        given = given._replace(range=inputs.range, scale=inputs.scale, error=error)
        scale = Scale(inner.factor * outer.factor, outer.values(inner.offset))
        compiled.inputs, compiled.outputs = [given], [made := made._replace(scale=scale)]
        argument = Argument("X", given, compiled.schedule.input_levels[0])
        signature = Signature(
            [argument], [made.placement.shape], True, self._pack, forms=[("X", inputs.features)]
        )
        interface = Interface(params, Demand(params).add(compiled.schedule).all_keys(), signature)
        structure = Output(0) if self._classes is None else class_labels(Output(0), self._classes)
        program = Network(compiled, interface, structure)
        (found,), problems = simulated(program, self.some_samples)
        errors = abs(found - self._expected[: len(found)])
        stored = _UNSEEN * float(np.max(errors / scale.factor))
        compiled.outputs = [made._replace(error=Error(stored, tolerance=math.inf))]
        # A sample within a gap is off by a whole step, which the resolution allows for.
        by_row = errors.reshape(len(errors), -1).max(1)
        loss = np.quantile(by_row, _MOST_ROWS if self._has_steps else 1, method="lower")
        return _Built(program, float(loss) / span, problems)
