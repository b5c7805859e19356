"""The layers, the compiled instructions, and the examples that users read."""

import ast
import importlib.util
import json
import re
import shutil
import subprocess
import sysconfig
from collections import defaultdict
from pathlib import Path

import pytest

import fhe_gpu as fhe
from benchmarks import report
from docs import reference

ROOT = Path(__file__).parents[1]
LAYERS = [
    "errors",
    "checks",
    "nests",
    "tables",
    "progress",
    "cost",
    "params",
    "backend",
    "profiling",
    "files",
    "rns",
    "rlwe",
    "ckks",
    "ops",
    "circuits",
    "compiler",
    "runtime",
    "arrays",
    "functions",
    "frames",
    "programs",
    "frontends",
    "workloads",
    "nn",
    "loading",
    "multiparty",
    "distributed",
    "serving",
    "__init__",
    "cli",
]


def test_imports_point_down():
    for path in (ROOT / "fhe_gpu").rglob("*.py"):
        parts = path.relative_to(ROOT / "fhe_gpu").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                names = [node.module] if node.module else [alias.name for alias in node.names]
                for name in (name.partition(".")[0] for name in names):
                    rank = LAYERS.index(name if name in LAYERS else "__init__")
                    assert rank <= LAYERS.index(parts[0]), f"{path} imports {name}"


def members(node):
    """The names that a class defines, attributes included."""
    for x in ast.walk(node):
        if isinstance(x, ast.FunctionDef):
            yield x.name
        elif isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store):
            yield from [x.attr] if ast.unparse(x.value) == "self" else []
        elif isinstance(x, ast.ClassDef):
            yield from (ast.unparse(y.target) for y in x.body if isinstance(y, ast.AnnAssign))


def reaches_across_layers(sources):
    """From the source of each module, by its path in the package.

    An underscore attribute belongs to the layers that define it. If a public class of a lower
    layer has it, a layer may still use the name, but only on ``self``.
    """
    public = {base.__name__ for x in vars(fhe).values() for base in getattr(x, "__mro__", ())}
    trees = {Path(path).with_suffix(""): ast.parse(text) for path, text in sources.items()}
    owners, of_public = defaultdict(set), defaultdict(set)
    for path, tree in trees.items():
        for x in tree.body:
            for name in members(x) if isinstance(x, ast.ClassDef) else ():
                owners[name].add(path.parts[0])
                of_public[name].update([path.parts[0]] if x.name in public else [])
    for path, tree in trees.items():
        layer = path.parts[0]
        for x in ast.walk(tree):
            names = []
            if isinstance(x, ast.ImportFrom) and x.level == len(path.parts):
                names = [*(x.module or "").split("."), *(alias.name for alias in x.names)]
            elif isinstance(x, ast.Attribute) and owners[x.attr]:
                lower = of_public[x.attr].intersection(LAYERS[: LAYERS.index(layer)])
                if layer not in owners[x.attr] or (lower and ast.unparse(x.value) != "self"):
                    names = [x.attr]
            yield from (f"{path}:{x.lineno} {n}" for n in names if re.match("_[^_]", n))


def test_no_module_reaches_an_underscore_name_of_another_layer():
    package = ROOT / "fhe_gpu"
    sources = {path.relative_to(package): path.read_text() for path in package.rglob("*.py")}
    assert not list(reaches_across_layers(sources))


def test_each_way_of_reaching_across_layers_is_seen():
    sources = {
        "ckks/a.py": "class Ciphertext:\n _words: int\n def _at(self, x): return x._words",
        "circuits/b.py": "from ..ckks.a import _x\nx._at\nclass B: _words: int\nx._words",
    }
    found = set(reaches_across_layers(sources))
    assert found == {"circuits/b:1 _x", "circuits/b:2 _at", "circuits/b:4 _words"}


def test_completion_offers_only_the_public_names():
    assert set(dir(fhe)) == {*fhe.__all__, "__version__"}


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_the_stubs_declare_what_the_extensions_have(name):
    extension = pytest.importorskip(f"fhe_gpu_kernels.{name}")
    stub = {}
    exec(Path(extension.__file__).with_name(f"{name}.pyi").read_text(), stub)

    def public(names):
        return {name for name in names if not name.startswith("_")}

    assert public(dir(stub["Ring"].__annotations__["return"])) == public(dir(extension.Ring))
    assert public(dir(extension)) - {"Basis", "Conversion"} <= stub.keys()


def test_the_reference_is_that_of_the_docstrings():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "run python -m docs.reference"


@pytest.mark.parametrize("path", report.PAGES, ids=lambda path: path.name)
def test_the_figures_in_the_docs_are_those_of_the_results(path):
    text = path.read_text("utf-8")
    assert text == report.filled(text), "run python -m benchmarks.report"


def dumped(*options):
    extension = importlib.util.find_spec("fhe_gpu_kernels.cuda")
    packaged = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
    tool = shutil.which("cuobjdump", path=packaged) or shutil.which("cuobjdump")
    if not extension or not tool:
        pytest.skip("needs the CUDA extension and cuobjdump")
    return subprocess.check_output([tool, *options, extension.origin], text=True)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90a"])
def test_tensor_core_engines_compile_to_tensor_core_instructions(architecture):
    listing = dumped("-sass", "-arch", architecture)
    # A descriptor in an odd register is the assembler's fault, and traps; see csrc/cuda/ptx.cuh.
    assert not re.findall(r"LDGSTS.*desc\[UR\d*[13579]\]", listing)
    kernels = dict(text.split("\n", 1) for text in listing.split("Function : ")[1:])
    for engine, instruction in [
        ("Int8|Fused|convert_strips", "IMMA"),
        ("Fp64|fp64_product|product_rows", "DMMA"),
    ]:
        assert sum(bool(re.search(engine, name)) for name in kernels) >= 10
        for name, code in kernels.items():
            exists = (architecture, instruction) != ("sm_75", "DMMA")
            # Before Hopper, the transforms in one pass and the strips are never launched.
            exists &= architecture == "sm_90a" or not re.search("tensor_ntt|convert_strips", name)
            expected = exists and bool(re.search(engine, name))
            # On Turing, what follows an FP64 product is compiled away.
            if architecture != "sm_75" or "Fp64" not in name or instruction == "DMMA":
                assert (instruction in code.replace("IGMMA", "IMMA")) == expected, name


def test_cards_after_hopper_get_clusters_and_overlap_from_ptx():
    ptx = dumped("-ptx", "-arch", "sm_90")
    assert "griddepcontrol.wait" in ptx
    waits = re.findall(r"mbarrier\.try_wait\S*", ptx)
    assert waits
    assert all(".cluster." in wait for wait in waits)
    assert sum(".relaxed." in wait for wait in waits) == ptx.count("fence.acquire.sync_restrict")


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name
)
def test_links_and_examples_in_the_docs(path, monkeypatch, tmp_path):
    text = path.read_text()
    for target in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (path.parent / target).exists()
    if "import torch" in text:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})


# On a CPU these take minutes, and other tests cover their steps.
FOR_A_GPU = "07_resnet20", "08_transciphering", "10_your_sentence", "11_a_photograph"
NOTEBOOKS = [
    pytest.param(path, id=path.name, marks=[pytest.mark.gpu] * (path.stem in FOR_A_GPU))
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda x: x.name)
def test_notebooks_are_stored_with_their_outputs_and_stand_alone(path):
    cells = [x for x in json.loads(path.read_text("utf-8"))["cells"] if x["cell_type"] == "code"]
    assert [x["execution_count"] for x in cells] == list(range(1, len(cells) + 1))
    assert any(x["outputs"] for x in cells)
    assert not any("benchmarks" in line for x in cells for line in x["source"])


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_notebooks_run_and_their_assertions_hold(path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    for library in ("torch", "timm"):
        if f"import {library}" in path.read_text():
            pytest.importorskip(library)
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=path.parent)
    assert "AccuracyWarning" not in str([cell.get("outputs") for cell in notebook.cells])
    assert any(cell.get("outputs") for cell in notebook.cells)
