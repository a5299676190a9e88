"""The command that summarises a checkpoint."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from .._core import chain, folder, manifest
from .save_load import verify

_COLUMNS = ("table", "key_dtype", "dim", "optimizer", "rows", "waiting_ids", "step")
_COLUMNS_OF_FILES = ("increments", "workers", "bytes")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="pentad-sparse-embedding", description="Summarise a checkpoint of embedding tables."
    )
    parser.add_argument("directory", type=Path, help="the folder that save() wrote")
    parser.add_argument(
        "--verify", action="store_true", help="read every file and check its checksums"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(arguments)
    try:
        with folder.locked(options.directory, writing=False):
            rows = [
                _summarise(name, entry, options.directory, options.verify)
                for name, entry in manifest.read(options.directory).items()
            ]
    except (OSError, manifest.DamagedError, tf.errors.OpError) as error:
        print(f"error: {getattr(error, 'message', error)}", file=sys.stderr)
        return 1
    print(json.dumps(rows, indent=1) if options.json else _as_table(rows))
    return 0


def _summarise(name: str, entry: dict[str, Any], directory: Path, thorough: bool) -> dict[str, Any]:
    files = manifest.files(entry)
    paths = manifest.existing_paths(directory, files)
    for path, file in zip(paths, files, strict=True):
        if (size := path.stat().st_size) != file["bytes"]:
            raise manifest.DamagedError(path, f"it has {size} bytes of {file['bytes']}")
    if thorough:
        verify(directory, files)
    return {
        "table": name,
        **{column: entry[column] for column in _COLUMNS[1:]},
        "increments": chain.length(entry["saves"]) - 1,
        "workers": len(entry["saves"][-1]["files"]),
        "bytes": sum(file["bytes"] for file in files),
    }


def _as_table(rows: list[dict[str, Any]]) -> str:
    lines = [[*_COLUMNS, *_COLUMNS_OF_FILES]]
    lines += [[f"{v:,}" if isinstance(v, int) else v for v in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
