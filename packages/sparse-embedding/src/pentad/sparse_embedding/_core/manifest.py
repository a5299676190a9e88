"""A checkpoint's manifest, which names the data files that count."""

from __future__ import annotations

import contextlib
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .config import Config, Shard

NAME, DRAFT = "manifest.json", "manifest.json.new"
FORMAT, VERSION = "pentad-sparse-embedding", 1
DATA_FILE = re.compile(r"[0-9a-f]{16}-\d+-\d+\.rows")

Tables = dict[str, dict[str, Any]]


class DamagedError(Exception):
    """A front end raises this as its framework's own error."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(
            f"{path} is damaged: {reason}. Leave the folder as it is, and load a copy of the whole "
            "folder or another checkpoint"
        )


def file_name(save: int, table: int, rank: int) -> str:
    return f"{save:016x}-{table}-{rank}.rows"


def files(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """A table's files, from the newest save to the oldest."""
    return [file for save in reversed(entry["saves"]) for file in save["files"]]


def read(folder: Path) -> Tables:
    path = folder / NAME
    if not path.is_file():
        raise FileNotFoundError(f"there is no checkpoint in {folder}: it has no {NAME}")
    try:
        manifest = json.loads(path.read_bytes())
        kind, version = manifest["format"], manifest["version"]
        if kind == FORMAT and version != VERSION:
            raise DamagedError(
                path,
                f"it has format version {version!r}, and this release reads {VERSION}, so it may "
                "instead need a newer pentad-sparse-embedding",
            )
        tables: Tables = manifest["tables"]
        whole = kind == FORMAT and manifest["checksum"] == checksum(tables)
        if whole and all(DATA_FILE.fullmatch(f["name"]) for e in tables.values() for f in files(e)):
            return tables
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedError(path, "it is not a manifest") from None
    raise DamagedError(path, "its checksum does not match")


def base_of_increment(folder: Path, names: Iterable[str]) -> Tables:
    """The checkpoint that an incremental save adds to, if the folder has one that can be read."""
    try:
        old = read(folder)
    except (FileNotFoundError, DamagedError):
        return {}
    if left_out := sorted(old.keys() - set(names)):
        raise ValueError(f"incremental=True would drop {left_out} from {folder}: save them too")
    return old


def description(config: Config[Any]) -> dict[str, Any]:
    return {
        "dim": config.dim,
        "key_dtype": config.key_dtype.name,
        "optimizer": config.optimizer._name,
    }


def check_shared(folder: Path, entries: Tables) -> None:
    for entry in entries.values():
        for file in entry["saves"][-1]["files"]:
            if not (folder / file["name"]).is_file():
                raise ValueError(
                    f"directory={str(folder)!r} is not shared by all workers: worker 0 cannot see "
                    f"{file['name']}"
                )


def check_fit(config: Config[Any], entries: Tables, folder: Path) -> None:
    if config.name not in entries:
        raise ValueError(f"{folder} has no table {config.name!r}; it has {sorted(entries)}")
    for key, value in description(config).items():
        saved = entries[config.name][key]
        if saved != value and (saved, value) != ("int32", "int64"):
            raise ValueError(
                f"table {config.name!r} has {key}={value}, but was saved with {key}={saved}. Make "
                "it as the saved one was made"
            )


def files_of_shard(entry: dict[str, Any], shard: Shard) -> list[dict[str, Any]]:
    """Those of `files` that can hold the shard's ids."""
    # A save by as many workers as there are now has this one's ids in one file.
    return [
        file
        for save in reversed(entry["saves"])
        for rank, file in enumerate(save["files"])
        if rank == shard.rank or len(save["files"]) != shard.owners
    ]


def existing_paths(folder: Path, listed: list[dict[str, Any]]) -> list[Path]:
    paths = [folder / file["name"] for file in listed]
    for path in paths:
        if not path.is_file():
            raise DamagedError(folder, f"{path.name} is missing")
    return paths


def commit(folder: Path, tables: Tables) -> None:
    """Makes `tables` the checkpoint, in one rename."""
    manifest = {"format": FORMAT, "version": VERSION, "checksum": checksum(tables)}
    draft = folder / DRAFT
    draft.write_text(json.dumps({**manifest, "tables": tables}, indent=1), "ascii")
    sync(draft)
    # The data files must be in the folder for good before a manifest names them.
    sync(folder)
    draft.replace(folder / NAME)
    sync(folder)


def sync(path: Path) -> None:
    with opened(path) as descriptor:
        os.fsync(descriptor)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def checksum(tables: Tables) -> int:
    return zlib.crc32(json.dumps(tables, sort_keys=True).encode())
