"""How the tuner and the benchmarks time work on a GPU."""

import itertools
import statistics
from collections.abc import Callable, Sequence

from .libraries import import_optional


def microseconds(
    calls: Sequence[Callable[[], object]], rounds: int = 15, length: int = 20
) -> float:
    """The median time of one call, over rounds of back-to-back calls between two CUDA events.

    The calls take turns, so that none finds its own input in the cache. One round is a warm-up.
    """
    cuda = import_optional("cupy").cuda
    start, end = cuda.Event(), cuda.Event()
    times = []
    for _ in range(rounds + 1):
        start.record()
        for call in itertools.islice(itertools.cycle(calls), length):
            call()
        end.record()
        end.synchronize()
        times.append(1000 * float(cuda.get_elapsed_time(start, end)) / length)
    return statistics.median(times[1:])
