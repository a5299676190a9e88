"""Builds sdists and wheels, and installs them as a user would."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nox

from devtools import archives, snippets
from devtools.environments import install, new_environment
from devtools.packages import PACKAGES, ROOT, Package

_NEWER_PYTHONS = ("3.12", "3.13")


def build(session: nox.Session, chosen: list[Package]) -> None:
    """Leaves each package's files in `dist/<package>`. With none chosen, builds all."""
    wheels = {}
    with tempfile.TemporaryDirectory() as name, session.chdir(name):
        scratch = Path(name)
        for package in chosen or PACKAGES.values():
            wheel, sdist = _make(session, package)
            wheels[package] = wheel
            clone = f"git+{ROOT.as_uri()}#subdirectory=packages/{package.name}"
            for source in (wheel.as_uri(), sdist.as_uri(), clone):
                _try(session, scratch, {package: source})
            for python in [] if wheel.name.endswith("-any.whl") else _other_pythons(session):
                _try(session, scratch, {package: wheel.as_uri()}, python)
        if not chosen:
            _try_together(session, scratch, wheels)


def manylinux(session: nox.Session, package: Package) -> None:
    """Builds the sdist's wheel for this machine's architecture, in a manylinux container."""
    out = ROOT / "dist" / package.name
    shutil.rmtree(out, ignore_errors=True)
    session.run("python", "-m", "build", "--sdist", "--outdir", out, package.path, silent=True)
    (sdist,) = out.glob("*.tar.gz")
    session.run("cibuildwheel", "--platform=linux", "--archs=native", "--output-dir", out, sdist)
    (wheel,) = out.glob("*manylinux_2_28*.whl")
    if found := archives.problems(package, wheel, sdist):
        session.error(f"{package.name}: {'; '.join(found)}")


def _make(session: nox.Session, package: Package) -> tuple[Path, Path]:
    out = ROOT / "dist" / package.name
    shutil.rmtree(out, ignore_errors=True)
    session.run("python", "-m", "build", "--outdir", out, package.path, silent=True)
    (wheel,), (sdist,) = out.glob("*.whl"), out.glob("*.tar.gz")
    if "-linux_" in wheel.name:
        excluded = [f"--exclude={name}" for name in package.settings.get("auditwheel-exclude", [])]
        session.run("auditwheel", "repair", *excluded, "--wheel-dir", out, wheel, silent=True)
        wheel.unlink()
        (wheel,) = out.glob("*manylinux*.whl")
    session.run("twine", "check", "--strict", wheel, sdist)
    if found := archives.problems(package, wheel, sdist):
        session.error(f"{package.name}: {'; '.join(found)}")
    return wheel, sdist


def _try(
    session: nox.Session, scratch: Path, sources: dict[Package, str], base: str = sys.executable
) -> Path:
    """Installs the packages in an empty environment, and runs each README's first example."""
    python = new_environment(session, scratch / "environment", base)
    extras = {package: f"[{package.extra}]" if package.extra else "" for package in sources}
    requirements = [f"{p.distribution}{extras[p]} @ {source}" for p, source in sources.items()]
    install(session, *requirements, python=python)
    for package in sources:
        with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
            first = snippets.runnable((package.path / "README.md").read_text())[0]
            Path("first_example.py").write_text(first)
            session.run(str(python), "first_example.py", silent=True, external=True)
    return python


def _try_together(session: nox.Session, scratch: Path, wheels: dict[Package, Path]) -> None:
    tensorflow = PACKAGES["sparse-embedding"]
    python = _try(session, scratch, {p: w.as_uri() for p, w in wheels.items() if p != tensorflow})
    install(session, "--no-deps", str(wheels[tensorflow]), python=python)
    modules = [package.module for package in wheels]
    found = f"import importlib.util as u; assert all(u.find_spec(m).origin for m in {modules})"
    session.run(str(python), "-c", found, external=True)


def _other_pythons(session: nox.Session) -> list[str]:
    found = []
    for version in _NEWER_PYTHONS:
        program = shutil.which(f"python{version}")
        if program and subprocess.run([program, "-V"], capture_output=True).returncode == 0:
            found.append(program)
        else:
            session.warn(f"python{version} is not on PATH, so the native wheel is not tried on it")
    return found
