"""The demo's last step: one table of what the stories found. It fails if one of their checks did.

The stories run in separate environments, so each leaves its rows in a folder through `Story`.
"""

import json
import sys
from pathlib import Path

from rich.console import Console
from rich.table import Table

STORIES = ("digits", "movielens")


def output_folder() -> Path:
    """The script's first argument, or `build/demo`."""
    folder = Path(sys.argv[1] if sys.argv[1:] else "build/demo")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class Story:
    def __init__(self, name: str) -> None:
        self.name, self.rows = name, []

    def add(self, measure: str, result: str, needs: str = "", passed: bool = True) -> None:
        self.rows.append([measure, result, needs, bool(passed)])
        print(f"{measure}: {result}", flush=True)

    def save(self) -> None:
        (output_folder() / f"{self.name}.json").write_text(json.dumps(self.rows))


def main() -> None:
    folder, table, failed = output_folder(), Table("story", "measure", "result", "needs", ""), []
    for story in STORIES:
        rows = json.loads((folder / f"{story}.json").read_text())
        for index, (measure, result, needs, passed) in enumerate(rows):
            verdict = "[green]ok" if passed else "[red]FAILED"
            table.add_row("" if index else story, measure, result, needs, verdict if needs else "")
            failed += [] if passed else [measure]
        table.add_section()
    Console(width=None if sys.stdout.isatty() else 150).print(table)
    print(f"In {folder}: {', '.join(sorted(p.name for p in folder.glob('digits-*')))}")
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
