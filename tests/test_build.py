"""How the build chooses its nvcc and its targets, with scripts for compilers and cards."""

import os
import platform
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

CMAKE = Path(__file__).parents[1] / "cmake"
pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="nvcc needs glibc")


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def nvcc(top, release="13.0", error=None):
    (top / "lib").mkdir(parents=True)
    (top / "lib/libcudart_static.a").touch()
    outcome = f"echo 'a warning'; echo '{error}' >&2; exit 1" if error else "true"
    return script(
        top / "bin/nvcc",
        f"""case $1 in
  --version) echo "Cuda compilation tools, release {release}";;
  --list-gpu-code) printf 'sm_%s\\n' 75 80 86 89 90 120;;
  --dryrun) echo '#$ TOP={top}' >&2;;
  *) echo "$@" > {top}/arguments; {outcome};;
esac""",
    )


@pytest.fixture
def configure(tmp_path):
    """Gives the nvcc that is chosen, its targets, and why there is none."""
    installed = shutil.which("cmake", path=sysconfig.get_path("scripts"))
    cmake = installed or shutil.which("cmake") or pytest.skip("needs CMake")
    (tmp_path / "CMakeLists.txt").write_text(f"""
cmake_minimum_required(VERSION 3.22)
project(trial NONE)
include("{CMAKE}/Nvcc.cmake")
file(WRITE found "${{NVCC}}|${{NVCC_TARGETS}}|${{WHY_NO_CUDA}}")
""")

    def run(compilers, cards="", architectures="75;80;90a;native", only="", flags=""):
        smi = script(tmp_path / "tools/nvidia-smi", f"printf '{cards}'")
        path = ":".join([*(str(tool.parent) for tool in [smi, *compilers]), os.environ["PATH"]])
        options = [f"-DFHE_CUDA_ARCHITECTURES={architectures}", f"-DFHE_NVCC={only}"]
        options.append(f"-DCMAKE_CXX_FLAGS={flags}")
        subprocess.run(
            [cmake, "-S", tmp_path, "-B", tmp_path / "build", *options],
            env=os.environ | {"PATH": path, "CUDA_HOME": str(tmp_path)},
            check=True,
        )
        chosen, targets, why = (tmp_path / "found").read_text().split("|")
        return chosen, [target.partition(",code=")[2] for target in targets.split(";")], why

    return run


def test_a_compiler_that_fails_its_trial_gives_way_or_leaves_its_reason(configure, tmp_path):
    error = "error: unsupported GNU version; later than 15"
    old, new = nvcc(tmp_path / "old", error=error), nvcc(tmp_path / "new", "13.5")
    assert configure([old, new])[0] == str(new)
    chosen, _, why = configure([], only=old)
    assert not chosen
    assert f"{old}: {error}\nReinstall" in why


def test_nvcc_gets_the_flags_that_change_the_abi_and_no_others(configure, tmp_path):
    abi = ["-stdlib=libc++", "-D_GLIBCXX_USE_CXX11_ABI=0"]
    configure([nvcc(tmp_path / "13")], flags=" ".join([*abi, "-flto", "-Wp,-D_FORTIFY_SOURCE=3"]))
    given = (tmp_path / "13/arguments").read_text()
    assert all(f"-Xcompiler={flag}" in given.split() for flag in abi)
    assert "-flto" not in given
    assert "FORTIFY" not in given


def test_an_old_driver_gets_cuda_12(configure, tmp_path):
    compilers = [nvcc(tmp_path / "13"), nvcc(tmp_path / "12", "12.8")]
    assert configure(compilers, "550.54.15, 7.5\\n")[0] == str(compilers[1])
    assert configure(compilers, "580.82.07, 7.5\\n")[0] == str(compilers[0])


@pytest.mark.parametrize(
    ("capabilities", "architectures", "expected"),
    [
        ([], "75;80;90a;native", "sm_75 sm_80 sm_90a compute_75 compute_90"),
        (["8.9", "6.1", "99.0"], "75;80;90a;native", "sm_75 sm_80 sm_90a compute_75 compute_90"),
        (["12.0"] * 2, "75;80;90a;native", "sm_75 sm_80 sm_90a sm_120 compute_75 compute_120"),
        (["7.5"], "native", "sm_75 compute_75"),
        ([], "native", "sm_75 sm_80 sm_90a compute_75 compute_90"),
        (["12.0"], "80;90a", "sm_80 sm_90a compute_80 compute_90"),
    ],
)
def test_targets(configure, tmp_path, capabilities, architectures, expected):
    cards = "".join(f"580.1, {capability}\\n" for capability in capabilities)
    assert configure([nvcc(tmp_path / "13")], cards, architectures)[1] == expected.split()


@pytest.mark.parametrize(
    ("header", "version"),
    [
        ("", "13.0.*"),
        ('extern "C" double rsqrt(double) noexcept;', "13.*"),
        ("#undef __GNUC__\n#define __GNUC__ 16", "13.*"),
    ],
    ids=["older", "glibc 2.42", "GCC 16"],
)
def test_pip_fetches_a_newer_nvcc_only_where_it_must(header, version, monkeypatch, tmp_path):
    older = "#undef __GNUC__\n#define __GNUC__ 12\n#undef __clang_major__\n"
    (tmp_path / "math.h").write_text(older + header + "\n")
    monkeypatch.setenv("CXXFLAGS", f"-I{tmp_path}")
    build = SimpleNamespace(__all__=[], get_requires_for_build_wheel=lambda _: ["ninja"])
    modules = {"scikit_build_core": SimpleNamespace(build=build), "scikit_build_core.build": build}
    with mock.patch.dict(sys.modules, modules):
        needs = runpy.run_path(CMAKE / "build_backend.py")["get_requires_for_build_wheel"]
    assert [need.rpartition("==")[2] for need in needs()] == ["ninja", version]
    assert needs({"cmake.define.FHE_CUDA": "OFF"}) == ["ninja"]
