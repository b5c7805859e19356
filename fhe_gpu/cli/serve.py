"""A saved program, over HTTP."""

import argparse
import inspect
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..files import Reader
from ..loading import load
from ..programs.format1 import NETWORK_KIND
from ..programs.saving import PROGRAM_KIND
from ..serving import Server

_TOKEN = "FHE_GPU_TOKEN"


def add_serve(command: argparse.ArgumentParser) -> None:
    defaults = inspect.signature(Server).parameters
    command.add_argument("file", help="of a program, as its save wrote it")
    options: list[tuple[str, Callable[[str], object], str]] = [
        ("host", str, "any but loopback needs a token"),
        ("port", int, "0 takes a free one"),
        ("token", str, f"what clients must present; better given as ${_TOKEN}"),
        ("device", str, "auto, cpu, cuda or cuda:<index>"),
        ("store", str, "the folder of clients' keys; by default one in ~/.cache/fhe_gpu"),
        ("key_memory", size, "for key sets on the device, such as 20GiB; by default a quarter"),
        ("key_sets", int, "the most on disk"),
        ("idle_days", float, "after which a key set may give way to a new one"),
        ("queue", int, "the most uploads and queries at once"),
        ("batch", int, "the most items in a query to a network"),
        ("timeout", float, "the seconds for which a request may send nothing"),
    ]
    for name, kind, meaning in options:
        default = defaults[name].default
        meaning += "" if default is None else f" (default: {default})"
        command.add_argument(
            f"--{name.replace('_', '-')}", type=kind, default=default, help=meaning
        )
    command.add_argument("--weight-memory", type=size, help="on the device; by default half")
    command.add_argument(
        "--no-alarms", dest="alarms", action="store_false", help="show clients less of the model"
    )
    command.add_argument(
        "--allow-insecure", action="store_true", help="accept less than 128-bit security"
    )
    command.set_defaults(run=serve)


def size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])iB)?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 1000, 64MiB or 1.5GiB")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def serve(
    file: str, allow_insecure: bool, weight_memory: int | None, token: str | None, **options: Any
) -> None:
    with open(file, "rb") as opened:
        kind = Reader(opened).kind
    if kind not in (PROGRAM_KIND, NETWORK_KIND):
        raise ValueError(
            f"the file holds a {kind!r:.40}. Serve what a plan's or a network's save wrote."
        )
    program = load(file, allow_insecure=allow_insecure)
    program.weight_memory = weight_memory
    server = Server(program, token=os.environ.get(_TOKEN) if token is None else token, **options)
    print(
        f"Serving {program} on {server.device} at {server.url}\n"
        f"Each client uploads {program.upload_bytes / 2**20:,.1f} MiB of keys, which are kept in "
        f"{server.store}",
        flush=True,
    )
    with suppress(KeyboardInterrupt):
        server.run()
