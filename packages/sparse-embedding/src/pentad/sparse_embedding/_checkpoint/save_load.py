"""Saves tables to a folder and loads them, each worker its own shard."""

from __future__ import annotations

import collections
import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from .._binding.library import HOST, ops, strings
from .._core import checks, manifest
from .._distributed.workers import Workers
from .._table.store import Store
from .._table.table import Folder, tables_in


def save(tables: Any, directory: Folder, *, incremental: bool = False) -> None:
    """Writes a checkpoint: rows, optimizer state, counts, thresholds, step, clock and initializer.

    It streams in bounded memory, and replaces the folder's checkpoint only once every file is on
    disk. All workers call it, with a folder that they share.

    Args:
        tables: a table, a layer or a model, or a list or dict of them. Dense weights are not saved.
        directory: a local or mounted folder; it is made if missing.
        incremental: writes only what has changed since the folder's checkpoint. A table that was
            not last saved to, or loaded from, that checkpoint is written in full.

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
    stores, workers, folder = _prepare(tables, directory)
    leads = workers.rank == 0
    with contextlib.ExitStack() as stack:
        with workers.together():
            if leads:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(manifest.locked(folder, writing=True))
                manifest.check_replaceable(folder)
                manifest.sweep(folder)
                stack.callback(manifest.sweep, folder)
        name = int(workers.broadcast("save", tf.constant(secrets.randbits(62) + 1, tf.int64)))
        with workers.together(), _damage_as_data_loss():
            names = [store.name for store in stores]
            old = manifest.base_of_increment(folder, names) if incremental else {}
        entries = {
            store.name: _save_table(store, workers, folder, old.get(store.name), name, number)
            for number, store in enumerate(stores)
        }
        with workers.together():
            if leads:
                manifest.check_shared(folder, entries)
                manifest.commit(folder, entries)


def load(tables: Any, directory: Folder) -> None:
    """Replaces the tables' contents with those saved under their names.

    The tiers and the number of workers may differ from those that saved; `dim` and the kind of
    optimizer may not. No table changes until all have been read and checked.

    Args:
        tables: a table, a layer or a model, or a list or dict of them.
        directory: the folder that `save` wrote.

    Raises:
        FileNotFoundError: the folder holds no checkpoint.
        ValueError: a table is not in it, or was made differently.
        tf.errors.DataLossError: a file is damaged.
    """
    stores, workers, folder = _prepare(tables, directory)
    accept = False
    try:
        with workers.together(), _damage_as_data_loss(), manifest.locked(folder, writing=False):
            entries = manifest.read(folder)
            for store in stores:
                manifest.check_fit(store.config, entries, folder)
            for store in stores:
                _begin_load(store, entries[store.name], folder)
        accept = True
    finally:
        for store in stores:
            store.finish_load(accept)


@contextlib.contextmanager
def _damage_as_data_loss() -> Iterator[None]:
    try:
        yield
    except manifest.DamagedError as error:
        raise tf.errors.DataLossError(None, None, str(error)) from None


def _prepare(tables: Any, directory: Any) -> tuple[list[Store], Workers, Path]:
    if not tf.executing_eagerly():
        raise RuntimeError("save and load must be called outside tf.function")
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
    stale = tf.constant([int(not since or store.stats()["last_save"] != since)])
    if workers.total(f"base {store.name}", stale)[0]:
        saves, since = [], 0
    writers = store.shard.owners
    paths = [folder / manifest.file_name(name, number, workers.rank)] * (workers.rank < writers)
    with workers.together(), store.section():
        checksum = ops.pentad_save(
            store.handle, store.device_records(), strings(paths), since, name
        )
        stats = store.stats()
        facts = [
            int(checksum),
            sum(p.stat().st_size for p in paths),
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
    return {
        **manifest.description(store.config),
        "rows": sum(rows),
        "waiting_ids": sum(waiting),
        "step": stats["step"],
        "saves": [*saves, {"id": f"{name:016x}", "files": files}],
    }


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
