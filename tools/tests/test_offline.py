"""`tools/check-gpu`, on a small package that is made for each test."""

import dataclasses

import pytest

from devtools import offline
from devtools.packages import ROOT, Package

PROJECT = """
[project]
version = "1.0"
scripts = { toy = "pentad.toy:main" }
entry-points.plugins = { toy = "pentad.toy:main" }
"""
INSTALLED = """
import importlib.metadata, subprocess
def test_command(): assert subprocess.run(["toy"]).returncode == 7
def test_entry_point(): assert importlib.metadata.entry_points(group="plugins")["toy"].load()() == 7
"""


@pytest.fixture
def toy(tmp_path):
    files = {
        "pyproject.toml": PROJECT,
        "src/pentad/toy/__init__.py": "def main(): return 7",
        "tests/conftest.py": (ROOT / "conftest.py").read_text(),
        "tests/test_installed.py": INSTALLED,
        "tests/test_oracle.py": "import absent_oracle",
        "benchmarks/peer.py": "import absent_peer",
        "benchmarks/speed.py": "from devtools.bench import Suite\nSuite().figure('x', 2, peer='p')",
    }
    package = Package("toy", ("cpu",), frameworks=(("absent", "json"),), root=tmp_path)
    for name, text in files.items():
        (package.path / name).parent.mkdir(parents=True, exist_ok=True)
        (package.path / name).write_text(text)
    return package


def test_a_package_runs_uninstalled_and_skips_what_lacks_a_library(toy):
    (result,) = offline.check(toy, on_gpu=False, seconds=120)
    assert result.state == "passed" and "2 passed and 0 failed" in str(result)
    assert "1 skipped: could not import 'absent_oracle'" in str(result)


def test_a_package_without_its_framework_is_skipped_by_name(toy):
    (result,) = offline.check(dataclasses.replace(toy, frameworks=(("a", "b"),)), False, 120)
    assert (result.state, result.lines) == ("skipped", ["It needs a or b."])


def test_a_failure_is_named(toy):
    (toy.path / "tests" / "test_bad.py").write_text("def test_sum(): assert 1 + 1 == 3")
    (result,) = offline.check(toy, on_gpu=False, seconds=120)
    assert result.state == "FAILED" and "`test_sum`: assert (1 + 1) == 3" in str(result)


def test_a_hang_is_stopped_at_the_limit(toy):
    (toy.path / "tests" / "test_hang.py").write_text("import time\ndef test_a(): time.sleep(999)")
    (result,) = offline.check(toy, on_gpu=False, seconds=1)
    assert result.state == "FAILED" and "Time ran out" in str(result)


def test_a_benchmark_gives_its_rows_or_the_library_that_it_lacks(toy):
    settings = '[tool.pentad]\ngpu-benchmarks = ["speed", "peer"]'
    (toy.path / "pyproject.toml").write_text(PROJECT + settings)
    _, speed, peer = offline.check(toy, on_gpu=True, seconds=120)
    assert (speed.state, speed.lines[0].strip()) == ("passed", "- x | p | 2")
    assert (peer.state, peer.lines) == ("skipped", ["It needs absent_peer."])
