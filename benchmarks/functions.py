"""``accuracy`` for smooth functions, roots, comparisons and maxima, which are deep."""

from functools import partial
from typing import Any

from .accuracy import in_parallel, outcome, summary

PROGRAMS = 200

_PROCESSES = 8  # each holds a key set


def measure() -> dict[str, Any]:
    job = partial(outcome, device="cuda", with_functions=True)
    return summary(in_parallel(job, range(PROGRAMS), _PROCESSES))
