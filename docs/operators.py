"""Writes operators.md from the front ends' tables: `python -m docs.operators`."""

from collections.abc import Iterable
from pathlib import Path

from fhe_gpu.frontends.onnx import activations, client, following, moving, operators, steps

PAGE = Path(__file__).with_name("operators.md")

_TEXT = """\
# Operators

What `fhe.compile` takes. Anything else is refused, with the name of its layer or node. Whatever
does not depend on the model's input may use other operators too, since it is computed when the
model is compiled. [Networks](networks.md) gives the levels that layers take.
`python -m docs.operators` makes this page from the code.

## PyTorch

These are the ATen operators that `torch.export` leaves of a model. Modules and functions that it
decomposes into them work too, such as `Linear`, `LSTM`, `MultiheadAttention` and `F.normalize`.

{pytorch}

## ONNX

Opsets {oldest} to {newest}. [ONNX models](onnx.md#limits) lists the forms that are refused.

{onnx}
"""
_CLIENT = "On the client, for token ids and masks"


def onnx_groups() -> dict[str, Iterable[str]]:
    return {
        "Layers and arithmetic": operators.HANDLERS,
        "Functions of one element": activations.ACTIVATIONS,
        "Shapes and types": following.OF_SHAPES | following.CASTS,
        "Moving elements, by plain indices": moving.MOVING | moving.SCATTERING,
        _CLIENT: client.OPERATORS,
    }


def _pytorch_groups() -> dict[str, Iterable[str]]:
    from fhe_gpu.frontends.pytorch import client, operators

    return {
        "Layers and arithmetic": {*operators.HANDLERS, *operators.RESAMPLING},
        "Functions of one element, besides all that PyTorch tags as pointwise": (
            operators.ACTIVATIONS
        ),
        "Shapes and types": operators.RESHAPING,
        "Moving elements, by plain indices": operators.REARRANGING | operators.SCATTERING,
        _CLIENT: client.OPERATORS,
    }


def _table(groups: dict[str, Iterable[str]]) -> str:
    rows = ["| Kind | Operators |", "|---|---|"]
    for kind, names in groups.items():
        listed = sorted(names, key=lambda name: (name.strip("_").lower(), name))
        rows.append(f"| {kind} | {', '.join(f'`{name}`' for name in listed)} |")
    return "\n".join(rows)


def page() -> str:
    return _TEXT.format(
        pytorch=_table(_pytorch_groups()),
        onnx=_table(onnx_groups()),
        oldest=steps.OLDEST_OPSET,
        newest=steps.NEWEST_OPSET,
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
