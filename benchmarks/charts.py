"""Draws the results of `papers` as SVG files beside them."""

import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from .papers.published import RATE
from .report import speedup

_GROUPS = {"operations": ("µs", RATE), "workloads": ("ns", "ms", "s", "min")}
_HEADLINES = ("bootstrap", "HELR iteration", "ResNet-20", "AES", "sort")


def draw(results: Path) -> None:
    record = json.loads(results.read_text("utf-8"))
    rows = [row for row in record["results"] if row["ours"]]
    charts = {
        name: [row for row in rows if row["unit"] in units] for name, units in _GROUPS.items()
    }
    for name, chosen in (charts | {"headlines": _headlines(rows)}).items():
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
            figure = _chart(chosen, record["hardware"])
            figure.savefig(results.with_name(f"{results.stem}-{name}.svg"), metadata={"Date": None})


def _headlines(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each paper's first figure for each workload; Cheddar's at its default scale."""
    first: dict[tuple[str, str], Any] = {}
    for row in rows:
        if "scale" not in row["what"] or "2^40" in row["what"]:
            for kind in filter(row["what"].startswith, _HEADLINES):
                first.setdefault((row["paper"], kind), row)
    return list(first.values())


def _chart(rows: list[dict[str, Any]], hardware: str) -> Figure:
    figure = Figure((8, 1.2 + 0.2 * len(rows)), layout="constrained")
    ax = figure.subplots()
    for source in dict.fromkeys((row["paper"], row["card"]) for row in rows):
        own = {
            i: speedup(row) for i, row in enumerate(rows) if (row["paper"], row["card"]) == source
        }
        bars = ax.barh(
            list(own), [x - 1 for x in own.values()], left=1, label="{}, {}".format(*source)
        )
        ax.bar_label(bars, [f"{x:.1f}\N{MULTIPLICATION SIGN}" for x in own.values()], padding=2)
    ax.set_yticks(range(len(rows)), [row["what"] for row in rows])
    ax.set(
        xscale="log",
        ylim=(len(rows) - 0.4, -0.6),
        xlabel=f"speed-up on an {hardware}, over the paper's card",
    )
    ax.set_xlim(min(1, 0.6 * min(map(speedup, rows))), 1.8 * max(map(speedup, rows)))
    ax.axvline(1, color="black", linewidth=0.8)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
