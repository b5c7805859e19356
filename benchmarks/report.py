"""Fills the docs' tables from the results: `python -m benchmarks.report`.

A table stands between the comments `<!-- NAME -->` and `<!-- end -->`.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .papers.published import RATE

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *(ROOT / f"docs/{name}.md" for name in ("accuracy", "performance", "comparison", "uploads")),
    *(ROOT / f"docs/{name}.md" for name in ("multiparty", "estimators")),
]


def filled(text: str) -> str:
    def table(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{TABLES[match[1]]()}\n<!-- end -->"

    return re.sub(r"<!-- ([\w ]+) -->\n.*?<!-- end -->", table, text, flags=re.DOTALL)


def read(name: str) -> Any:
    return json.loads((ROOT / f"benchmarks/results/{name}.json").read_text("utf-8"))["results"]


def speedup(row: dict[str, Any]) -> float:
    """Of a row of `papers`."""
    ratio = row["ours"] / row["published"]
    return ratio if row["unit"] == RATE else 1 / ratio


def _text(x: Any) -> str:
    if isinstance(x, dict):
        return " / ".join(map(_text, x.values()))
    if isinstance(x, int | float):
        if isinstance(x, int) or abs(x) >= 100:
            return f"{x:,.0f}"
        return f"{x:.1f}" if abs(x) >= 10 else f"{x:.3g}"
    return re.sub(r"\bus\b", "µs", x)


def _table(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = ["| " + " | ".join(map(_text, row)) + " |" for row in [titles, *rows]]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]])


def _grid(corner: str, rows: dict[str, Any], wanted: str = "", turned: bool = False) -> str:
    """Of a dict of dicts, with the inner keys that match ``wanted``."""
    columns = list(
        dict.fromkeys(key for row in rows.values() for key in row if re.search(wanted, key))
    )
    cells = [[corner, *columns]]
    cells += [
        [name, *(row.get(key, "") for key in columns)]
        for name, row in rows.items()
        if row.keys() & set(columns)
    ]
    titles, *body = zip(*cells, strict=True) if turned else cells
    return _table(titles, body)


def _list(groups: dict[str, Any]) -> str:
    rows = []
    for name, group in groups.items():
        entries = [(key, x) for key, x in group.items() if key != "parameters"]
        rows += [["" if i else name, *entry] for i, entry in enumerate(entries)]
    return _table(["What", "Figure", "Value"], rows)


def _figures(name: str) -> str:
    """Of a flat dict."""
    return _table(["Figure", "Value"], read(name).items())


def _headlines() -> str:
    operations, theirs = read("operations")["47 limbs, batch 1, us"], read("cheddar")
    return _table(
        ["", "fhe_gpu", "Cheddar"],
        [
            *(
                [
                    title,
                    *(
                        f"{_text(row[name])} µs"
                        for row in (operations, theirs["47 limbs, batch 1, us"])
                    ),
                ]
                for name, title in [
                    ("multiply", "Multiply, relinearize and rescale, 47 limbs"),
                    ("rotate", "Rotate, 47 limbs"),
                ]
            ),
            [
                "Bootstrap 2^15 slots",
                *(
                    f"{row['complex, ms']:.1f} ms"
                    for row in (read("bootstrap")["default"], theirs["bootstrap"])
                ),
            ],
            [
                "ResNet-20 on one image, from an unmodified PyTorch model",
                f"{read('networks')['ResNet-20, alone']['batch 1, ms each'] / 1000:.2f} s",
                "",
            ],
            *(
                [title, f"{read('pretrained')[name]['s each']:.2f} s", ""]
                for name, title in [
                    ("ResNet-18", "ResNet-18 on one image of 224 x 224"),
                    ("DistilBERT, 128 tokens", "DistilBERT on 128 tokens"),
                    ("BERT-base", "BERT-base on 128 tokens"),
                ]
            ),
            [
                "An encrypted 4,096 x 768 matrix times a plain 768 x 768, in a smaller ring",
                f"{read('plans')['4,096 x 768 times a plain 768 x 768']['ms']:.1f} ms",
                "",
            ],
            [
                "Transcipher 512 KiB from AES",
                f"{read('aes')['as bytes']['s, with decryption']:.1f} s",
                "",
            ],
        ],
    )


def _operations() -> str:
    theirs = read("cheddar")

    def cell(shape: str, name: str, us: float) -> str:
        other = theirs.get(shape, {}).get(name)
        return _text(us) + (f" ({_text(other)})" if other else "")

    rows = {
        shape.removesuffix(", us"): {name: cell(shape, name, us) for name, us in row.items()}
        for shape, row in read("operations").items()
        if shape.endswith("us")
    }
    return _grid("µs", rows)


def _engines(wanted: str) -> str:
    floor, *rows = read("engines").items()
    named = {
        f"`{name}`": {
            key.removeprefix("multiply, ").rpartition(",")[0]: x
            for key, x in row.items()
            if key.startswith(wanted)
        }
        for name, row in rows
    }
    if wanted == "multiply":
        named = {"Memory floor": dict(zip(named["`auto`"], floor[1], strict=True))} | named
    return _grid("Engine", named)


def _kernels() -> str:
    times = {
        title: [entry.split() for entry in row]
        for title, row in read("kernels").items()
        if "multiply" in title
    }
    return _grid(
        "Kernel",
        {
            title: {f"{i} `{name}`": float(us) for i, (name, us) in enumerate(row, 1)}
            for title, row in times.items()
        },
        turned=True,
    )


def _bootstraps() -> str:
    rows = {f"`{name}`": row for name, row in read("bootstrap").items() if "complex, ms" in row}
    rows["Cheddar"] = read("cheddar")["bootstrap"]
    bits = {
        name: {
            kind: "{} ({})".format(*pair) if isinstance(pair, list) else pair
            for kind, pair in row["bits, worst slot and mean"].items()
        }
        for name, row in rows.items()
    }
    return _grid("Setting", rows, "^(complex|real|rotation)") + "\n\n" + _grid("Bits", bits)


def _bootstrap_details() -> str:
    results = read("bootstrap")
    default = results["default"]
    batches = {key: ms for key, ms in default.items() if key.startswith("batch")}
    starts = {name: row for name, row in results.items() if "process" in name}
    return _list({"batches": batches, "1,000 in a row": default["1,000 in a row"]} | starts)


def _pretrained() -> str:
    """Each model with the measure of agreement that suits its output."""
    rows = read("pretrained")

    def agreement(name: str, row: dict[str, Any]) -> str:
        if name in ("BERT-base", "MiniLM"):
            return f"a cosine of {row['least cosine']} or more"
        if "GPT" in name:
            return f"a KL divergence of {row['largest KL divergence']} or less"
        return f"the clear class on {row['same top entry']}"

    results = [
        [name, row.get("s each", ""), agreement(name, row), row["largest error"]]
        for name, row in rows.items()
    ]
    titles = ["Model", "s each", "Beside the clear model", "Largest error"]
    return (
        _table(titles, results) + "\n\n" + _grid("Model", rows, "^(compile|GPU|weights, G|up|qu)")
    )


def _limited() -> dict[str, Any]:
    return {name: row for name, row in read("serving").items() if "local, ms" in row}


def _what_if() -> str:
    rows = {
        f"{name}, {title.rpartition(' ')[2]}": {
            f"{card}, {kind}": x for card, pair in row.items() for kind, x in pair.items()
        }
        for title, table in read("model").items()
        if title.startswith("GME")
        for name, row in table.items()
    }
    return _grid("", rows)


def _paper(name: str) -> str:
    def cells(row: dict[str, Any]) -> list[Any]:
        bits = (
            f"{row['its log QP'] or '?'} / {row['our log QP']}"
            + " †" * row["beyond the security table"]
        )
        figures = row["published"], row["ours"] or "", f"{speedup(row):.1f}" if row["ours"] else ""
        return [row["table"], row["what"], row["unit"], row["card"], *figures, bits, row["result"]]

    titles = [
        "Table",
        "What",
        "Unit",
        "Its card",
        "Published",
        "Ours",
        "Speed-up",
        "log QP, its / ours",
        "Our result",
    ]
    return _table(titles, (cells(row) for row in read("papers") if row["paper"] == name))


TABLES: dict[str, Callable[[], str]] = {
    "headlines": _headlines,
    "operations": _operations,
    "host": lambda: _list({k: x for k, x in read("operations").items() if k.endswith("ms")}),
    "precision": lambda: _grid("Bits", read("precision")),
    "cpu": lambda: _list(
        {"a multiply, ms": read("cpu")["multiply, ms"], "scoring, ms": read("scoring")["ms"]}
    ),
    "ablation": lambda: _grid("", read("ablation"), turned=True),
    "engines": partial(_engines, "multiply"),
    "transforms": partial(_engines, "NTT"),
    "kernels": _kernels,
    "cards": lambda: _grid("Build", read("cards"), turned=True),
    "klss": lambda: (
        _grid("", read("klss"), "^(hybrid$|blocks|auto)")
        + "\n\n"
        + _grid("", read("klss"), "^(KLSS|hybrid),")
    ),
    "bootstraps": _bootstraps,
    "bootstrap details": _bootstrap_details,
    "breakdown": lambda: _grid("Operation", read("breakdown")),
    "arrays": lambda: _list(read("arrays")),
    "plans": lambda: _grid("Encrypted", read("plans")),
    "networks": lambda: _grid("", read("networks"), "^(?!parameters)", turned=True),
    "aes": lambda: _grid("", {k: x for k, x in read("aes").items() if k != "parameters"}),
    "many rows": lambda: _grid("ms", read("gemm")["many rows"]),
    "few rows": lambda: _grid("ms", read("gemm")["few rows"]),
    "files": lambda: _grid("", read("files"), turned=True),
    "pretrained": _pretrained,
    "stages": lambda: _grid("Modelled", read("pretrained"), "^modelled s|%$"),
    "tables": lambda: _grid("", read("tables"), "^(ms|uploaded|bits|clear)"),
    "estimators": lambda: _grid("", read("estimators")),
    "uploads": lambda: _grid("", _limited(), "^(upload|keys|deriving|local|same)"),
    "serving": lambda: (
        _grid("", {k: x for k, x in _limited().items() if "over HTTP, ms" in x}, "^making|, ms$")
        + "\n\n"
        + _list({"16 clients": read("serving")["16 clients"]})
    ),
    "parties": lambda: _list(read("parties")),
    "federated": lambda: _grid("Wall / processor time", read("federated"), turned=True),
    "service": lambda: _list(read("service")),
    "model": lambda: (
        _grid("ms", read("model")["H100, ms"])
        + "\n\n"
        + _list({"error on single operations, %": read("calibration")["error, %"]})
    ),
    "what if": _what_if,
    "accuracy": partial(_figures, "accuracy"),
    "functions": partial(_figures, "functions"),
    **{name: partial(_paper, name) for name in ("WarpDrive", "Cheddar", "TensorFHE", "Neo", "GME")},
}

if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text("utf-8")), "utf-8")
