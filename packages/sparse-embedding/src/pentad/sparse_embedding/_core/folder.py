"""A checkpoint's folder over time: its lock, what a save clears away, and what it keeps."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from . import manifest

REPLACED = "replaced"
LOAD_TIMEOUT, SAVE_TIMEOUT = 60.0, 300.0
_POLL_SECONDS = 0.02


class Holdings(NamedTuple):
    """What a folder holds. `tables` is None without a manifest that can be read."""

    tables: manifest.Tables | None
    files: set[str]


@contextlib.contextmanager
def locked(folder: Path, *, writing: bool, timeout: float = LOAD_TIMEOUT) -> Iterator[None]:
    """Keeps a save from deleting the files that another process is loading or writing."""
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no checkpoint in {folder}: it is not a folder")
    with manifest.opened(folder) as descriptor:
        size, since = _size(folder), time.monotonic()
        while not _take_lock(descriptor, fcntl.LOCK_EX if writing else fcntl.LOCK_SH):
            if (now := _size(folder)) != size:
                size, since = now, time.monotonic()
            elif time.monotonic() - since >= timeout:
                raise TimeoutError(
                    f"waited {timeout:g} s for {folder}, which another save or load has locked "
                    "without writing to it. End that process if it is stalled, or raise timeout="
                )
            time.sleep(_POLL_SECONDS)
        yield


def _take_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:
        # Some network file systems have no locks on folders.
        return not isinstance(error, BlockingIOError)
    return True


def _size(folder: Path) -> int:
    total = 0
    for name in _data_files(folder):
        with contextlib.suppress(FileNotFoundError):
            total += (folder / name).stat().st_size
    return total


def _data_files(folder: Path) -> set[str]:
    return set(filter(manifest.DATA_FILE.fullmatch, os.listdir(folder)))


def holdings(folder: Path) -> Holdings:
    try:
        tables = manifest.read(folder)
    except FileNotFoundError:
        # Without the draft that a first save starts with, the files have lost their manifest.
        return Holdings(None, set() if (folder / manifest.DRAFT).exists() else _data_files(folder))
    except manifest.DamagedError:
        return Holdings(None, _data_files(folder))
    return Holdings(tables, {file["name"] for e in tables.values() for file in manifest.files(e)})


@contextlib.contextmanager
def saving(folder: Path, timeout: float) -> Iterator[Holdings]:
    """Sole use of the folder. It deletes what older and unfinished saves left, and nothing else."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, writing=True, timeout=timeout):
        before, path = holdings(folder), folder / manifest.NAME
        if before.tables is None and not before.files:
            if path.exists() and manifest.FORMAT.encode() not in path.read_bytes():
                raise FileExistsError(f"{path} is not a table checkpoint's. Save to another folder")
            (folder / manifest.DRAFT).touch()
        _keep_only(folder, before.files)
        try:
            yield before
        finally:
            after = holdings(folder)
            _keep_only(folder, before.files if after.tables is None else after.files)
            (folder / manifest.DRAFT).unlink(missing_ok=True)


def _keep_only(folder: Path, files: set[str]) -> None:
    for name in _data_files(folder) - files:
        (folder / name).unlink(missing_ok=True)


def replace(
    folder: Path, before: Holdings, tables: manifest.Tables, known: Callable[[str, str], bool]
) -> bool:
    """Commits `tables`. True if that displaced a checkpoint, which is now in `REPLACED`.

    Args:
        known: whether a table that is being saved, by its name, wrote or loaded a save, by its id.
    """

    def superseded(held: Holdings) -> bool:
        if held.tables is None:
            return not held.files
        return all(known(name, entry["saves"][-1]["id"]) for name, entry in held.tables.items())

    if superseded(before):
        manifest.commit(folder, tables)
        return False
    older = _set_aside(folder, before.files)
    manifest.commit(folder, tables)
    # Two programs that take turns in one folder would otherwise fill the disk.
    if older and (held := holdings(older)).tables and superseded(held):
        _keep_only(older, set())
        (older / manifest.NAME).unlink()
        with contextlib.suppress(OSError):
            older.rmdir()
    return True


def _set_aside(folder: Path, files: set[str]) -> Path | None:
    """Returns the new name of the folder that was `REPLACED` until now, if there was one."""
    draft, target, older = folder / f".{REPLACED}.new", folder / REPLACED, None
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    for name in {*files, manifest.NAME} & set(os.listdir(folder)):
        try:
            os.link(folder / name, draft / name)
        except OSError:
            shutil.copy(folder / name, draft / name)
            manifest.sync(draft / name)
    manifest.sync(draft)
    if target.exists():
        names = (folder / f"{REPLACED}-{number}" for number in itertools.count(1))
        older = target.rename(next(name for name in names if not name.exists()))
    draft.rename(target)
    return older if older and older.is_dir() else None
