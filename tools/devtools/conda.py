"""Programs that pip cannot provide, taken from conda-forge where a conda client is installed."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import nox

from devtools.packages import ROOT


def environment(session: nox.Session, name: str, *specs: str) -> Path | None:
    """The `bin` folder of an environment that holds `specs`, or None if there is no client."""
    prefix = ROOT / ".nox" / f"_conda-{name}"
    stamp, wanted = prefix / "specs", " ".join([str(prefix), *specs])
    if not (stamp.exists() and stamp.read_text() == wanted):
        client = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if client is None:
            return None
        shutil.rmtree(prefix, ignore_errors=True)
        options = ["--yes", "--prefix", str(prefix), "--override-channels", "-c", "conda-forge"]
        session.run_install(client, "create", *options, *specs, silent=True, external=True)
        stamp.write_text(wanted)
    return prefix / "bin"


def actionlint(session: nox.Session) -> None:
    program = shutil.which("actionlint")
    if program is None and (folder := environment(session, "actionlint", "actionlint")):
        program = str(folder / "actionlint")
    if program:
        session.run(program, *sorted(ROOT.glob(".github/workflows/*.yml")), external=True)
        return
    report = session.error if os.environ.get("GITHUB_ACTIONS") else session.warn
    report("actionlint did not run: put it on PATH, or install micromamba, mamba or conda")
