"""Names from models and files are printed as text, never as commands to the terminal."""

import json
from collections import OrderedDict

import pytest
from support import insecure
from support.files import edited, load, saved

import fhe_gpu as fhe
from fhe_gpu.cli import main

HOSTILE = "\x1b[2J\x9b1m\r\n\x07\u202e<b>größe"


def test_a_summary_escapes_the_names_of_layers():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(OrderedDict(harmless=torch.nn.Linear(4, 3))).eval()
    net = fhe.nn.compile(model, torch.randn(4, 4), parameters=insecure(1))

    def rename(metadata, description, body):
        renamed = json.dumps(description).replace('"harmless"', json.dumps(HOSTILE))
        description.update(json.loads(renamed))

    summary = load(edited(saved(net), rename)).summary()
    assert r"\x1b[2J\x9b1m\r\n\x07\u202e<b>größe" in summary
    assert summary.count("\n") == net.summary().count("\n")
    assert all(line.isprintable() for line in repr(summary).split("\n"))
    assert "<b>" not in summary._repr_html_()


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 1)):
            yield from places(value[key], (*path, key))


def test_inspect_prints_no_field_of_a_file_as_it_is(tmp_path, capsys):
    ctx, path = fhe.Context(insecure(1), "cpu"), tmp_path / "file"
    ctx.keygen(rotations=[])
    for data in (saved(ctx), saved(fhe.array(ctx, [1]))):
        found = []
        edited(data, lambda _, description, body, found=found: found.extend(places(description)))

        def setting(place):
            def change(metadata, value, _):
                if not place:
                    metadata["kind"] = HOSTILE
                    return
                for key in place[:-1]:
                    value = value[key]
                value[place[-1]] = HOSTILE

            return change

        for place in found:
            path.write_bytes(edited(data, setting(place)))
            assert main(["inspect", str(path)]) == 1, place
            assert "".join(capsys.readouterr()).removesuffix("\n").isprintable(), place
    assert main(["inspect", str(tmp_path / HOSTILE)]) == 1
    assert capsys.readouterr().err.removesuffix("\n").isprintable()
