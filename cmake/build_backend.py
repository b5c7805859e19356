"""scikit-build-core, with the nvcc that suits this machine's compiler among the build's needs."""

import os
import platform
import shlex
import subprocess
from collections.abc import Mapping
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

TOOLKIT = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]"

# What nvcc 13.0 rejects: newer compilers, and the rsqrt that glibc declares since 2.42.
TRIAL = b"""
#include <math.h>
#if __GNUC__ > 15 || __clang_major__ > 20
#error
#endif
int rsqrt;
"""

Settings = Mapping[str, Any] | None


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *toolkit(config_settings)]


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return [*build.get_requires_for_build_editable(config_settings), *toolkit(config_settings)]


def toolkit(settings: Settings) -> list[str]:
    """13.0 wherever it works: it is the one measured, and every CUDA 13 driver reads its PTX."""
    defined = (settings or {}).get
    has_wheels = platform.libc_ver()[0] == "glibc" and platform.machine() in ("x86_64", "aarch64")
    if not has_wheels or defined("cmake.define.FHE_CUDA") == "OFF":
        return []
    compiler = defined("cmake.define.CMAKE_CXX_COMPILER") or os.environ.get("CXX") or "c++"
    command = [*shlex.split(compiler), *shlex.split(os.environ.get("CXXFLAGS", ""))]
    try:
        trial = subprocess.run(
            [*command, "-fsyntax-only", "-xc++", "-"], input=TRIAL, capture_output=True
        )
    except OSError:  # CMake will find a compiler, or say that there is none
        return [f"{TOOLKIT}==13.*"]
    return [f"{TOOLKIT}==13.*" if trial.returncode else f"{TOOLKIT}==13.0.*"]
