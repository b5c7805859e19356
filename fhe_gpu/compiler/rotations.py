"""The key switches that a schedule makes, counted by level, for choosing among sets of keys."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..backend.protocol import GEMM_LEAST_LOG_RUN, GEMM_SUMS, MOST_SUMS
from ..circuits.bootstrap.tables import shared_tables
from ..circuits.bsgs import BsgsPlan
from ..ckks.dry_run import DryRun
from ..cost.ratios import GIANT_STEP
from ..params import Parameters
from ..params.bootstrapping import COEFF_TO_SLOT_LEVELS, EVAL_MOD_LEVELS
from .costs import bootstrap_variant
from .schedule import Schedule

_IN_AN_EVAL_MOD_LEVEL = 2  # products


class Use(NamedTuple):
    """Rotations that follow one another, and the baby steps before them, if any.

    Baby steps are hoisted if each has a key. Otherwise each is composed from the one before.
    """

    level: int
    slots: int
    steps: tuple[int, ...]
    babies: tuple[int, ...] = ()  # ascending
    passes: int = 1  # over the baby steps' keys
    in_bootstrap: bool = False

    @classmethod
    def of(cls, level: int, slots: int, plan: BsgsPlan, sums_at_once: int = MOST_SUMS) -> "Use":
        passes = -(-len(plan.giants) // sums_at_once)
        return cls(level, slots, tuple(plan.giant_gaps()), tuple(filter(None, plan.babies)), passes)

    @property
    def gaps(self) -> Array:
        return np.diff([0, *self.babies])

    @property
    def hoisted_switches(self) -> float:
        """The time of its hoisted baby steps, in whole key switches. Half of one is the ModUp."""
        return len(self.babies) and 0.5 + len(self.babies) * self.passes / GIANT_STEP


class Switches(NamedTuple):
    uses: dict[Use, float]  # and on how many vectors
    products: Array  # for each level, about how many are relinearized

    @classmethod
    def of(cls, schedule: Schedule, params: Parameters) -> "Switches":
        uses, bootstraps, products = Counter[Use](), Counter[int](), np.zeros(len(params.levels))
        for step, level in zip(schedule.circuit.steps, schedule.levels, strict=True):
            detail = step.detail
            if step.op == "rotate":
                uses[Use(level, step.slots, (detail,))] += step.vectors
            elif step.op == "bootstrap":
                bootstraps[detail.kind.slots] += (
                    step.vectors if step.is_complex else -(-step.vectors // 2)
                )
            elif step.op == "linear":
                slots = detail.widest * detail.pack
                vectors = step.vectors // detail.target.vectors * len(detail.repeats.sources)
                as_gemms = detail.period << GEMM_LEAST_LOG_RUN <= params.slots
                for plan in detail.plans:
                    uses[Use.of(level, slots, plan, GEMM_SUMS if as_gemms else MOST_SUMS)] += (
                        vectors
                    )
                uses[Use(level - 1, slots, tuple(detail.folds))] += step.vectors
            elif step.op == "polynomial":
                count = step.levels + math.sqrt(np.count_nonzero(detail.coef))
                products[level - step.levels // 2] += step.vectors * count
            elif step.op in ("multiply", "sum_of_products", "conjugate", "real"):
                products[level] += step.vectors
        for slots, count in bootstraps.items():
            variant, raised = bootstrap_variant(params, slots), len(params.levels) - 1
            tables = shared_tables(DryRun(params).device_ring, variant)
            levels = dict(zip(tables.path.matrices, variant.key_levels(params), strict=True))
            own = [Use.of(levels[each.level], each.slots, each.plan) for each in tables.matrices]
            for use in {*own, Use(raised, params.slots, tuple(variant.highest_steps(params)))}:
                uses[use._replace(in_bootstrap=True)] += count
            first = raised - COEFF_TO_SLOT_LEVELS
            products[first - EVAL_MOD_LEVELS + 1 : first + 1] += _IN_AN_EVAL_MOD_LEVEL * count
        rotating = (use for use in uses if any(x % use.slots for x in use.steps + use.babies))
        return cls({use: uses[use] for use in rotating}, products)
