"""Puts the C++ row kernels in the wheel. Where they do not compile, the wheel is pure Python."""

from __future__ import annotations

import os
import runpy
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "pentad/ipu_losses/_row_kernels.so"


class RowKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root, self._scratch = Path(self.root), tempfile.TemporaryDirectory()
        kept = root / "build" if os.access(root, os.W_OK) else Path(self._scratch.name)
        try:
            library = runpy.run_path(str(root / "native" / "build.py"))["build"]("kernels", kept)
        except (OSError, subprocess.CalledProcessError) as error:
            if os.environ.get("PENTAD_REQUIRE_NATIVE"):
                raise
            self.app.display_warning(f"No C++ kernels, so torch's operators will be used: {error}")
            return
        if version == "editable":
            (root / "src" / LIBRARY).unlink(missing_ok=True)
            shutil.copy(library, root / "src" / LIBRARY)
        else:
            build_data["force_include"][str(library)] = LIBRARY
        system = sysconfig.get_platform().translate(str.maketrans("-.", "__"))
        build_data.update(pure_python=False, tag=f"py3-none-{system}")

    def finalize(self, *_: Any) -> None:
        self._scratch.cleanup()
