"""Checks of the C++: under sanitizers, and sparse-embedding's one binary on several TensorFlows."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path

import nox

from devtools import suites
from devtools.environments import install, lower_bounds, new_environment
from devtools.packages import PACKAGES, Package, group

_PACKAGE = PACKAGES["sparse-embedding"]
_FUZZ_ROUNDS = "3000"


def sanitizers(session: nox.Session) -> None:
    """Builds and runs the C++ tests. A number after `--` is how many files the fuzzer tries."""
    # ThreadSanitizer's fixed memory layout clashes with the address randomisation of new kernels.
    fixed = ["setarch", "-R"] if _succeeds("setarch", "-R", "true") else []
    for package in PACKAGES.values():
        if "native" in package.settings:
            session.run(_build(session, package, "address"), external=True)
            session.run(*fixed, _build(session, package, "thread"), external=True)
    rounds = session.posargs[0] if session.posargs else _FUZZ_ROUNDS
    session.run(_build(session, _PACKAGE, "address"), "--fuzz", rounds, external=True)


def _build(session: nox.Session, package: Package, target: str) -> str:
    """Compiles what has changed since the last run, and returns the program's path."""
    command = sys.executable, package.path / "native/build.py", target, package.path / "build"
    return str(session.run(*command, silent=True, stderr=None, external=True)).strip()


def _succeeds(*command: str) -> bool:
    found = shutil.which(command[0])
    return found is not None and subprocess.run(command, capture_output=True).returncode == 0


def tensorflow_versions(session: nox.Session) -> None:
    """Builds the wheel once, and runs the package's tests with it on each TensorFlow."""
    folder = Path(session.create_tmp()).resolve()
    wheels = folder / "wheels"
    shutil.rmtree(wheels, ignore_errors=True)
    install(session, "build")
    session.run("python", "-m", "build", "--wheel", "--outdir", wheels, _PACKAGE.path, silent=True)
    (wheel,) = wheels.glob("*.whl")
    for name, versions in ("oldest", lower_bounds(_PACKAGE)), ("newest", ["tensorflow-cpu"]):
        python = new_environment(session, folder / name)
        tools = group("test", _PACKAGE.path)
        install(session, str(wheel), *versions, *tools, pinned=False, python=python)
        suites.pytest(session, _PACKAGE, python=str(python))
