"""Quick estimates of each step's time at each level, for the searches.

A finished program's time comes from running it on the trace back end instead.
"""

import math
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..backend.protocol import GEMM_LEAST_LOG_RUN, GEMM_SUMS, MOST_SUMS
from ..circuits import Bootstrapper
from ..circuits.bootstrap.chain import MOST_BITS
from ..circuits.bootstrap.variant import Variant
from ..ckks.access import context_of
from ..ckks.dry_run import DryRun
from ..ckks.layout import Layout
from ..cost import H100
from ..cost.blocks import Blocks
from ..cost.gemm import fastest_engine, gemm
from ..params import Parameters
from ..params.access import key_digits, special_at, top_level
from ..params.bootstrapping import SLOT_TO_COEFF_LEVELS
from ..params.chain import HEADROOM_BITS
from .accuracy import bootstrap_passes
from .circuit import Step
from .slot_map import SlotMap

_PRIMES_OF_A_LEVEL = 2
# A bootstrap, in multiplications at its top level, as the trace back end finds it. Complex values
# in more than a quarter of the slots need EvalMod twice.
_BOOTSTRAP, _A_BIT_OF_THE_SLOTS, _EVAL_MOD = 65, 1.5, 18
_MERGED, _A_BIT_OF_FEW_SLOTS = 37.5, 3.5
_ABOVE_THE_RESULT = 340  # bits: a bootstrap's time grows with this plus its result's modulus
_SLIM, _A_BIT_LESS = 0.84, 0.017  # shares of its time
_IN_A_GEMM = 0.15  # of the time for a diagonal
_IN_A_BATCH = 0.8  # of the time, for each one after the first


class _Seconds(NamedTuple):
    """Of each operation on a batch, by level."""

    add: Array
    rescale: Array
    multiply: Array
    rotate: Array
    baby_step: Array
    giant_step: Array
    diagonal: Array


@lru_cache(maxsize=256)
def _operations(params: Parameters, items: int) -> _Seconds:
    blocks = Blocks(params.log_n, items)

    def at(level: int) -> list[float]:
        limbs, special = len(params.levels[level]), len(special_at(params, level))
        sizes = (len(set(digit) & set(params.levels[level])) for digit in key_digits(params))
        up = [(size, limbs + special - size) for size in sizes if size]
        digits, extended = len(up), limbs + special
        kept = max(limbs - _PRIMES_OF_A_LEVEL, 1)
        one, two = (blocks.rotated_sums(extended, digits, n, limbs, n, 0, 1) for n in (8, 9))
        return [
            H100.seconds(blocks.word_by_word(4 * limbs, 2 * limbs)),
            H100.seconds(blocks.divide((limbs - kept, kept))),
            H100.seconds(blocks.switch_key(up, (extended - kept, kept))),
            H100.seconds(blocks.switch_key(up, (special, limbs), 2)),
            H100.seconds(two) - H100.seconds(one),
            H100.seconds(blocks.divide((special, limbs), 1) + blocks.rotate_extended(up)),
            max(H100.bounds(blocks.word_by_word(0, 0, 2 * extended, extended)[0])[:2]),
        ]

    return _Seconds(*np.array([at(level) for level in range(top_level(params) + 1)]).T)


def step_seconds(params: Parameters, step: Step) -> Array:
    """By the level of its operands."""
    each, op = _operations(params, step.vectors), step.op
    if op in ("multiply", "sum_of_products"):
        return each.multiply + each.add * (len(step.sources) - 2)
    if op in ("rotate", "conjugate", "real"):
        return each.rotate
    if op == "polynomial":
        terms = np.count_nonzero(step.detail.coef)
        products = 1.4 * (step.levels + math.sqrt(terms))  # with the rescales between them
        return np.roll(each.multiply, step.levels // 2) * products + each.add * terms / 2
    if op == "watch":
        return 0 * each.add + each.multiply[1 : step.detail.squarings + 1].sum()
    if op == "linear":
        return _linear(params, step.detail, step.vectors // step.detail.target.vectors)
    if op == "combine":
        rows, columns = step.detail.matrix.shape
        words = 2 * step.vectors // rows << params.log_n
        limbs = np.array([len(params.levels[level]) for level in range(len(each.add))])
        shape = rows, columns, words, rows * columns
        one = H100.seconds(gemm(fastest_engine(*shape), *shape))
        return one * limbs + each.rescale
    if op in ("input", "resize", "expect", "checkpoint"):
        return 0 * each.add
    return each.add + each.rescale * step.levels


def estimated_seconds(params: Parameters, step: Step, level: int) -> float:
    """Of a step of a schedule."""
    if step.op == "bootstrap":
        slots, slim, end, bits = step.detail.kind
        share = 1 if end is None else bootstrap_shares(params, slim)[end]
        share *= 1 - _A_BIT_LESS * (MOST_BITS - (bits or MOST_BITS))
        share *= bootstrap_passes(params, bits) / bootstrap_passes(params)
        return float(share * bootstrap_seconds(params, slots, step.vectors, step.is_complex))
    return float(step_seconds(params, step)[level])


def rotation_seconds(params: Parameters, level: int) -> float:
    return float(_operations(params, 1).rotate[level])


def least_for_diagonals(params: Parameters, slot_map: SlotMap) -> float:
    each = _operations(params, len(slot_map.repeats.sources))
    counts = slot_map.diagonal_counts
    steps = each.rotate[1] + each.baby_step[1] * (np.sqrt(counts) - 1)
    return float((steps + _IN_A_GEMM * each.diagonal[1] * counts).sum())


def _linear(params: Parameters, slot_map: SlotMap, items: int) -> Array:
    each, counts = _operations(params, items * len(slot_map.repeats.sources)), Counter[str]()
    as_gemms = slot_map.period << GEMM_LEAST_LOG_RUN <= params.slots
    at_once = GEMM_SUMS if as_gemms else MOST_SUMS
    for plan in slot_map.plans:
        counts.update(
            babies=sum(map(bool, plan.babies)) * -(-len(plan.giants) // at_once),
            giants=sum(map(bool, plan.giants)),
        )
    folding = _operations(params, items * slot_map.target.vectors).rotate * len(slot_map.folds)
    return (
        each.rotate * len(slot_map.plans)
        + each.baby_step * counts["babies"]
        + each.giant_step * counts["giants"]
        + each.diagonal * slot_map.diagonal_count * (_IN_A_GEMM if as_gemms else 1)
        + folding
    )


def bootstrap_variant(params: Parameters, slots: int) -> Variant:
    """The most demanding of a program's. Its keys serve the others, and those of eager arrays."""
    return Variant.fastest(params, bootstrap_passes(params), slots)


@lru_cache(maxsize=1024)
def bootstrap_seconds(params: Parameters, slots: int, vectors: int, is_complex: bool) -> float:
    """Two real vectors take the time of a complex one."""
    multiply = _operations(params, 1).multiply[-1]
    real = _BOOTSTRAP + _A_BIT_OF_THE_SLOTS * math.log2(slots)
    if bootstrap_variant(params, slots).merged:
        real = _MERGED + _A_BIT_OF_FEW_SLOTS * math.log2(slots)
    pairs, odd = (vectors, 0) if is_complex else divmod(vectors, 2)
    total = pairs * (real + _EVAL_MOD * (2 * slots >= params.slots)) + odd * real
    total *= bootstrap_passes(params)
    return float(multiply * total * (_IN_A_BATCH + (1 - _IN_A_BATCH) / max(pairs, 1)))


@lru_cache(maxsize=64)
def bootstrap_shares(params: Parameters, slim: bool) -> Array:
    """Of ``bootstrap_seconds``, by the level of its result."""
    levels = np.arange(top_level(params) + 1) - SLOT_TO_COEFF_LEVELS * slim
    sizes = _ABOVE_THE_RESULT + HEADROOM_BITS + params.scale_bits * (1 + levels)
    return sizes / (sizes[-1] if slim else sizes[params.depth]) * (_SLIM if slim else 1)


@lru_cache(maxsize=64)
def estimate_error(params: Parameters, slots: int) -> float:
    """By what share the trace back end's time exceeds ``bootstrap_seconds``."""
    dry_run = DryRun(params)
    boot = Bootstrapper(context_of(dry_run), slots=slots, passes=bootstrap_passes(params))
    dry_run.declare(boot.rotation_steps)
    x = dry_run.ciphertext(0, Layout(1, slots, False))
    return dry_run.seconds(lambda: boot(x)) / bootstrap_seconds(params, slots, 1, False) - 1
