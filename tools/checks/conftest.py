"""Checks that hold for every package. They run in its test environment, given `--package`."""

import dataclasses
from pathlib import Path

import pytest

from devtools import snippets, surface
from devtools.packages import PACKAGES, ROOT


def chosen(config):
    name = config.getoption("--package")
    if name not in PACKAGES:
        raise pytest.UsageError(f"--package is {name!r}, not one of {', '.join(PACKAGES)}")
    return PACKAGES[name]


@pytest.fixture
def package(pytestconfig):
    return chosen(pytestconfig)


@dataclasses.dataclass
class FrontEnd:
    """The part of a package that this environment's framework serves."""

    module: str
    without: str
    pinned: Path
    pages: list[Path]


def front_end_of(package):
    tests, manual = package.path / "tests", ROOT / "docs" / package.name
    second = manual / f"{package.second}.md"
    if package.second and package.lacks():
        pinned = tests / f"public_api_{package.second}.txt"
        return FrontEnd(f"{package.module}.{package.second}", "", pinned, [second])
    pages = [package.path / "README.md", *sorted(set(manual.glob("*.md")) - {second})]
    return FrontEnd(package.module, package.second, tests / "public_api.txt", pages)


@pytest.fixture
def front_end(package):
    return front_end_of(package)


def pytest_generate_tests(metafunc):
    front_end = front_end_of(chosen(metafunc.config))
    if "page" in metafunc.fixturenames:
        pages = [page for page in front_end.pages if snippets.runnable(page.read_text())]
        # In one worker, since each would import the framework once more to fork pages from.
        marks = [pytest.mark.xdist_group("pages")]
        pages = [pytest.param(page, marks=marks) for page in pages]
        metafunc.parametrize("page", pages, ids=lambda page: page.name)
    if "module" in metafunc.fixturenames:
        modules = surface.modules(front_end.module, private=True, without=front_end.without)
        modules = [m for m in modules if ">>>" in m.__loader__.get_source(m.__name__)]
        metafunc.parametrize("module", modules, ids=lambda module: module.__name__)
