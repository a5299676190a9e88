"""Compiles `native/` into the wheel. It needs a C++17 compiler and nothing of TensorFlow."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "pentad/sparse_embedding/_operators.so"
# Without fused multiply-adds, every instruction set gives the same bits.
FLAGS = ["-std=c++17", "-fPIC", "-pthread", "-fvisibility=hidden", "-ffp-contract=off"]
OPTIMIZATION = {"core": ["-O3", "-fno-math-errno"], "binding": ["-O2"]}


def compile_library(native: Path, target: Path, objects: Path) -> None:
    if sys.platform != "linux":
        raise RuntimeError(f"pentad-sparse-embedding runs on Linux only, not on {sys.platform}")
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise RuntimeError(f"no C++ compiler: {compiler[0]} was not found. Install g++, or set CXX")
    extra = shlex.split(os.environ.get("CXXFLAGS", ""))

    def compile_one(source: Path) -> str:
        output = str(objects / f"{source.parent.name}-{source.stem}.o")
        flags = [*FLAGS, *OPTIMIZATION[source.parent.name], *extra, f"-I{native}"]
        subprocess.run([*compiler, *flags, "-c", str(source), "-o", output], check=True)
        return output

    sources = [path for folder in OPTIMIZATION for path in sorted((native / folder).glob("*.cc"))]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        compiled = list(pool.map(compile_one, sources))
    link = ["-shared", "-pthread", "-s", f"-Wl,--version-script={native / 'binding/exports.map'}"]
    link += shlex.split(os.environ.get("LDFLAGS", ""))
    subprocess.run([*compiler, *link, *compiled, "-ldl", "-o", str(target)], check=True)


class NativeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        self._scratch = tempfile.TemporaryDirectory()
        scratch = Path(self._scratch.name)
        editable = version == "editable"
        target = root / "src" / LIBRARY if editable else scratch / "operators.so"
        compile_library(root / "native", target, scratch)
        if not editable:
            build_data["force_include"][str(target)] = LIBRARY
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
