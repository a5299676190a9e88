"""Prints, as JSON, the packages that the paths on standard input can affect."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable

from devtools.packages import PACKAGES


def affected(paths: Iterable[str]) -> list[str]:
    """A package's folder and its pages affect it; prose affects none; anything else, all."""
    names: set[str] = set()
    for path in filter(None, paths):
        top, second, *_ = *path.split("/"), ""
        if top in ("packages", "docs") and second in PACKAGES:
            names.add(second)
        elif top not in ("docs", "README.md", "mkdocs.yml"):
            names.update(PACKAGES)
    return [name for name in PACKAGES if name in names]


if __name__ == "__main__":
    print(json.dumps(affected(sys.stdin.read().splitlines())))
