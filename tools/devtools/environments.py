"""Fills nox's environments: pinned by `constraints.txt`, and through the user's pip settings."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import nox
from packaging.requirements import Requirement

from devtools import hardware, pip_settings
from devtools.packages import ROOT, Package, group

CONSTRAINTS = ROOT / "constraints.txt"
Versions = Callable[[Package], list[str]]


def install(
    session: nox.Session, *arguments: str, pinned: bool = True, python: Path | None = None
) -> None:
    """`pip install`, into the session's environment or into that of `python`."""
    if pinned:
        arguments = ("--constraint", str(CONSTRAINTS), *arguments)
    uv = shutil.which("uv")
    if uv is None:
        pip = [str(python or "python"), "-m", "pip", "install"]
        session.run_install(*pip, *arguments, silent=True, external=True)
        return
    settings = pip_settings.configured(), os.environ
    session.run_install(
        *(uv, "pip", "install", "--python", str(python or session.virtualenv.location)),
        *pip_settings.flags(*settings),
        *arguments,
        env=pip_settings.for_uv(*settings),
        silent=True,
        external=True,
    )


def new_environment(session: nox.Session, folder: Path, base: str = sys.executable) -> Path:
    """Makes an empty environment beside the session's own, and returns its interpreter."""
    shutil.rmtree(folder, ignore_errors=True)
    uv = shutil.which("uv")
    command = [uv, "venv", "--python", base] if uv else [base, "-m", "venv"]
    session.run(*command, str(folder), silent=True, external=True)
    return folder / "bin" / "python"


def install_package(
    session: nox.Session,
    package: Package,
    *groups: str,
    also: tuple[str, ...] = (),
    pinned: bool = True,
    python: Path | None = None,
) -> None:
    """Installs a fresh build of one package, with some of its dependency groups."""
    requirements = [item for name in groups for item in group(name, package.path)]
    if pinned:
        requirements = [_for_this_machine(item) for item in requirements + package.requirements()]
    rebuild = ["--reinstall-package", package.distribution] if shutil.which("uv") else []
    arguments = [*rebuild, str(package.path), *requirements, *also]
    install(session, *arguments, pinned=pinned, python=python)
    without = package.settings.get("without-dependencies", {})
    if bare := [item for name in groups for item in without.get(name, [])]:
        install(session, "--no-deps", *bare, python=python)


def each_front_end(
    session: nox.Session, package: Package, versions: Versions | None = None
) -> Iterator[str]:
    """Installs a package for its tests, once for each framework, and gives each interpreter.

    With `versions`, nothing is pinned but by what that gives for each front end.
    """

    def fill(own: Package, python: Path | None) -> None:
        also = (*own.requirements(), *versions(own)) if versions else ()
        install_package(session, own, "test", also=also, pinned=not versions, python=python)

    fill(package, None)
    yield "python"
    if package.second:
        python = new_environment(session, Path(session.create_tmp()).resolve() / package.second)
        fill(package.second_front_end(), python)
        yield str(python)


def _for_this_machine(requirement: str) -> str:
    if Requirement(requirement).name == "tensorflow-cpu" and hardware.driver_gpus():
        return requirement.replace("tensorflow-cpu", "tensorflow[and-cuda]")
    return requirement


def lower_bounds(package: Package) -> list[str]:
    """Every lower bound that a working install of the package declares, as an exact pin."""
    declared = map(Requirement, package.requirements())
    return [
        f"{requirement.name}=={clause.version}"
        for requirement in declared
        for clause in requirement.specifier
        if clause.operator == ">="
    ]
