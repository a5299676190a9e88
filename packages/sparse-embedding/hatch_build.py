"""Puts the compiled libraries in the wheel. `native/build.py` does the compiling."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "pentad/sparse_embedding"


class NativeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        self._scratch = tempfile.TemporaryDirectory()
        folder = root / "build" if os.access(root, os.W_OK) else self._scratch.name
        for name, target in self.metadata.config["tool"]["pentad"]["native"].items():
            command = [sys.executable, root / "native" / "build.py", target, folder]
            library = subprocess.check_output(command, text=True).strip()
            if version == "editable":
                # A running process may have the old file mapped, so it is not written over.
                (root / "src" / PACKAGE / name).unlink(missing_ok=True)
                shutil.copy(library, root / "src" / PACKAGE / name)
            else:
                build_data["force_include"][library] = f"{PACKAGE}/{name}"
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
