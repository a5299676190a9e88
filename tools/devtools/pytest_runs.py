"""The pytest plugin that says how much a run does: optional suites, and Hypothesis profiles."""

from __future__ import annotations

import gc
import importlib.util
from typing import Any

import pytest

_OPT_IN = {"download": "--downloads", "deep": "--deep"}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pentad")
    group.addoption("--downloads", action="store_true", help="run the tests that download models")
    group.addoption("--deep", action="store_true", help="long property runs and exhaustive tests")
    group.addoption("--package", help="the package that tools/checks looks at")


def pytest_configure(config: pytest.Config) -> None:
    for line in (
        "download: downloads a model; runs with --downloads",
        "deep: too long for the default run; runs with --deep",
        "xdist_group(name): tests that share a costly result, and so a worker",
    ):
        config.addinivalue_line("markers", line)
    # Without this, the garbage collector walks all of the imported frameworks again and again.
    gc.set_threshold(50_000)
    if importlib.util.find_spec("hypothesis"):
        _load_profile("deep" if config.getoption("--deep") else "quick")


def _load_profile(name: str) -> None:
    import hypothesis

    shared: dict[str, Any] = {
        "deadline": None,
        "print_blob": True,
        "suppress_health_check": list(hypothesis.HealthCheck),
    }
    hypothesis.settings.register_profile("quick", max_examples=50, derandomize=True, **shared)
    hypothesis.settings.register_profile("deep", max_examples=1000, derandomize=False, **shared)
    hypothesis.settings.load_profile(name)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    left_out = {mark for mark, flag in _OPT_IN.items() if not config.getoption(flag)}
    dropped = {item for item in items if any(map(item.get_closest_marker, left_out))}
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]
