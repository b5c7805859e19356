"""What a saved file holds, without loading it."""

import os

from ..files import Reader, reading
from ..loading import contents


def inspect(file: str) -> None:
    with reading(file) as opened:
        reader = Reader(opened)
        params, identity, facts, _ = contents(reader)
        reader.finish()
    for name, value in {
        "kind": reader.kind,
        "parameters": params,
        "modulus": f"{params.log_qp:.0f} bits",
        "key set": identity or "none",
        **facts,
        "size": f"{os.path.getsize(file):,} bytes",
        "checksum": "matches",
    }.items():
        print(f"{name + ':':15}{value}")
