import json
import subprocess
import sys

import pytest

from devtools import hardware
from devtools.packages import ROOT

SAMPLE = """
import pytest

def test_plain(): pass
def test_on_each_device(device): assert device in ("cpu", "cuda")
@pytest.mark.target("ipu")
def test_on_an_ipu(): pass
@pytest.mark.target("cuda", devices=2)
def test_on_two_gpus(): pass
@pytest.mark.download
def test_download(): pass
@pytest.mark.deep
def test_long(): pass
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the sample tests on a machine that is made to report so many GPUs."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tools"))
    (tmp_path / "test_sample.py").write_text(SAMPLE)

    def run(*options, gpus=0):
        (tmp_path / "conftest.py").write_text(
            (ROOT / "conftest.py").read_text() + "from devtools import hardware\n"
            f"hardware._usable_gpus = lambda: ({gpus}, {None if gpus else 'no NVIDIA GPU'!r})\n"
        )
        command = [sys.executable, "-m", "pytest", *options]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr

    return run


def test_a_default_run_skips_absent_hardware_and_says_why(run, tmp_path):
    code, output = run("--skip-report", "skipped.json")
    assert code == 0 and "2 passed, 3 skipped, 2 deselected" in output
    assert "2 tests for cuda: no NVIDIA GPU" in output
    assert json.loads((tmp_path / "skipped.json").read_text())["cuda: no NVIDIA GPU"] == 2


@pytest.mark.parametrize(
    ("target", "cause"),
    [("cuda", "no NVIDIA GPU"), ("tensorrt", "no NVIDIA GPU"), ("ipu", "Poplar")],
)
def test_asking_for_an_absent_target_fails(run, target, cause):
    code, output = run("--target", target)
    assert code != 0 and cause in output


def test_a_target_runs_only_its_own_tests(run):
    _, output = run("--target", "cuda", gpus=1)
    assert "1 passed, 1 skipped, 5 deselected" in output and "2 NVIDIA GPUs are needed" in output


def test_optional_suites_run_when_asked_for(run):
    assert "4 passed" in run("--downloads", "--deep", "--target", "cpu")[1]


def test_an_unknown_target_is_refused():
    with pytest.raises(ValueError, match="tpu"):
        hardware.missing("tpu")


NEEDS_LIBRARIES = {
    "test_module.py": "import absent_one\ndef test_a(): pass",
    "test_body.py": "import pytest\ndef test_b(): pytest.importorskip('absent_two')",
}


@pytest.mark.parametrize("name", NEEDS_LIBRARIES)
def test_a_missing_library_is_a_skip_by_name_unless_all_are_required(run, tmp_path, name):
    (tmp_path / name).write_text(NEEDS_LIBRARIES[name])
    code, output = run("--target", "cpu", "-rs")
    assert code == 0 and "could not import 'absent_" in output
    code, output = run("--target", "cpu", "--require-libraries")
    assert code != 0 and "could not import 'absent_" in output


def test_a_missing_module_of_our_own_is_an_error(run, tmp_path):
    (tmp_path / "test_ours.py").write_text("import pentad.absent")
    assert run()[0] != 0
