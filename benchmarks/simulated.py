"""The models of pretrained.py, simulated in the clear with the noise that encryption adds."""

from pathlib import Path
from typing import Any

from . import pretrained


def measure(data: Path, only: list[str] | None) -> dict[str, Any]:
    return pretrained.measure(data, only, simulated=True)
