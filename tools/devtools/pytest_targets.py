"""The pytest plugin that owns hardware targets.

A test names its targets with `@pytest.mark.target("cuda", devices=2)`, and is a `cpu` test
otherwise. One that takes the `device` fixture runs once per target, by default on `cpu` and `cuda`.
"""

from __future__ import annotations

import collections
import json
from pathlib import Path
from typing import Any

import pytest

from devtools import hardware

_LACK = "missing hardware"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pentad")
    group.addoption(
        "--target",
        action="append",
        default=[],
        choices=hardware.TARGETS,
        help="run only this hardware target, and fail if it is absent",
    )
    group.addoption("--skip-report", type=Path, help="write the skipped targets to this file")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "target(*names, devices=1): the hardware that a test needs")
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
    kept, dropped = [], []
    for item in items:
        target, devices = _needs(item)
        if asked and target not in asked:
            dropped.append(item)
            continue
        kept.append(item)
        lack = hardware.missing(target, devices)
        if lack:
            item.add_marker(pytest.mark.skip(reason=f"{target}: {lack}"))
            item.user_properties.append((_LACK, f"{target}: {lack}"))
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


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
