"""A program's time and memory, from running it on the trace back end."""

from collections.abc import Mapping
from typing import NamedTuple

from ..ckks.dry_run import DryRun
from ..ckks.layout import Layout
from ..compiler.compiled import Compiled
from ..compiler.costs import estimated_seconds
from ..compiler.keys import Demand
from ..compiler.schedule import Schedule
from ..runtime.machine import machine_of
from ..runtime.runner import Runner
from ..runtime.weights import weight_bytes

COLUMNS = ("levels", "rotations", "bootstraps", "weights, MiB", "modelled µs")

_A_CALL = 1e-4  # seconds: the checks, the copies into and out of a graph, and its launch


class Model(NamedTuple):
    seconds: float
    peak_bytes: int


def modelled(compiled: Compiled, keys: Mapping[int, int], budget: int | None) -> Model:
    dry_run, schedule = DryRun(compiled.params), compiled.schedule
    dry_run.declare(keys)
    machine, memory = machine_of(dry_run), dry_run.backend.memory
    memory.peak = memory.used
    steps = [schedule.circuit.steps[i] for i in schedule.circuit.inputs]
    inputs = [
        dry_run.ciphertext(level, Layout(step.vectors, step.slots, step.is_complex))
        for step, level in zip(steps, schedule.input_levels, strict=True)
    ]
    for step in schedule.bootstraps:
        machine.bootstrapper(step.detail.kind)
    runner = Runner(schedule, compiled.params, budget)
    seconds = dry_run.seconds(lambda: runner(machine, inputs, 1))
    return Model(seconds + _A_CALL, memory.peak)


def rows_by_layer(compiled: Compiled, seconds: float) -> dict[str, dict[str, float]]:
    """The whole program's time is shared out by the estimate of each step."""
    params, (circuit, levels) = compiled.params, compiled.schedule
    rows, ends, depths = dict[str, dict[str, float]](), dict[str, int](), circuit.depths()
    for i, (step, level) in enumerate(zip(circuit.steps, levels, strict=True)):
        if step.op == "input":
            continue
        row = rows.setdefault(step.layer, dict.fromkeys(COLUMNS, 0.0))
        alone = Schedule(circuit._replace(steps=[step]), [level])
        share = estimated_seconds(params, step, level) / (compiled.estimate or 1)
        # Steps that run side by side use the same levels.
        row["levels"] += min(step.levels, max(depths[i] - ends.get(step.layer, 0), 0))
        ends[step.layer] = max(depths[i], ends.get(step.layer, 0))
        row["rotations"] += len(Demand(params).add(alone).levels)
        row["bootstraps"] += step.vectors * (step.op == "bootstrap")
        row["weights, MiB"] += weight_bytes(params, step, level) / 2**20
        row["modelled µs"] += 1e6 * seconds * share
    return rows
