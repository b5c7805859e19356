"""Runs benchmarks, and writes each one's results as JSON with the hardware and the commit."""

import argparse
import json
import re
import subprocess
from pathlib import Path

from fhe_gpu.backend.cuda import find_card

from . import (
    arrays,
    bootstrap,
    breakdown,
    cpu,
    engines,
    files,
    kernels,
    klss,
    networks,
    operations,
    precision,
    scoring,
    service,
)

BENCHMARKS = {
    module.__name__.rpartition(".")[2]: module.measure
    for module in (
        operations,
        engines,
        kernels,
        klss,
        precision,
        bootstrap,
        breakdown,
        service,
        arrays,
        networks,
        cpu,
        files,
        scoring,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results"))
    parser.add_argument("--commit", help="of the code measured, where git cannot tell")
    parser.add_argument("--data", type=Path, default=Path("data"), help="a folder of data sets")
    args = parser.parse_args()
    describe = ["git", "describe", "--always", "--dirty"]
    commit = args.commit or subprocess.check_output(describe, text=True).strip()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        if name in ("cpu", "files", "scoring"):
            hardware = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
        else:
            hardware = find_card(None).name
        results = BENCHMARKS[name](*[args.data] * (name in ("arrays", "networks")))
        record = {"hardware": hardware, "commit": commit, "results": results}
        text = json.dumps(record, indent=1)
        (args.out / f"{name}.json").write_text(text + "\n")
        print(text, flush=True)


if __name__ == "__main__":
    main()
