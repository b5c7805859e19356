"""KLSS against hybrid key switching at Neo's shape, by engine, digit count and key block size.

It needs PyTorch, for the time of each kernel.
"""

from functools import partial
from typing import Any

from . import shapes
from .kernels import kernel_times
from .operands import Operands, keyed

BATCH = 16
HYBRID, KLSS = {"keyswitch": "hybrid"}, {"keyswitch": "klss"}
FP64 = KLSS | {"bconv": "fp64", "inner_product": "fp64"}
ENGINES = {
    "KLSS, fp64 engines": FP64 | {"ntt": "fp64"},
    "KLSS, fp64 conversion and product": FP64,
    "KLSS, fp64 product": KLSS | {"inner_product": "fp64"},
    "KLSS, default engines": KLSS,
    "hybrid, default engines": HYBRID,
}


def measure() -> dict[str, Any]:
    times, kernels = {}, {}
    for name, engines in ENGINES.items():
        operands = Operands(*keyed(shapes.neo(), **engines), batch=BATCH)
        times[name], (x, y) = operands.multiply(), operands.pairs[0]
        kernels[f"kernels of {name}"] = [
            f"{kernel} {time / BATCH:.1f}" for kernel, time in kernel_times(partial(x.__mul__, y))
        ]
    results: dict[str, Any] = {
        f"9 digits, batch {BATCH}, us a multiply": times,
        f"9 digits, batch {BATCH}, us a kernel": kernels,
    }
    for digits in (4, 9, 18, 45):
        params = shapes.neo(digits)
        choices = {f"blocks of {n}": KLSS | {"klss_block": n} for n in (4, 6, 8, 10)}
        results[f"{digits} digits, batch 4, us a multiply"] = {
            name: Operands(*keyed(params, **engines), batch=4).multiply()
            for name, engines in {"hybrid": HYBRID, **choices, "auto": {}}.items()
        }
    return results
