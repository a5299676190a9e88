"""A checkpoint's manifest, which names the data files that count."""

from __future__ import annotations

import json
import re
import zlib
from typing import Any, NamedTuple

from .._core.config import Config, Shard
from .._core.errors import DamagedError
from .directory import Directory

NAME, DRAFT = "manifest.json", "manifest.json.new"
FORMAT, VERSION = "pentad-sparse-embedding", 2
DATA_FILE = re.compile(r"[0-9a-f]{16}(-\d+-\d+\.rows|\.dense)")

File = dict[str, Any]
Tables = dict[str, dict[str, Any]]


class TorchSettings(NamedTuple):
    """What decides a PyTorch table's results and is not among its contents.

    Attributes:
        learning_rate: the one that a scheduler has reached; None if it is the optimizer's own.
    """

    padding_keys: list[int]
    padding_keys_mask: bool
    learning_rate: float | None


class Manifest(NamedTuple):
    """The latest save's `tables`. A manager's checkpoints are `kept`, oldest first."""

    tables: Tables
    kept: list[dict[str, Any]]

    def all_tables(self) -> list[Tables]:
        return [self.tables, *(checkpoint["tables"] for checkpoint in self.kept)]

    def files(self) -> dict[str, File]:
        listed = [f for each in self.all_tables() for e in each.values() for f in files(e)]
        return {file["name"]: file for file in [*listed, *(kept["dense"] for kept in self.kept)]}

    def checksum(self, version: int = VERSION) -> int:
        covered = self.tables if version == 1 else list(self)
        return zlib.crc32(json.dumps(covered, sort_keys=True).encode())


def damaged(path: object, reason: str) -> DamagedError:
    return DamagedError(
        f"{path} is damaged: {reason}. Leave the folder as it is, and load a copy of the whole "
        "folder or another checkpoint"
    )


def file_name(save: int, table: int, rank: int) -> str:
    return f"{save:016x}-{table}-{rank}.rows"


def files(entry: dict[str, Any]) -> list[File]:
    """A table's files, from the newest save to the oldest."""
    return [file for save in reversed(entry["saves"]) for file in save["files"]]


def read(folder: Directory) -> Manifest:
    """A whole draft stands in for a missing manifest, as some file systems rename in two steps."""
    for name in NAME, DRAFT, NAME:
        try:
            return _parse(folder.path_of(name), folder.read_bytes(name))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except DamagedError:
            if name == NAME:
                raise
    raise FileNotFoundError(f"there is no checkpoint in {folder}: it has no {NAME}")


def _parse(path: str, text: bytes) -> Manifest:
    try:
        fields = json.loads(text)
        kind, version = fields["format"], fields["version"]
        if kind == FORMAT and version not in range(1, VERSION + 1):
            raise damaged(
                path,
                f"it has format version {version!r}, and this release reads up to {VERSION}, so it "
                "may instead need a newer pentad-sparse-embedding",
            )
        manifest = Manifest(fields["tables"], fields["kept"] if version > 1 else [])
        whole = kind == FORMAT and fields["checksum"] == manifest.checksum(version)
        if whole and all(map(DATA_FILE.fullmatch, manifest.files())):
            return manifest
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise damaged(path, "it is not a manifest") from None
    raise damaged(path, "its checksum does not match")


def commit(folder: Directory, manifest: Manifest) -> None:
    """Makes `manifest` the checkpoint, by renaming one file."""
    fields = {"format": FORMAT, "version": VERSION, "checksum": manifest.checksum()}
    # The data files must be in the folder for good before a manifest names them.
    folder.sync()
    with folder.writing(DRAFT) as write:
        write(json.dumps(fields | manifest._asdict(), indent=1).encode())
    folder.rename(DRAFT, NAME)
    folder.sync()


def description(config: Config[Any]) -> dict[str, Any]:
    return {
        "dim": config.dim,
        "key_dtype": config.key_dtype.name,
        "value_dtype": config.value_dtype,
        "optimizer": config.optimizer._name,
    }


def value_dtype(entry: dict[str, Any]) -> str:
    """Version 1 has float32 alone, and does not say so."""
    return str(entry.get("value_dtype", "float32"))


def entry_of(name: str, tables: Tables, folder: Directory) -> dict[str, Any]:
    if name not in tables:
        raise ValueError(f"{folder} has no table {name!r}; it has {sorted(tables)}")
    return tables[name]


def check_fit(name: str, config: Config[Any], entry: dict[str, Any], rows_only: bool) -> None:
    for key in ("dim", "key_dtype") if rows_only else ("dim", "key_dtype", "optimizer"):
        saved, value = entry[key], description(config)[key]
        if saved != value and (saved, value) != ("int32", "int64"):
            raise ValueError(
                f"table {name!r} has {key}={value}, but was saved with {key}={saved}. Make it as "
                f"the saved one was made{', or pass rows_only=True' * (key == 'optimizer')}"
            )


def files_of_shard(entry: dict[str, Any], shard: Shard) -> list[File]:
    """Those of `files` that can hold the shard's ids."""
    # A save by as many workers as there are now has this one's ids in one file.
    return [
        file
        for save in reversed(entry["saves"])
        for rank, file in enumerate(save["files"])
        if rank == shard.rank or len(save["files"]) != shard.owners
    ]
