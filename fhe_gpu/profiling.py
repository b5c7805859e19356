"""Where the time of a block of code goes."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .backend.calls import Call
from .backend.libraries import import_optional
from .backend.watching import Watched, all_watched_by
from .cost import H100
from .tables import Table

_MOST_PENDING = 4096
_MOST_MULTIPLIES = 1 / H100.product  # a second
_OPERATIONS = {
    "add": "add or copy",
    "gather": "add or copy",
    "multiply": "multiply by plaintext",
    "combine": "sum of products",
    "divide": "rescale",
    "convert": "base conversion",
    "inner_product": "key product",
    "rotated_sums": "matrix, baby steps",
    "rotated_gemm": "matrix, baby steps",
    "rotate_extended": "matrix, giant step",
    "gemm": "matrix, across a batch",
    "ntt": "transform",
    "intt": "transform",
    "lift": "encode or decode",
    "compose": "encode or decode",
    "uniform": "sample",
    "ternary": "sample",
    "gaussian": "sample",
}


@dataclass
class Usage:
    """One operation's share of a profile.

    Attributes:
        calls: a batch counts once.
        seconds: measured, from each call's first kernel to the end of its last.
        bytes: what its kernels read and write, counted from the shapes, whether or not a cache
            serves them.
        multiplies: modular ones, apart from the matrix of a base conversion.
    """

    calls: int = 0
    seconds: float = 0.0
    bytes: float = 0.0
    multiplies: float = 0.0


class Profile:
    """What ``fhe.profile`` measured. It prints as a table."""

    def __init__(self) -> None:
        self._usages: dict[str, Usage] = {}
        self._pending: deque[tuple[Usage, Callable[[], float]]] = deque()
        self._lock = threading.Lock()

    @property
    def operations(self) -> dict[str, Usage]:
        """By name, the slowest first."""
        self._collect(leaving=0)
        return dict(sorted(self._usages.items(), key=lambda pair: -pair[1].seconds))

    def plot(self, ax: Any = None) -> Any:
        """Draw each operation under an H100's roofline, on new or given Matplotlib axes.

        A point's area is its share of the time. One near the sloping roof is bound by memory.
        """
        if ax is None:
            ax = import_optional("matplotlib.pyplot").subplots(figsize=(7, 4.5))[1]
        intensity = np.geomspace(2**-5, 2**3, 200)
        roof = np.minimum(H100.bandwidth * intensity, _MOST_MULTIPLIES)
        ax.loglog(intensity, roof / 1e9, color="grey", label="an H100's roof")
        usages = self.operations
        total = sum(usage.seconds for usage in usages.values())
        for name, usage in usages.items():
            if usage.multiplies and usage.seconds:
                place = usage.multiplies / usage.bytes, usage.multiplies / usage.seconds / 1e9
                ax.scatter(*place, s=15 + 300 * usage.seconds / total, label=name)
        ax.set(xlabel="multiplies a byte", ylabel="billion multiplies a second")
        ax.legend(fontsize="small", labelspacing=1)
        return ax

    def __repr__(self) -> str:
        return self._table()

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()

    def _table(self) -> Table:
        usages = self.operations
        columns = zip(*(vars(usage).values() for usage in [Usage(), *usages.values()]), strict=True)
        total = Usage(*map(sum, columns))
        rows = {
            name: [
                f"{usage.calls:,}",
                f"{1e3 * usage.seconds:,.2f}",
                f"{usage.seconds / (total.seconds or 1):.0%}",
                f"{usage.bytes / 1e6:,.1f}",
                *(
                    f"{n / 1e9 / (usage.seconds or 1):,.1f}"
                    for n in (usage.bytes, usage.multiplies)
                ),
            ]
            for name, usage in (usages | {"total": total}).items()
        }
        return Table.of(["calls", "ms", "share", "MB", "GB/s", "G multiplies/s"], rows.items())

    def _measure(self, backend: Watched, call: Call, proceed: Callable[[], None]) -> None:
        seconds, blocks = backend.stopwatch(proceed), call.blocks()
        with self._lock:
            usage = self._usages.setdefault(_operation(call), Usage())
            usage.calls += 1
            usage.bytes += sum(block.traffic for block in blocks)
            usage.multiplies += sum(block.multiplies for block in blocks)
            self._pending.append((usage, seconds))
        self._collect(leaving=_MOST_PENDING)

    def _collect(self, leaving: int) -> None:
        with self._lock:
            while len(self._pending) > leaving:
                usage, seconds = self._pending.popleft()
                usage.seconds += seconds()


@contextmanager
def profile() -> Iterator[Profile]:
    """``with fhe.profile() as found:`` times the kernels of every context and thread.

    Graphs run their calls one by one meanwhile, and each call is timed on its own, so the total is
    somewhat above the usual time. Work on the host, and the encoder's FFT, are left out.
    """
    found = Profile()
    with all_watched_by(found._measure):
        yield found


def _operation(call: Call) -> str:
    if not call.switches_key:
        return _OPERATIONS[call.kernel]
    return "multiply" if call.arguments["galois_inverse"] == 1 else "rotate or conjugate"
