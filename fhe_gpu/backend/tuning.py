"""Which engines and tile shapes a card runs: the user's, the tuner's, or the shipped choice."""

import json
import os
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..checks import flag, one_of
from ..errors import DeviceError
from .gpus import Gpu
from .protocol import GEMM_ENGINES

# In the order of the enums in csrc/cuda/tables.hpp.
NTT_ENGINES = ("butterfly", "int8", "fp64", "fused")
BCONV_ENGINES = ("cuda", "int8", "fp64")

SHIPPED = Path(__file__).with_name("tuned.json")


class MissingEngineError(DeviceError):
    """An engine that was asked for by name, so that not even "auto" turns to the CPU."""


@dataclass(frozen=True)
class Engines:
    """What the user asked for."""

    ntt: str = "auto"
    bconv: str = "auto"
    inner_product: str = "auto"
    gemm: str = "auto"

    def __post_init__(self) -> None:
        one_of("ntt", self.ntt, ("auto", *NTT_ENGINES))
        one_of("bconv", self.bconv, ("auto", *BCONV_ENGINES))
        one_of("inner_product", self.inner_product, ("auto", "cuda", "fp64"))
        one_of("gemm", self.gemm, ("auto", *GEMM_ENGINES))


@dataclass(frozen=True)
class Tuning:
    """The choice for one card and ring size. The defaults lean on no fast FP64 unit."""

    rows: str = "butterfly"
    columns: str = "butterfly"
    bconv: str = "int8"
    tensor_warps: int = 4  # of every eight, in the fused engine
    wide_below: int = 4  # conversions of fewer blocks a multiprocessor get 16 warps, not 8
    fp64_fill: int = 101  # key products that fill this percentage of their fragments use FP64
    clusters: bool = True  # for whole transforms, on a card that has them
    whole_from: int = 1 << 24  # words of a conversion, from which whole transforms surround it
    gemm: str = "auto"  # by the cost model, for each shape

    def __post_init__(self) -> None:
        one_of("rows", self.rows, NTT_ENGINES)
        one_of("columns", self.columns, NTT_ENGINES)
        one_of("bconv", self.bconv, BCONV_ENGINES)
        one_of("gemm", self.gemm, ("auto", *GEMM_ENGINES))
        flag("clusters", self.clusters)
        for value, allowed in (
            (self.tensor_warps, range(1, 8)),
            (self.wide_below, range(1 << 20)),
            (self.fp64_fill, range(102)),
            (self.whole_from, range(1 << 31)),
        ):
            if type(value) is not int or value not in allowed:
                raise ValueError(f"{value!r} is not in {allowed}")

    def overridden(self, engines: Engines) -> "Tuning":
        tuning = self
        if engines.ntt != "auto":
            tuning = replace(tuning, rows=engines.ntt, columns=engines.ntt)
        if engines.bconv != "auto":
            tuning = replace(tuning, bconv=engines.bconv)
        if engines.inner_product != "auto":
            tuning = replace(tuning, fp64_fill=0 if engines.inner_product == "fp64" else 101)
        if engines.gemm != "auto":
            tuning = replace(tuning, gemm=engines.gemm)
        return tuning

    def needing_fp64(self) -> dict[str, str]:
        """The choices that run on FP64 tensor cores, each with its keyword of ``Context``."""
        engines = {"rows": "ntt", "columns": "ntt", "bconv": "bconv", "gemm": "gemm"}
        found = {name: key for name, key in engines.items() if getattr(self, name) == "fp64"}
        return found | ({"fp64_fill": "inner_product"} if self.fp64_fill <= 100 else {})

    def within(self, card: Gpu) -> "Tuning":
        """With defaults for what the card, or this build, lacks."""
        lacking = {} if card.has_fp64_mma else self.needing_fp64()
        return replace(self, **{name: getattr(Tuning, name) for name in lacking})

    def require_of(self, card: Gpu) -> None:
        if not card.has_fp64_mma and (keys := dict.fromkeys(self.needing_fp64().values())):
            named = " and ".join(f'{key}="fp64"' for key in keys)
            raise MissingEngineError(
                f"{named} cannot run on {card.name}: its kernels are those for Turing, which has "
                'no FP64 tensor cores. Use "auto", or another engine.'
            )

    def for_kernels(self) -> tuple[int, ...]:
        return (
            NTT_ENGINES.index(self.rows),
            NTT_ENGINES.index(self.columns),
            BCONV_ENGINES.index(self.bconv),
            self.tensor_warps,
            self.wide_below,
            self.clusters,
            self.whole_from,
        )


def fragment_fill(items: int, digits: int, parts: int) -> int:
    """The percentage of the 16 x 8 x 8 fragments of a key product that holds real work."""
    padded = (items + -items % 16) * (digits + -digits % 8) * (parts + -parts % 8)
    return 100 * items * digits * parts // padded


def cache_file() -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(folder, "fhe_gpu", "tuning-1.json")


def load_tuning(card: str, log_n: int) -> Tuning:
    """Every choice gives the same words, so a missing or damaged entry is passed over."""
    for path in (cache_file(), SHIPPED):
        try:
            return Tuning(**_read(path)[card][str(log_n)])
        except (KeyError, TypeError, ValueError):
            continue
    return Tuning()


def store_tuning(card: str, tunings: dict[int, Tuning]) -> Path:
    """Adds to the cache, keeping its other cards and ring sizes."""
    path = cache_file()
    cards = _read(path)
    known = cards[card] if isinstance(cards.get(card), dict) else {}
    cards[card] = known | {str(log_n): asdict(tuning) for log_n, tuning in tunings.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        json.dump(cards, file, indent=1)
    os.replace(file.name, path)
    return path


def _read(path: Path) -> dict[str, Any]:
    try:
        cards = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return cards if isinstance(cards, dict) else {}
