"""Federated averaging on the CPU, at 128-bit security and 30 bits of statistical security."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from fhe_gpu.multiparty import Averaging, Group, Party

from .groups import AGGREGATOR, Members
from .operands import precision_bits

CASES = (10, 10**6), (10, 10**7), (100, 10**6)


def measure() -> dict[str, Any]:
    return {f"{n} parties, {size:,} weights": measured(n, size) for n, size in CASES}


def measured(count: int, size: int, rounds: int = 3) -> dict[str, Any]:
    """All the parties decrypt. Times are the median of the rounds, and bits the least."""
    names, rng = [f"party {i}" for i in range(count)], np.random.default_rng(0)
    weights = dict(zip(names, rng.integers(1000, 10_000, count).tolist(), strict=True))
    group = Group(names)
    averaging = Averaging(group, {"w": np.zeros(size, np.float32)}, weights)
    with tempfile.TemporaryDirectory() as folder:
        members = Members(group, Path(folder), "cpu")
        keys = sum(members.taken().values())
        found = [_round(members, averaging, weights, size, i) for i in range(rounds)]
    bits, uploads, times = zip(*found, strict=True)
    slowest = np.median([np.max([t[name] for name in names], 0) for t in times], 0)
    return {
        "bits, worst weight": round(min(bits), 1),
        "a party's upload, over the float32 size": round(max(uploads) / (4 * size), 2),
        "slowest party, s": _both(slowest),
        "aggregator, s": _both(np.median([t[AGGREGATOR] for t in times], 0)),
        "a round, all roles together, s": _both(np.median([sum(t.values()) for t in times], 0)),
        "keys, all roles together, s": _both(keys),
    }


def _round(
    members: Members, averaging: Averaging, weights: dict[str, int], size: int, number: int
) -> tuple[float, int, dict[str, Any]]:
    rng, total, sent = np.random.default_rng(number), np.zeros(size), dict.fromkeys(weights, 0)

    def update(party: Party) -> bytes:
        values = rng.standard_normal(size, np.float32)
        total[:] += values * np.float64(weights[party.name])
        arguments = party.context, party.name, {"w": values}
        return counted(
            party, members.timed(party.name, averaging.encrypt, *arguments, round=number)
        )

    def counted(party: Party, message: bytes) -> bytes:
        sent[party.name] += len(message)
        return message

    updates = (members.timed("data", update, party) for party in members.parties.values())
    request = members.timed(AGGREGATOR, averaging.request, members.ctx, updates, round=number)
    answers = members.each(lambda party: counted(party, party.answer(bytes(request))))
    mean = members.timed(AGGREGATOR, request.combine, answers)["w"]
    del members.seconds["data"]
    return precision_bits(mean, total / sum(weights.values())), max(sent.values()), members.taken()


def _both(seconds: Any) -> dict[str, float]:
    return {"wall": round(float(seconds[0]), 2), "processor": round(float(seconds[1]), 2)}
