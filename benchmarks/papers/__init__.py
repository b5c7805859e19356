"""The five papers' tables at their own shapes, each published figure beside ours."""

import traceback
from functools import partial
from pathlib import Path
from typing import Any

import fhe_gpu as fhe
from fhe_gpu.params.security import max_log_qp

from ..turns import in_turns
from . import jobs
from .published import Figure, figures


def measure(data: Path, quick: bool) -> list[dict[str, Any]]:
    """``quick`` leaves out what needs data sets or takes long: batches of 128, and workloads."""
    chosen = [figure for figure in figures() if figure.job.is_quick or not quick]
    # Networks come first, since they compile while the others run.
    distinct = sorted(
        dict.fromkeys(figure.job for figure in chosen), key=lambda job: job.run != jobs.network
    )
    found = in_turns({job: partial(_attempt, job, data) for job in distinct})
    return [_row(figure, found[figure.job]) for figure in chosen]


def _attempt(job: jobs.Job, data: Path) -> jobs.Found:
    """One job that fails, as on a card with less memory, does not cost the others."""
    try:
        return job(data)
    except fhe.ParameterError as error:
        return jobs.Found({}, f"refused: {str(error).partition('. ')[0]}")
    except Exception as error:
        traceback.print_exc()
        return jobs.Found({}, f"failed: {error}")


def _row(figure: Figure, found: jobs.Found) -> dict[str, Any]:
    params, seconds = figure.job.params, found.seconds.get(figure.quantity)
    bits = max(params.log_qp, figure.log_qp)
    return {
        "paper": figure.paper,
        "table": figure.table,
        "what": figure.what,
        "unit": figure.unit,
        "published": figure.published,
        "card": figure.card,
        "ours": seconds and float(f"{figure.in_its_unit(seconds):.4g}"),
        "its log QP": figure.log_qp,
        "our log QP": round(params.log_qp),
        "beyond the security table": bool(bits > max_log_qp(params.log_n, 128)),
        "result": found.result,
    }
