"""Writes api.md from the docstrings: `python -m docs.reference`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fhe_gpu as fhe
from fhe_gpu.profiling import Profile, Usage
from fhe_gpu.programs.program import Plan

PAGE = Path(__file__).with_name("api.md")

_INTRODUCTION = """\
# API reference

These names are the public interface, and later releases keep them working. The package's other
modules, and names that start with an underscore, are private. `python -m docs.reference` makes this
page from the docstrings."""


def page() -> str:
    members = {name: getattr(fhe, name) for name in fhe.__all__}
    modules = {name: x for name, x in members.items() if inspect.ismodule(x)}
    parts = [_INTRODUCTION, "## fhe_gpu"]
    for name in sorted(
        members.keys() - modules.keys(), key=lambda name: (name.endswith("Error"), name)
    ):
        parts += _entry(name, members[name])
    parts.append("## What plan and profile give")
    for kind in (Plan, Profile, Usage):
        parts += _entry(kind.__name__, kind)
    for prefix, module in modules.items():
        parts += [f"## fhe_gpu.{prefix}", _text(module)]
        for name in module.__all__:
            if (x := getattr(module, name)) is members.get(name):
                parts += [f"### {prefix}.{name}", f"The same as [`{name}`](#{name.lower()})."]
            else:
                parts += _entry(f"{prefix}.{name}", x)
    return "\n\n".join(filter(None, parts)) + "\n"


def _entry(name: str, x: Any) -> Iterator[str]:
    yield f"### {name}"
    if not inspect.isclass(x):
        yield from (f"`{name}{_signature(x)}`", _text(x))
        return
    if x in _CONSTRUCTED:
        yield f"`{name}{_signature(x.__init__)}`"
    yield _text(x)
    fields = [name for name in getattr(x, "__dataclass_fields__", ()) if name[0] != "_"]
    others = [f"`{name}`" for name in fields if f"{name}:" not in x.__doc__ or x in _CONSTRUCTED]
    for member in () if issubclass(x, Exception) else dir(x):
        held = inspect.getattr_static(x, member)
        value = getattr(held, "fget", None) or getattr(held, "__func__", held)
        if inspect.isfunction(value) and (member == "__call__" or not member.startswith("_")):
            title = member + ("" if isinstance(held, property) else _signature(value))
            if value.__doc__:
                yield from (f"#### `{x.__name__}.{title}`", _text(value))
            else:
                others.append(f"`{title.replace('*args, **kwargs', '...')}`")
    if others:
        yield f"#### Other members of {x.__name__}\n\n{', '.join(others)}"


_CONSTRUCTED = (
    fhe.Bootstrapper,
    fhe.Context,
    fhe.LinearTransform,
    fhe.Parameters,
    *(getattr(fhe.multiparty, name) for name in ("Averaging", "Decryption", "Group", "Party")),
    fhe.multiparty.Refresh,
    fhe.multiparty.Setup,
    fhe.serving.Client,
    fhe.serving.Server,
    fhe.workloads.AesCtr,
    fhe.workloads.LinearRegression,
    fhe.workloads.LogisticRegression,
    fhe.workloads.Ridge,
)


def _signature(function: Any) -> str:
    """Without the annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return str(inspect.Signature(bare))


def _text(x: Any) -> str:
    """Sections such as Args become lists."""
    text = inspect.cleandoc(x.__doc__ or "").replace("``", "`")
    text = re.sub(r"^(\w+):$", r"\1:\n", text, flags=re.MULTILINE)
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^ +", "  ", text, flags=re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
