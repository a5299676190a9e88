"""The pytest plugin that skips, by name, what lacks a library.

A GPU machine has what it has. Where the environment is ours, `--require-libraries` makes such a
skip fail the run.
"""

from __future__ import annotations

from typing import Any

import pytest

_LACK = "could not import"  # as `pytest.importorskip` words it


class _Module(pytest.Module):
    def collect(self) -> Any:
        try:
            return super().collect()
        except self.CollectError as error:
            cause = error.__cause__
            name = cause.name or "" if isinstance(cause, ModuleNotFoundError) else ""
            if not name or name == "pentad" or "." in name:
                raise
            pytest.skip(f"{_LACK} {name!r}", allow_module_level=True)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pentad").addoption(
        "--require-libraries", action="store_true", help="fail if a test lacks a library"
    )


def pytest_pycollect_makemodule(module_path: Any, parent: pytest.Collector) -> pytest.Module:
    return _Module.from_parent(parent, path=module_path)


def pytest_sessionfinish(session: pytest.Session) -> None:
    reporter: Any = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or not session.config.getoption("--require-libraries"):
        return
    reasons = {each.longrepr[2] for each in reporter.stats.get("skipped", [])}
    for reason in sorted(each for each in reasons if _LACK in each):
        reporter.line(f"\nEvery library is required. {reason}", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
