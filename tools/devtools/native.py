"""Checks of sparse-embedding's C++: under sanitizers, and as one binary on several TensorFlows."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

from devtools import suites
from devtools.environments import install, lower_bounds, new_environment
from devtools.packages import PACKAGES, group

_PACKAGE = PACKAGES["sparse-embedding"]
_NATIVE = _PACKAGE.path / "native"
_FLAGS = ("-std=c++17", "-O1", "-g1", "-pthread", "-ffp-contract=off", "-Wall", "-Wextra")
_SANITIZERS = {
    "address": ("-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
    "thread": ("-fsanitize=thread",),
}
_FUZZ_ROUNDS = "3000"


def sanitizers(session: nox.Session) -> None:
    """Builds and runs the core's tests. A number after `--` is how many files the fuzzer tries."""
    folder = Path(session.create_tmp()).resolve()
    programs = {name: folder / name for name in _SANITIZERS}
    session.log("Compiling the core and its tests once for each sanitizer")
    with ThreadPoolExecutor(len(programs)) as pool:
        failures = list(pool.map(_compile, programs.values(), _SANITIZERS.values()))
    if any(failures):
        session.error("".join(failures))
    rounds = session.posargs[0] if session.posargs else _FUZZ_ROUNDS
    session.run(str(programs["address"]), external=True)
    session.run(str(programs["address"]), "--fuzz", rounds, external=True)
    # ThreadSanitizer's fixed memory layout clashes with the address randomisation of new kernels.
    fixed = ["setarch", "-R"] if _succeeds("setarch", "-R", "true") else []
    session.run(*fixed, str(programs["thread"]), external=True)


def _compile(program: Path, flags: tuple[str, ...]) -> str:
    """Returns what the compiler said, if it failed."""
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    if shutil.which(compiler[0]) is None:
        return f"no C++ compiler: {compiler[0]} was not found. Install g++, or set CXX\n"
    sources = [path for part in ("core", "tests") for path in sorted((_NATIVE / part).glob("*.cc"))]
    command = [*compiler, *_FLAGS, *flags, f"-I{_NATIVE}", *map(str, sources), "-o", str(program)]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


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
