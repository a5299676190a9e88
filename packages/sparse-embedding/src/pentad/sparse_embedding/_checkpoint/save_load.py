"""Saves tables to a folder and loads them, each worker its own shard."""

from __future__ import annotations

import collections
import contextlib
import os
import secrets
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from .._binding.library import HOST, ops, strings
from .._core import chain, checks, manifest
from .._core.config import Shard
from .._core.folder import LOAD_TIMEOUT, REPLACED, SAVE_TIMEOUT, locked, replace, saving
from .._distributed.workers import Workers
from .._table.store import Store
from .._table.table import Folder, tables_in


def save(
    tables: Any, directory: Folder, *, incremental: bool = False, timeout: float = SAVE_TIMEOUT
) -> None:
    """Writes a checkpoint: rows, optimizer state, counts, thresholds, step, clock and initializer.

    It streams in bounded memory, and replaces the folder's checkpoint only once every file is on
    disk. All workers call it, with a folder that they share. If it replaces a checkpoint that these
    tables neither wrote nor loaded, it warns, and keeps that one in the subfolder `replaced`.

    Args:
        tables: a table, a layer or a model, or a list or dict of them. Dense weights are not saved.
        directory: a local or mounted folder; it is made if missing.
        incremental: writes only what has changed since the folder's checkpoint. A table that was
            not last saved to, or loaded from, that checkpoint is written in full, as is one whose
            files there are damaged.
        timeout: the seconds to wait for a load, or for a save that writes nothing, to free the
            folder.

    Examples:
        >>> import tempfile
        >>> import pentad.sparse_embedding as se
        >>> table, copy = (se.create_table(tf.int64, 1, "t", "zeros") for _ in range(2))
        >>> table.assign([5], [[0.5]])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     se.save(table, folder)
        ...     se.load(copy, folder)
        >>> se.sparse_lookup(copy, 5).numpy().tolist()
        [0.5]
    """
    checks.flag("incremental", incremental)
    checks.real("timeout", timeout)
    stores, workers, folder = _prepare(tables, directory)
    ids = {store.name: store.history.ids for store in stores}
    displaced = False
    leads = workers.rank == 0
    with contextlib.ExitStack() as stack:
        with workers.together():
            if leads:
                before = stack.enter_context(saving(folder, timeout))
        name = int(workers.broadcast("save", tf.constant(secrets.randbits(62) + 1, tf.int64)))
        with workers.together():
            old = manifest.base_of_increment(folder, ids) if incremental else {}
        entries = {
            store.name: _save_table(store, workers, folder, old.get(store.name), name, number)
            for number, store in enumerate(stores)
        }
        with workers.together():
            if leads:
                manifest.check_shared(folder, entries)
                displaced = replace(folder, before, entries, lambda t, i: i in ids.get(t, ()))
    if displaced:
        warnings.warn(
            f"{folder} held a checkpoint that these tables neither wrote nor loaded, or a damaged "
            f"one. It is kept in {folder / REPLACED}. To carry on from a checkpoint, load it "
            "first; to keep several tables in one folder, save them in one call",
            stacklevel=2,
        )


def load(tables: Any, directory: Folder, *, timeout: float = LOAD_TIMEOUT) -> None:
    """Replaces the tables' contents with those saved under their names.

    The tiers and the number of workers may differ from those that saved; `dim` and the kind of
    optimizer may not. No table changes until all have been read and checked, and then all do at
    once. Thresholds that the program has given a table win over the saved ones.

    Args:
        tables: a table, a layer or a model, or a list or dict of them.
        directory: the folder that `save` wrote.
        timeout: the seconds to wait for a save that holds the folder and writes nothing.

    Raises:
        FileNotFoundError: the folder holds no checkpoint.
        ValueError: a table is not in it, or was made differently.
        tf.errors.DataLossError: a file is damaged.
        TimeoutError: a save is stalled.
    """
    checks.real("timeout", timeout)
    stores, workers, folder = _prepare(tables, directory)
    try:
        with contextlib.ExitStack() as stack:
            # No worker reads until all hold the lock, so that no save lands between two of them.
            with workers.together():
                stack.enter_context(locked(folder, writing=False, timeout=timeout))
            with workers.together(), _damage_as_data_loss():
                entries = manifest.read(folder)
                for store in stores:
                    manifest.check_fit(store.config, entries, folder)
                for store in stores:
                    _begin_load(store, entries[store.name], folder)
        [seen] = workers.gather("load", tf.constant([manifest.checksum(entries)], tf.int64))
        if len(set(seen.numpy())) > 1:
            raise ValueError(
                f"the workers found different checkpoints in {folder}. Give all one shared folder, "
                "and load again"
            )
        _accept(stores, entries)
    finally:
        for store in stores:
            store.finish_load(False)


def _accept(stores: list[Store], entries: manifest.Tables) -> None:
    """Swaps every table's loaded contents in by one operator, which Ctrl-C cannot split."""
    with contextlib.ExitStack() as stack:
        for store in stores:
            stack.enter_context(store.section())
        if stores:
            ops.pentad_accept_loads([store.handle for store in stores])
    for store in stores:
        store.history.ids.add(entries[store.name]["saves"][-1]["id"])


@contextlib.contextmanager
def _damage_as_data_loss() -> Iterator[None]:
    try:
        yield
    except manifest.DamagedError as error:
        raise tf.errors.DataLossError(None, None, str(error)) from None


def _prepare(tables: Any, directory: Any) -> tuple[list[Store], Workers, Path]:
    if not tf.executing_eagerly():
        raise RuntimeError(
            "save and load must be called outside tf.function. In a TF1 graph, use "
            "tf.compat.v1.train.Saver"
        )
    if not isinstance(directory, str | os.PathLike):
        raise TypeError(f"directory={directory!r} is not a path")
    if "://" in str(directory):
        raise ValueError(f"directory={directory!r} is a URL, and must be a local or mounted folder")
    found = [table._store for table in tables_in(tables)]
    if not found:
        raise ValueError(f"tables={tables!r} holds no table")
    stores = [store for store in found if store.config.saved]
    for name, count in collections.Counter(store.name for store in stores).items():
        if count > 1:
            raise ValueError(f"{count} tables have the name {name!r}; a checkpoint needs one each")
    if len({store.workers.count for store in found}) > 1:
        raise ValueError("tables mixes those of one worker and of several; use a folder for each")
    return stores, found[0].workers, Path(directory)


def _save_table(
    store: Store, workers: Workers, folder: Path, old: dict[str, Any] | None, name: int, number: int
) -> dict[str, Any]:
    """Writes this worker's file, and returns the table's entry in the manifest."""
    saves = old["saves"] if old else []
    since = int(saves[-1]["id"], 16) if saves else 0
    worker = Shard(workers.rank, workers.count)
    with workers.together():
        follows = since and store.stats()["last_save"] == since
        usable = follows and _is_whole(store, folder, chain.files_in_care(saves, worker))
    if workers.total(f"base {store.name}", tf.constant([int(not usable)]))[0]:
        saves, since = [], 0
    writers = store.shard.owners
    paths = [folder / manifest.file_name(name, number, workers.rank)] * (workers.rank < writers)
    with workers.together():
        saves = chain.shortened(folder, saves, name, number, worker)
        with store.section():
            checksum = ops.pentad_save(
                store.handle, store.device_records(), strings(paths), since, name
            )
            stats = store.stats()
        facts = [
            int(checksum),
            sum(map(chain.seal, paths)),
            stats["rows"],
            stats["waiting_ids"],
        ]
    [gathered] = workers.gather(f"files {store.name}", tf.constant([facts], tf.int64))
    checksums, sizes, rows, waiting = gathered.numpy()[:writers].T.tolist()
    files = [
        {
            "name": manifest.file_name(name, number, rank),
            "bytes": sizes[rank],
            "checksum": checksums[rank],
        }
        for rank in range(writers)
    ]
    saves = [*saves, {"id": f"{name:016x}", "files": files}]
    store.history.ids.add(saves[-1]["id"])
    store.history.trust(folder, chain.files_in_care(saves, worker))
    return {
        **manifest.description(store.config),
        "rows": sum(rows),
        "waiting_ids": sum(waiting),
        "step": stats["step"],
        "saves": saves,
    }


def _is_whole(store: Store, folder: Path, files: list[chain.File]) -> bool:
    """Reads only the files that have been touched since the table wrote or loaded them."""
    doubted = store.history.doubted(folder, files)
    try:
        if doubted:
            verify(folder, doubted)
    except (manifest.DamagedError, tf.errors.DataLossError):
        warnings.warn(
            f"the table {store.name!r} is saved in full, as its files in {folder} are damaged",
            stacklevel=4,
        )
        return False
    return True


def verify(folder: Path, files: list[chain.File]) -> None:
    """Checks the files against their checksums."""
    paths = strings(manifest.existing_paths(folder, files))
    ops.pentad_verify(paths, tf.constant([file["checksum"] for file in files], tf.int64))


def _begin_load(store: Store, entry: dict[str, Any], folder: Path) -> None:
    listed = manifest.files_of_shard(entry, store.shard)
    with tf.device(HOST):
        ops.pentad_load_files(
            store.handle,
            strings(manifest.existing_paths(folder, listed)),
            tf.constant([file["checksum"] for file in listed], tf.int64),
            list(store.shard),
            int(entry["saves"][-1]["id"], 16),
        )
    store.history.trust(folder, listed)
