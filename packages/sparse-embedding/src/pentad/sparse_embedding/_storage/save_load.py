"""Saves tables to a folder and loads them, each worker its own shard."""

from __future__ import annotations

import collections
import contextlib
import secrets
import warnings
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from .._core import checks
from .._core.config import Shard
from .._core.errors import DamagedError
from .._core.native_table import NativeTable, finish_loads
from . import chain, data_files, manifest
from .directory import Directory
from .folder import REPLACED, Holdings, locked, replace, saving
from .manifest import Manifest

# Where folders have no locks, a save can land during a load, which then starts again.
_LOAD_ATTEMPTS = 4
_OUTDATED = -1


class Workers(Protocol):
    """The processes that save or load together."""

    rank: int
    count: int

    def together(self) -> contextlib.AbstractContextManager[None]:
        """A block without collectives that ends on all workers, or raises on all."""

    def all_gather(self, call: str, numbers: Sequence[int]) -> list[list[int]]:
        """Each worker's numbers. Workers that give different `call`s all fail."""


class Part(NamedTuple):
    """A worker's part of the table that a checkpoint has under `name`.

    `torch_settings` are what a PyTorch program has set, for TensorFlow to check its own against.
    """

    name: str
    table: NativeTable
    shard: Shard
    history: chain.History
    torch_settings: manifest.TorchSettings | None = None


class Keeping(NamedTuple):
    """Makes a save a manager's: one of the last `most`, with the model's `dense` state."""

    number: int | None
    most: int | None
    dense: bytes


def checked_parts(parts: Iterable[Part], worker_counts: Iterable[int]) -> list[Part]:
    """Those that checkpoints hold."""
    saved = [part for part in parts if part.table.config.saved]
    for name, count in collections.Counter(part.name for part in saved).items():
        if count > 1:
            raise ValueError(f"{count} tables have the name {name!r}; a checkpoint needs one each")
    if len(set(worker_counts)) > 1:
        raise ValueError("tables mixes those of one worker and of several; use a folder for each")
    return saved


def save(
    parts: list[Part],
    workers: Workers,
    folder: Directory,
    incremental: bool,
    timeout: float,
    keeping: Keeping | None = None,
) -> int:
    """Returns the checkpoint's number, if it is a manager's."""
    checks.flag("incremental", incremental)
    checks.real("timeout", timeout)
    ids = {part.name: part.history.ids for part in parts}

    def superseded(held: Holdings) -> bool:
        """Whether these tables wrote or loaded it, and this save has all that it has."""
        if held.manifest is None:
            return not held.files
        return bool(keeping or not held.manifest.kept) and any(
            all(entry["saves"][-1]["id"] in ids.get(name, ()) for name, entry in tables.items())
            for tables in held.manifest.all_tables()
        )

    displaced, leads, kept, number = False, workers.rank == 0, [], 0
    with contextlib.ExitStack() as stack:
        with workers.together():
            if leads:
                before = stack.enter_context(saving(folder, timeout))
            if leads and keeping:
                kept = before.manifest.kept if before.manifest and superseded(before) else []
                incremental = incremental and bool(kept)
                number = 1 + max((checkpoint["number"] for checkpoint in kept), default=0)
                number = number if keeping.number is None else keeping.number
        agreed = workers.all_gather("save", [secrets.randbits(62) + 1, number, incremental])
        name, number, adds = agreed[0]
        with workers.together():
            bases = _bases(folder, ids, bounded=bool(keeping)) if adds else {}
        tables = {
            part.name: _save_table(part, workers, folder, bases.get(part.name, []), name, position)
            for position, part in enumerate(parts)
        }
        with workers.together():
            if leads:
                _check_shared(folder, tables)
            if leads and keeping:
                dense = _save_dense(folder, name, keeping.dense)
                kept = [checkpoint for checkpoint in kept if checkpoint["number"] != number]
                kept.append({"number": number, "dense": dense, "tables": tables})
                kept = kept[-(keeping.most or 0) :]
            if leads:
                displaced = replace(folder, before, Manifest(tables, kept), superseded)
    if displaced:
        warnings.warn(
            f"{folder} held a checkpoint that these tables neither wrote nor loaded, a damaged one "
            f"or a manager's. It is kept in {folder.child(REPLACED)}. To carry on from a "
            "checkpoint, load it first; to keep several tables in one folder, save them in one "
            "call",
            stacklevel=3,
        )
    return number


def load(
    parts: list[Part],
    workers: Workers,
    folder: Directory,
    rows_only: bool,
    timeout: float,
    choose: Callable[[Manifest], manifest.Tables] = lambda found: found.tables,
) -> None:
    """`choose` picks what to load from the manifest, and may read or refuse more of it."""
    checks.flag("rows_only", rows_only)
    checks.real("timeout", timeout)
    natives = [part.table for part in parts]
    try:
        for _ in range(_LOAD_ATTEMPTS):
            with contextlib.ExitStack() as stack:
                # No worker reads until all hold the lock, so that no save lands between two.
                with workers.together():
                    stack.enter_context(locked(folder, writing=False, timeout=timeout))
                with workers.together():
                    found = manifest.read(folder)
                    mark = found.checksum()
                    try:
                        _begin_loads(parts, tables := choose(found), folder, rows_only)
                    except DamagedError:
                        if manifest.read(folder) == found:
                            raise
                        mark = _OUTDATED
            if workers.all_gather("load", [mark]) == [[mark]] * workers.count and mark != _OUTDATED:
                break
        else:
            raise ValueError(
                f"the workers found different checkpoints in {folder}, or saves keep replacing it. "
                "Give all one shared folder, and load again"
            )
        finish_loads(natives, accept=True)
        for part in parts:
            part.history.ids.add(tables[part.name]["saves"][-1]["id"])
    finally:
        finish_loads(natives, accept=False)


def _bases(folder: Directory, names: Iterable[str], bounded: bool) -> dict[str, list[chain.Save]]:
    """The chains that an incremental save can add to: if `bounded`, only those worth it."""
    try:
        old = manifest.read(folder).tables
    except (FileNotFoundError, DamagedError):
        return {}
    if left_out := sorted(old.keys() - set(names)):
        raise ValueError(f"incremental=True would drop {left_out} from {folder}: save them too")
    chains = {name: entry["saves"] for name, entry in old.items()}
    return {
        name: saves for name, saves in chains.items() if not (bounded and chain.outgrown(saves))
    }


def _save_table(
    part: Part, workers: Workers, folder: Directory, saves: list[chain.Save], name: int, number: int
) -> dict[str, Any]:
    """Writes this worker's file, and returns the table's entry in the manifest."""
    table, writers = part.table, part.shard.owners
    since = int(saves[-1]["id"], 16) if saves else 0
    worker = Shard(workers.rank, workers.count)
    with workers.together():
        follows = since and table.stats()["last_save"] == since
        usable = follows and _is_whole(part, folder, chain.files_in_care(saves, worker))
    if [0] in workers.all_gather(f"base {part.name}", [int(usable)]):
        saves, since = [], 0
    own, checksum = manifest.file_name(name, number, workers.rank), 0
    with workers.together():
        saves = chain.shortened(folder, saves, name, number, worker)
        if workers.rank < writers:
            with folder.writing(own) as write:
                checksum = table.save(write, since, name)
        else:
            table.call("skip_save", name)
        stats, stamp = table.stats(), folder.stamp(own)
    facts = [checksum, stamp.size if stamp else 0, stats["rows"], stats["waiting_ids"]]
    gathered = workers.all_gather(f"files {part.name}", facts)[:writers]
    checksums, sizes, rows, waiting = zip(*gathered, strict=True)
    files = [
        {
            "name": manifest.file_name(name, number, rank),
            "bytes": sizes[rank],
            "checksum": checksums[rank],
        }
        for rank in range(writers)
    ]
    saves = [*saves, {"id": f"{name:016x}", "files": files}]
    part.history.ids.add(saves[-1]["id"])
    part.history.trust(folder, chain.files_in_care(saves, worker))
    return {
        **manifest.description(table.config),
        "rows": sum(rows),
        "waiting_ids": sum(waiting),
        "step": stats["step"],
        "saves": saves,
        **({"torch": part.torch_settings._asdict()} if part.torch_settings else {}),
    }


def _save_dense(folder: Directory, name: int, content: bytes) -> manifest.File:
    with folder.writing(file := f"{name:016x}.dense") as write:
        write(content)
    return {"name": file, "bytes": len(content), "checksum": zlib.crc32(content)}


def _check_shared(folder: Directory, tables: manifest.Tables) -> None:
    for entry in tables.values():
        for file in entry["saves"][-1]["files"]:
            if not folder.stamp(file["name"]):
                raise ValueError(
                    f"directory={str(folder)!r} is not shared by all workers: worker 0 cannot see "
                    f"{file['name']}"
                )


def _is_whole(part: Part, folder: Directory, files: list[manifest.File]) -> bool:
    """Reads only the files that have been touched since the table wrote or loaded them."""
    try:
        data_files.verify(folder, part.history.doubted(folder, files))
    except DamagedError:
        warnings.warn(
            f"the table {part.name!r} is saved in full, as its files in {folder} are damaged",
            stacklevel=5,
        )
        return False
    return True


def _begin_loads(
    parts: list[Part], tables: manifest.Tables, folder: Directory, rows_only: bool
) -> None:
    entries = [manifest.entry_of(part.name, tables, folder) for part in parts]
    for part, entry in zip(parts, entries, strict=True):
        manifest.check_fit(part.name, part.table.config, entry, rows_only)
    for part, entry in zip(parts, entries, strict=True):
        # An increment can follow only a save that holds just what the table does.
        exact = not rows_only and manifest.value_dtype(entry) == part.table.config.value_dtype
        name = int(entry["saves"][-1]["id"], 16) if exact else 0
        listed = manifest.files_of_shard(entry, part.shard)
        with data_files.sources(folder, listed) as sources:
            part.table.begin_load(sources, part.shard, rows_only, name)
        part.history.trust(folder, listed)
