"""Finds the Python code in a Markdown page, and runs it."""

from __future__ import annotations

import multiprocessing
import os
import re
import runpy
import sys
import textwrap
from pathlib import Path

_BLOCK = re.compile(
    r"(?P<skip>^[ ]*<!-- not run: [^\n]+ -->\s*)?^(?P<indent>[ ]*)```(?:python|py)\b[^\n]*\n"
    r"(?P<code>.*?)^(?P=indent)```",
    re.MULTILINE | re.DOTALL,
)


def runnable(markdown: str) -> list[str]:
    """The `python` blocks, but for those that follow a `<!-- not run: reason -->` line."""
    return [textwrap.dedent(m["code"]) for m in _BLOCK.finditer(markdown) if not m["skip"]]


def run(script: Path, preload: str, timeout: float = 900) -> tuple[int | None, str]:
    """The exit status and output of a script, which runs in its own folder and process.

    That process is forked from one that has imported `preload` and done nothing else, so that
    the pages share one import of their framework.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([preload])
    process = context.Process(target=_as_main, args=(script,))
    process.start()
    process.join(timeout)
    process.kill()
    return process.exitcode, script.with_suffix(".log").read_text()


def _as_main(script: Path) -> None:
    with script.with_suffix(".log").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    os.chdir(script.parent)
    multiprocessing.set_start_method(None, force=True)
    sys.argv[:] = [str(script)]
    runpy.run_path(str(script), run_name="__main__")
