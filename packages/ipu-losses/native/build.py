"""Compiles the kernels, unless the same sources and flags have been compiled in that folder.

`python native/build.py TARGET FOLDER` prints the path of the result. It needs GCC 9 or Clang and
nothing of torch, and honours CXX, CXXFLAGS and LDFLAGS.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NATIVE = Path(__file__).resolve().parent
COMMON = "-std=c++17 -pthread -ffp-contract=fast -fno-math-errno -fno-exceptions -Wall -Wextra"
TARGETS = {
    "kernels": "-O2 -fPIC -fvisibility=hidden -shared",
    "address": "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all",
    "thread": "-O1 -g1 -fsanitize=thread",
}
INSTRUCTION_SETS = {"baseline": ""}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = "-mavx2 -mfma"
    INSTRUCTION_SETS["avx512"] = "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma"


def build(target: str, folder: Path) -> Path:
    given = os.environ.get
    command = shlex.split(f"{given('CXX') or 'c++'} {COMMON} {TARGETS[target]}")
    command += shlex.split(given("CXXFLAGS", ""))
    link = shlex.split(given("LDFLAGS", ""))
    units = [
        [str(source), f"-DINSTRUCTION_SET={name}", *flags.split()]
        for source in sorted(NATIVE.glob("*_kernels.cc"))
        for name, flags in INSTRUCTION_SETS.items()
    ]
    units += [[str(NATIVE / "dispatch.cc")]] + [[str(NATIVE / "tests.cc")]] * (target != "kernels")
    sources = [path.read_bytes() for path in sorted(NATIVE.glob("*.[ch]*"))]
    digest = hashlib.sha256(repr([command, link, units, sources]).encode()).hexdigest()
    result = folder.resolve() / f"{target}-{digest[:16]}"
    if result.exists():
        return result

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor() as pool:
        objects = [f"{scratch}/{index}.o" for index in range(len(units))]
        steps = [[*command, "-c", *unit, "-o", out] for unit, out in zip(units, objects)]
        list(pool.map(subprocess.check_call, steps))
        subprocess.check_call([*command, *objects, *link, "-o", f"{scratch}/linked"])
        for stale in folder.glob(f"{target}-*"):
            stale.unlink()
        os.replace(f"{scratch}/linked", result)
    return result


if __name__ == "__main__":
    print(build(sys.argv[1], Path(sys.argv[2])))
