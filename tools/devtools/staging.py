"""Lays a package out as an install would, with no build backend and no index."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path

from devtools.packages import Package


def stage(package: Package, site: Path) -> None:
    """Fills `site`, for PYTHONPATH, and `site/bin`, for PATH. Compiles the native libraries."""
    shutil.copytree(package.path / "src", site, ignore=shutil.ignore_patterns("*.so"))
    for name, part in package.settings.get("native", {}).items():
        command = [sys.executable, f"{package.path}/native/build.py", part, f"{site}/build"]
        library = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        shutil.copy(library.strip(), site.joinpath(*package.module.split("."), name))

    project = package.pyproject["project"]
    info = site / f"{package.distribution.replace('-', '_')}-{package.version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {package.distribution}\nVersion: {package.version}\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, entries in project.get("entry-points", {}).items():
            print(f"[{group}]", *map(" = ".join, entries.items()), sep="\n", file=file)

    (site / "bin").mkdir()
    for name, entry in project.get("scripts", {}).items():
        module, function = entry.split(":")
        code = f"from {module} import {function}\nraise SystemExit({function}())\n"
        (site / "bin" / name).write_text(f"#!{sys.executable}\n{code}")
        (site / "bin" / name).chmod(0o755)
