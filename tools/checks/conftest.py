"""Checks that hold for every package. They run in its test environment, given `--package`."""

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


def pytest_generate_tests(metafunc):
    package = chosen(metafunc.config)
    if "page" in metafunc.fixturenames:
        pages = [package.path / "README.md", *sorted((ROOT / "docs" / package.name).glob("*.md"))]
        pages = [page for page in pages if snippets.runnable(page.read_text())]
        # In one worker, since each would import the framework once more to fork pages from.
        marks = [pytest.mark.xdist_group("pages")]
        pages = [pytest.param(page, marks=marks) for page in pages]
        metafunc.parametrize("page", pages, ids=lambda page: page.name)
    if "module" in metafunc.fixturenames:
        modules = surface.modules(package.module, private=True)
        modules = [m for m in modules if ">>>" in m.__loader__.get_source(m.__name__)]
        metafunc.parametrize("module", modules, ids=lambda module: module.__name__)
