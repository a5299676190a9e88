"""A table's chain of saves: a full one, and the increments on top of it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

from .._core.config import Shard
from . import manifest
from .directory import Directory, Stamp
from .manifest import File

Save = dict[str, Any]

# This many increments of one size are joined into one file, so a chain grows with the logarithm.
_FAN_IN = 16
# No save's own id has this bit.
_JOINED = 2**63


@dataclasses.dataclass
class History:
    """The saves that a table wrote or loaded, and how their files looked when last known whole."""

    ids: set[str] = dataclasses.field(default_factory=set)
    _stamps: dict[str, Stamp | None] = dataclasses.field(default_factory=dict)

    def trust(self, folder: Directory, files: Iterable[File]) -> None:
        """Notes the files, in place of all others."""
        self._stamps = {file["name"]: folder.stamp(file["name"]) for file in files}

    def doubted(self, folder: Directory, files: Iterable[File]) -> list[File]:
        """The files that something has touched since."""
        return [
            file
            for file in files
            if (stamp := folder.stamp(file["name"])) is None
            or stamp != self._stamps.get(file["name"])
        ]


def files_in_care(saves: list[Save], worker: Shard) -> list[File]:
    """The workers divide a chain's files between them, however many wrote it."""
    return [file for save in saves for file in save["files"][worker.rank :: worker.owners]]


def length(saves: list[Save]) -> int:
    return sum(save.get("count", 1) for save in saves)


def outgrown(saves: list[Save]) -> bool:
    """Whether the increments together are larger than the full save under them."""
    full, *increments = (sum(file["bytes"] for file in save["files"]) for save in saves)
    return bool(sum(increments) > full)


def shortened(
    folder: Directory, saves: list[Save], name: int, table: int, worker: Shard
) -> list[Save]:
    """The same chain with a run of increments joined, if one is due. All workers call this."""
    start = 1
    for _, alike in itertools.groupby(saves[1:], lambda save: (length([save]), len(save["files"]))):
        run = list(alike)[:_FAN_IN]
        if len(run) == _FAN_IN:
            joined = _join(folder, run, name | _JOINED, table, worker)
            return [*saves[:start], joined, *saves[start + _FAN_IN :]]
        start += len(run)
    return saves


def _join(folder: Directory, run: list[Save], name: int, table: int, worker: Shard) -> Save:
    """A file may hold several streams. The newest comes first, as it is read first."""
    files = []
    for rank, parts in enumerate(zip(*(save["files"] for save in reversed(run)), strict=True)):
        own = manifest.file_name(name, table, rank)
        size = sum(part["bytes"] for part in parts)
        files.append({"name": own, "bytes": size, "checksum": parts[-1]["checksum"]})
        if rank % worker.owners != worker.rank:
            continue
        with folder.writing(own) as write:
            for part in parts:
                folder.pour(part["name"], write)
    return {"id": run[-1]["id"], "files": files, "count": length(run)}
