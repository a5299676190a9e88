"""Runs the demo, examples and benchmarks, each in an environment of its own."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import nox

from devtools.environments import install, install_package, new_environment
from devtools.packages import PACKAGES, ROOT, Package, group

_Choice = TypeVar("_Choice")

# torch and TensorFlow never share an environment.
_ON_TORCH = ("parallel-layers", "ipu-losses", "metrics", "trt-fx-converters")
_DEMOS: dict[str, dict[str, tuple[str, ...]]] = {
    "default": {"digits": _ON_TORCH, "movielens": ("sparse-embedding",)},
    "llm": {"llm": _ON_TORCH},
}


def choose(session: nox.Session, name: str | None, choices: Mapping[str, _Choice]) -> _Choice:
    if name is None or name not in choices:
        given = "A name is missing" if name is None else f"{name!r} is unknown"
        session.error(f"{given}: after `--`, choose from {', '.join(choices)}")
    return choices[name]


def demo(session: nox.Session) -> None:
    chosen, *arguments = session.posargs or ["default"]
    stories, pythons = choose(session, chosen, _DEMOS), {}
    install(session, *group("harness"))
    for story, names in stories.items():
        python = pythons[story] = new_environment(session, _folder(session, story))
        for name in names:
            install_package(session, PACKAGES[name], python=python)
        install(session, *group(f"demo-{story}"), python=python)
    examples, output = ROOT / "docs" / "examples", ROOT / "build" / "demo"
    for story, python in pythons.items():
        (output / f"{story}.json").unlink(missing_ok=True)
        session.run(str(python), examples / f"{story}.py", output, *arguments, external=True)
    session.run("python", examples / "report.py", output, *stories)


def example(session: nox.Session) -> None:
    package_name, name, *_ = *session.posargs, None, None
    package = choose(session, package_name, PACKAGES)
    script = choose(session, name, package.scripts("examples"))
    python = _environment(session, package, package.own_group(script), "examples")
    _run(session, python, script, *session.posargs[2:])


def bench(session: nox.Session) -> None:
    names, failed = session.posargs, []
    for package in [choose(session, names[0], PACKAGES)] if names else PACKAGES.values():
        found = package.scripts("benchmarks")
        pythons: dict[str | None, Path] = {}
        for script in [choose(session, names[1], found)] if names[1:] else found.values():
            own = package.own_group(script)
            if own not in pythons:
                pythons[own] = _environment(session, package, own, "bench")
                install(session, *group("harness"), pinned=False, python=pythons[own])
            try:
                _run(session, pythons[own], script, *names[2:], PYTHONPATH=str(ROOT / "tools"))
            except nox.command.CommandFailed:
                failed.append(f"{package.name} {script.stem}")
    if failed:
        session.error(f"These benchmarks failed: {', '.join(failed)}")


def _environment(session: nox.Session, package: Package, own: str | None, shared: str) -> Path:
    name = own or shared
    python = new_environment(session, _folder(session, f"{package.name}-{name}"))
    install_package(session, package, name, pinned=own is None, python=python)
    return python


def _folder(session: nox.Session, name: str) -> Path:
    return Path(session.virtualenv.location).resolve() / "environments" / name


def _run(session: nox.Session, python: Path, script: Path, *arguments: str, **env: str) -> None:
    session.run(str(python), script, *arguments, env=env, external=True)
