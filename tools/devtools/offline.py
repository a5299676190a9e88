"""`tools/check-gpu`: each package's GPU tests and benchmarks, with a time limit and one report."""

from __future__ import annotations

import argparse
import collections
import contextlib
import dataclasses
import importlib.metadata
import importlib.util
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from devtools import hardware, staging
from devtools.packages import PACKAGES, ROOT, Package

_VERSIONS = ("torch", "triton", "tensorflow", "tensorflow-cpu", "tensorrt", "tensorrt-rtx")
_MOST_FAILURES = 15
_LACK = re.compile(r"(?:No module named|No package metadata was found for) '?([\w.-]+)")


@dataclasses.dataclass
class Result:
    """One part of the report. `state` is "passed", "skipped" or "FAILED"."""

    name: str
    state: str
    lines: list[str]

    def __str__(self) -> str:
        return "\n".join([f"## {self.name}: {self.state}", "", *self.lines, ""])


@dataclasses.dataclass
class Runner:
    """Runs this Python on a staged package, until a deadline."""

    site: Path
    deadline: float

    def run(self, *arguments: str | Path) -> tuple[int | None, str]:
        """The exit status, or None if time ran out, and the output."""
        env = dict(os.environ)
        for name, first in (
            ("PYTHONPATH", [self.site, ROOT / "tools"]),
            ("PATH", [self.site / "bin"]),
        ):
            env[name] = os.pathsep.join(filter(None, [*map(str, first), env.get(name)]))
        log, status = self.site / "log", None
        with log.open("w") as file:
            command = [sys.executable, *arguments]
            process = subprocess.Popen(
                command, cwd=ROOT, env=env, stdout=file, stderr=file, start_new_session=True
            )
        try:
            status = process.wait(max(self.deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # pytest then reports the tests that have run.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(15)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Its ranks and workers too.
        return status, log.read_text(errors="replace")


def check(package: Package, on_gpu: bool, seconds: float) -> Iterator[Result]:
    if package.lacks() and (not package.second or package.second_front_end().lacks()):
        yield Result(package.name, "skipped", [f"It needs {package.lacks()[0]}."])
        return
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Path(folder) / "site", time.monotonic() + seconds)
        try:
            staging.stage(package, runner.site)
        except subprocess.CalledProcessError as error:
            yield Result(f"{package.name}, compiling", "FAILED", _tail(error.stderr))
            return
        yield _tests(package, runner, package.gpu_target if on_gpu else "cpu")
        for name in package.settings.get("gpu-benchmarks", []) if on_gpu else []:
            yield _benchmark(package, runner, name)


def _tests(package: Package, runner: Runner, target: str) -> Result:
    name, junit, start = f"{package.name}, {target} tests", runner.site / "junit.xml", time.time()
    options = ["-q", "-p", "no:cacheprovider", "--target", target, f"--junitxml={junit}"]
    options += ["-o", "junit_family=xunit1"]  # which allows the properties that tests record
    status, output = runner.run("-m", "pytest", package.path / "tests", *options)
    passed, failures, skips = 0, [], collections.Counter[str]()
    for case in ElementTree.parse(junit).iter("testcase") if junit.exists() else []:
        if (skip := case.find("skipped")) is not None:
            lack = re.search(r"could not import '[^']+'", skip.text or "")
            skips[lack[0] if lack else skip.get("message", "")] += 1
        elif faults := [*case.findall("failure"), *case.findall("error")]:
            message = faults[0].get("message", "").partition("\n")[0][:200]
            failures.append(f"- failed: `{case.get('name')}`: {message}")
        elif case.get("name"):
            passed += 1
    lines = [f"{passed} passed and {len(failures)} failed in {time.time() - start:.0f} s."]
    lines += failures[:_MOST_FAILURES]
    lines += [f"- {count} skipped: {reason}" for reason, count in skips.most_common()]
    if status is None:
        lines.append("Time ran out before the last test.")
    elif status and not failures:
        lines += _tail(output)
    return Result(name, "passed" if status == 0 and passed else "FAILED", lines)


def _benchmark(package: Package, runner: Runner, script: str) -> Result:
    name = f"{package.name}, benchmark {script}"
    status, output = runner.run(package.scripts("benchmarks")[script])
    rows = [f"-{line[1:]}" for line in output.splitlines() if re.match(r"  \S.* \| .* \| ", line)]
    if status and (lack := _LACK.search(output)):
        return Result(name, "skipped", [f"It needs {lack[1]}."])
    if status != 0:
        return Result(name, "FAILED", rows + (_tail(output) if status else ["Time ran out."]))
    return Result(name, "passed", rows)


def _tail(output: str) -> list[str]:
    return ["```text", *output.splitlines()[-12:], "```"]


def _machine() -> str:
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    parts = [*hardware.gpu_names(), platform.machine(), f"Python {platform.python_version()}"]
    return "; ".join(
        parts + [f"{name} {installed[name]}" for name in _VERSIONS if name in installed]
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/check-gpu", description=__doc__)
    parser.add_argument("packages", nargs="*", help=f"of {', '.join(PACKAGES)}; by default all")
    parser.add_argument("--target", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--minutes", type=float, default=7.5, help="the limit for each package")
    parser.add_argument("--report", type=Path, default=ROOT / "build" / "check-gpu.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.packages) - set(PACKAGES):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(PACKAGES)}")
    if not importlib.util.find_spec("pytest"):
        parser.error("pytest is not installed. It is pure Python: a copy on PYTHONPATH will do")
    if lack := hardware.missing(arguments.target):
        parser.error(f"target {arguments.target!r} is absent: {lack}. Try --target cpu")

    arguments.report.parent.mkdir(parents=True, exist_ok=True)
    arguments.report.write_text(f"# check-gpu --target {arguments.target}\n\n{_machine()}\n\n")
    states = set()
    for name in arguments.packages or PACKAGES:
        for result in check(PACKAGES[name], arguments.target == "cuda", 60 * arguments.minutes):
            states.add(result.state)
            print(result, flush=True)
            with arguments.report.open("a") as report:
                print(result, file=report)
    print(f"The report is in {arguments.report}")
    return 0 if "passed" in states and "FAILED" not in states else 1
