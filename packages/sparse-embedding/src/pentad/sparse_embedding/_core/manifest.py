"""A checkpoint's folder: data files, and the manifest that names those that count."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .config import Config, Shard

NAME = "manifest.json"
FORMAT, VERSION = "pentad-sparse-embedding", 1
_OURS = re.compile(r"[0-9a-f]{16}-\d+-\d+\.rows|manifest\.json\.new")

Tables = dict[str, dict[str, Any]]


class DamagedError(Exception):
    """A front end raises this as its framework's own error."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} is damaged: {reason}. Restore it from a copy or an older save")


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
        whole = kind == FORMAT and manifest["checksum"] == _checksum(tables)
        if whole and all(_OURS.fullmatch(f["name"]) for e in tables.values() for f in files(e)):
            return tables
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedError(path, "it is not a manifest") from None
    raise DamagedError(path, "its checksum does not match")


def base_of_increment(folder: Path, names: Iterable[str]) -> Tables:
    """The checkpoint that an incremental save adds to, without any table whose files are gone."""
    try:
        old = read(folder)
    except FileNotFoundError:
        return {}
    if left_out := sorted(old.keys() - set(names)):
        raise ValueError(f"incremental=True would drop {left_out} from {folder}: save them too")
    return {
        name: entry
        for name, entry in old.items()
        if all((folder / file["name"]).is_file() for file in files(entry))
    }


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


def check_replaceable(folder: Path) -> None:
    """A manifest of this name could be another program's."""
    path = folder / NAME
    if path.exists() and FORMAT.encode() not in path.read_bytes():
        raise FileExistsError(f"{path} is not a table checkpoint's. Remove it, or save elsewhere")


def existing_paths(folder: Path, listed: list[dict[str, Any]]) -> list[Path]:
    paths = [folder / file["name"] for file in listed]
    for path in paths:
        if not path.is_file():
            raise DamagedError(folder, f"{path.name} is missing")
    return paths


def commit(folder: Path, tables: Tables) -> None:
    """Makes `tables` the checkpoint, in one rename."""
    manifest = {"format": FORMAT, "version": VERSION, "checksum": _checksum(tables)}
    draft = folder / f"{NAME}.new"
    with open(draft, "w") as file:
        json.dump({**manifest, "tables": tables}, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    with _opened(folder) as descriptor:
        # The data files must be in the folder for good before a manifest names them.
        os.fsync(descriptor)
        draft.replace(folder / NAME)
        os.fsync(descriptor)


def sweep(folder: Path) -> None:
    """Deletes what older and unfinished saves have left, and nothing else."""
    try:
        kept = {file["name"] for entry in read(folder).values() for file in files(entry)}
    except FileNotFoundError:
        kept = set()
    except DamagedError:
        return
    for path in folder.iterdir():
        if _OURS.fullmatch(path.name) and path.name not in kept:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: Path, *, writing: bool) -> Iterator[None]:
    """Keeps a save from deleting the files that another process is loading or writing."""
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no checkpoint in {folder}: it is not a folder")
    with _opened(folder) as descriptor:
        # Some network file systems have no locks on folders.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX if writing else fcntl.LOCK_SH)
        yield


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _checksum(tables: Tables) -> int:
    return zlib.crc32(json.dumps(tables, sort_keys=True).encode())
