"""Where one bootstrap's time goes, by `fhe.profile`."""

from typing import Any

import fhe_gpu as fhe

from .bootstrap import Setting

RUNS = 10


def measure() -> dict[str, Any]:
    setting = Setting()
    x = setting.encrypt(setting.uniform())
    setting.boot(x)
    with fhe.profile() as profile:
        for _ in range(RUNS):
            setting.boot(x)
    return {
        name: {
            "calls": usage.calls // RUNS,
            "ms": round(1e3 * usage.seconds / RUNS, 2),
            "GB/s": round(usage.bytes / usage.seconds / 1e9),
            "G multiplies/s": round(usage.multiplies / usage.seconds / 1e9),
        }
        for name, usage in profile.operations.items()
    }
