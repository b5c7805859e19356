"""KLSS against hybrid key switching at Neo's shape, by digit count and key block size."""

from typing import Any

from . import shapes
from .operands import Operands, keyed

HYBRID = {"keyswitch": "hybrid"}
NEO = {"keyswitch": "klss", "ntt": "fp64", "bconv": "fp64", "inner_product": "fp64"}


def measure() -> dict[str, Any]:
    results: dict[str, Any] = {
        "9 digits, batch 16, us a multiply": {
            name: Operands(*keyed(shapes.neo(), **engines), batch=16).multiply()
            for name, engines in [
                ("KLSS, fp64 engines", NEO),
                ("KLSS, default engines", {"keyswitch": "klss"}),
                ("hybrid, default engines", HYBRID),
            ]
        }
    }
    for digits in (4, 9, 18, 45):
        params = shapes.neo(digits)
        choices = {f"blocks of {n}": {"keyswitch": "klss", "klss_block": n} for n in (4, 6, 8, 10)}
        results[f"{digits} digits, batch 4, us a multiply"] = {
            name: Operands(*keyed(params, **engines), batch=4).multiply()
            for name, engines in {"hybrid": HYBRID, **choices, "auto": {}}.items()
        }
    return results
