"""The command that summarises a checkpoint."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any

from ._core.errors import DamagedError
from ._storage import chain, data_files, folder, manifest
from ._storage.directory import Directory, directory_at

_COLUMNS = ("table", "key_dtype", "dim", "optimizer", "rows", "waiting_ids", "step")
_COLUMNS_OF_FILES = ("increments", "workers", "bytes")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="pentad-sparse-embedding", description="Summarise a checkpoint of embedding tables."
    )
    parser.add_argument("directory", help="the folder or URL that save() or a manager wrote")
    parser.add_argument(
        "--verify", action="store_true", help="read every file and check its checksums"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(arguments)
    try:
        directory = directory_at(options.directory, _at_url)
        with folder.locked(directory, writing=False):
            found = manifest.read(directory)
            check = data_files.verify if options.verify else data_files.check_sizes
            check(directory, list(found.files().values()))
    except (OSError, ImportError, DamagedError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    rows = [_summarise(name, entry) for name, entry in found.tables.items()]
    print(json.dumps(rows, indent=1) if options.json else _as_table(rows))
    return 0


def _at_url(url: str) -> Directory:
    from ._checkpoint.gfile import GFileDirectory  # Only a URL needs TensorFlow.

    return GFileDirectory(url)


def _summarise(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    return {
        "table": name,
        **{column: entry[column] for column in _COLUMNS[1:]},
        "increments": chain.length(entry["saves"]) - 1,
        "workers": len(entry["saves"][-1]["files"]),
        "bytes": sum(file["bytes"] for file in manifest.files(entry)),
    }


def _as_table(rows: list[dict[str, Any]]) -> str:
    lines = [[*_COLUMNS, *_COLUMNS_OF_FILES]]
    lines += [[f"{v:,}" if isinstance(v, int) else v for v in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
