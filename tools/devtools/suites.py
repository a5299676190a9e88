"""Runs a package's tests, and keeps count of what was left out for lack of hardware."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path

import nox

from devtools import conda, hardware
from devtools.environments import Versions, each_front_end, install
from devtools.packages import ROOT, Package, group

_OLDEST_TORCH = ("python=3.8", "pytorch=2.0.0=cpu_generic*", "numpy<2", "pip")
_SPREAD = ("--numprocesses=auto", "--maxprocesses=4", "--dist=loadgroup")
_NO_TESTS = 5
_REPORTS = ROOT / "build" / "skipped"
# Named after this nox process, so that the summary never shows an earlier run.
_THIS_RUN = _REPORTS / str(os.getpid())


def pytest(session: nox.Session, package: Package, *options: str, python: str = "python") -> None:
    """Runs a package's tests. Its environment is whole, so a missing library is a failure."""
    tests = str(package.path / "tests")
    # Each worker has a core of its own, and torch's threads would only fight over the others.
    env = {"OMP_NUM_THREADS": "1"} if _SPREAD[0] in options else {}
    command = [python, "-m", "pytest", tests, "--require-libraries", *options, *session.posargs]
    # The user's selection may match tests of only one front end.
    fine = [0, _NO_TESTS] if package.second and session.posargs else [0]
    session.run(*command, env=env, external=True, success_codes=fine)


def over_cores(package: Package) -> list[str]:
    """The options that spread a suite over cores, if it allows that and would share no GPU."""
    allowed = "pytest-xdist" in group("test", package.path) and not hardware.driver_gpus()
    return list(_SPREAD) if allowed else []


def on_present_hardware(session: nox.Session, package: Package) -> None:
    checks = [] if session.posargs else ["tools/checks", "--package", package.name]
    for python in each_front_end(session, package):
        name = package.name if python == "python" else f"{package.name} ({package.second})"
        report = ["--skip-report", str(_THIS_RUN / f"{name}.json")]
        pytest(session, package, *checks, *over_cores(package), *report, python=python)


def on_other_versions(session: nox.Session, package: Package, versions: Versions) -> None:
    """Tests without the pins: on these versions, and the newest of everything else."""
    for python in each_front_end(session, package, versions):
        pytest(session, package, *over_cores(package), python=python)


def on_target(session: nox.Session, package: Package, target: str) -> None:
    """Fails, before any large download where that can be told, if `target` is absent."""
    if target == "ipu":
        python = os.environ.get("PENTAD_POPTORCH_PYTHON")
        if not python:
            session.error(
                "target 'ipu' was asked for and is absent: PopTorch comes with Graphcore's Poplar "
                "SDK. Enable the SDK, and set PENTAD_POPTORCH_PYTHON to a Python that has PopTorch"
            )
        _in_foreign_python(session, package, python, "--target", target)
        return
    if target != "cpu" and not hardware.driver_gpus():
        session.error(f"target {target!r} was asked for and is absent: {hardware.missing(target)}")
    for python in each_front_end(session, package):
        pytest(session, package, "--target", target, python=python)


def on_oldest_torch(session: nox.Session, package: Package) -> None:
    python = os.environ.get("PENTAD_COMPAT_PYTHON")
    if not python and (folder := conda.environment(session, "compat", *_OLDEST_TORCH)):
        python = str(folder / "python")
    if not python:
        reason = (
            "no Python 3.8 with torch 2.0: install micromamba, mamba or conda, which then fetches "
            f"{' '.join(_OLDEST_TORCH)} from conda-forge, or set PENTAD_COMPAT_PYTHON to one"
        )
        if session.name.partition("(")[0] in " ".join(sys.argv[1:]):
            session.error(reason)
        _THIS_RUN.mkdir(parents=True, exist_ok=True)
        (_THIS_RUN / "compat.json").write_text(json.dumps({reason: "all"}))
        session.skip(reason)
    versions = "import sys, torch; print(*sys.version_info[:2], *torch.__version__.split('.')[:2])"
    found = str(session.run(python, "-c", versions, silent=True, external=True)).split()[-4:]
    if found != ["3", "8", "2", "0"]:
        session.error(
            "{} is Python {}.{} with torch {}.{}, not 3.8 with 2.0".format(python, *found)
        )
    _in_foreign_python(session, package, python, "--target", "cpu")


def _in_foreign_python(session: nox.Session, package: Package, python: str, *options: str) -> None:
    """Tests on the torch that `python` has, adding nothing to an environment that is not ours."""
    extras = ROOT / ".nox" / "_foreign"
    shutil.rmtree(extras, ignore_errors=True)
    tools = [name for name in group("test", package.path) if name not in ("numpy", "expecttest")]
    for arguments in (tools, ["--no-deps", str(package.path)]):
        install(session, "--target", str(extras), *arguments, pinned=False, python=Path(python))
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    session.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(extras), *inherited]))
    pytest(session, package, *options, python=python)


def print_skipped() -> None:
    lines = [
        f"  {report.stem}: {count} tests, {reason}"
        for report in sorted(_THIS_RUN.glob("*.json"))
        for reason, count in json.loads(report.read_text()).items()
    ]
    print("\n".join(["Skipped on this machine:", *lines]) if lines else "No hardware was skipped.")
    shutil.rmtree(_THIS_RUN, ignore_errors=True)
