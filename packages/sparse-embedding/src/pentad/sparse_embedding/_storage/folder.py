"""A checkpoint's folder over time: its lock, what a save clears away, and what it keeps."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._core.errors import DamagedError
from . import manifest
from .directory import Directory
from .manifest import DRAFT, NAME, Manifest

REPLACED = "replaced"
LOAD_TIMEOUT, SAVE_TIMEOUT = 60.0, 300.0
_POLL_SECONDS = 0.02


class Holdings(NamedTuple):
    """What a folder holds. `manifest` is None without one that can be read."""

    manifest: Manifest | None
    files: set[str]


@contextlib.contextmanager
def locked(folder: Directory, *, writing: bool, timeout: float = LOAD_TIMEOUT) -> Iterator[None]:
    """Keeps a save from deleting the files that another process is loading or writing."""
    with folder.lock(writing) as take:
        size, since = None, time.monotonic()
        while not take():
            if (now := _size(folder)) != size:
                size, since = now, time.monotonic()
            elif time.monotonic() - since >= timeout:
                raise TimeoutError(
                    f"waited {timeout:g} s for {folder}, which another save, load or scan has "
                    "locked without writing to it. End that process if it is stalled, or raise "
                    "timeout="
                )
            time.sleep(_POLL_SECONDS)
        yield


def _size(folder: Directory) -> int:
    return sum(stamp.size for stamp in map(folder.stamp, _data_files(folder)) if stamp)


def _data_files(folder: Directory) -> set[str]:
    return set(filter(manifest.DATA_FILE.fullmatch, folder.names()))


def holdings(folder: Directory) -> Holdings:
    try:
        found = manifest.read(folder)
    except FileNotFoundError:
        # Without the draft that a first save starts with, the files have lost their manifest.
        return Holdings(None, set() if folder.stamp(DRAFT) else _data_files(folder))
    except DamagedError:
        return Holdings(None, _data_files(folder))
    return Holdings(found, set(found.files()))


def _settled(folder: Directory) -> Holdings:
    """The same, once a commit that was cut short in its rename has been completed."""
    held = holdings(folder)
    if held.manifest and NAME not in folder.names():
        folder.rename(DRAFT, NAME)
    return held


@contextlib.contextmanager
def saving(folder: Directory, timeout: float) -> Iterator[Holdings]:
    """Sole use of the folder. It deletes what older and unfinished saves left, and nothing else."""
    folder.make()
    with locked(folder, writing=True, timeout=timeout):
        before = _settled(folder)
        if before.manifest is None and not before.files:
            if NAME in folder.names() and manifest.FORMAT.encode() not in folder.read_bytes(NAME):
                raise FileExistsError(
                    f"{folder.path_of(NAME)} is not a table checkpoint's. Save to another folder"
                )
            with folder.writing(DRAFT) as write:
                write(b"")
        _keep_only(folder, before.files)
        try:
            yield before
        finally:
            after = _settled(folder)
            _keep_only(folder, before.files if after.manifest is None else after.files)
            folder.delete(DRAFT)


def _keep_only(folder: Directory, files: set[str]) -> None:
    for name in _data_files(folder) - files:
        folder.delete(name)


def _clear(folder: Directory) -> None:
    folder.delete(NAME)
    _keep_only(folder, set())


def replace(
    folder: Directory, before: Holdings, new: Manifest, superseded: Callable[[Holdings], bool]
) -> bool:
    """Commits `new`. True if that displaced a checkpoint, which is now in `REPLACED`."""
    if superseded(before):
        manifest.commit(folder, new)
        return False
    latest, older = folder.child(REPLACED), None
    if NAME in latest.names() or _data_files(latest):
        names = (f"{REPLACED}-{number}" for number in itertools.count(1))
        older = next(name for name in names if not folder.child(name).names())
        _copy(latest, _data_files(latest), folder.child(older))
        _clear(latest)
    _copy(folder, before.files, latest)
    manifest.commit(folder, new)
    # Two programs that take turns in one folder would otherwise fill the disk.
    if older and (held := holdings(folder.child(older))).manifest and superseded(held):
        _clear(folder.child(older))
        folder.delete(older)
    return True


def _copy(source: Directory, files: set[str], target: Directory) -> None:
    """The manifest goes last, so a copy that has one is whole."""
    target.make()
    for name in filter(source.names().__contains__, [*files, NAME]):
        source.copy(name, target)
    target.sync()
