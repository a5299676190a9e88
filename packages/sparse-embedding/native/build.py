"""Compiles the C++, and of it only what has changed since the last build in the same folder.

`python native/build.py TARGET FOLDER` prints the path of the result. It needs a C++17 compiler and
nothing of TensorFlow or PyTorch, and honours CXX, CXXFLAGS and LDFLAGS.
"""

from __future__ import annotations

import argparse
import dataclasses
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NATIVE = Path(__file__).resolve().parent
# Without fused multiply-adds, every instruction set gives the same bits.
COMMON = ["-std=c++17", "-pthread", "-ffp-contract=off", f"-I{NATIVE}"]
EXPORTS = NATIVE / "c_binding" / "exports.map"


@dataclasses.dataclass(frozen=True)
class Target:
    """The compiler's flags for each folder of sources, and the linker's.

    Targets that name the same `family` share their object files.
    """

    folders: dict[str, list[str]]
    link: list[str]
    family: str = ""


def core_tests(*sanitizer: str) -> Target:
    flags = ["-O1", "-g1", "-Wall", "-Wextra", *sanitizer]
    return Target({"core": flags, "tests": flags}, list(sanitizer))


SHARED = ["-fPIC", "-fvisibility=hidden"]
C_LIBRARY = {"core": [*SHARED, "-O3", "-fno-math-errno"], "c_binding": [*SHARED, "-O2"]}
LINK = ["-shared", "-s", f"-Wl,--version-script={EXPORTS}"]
TARGETS = {
    "tables": Target(C_LIBRARY, LINK, "libraries"),
    "operators": Target(
        {**C_LIBRARY, "tensorflow_binding": [*SHARED, "-O2"]}, [*LINK, "-ldl"], "libraries"
    ),
    "address": core_tests("-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
    "thread": core_tests("-fsanitize=thread"),
}


def with_headers(source: Path, found: set[Path]) -> set[Path]:
    """Adds `source` to `found`, with every header of ours that it includes, however indirectly."""
    if source not in found:
        found.add(source)
        for name in re.findall(r'^#include "(.+)"', source.read_text("utf-8"), re.MULTILINE):
            with_headers(NATIVE / name, found)
    return found


def build(name: str, parent: Path) -> Path:
    """Leaves the target `name` and its object files in a folder under `parent`."""
    if sys.platform != "linux":
        sys.exit(f"pentad-sparse-embedding runs on Linux only, not on {sys.platform}")
    import fcntl  # Windows lacks it, and should get the message above.

    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        sys.exit(f"no C++ compiler: {compiler[0]} was not found. Install g++, or set CXX")
    version = subprocess.check_output([*compiler, "--version"])
    target = TARGETS[name]
    folder = parent.resolve() / (target.family or name)

    def make(stem: str, arguments: list[str], inputs: Iterable[Path]) -> Path:
        """An output is named after a hash of all that goes into it, so it is never stale."""
        command = [*compiler, *COMMON, *arguments]
        recipe = repr([version, command, [path.read_bytes() for path in sorted(inputs)]])
        output = folder / f"{stem}-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}"
        if not output.exists():
            draft = output.with_suffix(".new")
            subprocess.run([*command, "-o", draft], check=True)
            draft.replace(output)
        return output

    def compile_one(source: Path) -> Path:
        part = source.parent.name
        flags = [*target.folders[part], *shlex.split(os.environ.get("CXXFLAGS", ""))]
        inputs = with_headers(source, set())
        return make(f"{part}-{source.stem}", [*flags, "-c", str(source)], inputs)

    sources = [path for part in target.folders for path in sorted((NATIVE / part).glob("*.cc"))]
    folder.mkdir(parents=True, exist_ok=True)
    with open(parent / f"{folder.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            objects = list(pool.map(compile_one, sources))
        flags = [*shlex.split(os.environ.get("LDFLAGS", "")), *map(str, objects), *target.link]
        result = make(name, flags, [EXPORTS])
        for made in result, *objects:
            for stale in set(folder.glob(f"{made.name.rpartition('-')[0]}-*")) - {made}:
                stale.unlink()
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("folder", type=Path, help="where results are kept between builds")
    options = parser.parse_args()
    try:
        print(build(options.target, options.folder))
    except subprocess.CalledProcessError as error:
        sys.exit(f"the compiler failed: {shlex.join(map(str, error.cmd))}")
