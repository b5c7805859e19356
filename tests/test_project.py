"""The layers, the compiled instructions, and the examples that users read."""

import ast
import importlib.util
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

import fhe_gpu as fhe
from benchmarks import report
from docs import reference

ROOT = Path(__file__).parents[1]
LAYERS = [
    "errors",
    "checks",
    "tables",
    "cost",
    "params",
    "backend",
    "profiling",
    "files",
    "rns",
    "ckks",
    "ops",
    "circuits",
    "arrays",
    "functions",
    "workloads",
    "nn",
    "loading",
    "distributed",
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


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_tensor_core_engines_compile_to_tensor_core_instructions(architecture):
    extension = importlib.util.find_spec("fhe_gpu_kernels.cuda")
    packaged = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
    tool = shutil.which("cuobjdump", path=packaged) or shutil.which("cuobjdump")
    if not extension or not tool:
        pytest.skip("needs the CUDA extension and cuobjdump")
    listing = subprocess.check_output(
        [tool, "-sass", "-arch", architecture, extension.origin], text=True
    )
    kernels = dict(text.split("\n", 1) for text in listing.split("Function : ")[1:])
    for engine, instruction in [("Int8|Fused", "IMMA"), ("Fp64|fp64_product", "DMMA")]:
        assert sum(bool(re.search(engine, name)) for name in kernels) >= 10
        for name, code in kernels.items():
            assert (instruction in code) == bool(re.search(engine, name)), name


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


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run_and_their_assertions_hold(path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    if "import torch" in path.read_text():
        pytest.importorskip("torch")
    if "FHE_GPU_DATA" in path.read_text() and "FHE_GPU_DATA" not in os.environ:
        pytest.skip("needs a GPU, and the benchmarks' data in the folder that FHE_GPU_DATA names")
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=path.parent)
    assert any(cell.get("outputs") for cell in notebook.cells)
