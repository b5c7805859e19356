"""The fhe-gpu command."""

import argparse
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import FHEError
from ..params.security import RING_SIZES
from .demo import demo
from .info import info
from .inspect import inspect
from .serve import add_serve
from .tune import tune


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("fhe-gpu", description="CKKS encryption on NVIDIA GPUs.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")

    command = commands.add_parser("demo", help="classify encrypted handwritten digits")
    command.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:<index>")
    command.add_argument("--network", action="store_true", help="with a PyTorch CNN")
    command.set_defaults(run=demo)

    command = commands.add_parser("info", help="say which back ends work, and why CUDA does not")
    command.set_defaults(run=info)

    command = commands.add_parser("inspect", help="check a saved file and say what it holds")
    command.add_argument("file")
    command.set_defaults(run=inspect)

    add_serve(commands.add_parser("serve", help="answer encrypted queries to a program over HTTP"))

    command = commands.add_parser("tune", help="time the kernels on this GPU and keep the fastest")
    command.add_argument("--gpu", type=int, default=0, help="the index of the GPU")
    command.add_argument(
        "--log-n", type=int, nargs="+", choices=RING_SIZES, default=RING_SIZES, help="ring sizes"
    )
    command.set_defaults(run=tune)

    options = vars(parser.parse_args(argv))
    try:
        options.pop("run")(**options)
    except (FHEError, ValueError, OSError, MemoryError) as error:
        print(f"fhe-gpu: {error}", file=sys.stderr)
        return 1
    return 0
