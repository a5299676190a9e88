"""The repository's tasks. `python3 tools/nox --list` shows them; their logic is in `tools/`."""

import os
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "tools"))

from devtools import conda, distributions, figures, native, release, scripts, suites
from devtools.environments import each_front_end, install, install_package, lower_bounds
from devtools.packages import PACKAGES, ROOT, group

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

# uv installs no bytecode. Where none may be written either, every process compiles torch anew.
if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
    os.environ.setdefault("PYTHONPYCACHEPREFIX", str(ROOT / ".nox" / "_bytecode"))

each_package = nox.parametrize("package", list(PACKAGES))
each_target = nox.parametrize(
    "package, target",
    [nox.param(p.name, t, tags=[t]) for p in PACKAGES.values() for t in p.targets],
)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, import-linter, clang-format, zizmor and actionlint."""
    install(session, *group("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    for package in PACKAGES.values():
        with session.chdir(package.path):
            session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "src"}, silent=True)
    sources = [p for p in ROOT.glob("packages/*/native/**/*") if p.suffix in (".cc", ".h")]
    session.run("clang-format", "--dry-run", "--Werror", *sources, log=False)
    session.run("zizmor", "--offline", "--quiet", ".github")
    conda.actionlint(session)


@nox.session
@each_package
def types(session: nox.Session, package: str) -> None:
    """mypy, strict, on one package's source."""
    # TensorFlow ships no types, so where a package serves torch too, that is the one to install.
    own = PACKAGES[package].second_front_end()
    install(session, *group("types"), *group("types", own.path), *own.requirements())
    session.chdir(own.path)
    session.run("mypy")


@nox.session
def tools(session: nox.Session) -> None:
    """Types and tests of the repository's own tooling."""
    install(session, *group("types"), *group("tools"))
    session.run("mypy")
    session.run("pytest", "tools/tests", *session.posargs)


@nox.session
@each_package
def suite(session: nox.Session, package: str) -> None:
    """One package's tests and docs snippets, on whatever hardware is present."""
    suites.on_present_hardware(session, PACKAGES[package])


@nox.session
def seams(session: nox.Session) -> None:
    """The five packages in one environment, each taking what the others give."""
    for package in PACKAGES.values():
        install_package(session, package.second_front_end())
    install(session, *group("seams"))
    session.run("pytest", "tests", *session.posargs)


@nox.session(default=False)
@each_target
def tests(session: nox.Session, package: str, target: str) -> None:
    """One package on one hardware target. Fails if that is absent."""
    suites.on_target(session, PACKAGES[package], target)


@nox.session(venv_backend="none")
def compat(session: nox.Session) -> None:
    """ipu-losses on Python 3.8 and torch 2.0, which PopTorch needs."""
    suites.on_oldest_torch(session, PACKAGES["ipu-losses"])


@nox.session
def sanitizers(session: nox.Session) -> None:
    """The C++ tests under the address, undefined-behaviour and thread sanitizers."""
    native.sanitizers(session)


@nox.session(venv_backend="none")
def skipped(session: nox.Session) -> None:
    """What this run left out for lack of hardware, and why."""
    suites.print_skipped()


@nox.session(default=False)
def demo(session: nox.Session) -> None:
    """Digits and MovieLens through all five packages; `-- llm [text file]`: a language model."""
    scripts.demo(session)


@nox.session(default=False)
def example(session: nox.Session) -> None:
    """`-- <package> <name> [arguments]`: one of a package's examples."""
    scripts.example(session)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """`-- [package [script]]`: benchmarks beside the peers."""
    scripts.bench(session)


@nox.session(name="figures", default=False, venv_backend="none")
def write_figures(session: nox.Session) -> None:
    """Rewrites the tables in docs/benchmarks/ from the results that `bench` left."""
    session.log(f"Rewrote the figures of {', '.join(figures.rewrite()) or 'no benchmark'}")


@nox.session(default=False)
@nox.parametrize("package", [p.name for p in PACKAGES.values() if group("models", p.path)])
def models(session: nox.Session, package: str) -> None:
    """The tests that download pretrained models."""
    install_package(session, PACKAGES[package], "test", "models")
    suites.pytest(session, PACKAGES[package], "--downloads", "-m", "download")


@nox.session(default=False)
@each_package
def deep(session: nox.Session, package: str) -> None:
    """Long property runs with fresh seeds, and the exhaustive tests."""
    own = PACKAGES[package]
    for python in each_front_end(session, own):
        suites.pytest(session, own, "--deep", *suites.over_cores(own), python=python)


@nox.session(default=False)
@each_package
def minimums(session: nox.Session, package: str) -> None:
    """The tests on every lower bound that a package declares."""
    own = PACKAGES[package]
    if package == "ipu-losses":  # Its oldest torch is served by the Python of `compat`.
        suites.on_oldest_torch(session, own)
        return
    suites.on_other_versions(session, own, lower_bounds)


@nox.session(default=False, reuse_venv=False)
@each_package
def newest(session: nox.Session, package: str) -> None:
    """The tests on the newest release of each framework and library."""
    suites.on_other_versions(session, PACKAGES[package], lambda _: [])


@nox.session(default=False)
def tensorflow_versions(session: nox.Session) -> None:
    """One built sparse-embedding wheel on TensorFlow 2.16 and on the newest."""
    native.tensorflow_versions(session)


@nox.session(default=False)
def docs(session: nox.Session) -> None:
    """The manual as a site in build/site. Any warning fails it."""
    install(session, *group("docs"))
    session.run("mkdocs", *(session.posargs or ["build", "--strict"]))


@nox.session(default=False)
def build(session: nox.Session) -> None:
    """`-- [package ...]`: sdists and wheels in dist/, each tried outside the checkout."""
    install(session, *group("build"))
    distributions.build(session, [scripts.choose(session, n, PACKAGES) for n in session.posargs])


@nox.session(default=False)
def manylinux(session: nox.Session) -> None:
    """`-- <package>`: its native wheel for manylinux_2_28, by cibuildwheel. Needs Docker."""
    install(session, "build", "cibuildwheel")
    distributions.manylinux(session, scripts.choose(session, " ".join(session.posargs), PACKAGES))


@nox.session(name="release", default=False)
def build_release(session: nox.Session) -> None:
    """`-- <tag>`: checks that tag, version and changelog agree, then builds that package."""
    try:
        package = release.check(" ".join(session.posargs))
    except ValueError as error:
        session.error(str(error))
    install(session, *group("build"))
    distributions.build(session, [package])
