"""Runs benchmarks, and writes each one's results as JSON with the hardware and the commit."""

import argparse
import importlib
import inspect
import json
import re
import subprocess
from pathlib import Path

from fhe_gpu.backend.gpus import find_gpu

ON_THE_GPU = [
    *("papers", "operations", "engines", "kernels", "klss", "precision", "bootstrap", "breakdown"),
    *("service", "arrays", "plans", "networks", "aes", "ablation", "calibration", "cards", "gemm"),
    *("functions", "serving", "parties", "tables", "estimators", "pretrained"),
]
ON_THE_CPU = ["cpu", "files", "scoring", "model", "accuracy", "federated"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*ON_THE_GPU, *ON_THE_CPU, "charts"])
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results"))
    parser.add_argument("--commit", help="of the code measured, where git cannot tell")
    parser.add_argument("--data", type=Path, default=Path("data"), help="a folder of data sets")
    parser.add_argument(
        "--quick", action="store_true", help="papers: only short jobs, with no data"
    )
    parser.add_argument("--only", nargs="+", help="pretrained: the names of some of its jobs")
    args = parser.parse_args()
    describe = ["git", "describe", "--always", "--dirty"]
    commit = args.commit or subprocess.check_output(describe, text=True).strip()
    args.out.mkdir(parents=True, exist_ok=True)
    options = {"data": args.data, "quick": args.quick, "results": args.out, "only": args.only}
    for name in args.names:
        stem = (
            "papers-quick"
            if args.quick and name in ("papers", "charts")
            else name.replace("charts", "papers")
        )
        path = args.out / f"{stem}.json"
        if name != "charts":
            hardware = find_gpu(None).name if name in ON_THE_GPU else _processor()
            measure = importlib.import_module(f"benchmarks.{name}").measure
            wanted = {key: options[key] for key in inspect.signature(measure).parameters}
            record = {"hardware": hardware, "commit": commit, "results": measure(**wanted)}
            text = json.dumps(record, indent=1, ensure_ascii=False)
            path.write_text(text + "\n", "utf-8")
            print(text, flush=True)
        if name in ("papers", "charts"):
            importlib.import_module("benchmarks.charts").draw(path)


def _processor() -> str:
    return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]


if __name__ == "__main__":
    main()
