"""The pytest plugin that owns hardware targets, optional suites and Hypothesis profiles.

A test names its targets with `@pytest.mark.target("cuda", devices=2)`, and is a `cpu` test
otherwise. One that takes the `device` fixture runs once per target, by default on `cpu` and `cuda`.
"""

from __future__ import annotations

import collections
import gc
import json
from pathlib import Path
from typing import Any

import hypothesis
import pytest

from devtools import hardware

_LACK = "missing hardware"
_OPT_IN = {"download": "--downloads", "deep": "--deep"}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pentad")
    group.addoption(
        "--target",
        action="append",
        default=[],
        choices=hardware.TARGETS,
        help="run only this hardware target, and fail if it is absent",
    )
    group.addoption("--downloads", action="store_true", help="run the tests that download models")
    group.addoption("--deep", action="store_true", help="long property runs and exhaustive tests")
    group.addoption("--package", help="the package that tools/checks looks at")
    group.addoption("--skip-report", type=Path, help="write the skipped targets to this file")


def pytest_configure(config: pytest.Config) -> None:
    for line in (
        "target(*names, devices=1): the hardware that a test runs on",
        "download: downloads a model; runs with --downloads",
        "deep: too long for the default run; runs with --deep",
    ):
        config.addinivalue_line("markers", line)

    shared: dict[str, Any] = {
        "deadline": None,
        "print_blob": True,
        "suppress_health_check": list(hypothesis.HealthCheck),
    }
    hypothesis.settings.register_profile("quick", max_examples=50, derandomize=True, **shared)
    hypothesis.settings.register_profile("deep", max_examples=1000, derandomize=False, **shared)
    hypothesis.settings.load_profile("deep" if config.getoption("--deep") else "quick")

    for target in config.getoption("--target"):
        lack = hardware.missing(target)
        if lack:
            raise pytest.UsageError(f"target {target!r} was asked for and is absent: {lack}")


@pytest.fixture
def device(request: pytest.FixtureRequest) -> str:
    """The kind of device that this run of the test is for: "cpu", "cuda" or "ipu"."""
    return "cuda" if request.param == "tensorrt" else str(request.param)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "device" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("target")
        metafunc.parametrize("device", marker.args if marker else ("cpu", "cuda"), indirect=True)


def _needs(item: pytest.Item) -> tuple[str, int]:
    """The target of one collected test, and how many such devices it takes."""
    marker = item.get_closest_marker("target")
    devices = marker.kwargs.get("devices", 1) if marker else 1
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if "device" in params:
        return params["device"], devices
    if marker and len(marker.args) != 1:
        raise pytest.UsageError(f"{item.nodeid}: name one target, or take the device fixture")
    return marker.args[0] if marker else "cpu", devices


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    asked = config.getoption("--target")
    left_out = [mark for mark, flag in _OPT_IN.items() if not config.getoption(flag)]
    kept, dropped = [], []
    for item in items:
        target, devices = _needs(item)
        if (asked and target not in asked) or any(map(item.get_closest_marker, left_out)):
            dropped.append(item)
            continue
        kept.append(item)
        lack = hardware.missing(target, devices)
        if lack:
            item.add_marker(pytest.mark.skip(reason=f"{target}: {lack}"))
            item.user_properties.append((_LACK, f"{target}: {lack}"))
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_collection_finish() -> None:
    # Without this, the garbage collector walks all of the imported frameworks again and again.
    gc.set_threshold(50_000)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    skipped = collections.Counter(
        reason
        for outcome in terminalreporter.stats.get("skipped", [])
        for key, reason in getattr(outcome, "user_properties", [])
        if key == _LACK
    )
    if skipped:
        terminalreporter.section("hardware that was skipped")
        for reason, count in sorted(skipped.items()):
            terminalreporter.line(f"{count} tests for {reason}")
    report = config.getoption("--skip-report")
    if report and not hasattr(config, "workerinput"):  # An xdist worker sees only its share.
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_text(json.dumps(skipped))
