"""Writes the benchmark results into the manual."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from devtools import bench
from devtools.packages import ROOT

PAGES = ROOT / "docs" / "benchmarks"


def rewrite(pages: Path = PAGES, results: Path = bench.RESULTS) -> list[str]:
    """Replaces the table of each benchmark that has results, and returns their names.

    A table stands on its package's page, between `<!-- package/script -->` and `<!-- end -->`.
    """
    names = []
    for path in sorted(results.glob("*/*.json")):
        name = f"{path.parent.name}/{path.stem}"
        page = pages / f"{path.parent.name}.md"
        text = page.read_text()
        place = re.search(rf"<!-- {re.escape(name)} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if place is None:
            raise ValueError(
                f"{page} has no place for {name}: add <!-- {name} --> and <!-- end -->"
            )
        record = json.loads(path.read_text())
        if record.get("format") != bench.FORMAT_VERSION:
            raise ValueError(f"{path} has format {record.get('format')}: run that benchmark again")
        page.write_text(text[: place.start(1)] + _section(name, record) + text[place.end(1) :])
        names.append(name)
    return names


def _section(name: str, record: dict[str, Any]) -> str:
    setup = [record["hardware"], f"Python {record['python']}"]
    setup += [f"{peer} {version}" for peer, version in record["versions"].items()]
    if record["threads"]:
        setup.append(f"threads: {record['threads']}")
    lines = [
        f"`python3 tools/nox -s bench -- {name.replace('/', ' ')}` ({'; '.join(setup)})",
        "",
        "| measure | peer | result | time | target |",
        "|---|---|---|---|---|",
    ]
    notes: list[str] = []
    for row in record["rows"]:
        measure = row["name"]
        if row["note"]:
            notes += [] if row["note"] in notes else [row["note"]]
            measure += f" <sup>{notes.index(row['note']) + 1}</sup>"
        target = row["target"] + {None: "", True: ": met", False: ": **missed**"}[row["met"]]
        cells = [measure, row["peer"], row["result"], row["detail"], target]
        lines.append(f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |")
    lines += ["", *(f"{number}. {note}" for number, note in enumerate(notes, 1))]
    return "\n".join(lines).rstrip() + "\n\n"
