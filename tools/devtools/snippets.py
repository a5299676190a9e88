"""Finds the Python code in a Markdown page."""

from __future__ import annotations

import re
import textwrap

_BLOCK = re.compile(
    r"(?P<skip>^[ ]*<!-- not run: [^\n]+ -->\s*)?^(?P<indent>[ ]*)```(?:python|py)\b[^\n]*\n"
    r"(?P<code>.*?)^(?P=indent)```",
    re.MULTILINE | re.DOTALL,
)


def runnable(markdown: str) -> list[str]:
    """The `python` blocks, but for those that follow a `<!-- not run: reason -->` line."""
    return [textwrap.dedent(m["code"]) for m in _BLOCK.finditer(markdown) if not m["skip"]]
