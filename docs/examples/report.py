"""The demo's last step: one table of what the stories found. It fails if one of their checks did.

The stories run in separate environments, so each leaves its rows in a folder through `Story`.
"""

import json
import sys
from pathlib import Path

from rich.console import Console
from rich.markup import escape
from rich.table import Table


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
    stories = sys.argv[2:]
    for story in stories:
        rows = json.loads((folder / f"{story}.json").read_text())
        for index, (measure, result, needs, passed) in enumerate(rows):
            verdict = "[green]ok" if passed else "[red]FAILED"
            cells = "" if index else story, measure, escape(result), needs
            table.add_row(*cells, verdict if needs else "")
            failed += [] if passed else [measure]
        table.add_section()
    Console(width=None if sys.stdout.isatty() else 150).print(table)
    made = sorted(path.name for story in stories for path in folder.glob(f"{story}-*"))
    print(f"In {folder}: {', '.join(made)}")
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
