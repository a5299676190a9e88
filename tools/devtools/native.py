"""Checks of sparse-embedding's C++: under sanitizers, and as one binary on several TensorFlows."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path

import nox

from devtools import suites
from devtools.environments import install, lower_bounds, new_environment
from devtools.packages import PACKAGES, group

_PACKAGE = PACKAGES["sparse-embedding"]
_FUZZ_ROUNDS = "3000"


def sanitizers(session: nox.Session) -> None:
    """Builds and runs the core's tests. A number after `--` is how many files the fuzzer tries."""
    address, thread = _build(session, "address"), _build(session, "thread")
    rounds = session.posargs[0] if session.posargs else _FUZZ_ROUNDS
    session.run(address, external=True)
    session.run(address, "--fuzz", rounds, external=True)
    # ThreadSanitizer's fixed memory layout clashes with the address randomisation of new kernels.
    fixed = ["setarch", "-R"] if _succeeds("setarch", "-R", "true") else []
    session.run(*fixed, thread, external=True)


def _build(session: nox.Session, target: str) -> str:
    """Compiles what has changed since the last run, and returns the program's path."""
    command = sys.executable, _PACKAGE.path / "native/build.py", target, _PACKAGE.path / "build"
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
