"""Saves tables to a folder, loads them, and streams their rows."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from .._core.native_table import Records
from .._storage import save_load
from .._storage import scan as scanning
from .._storage.directory import directory_at
from .._storage.folder import LOAD_TIMEOUT, SAVE_TIMEOUT
from .._storage.manifest import TorchSettings
from ._ranks import Ranks
from ._table import Folder, Table, tables_in


def save(
    tables: Any, directory: Folder, *, incremental: bool = False, timeout: float = SAVE_TIMEOUT
) -> None:
    """Writes the tables' checkpoint, which either framework loads. Dense weights are not in it.

    It is streamed and atomic. All ranks call it, and each writes its own shard.

    Args:
        tables: a model, a layer or a table, or a list or dict of them.
        directory: a local or mounted folder that all ranks share.
        incremental: adds only the changes to the folder's checkpoint, where that can be done.
        timeout: the seconds to wait while a stalled process holds the folder.

    Examples:
        >>> import torch
        >>> import pentad.sparse_embedding.torch as se
        >>> items, copy = (se.Embedding(1, name="items") for _ in range(2))
        >>> items.table.assign([5], [[0.5]])
        >>> se.save(items, "tables")
        >>> se.load(copy, "tables")
        >>> copy(torch.tensor(5)).tolist()
        [0.5]
    """
    save_load.save(*_parts_of(tables), directory_at(directory), incremental, timeout)


def load(
    tables: Any, directory: Folder, *, rows_only: bool = False, timeout: float = LOAD_TIMEOUT
) -> None:
    """Gives each table what was saved under its name, by either framework on any number of ranks.

    Args:
        tables: a model, a layer or a table, or a list or dict of them. All change, or none.
        directory: the checkpoint's folder.
        rows_only: starts the optimizer afresh, so that it may be of another kind.
        timeout: the seconds to wait while a stalled save holds the folder.

    Raises:
        FileNotFoundError: there is no checkpoint.
        ValueError: it lacks a table, or has one with another `dim` or optimizer.
        DamagedError: a file is damaged.
    """
    save_load.load(*_parts_of(tables), directory_at(directory), rows_only, timeout)
    for table in tables_in(tables):
        if table._store.config.saved:
            table._pending.forget(table.anchor.grad, None)


def scan(
    source: Any, name: str | None = None, *, batch_size: int = scanning.BATCH_SIZE
) -> Iterator[Records]:
    """Streams ids, rows, counts and last-seen times as NumPy arrays, in bounded memory.

    Args:
        source: a table or its layer, for this rank's shard; or a checkpoint's folder.
        name: which of the checkpoint's tables, if it has several.
        batch_size: the rows of each batch but the last.
    """
    if isinstance(source, str | os.PathLike):
        return scanning.scan(directory_at(source), name, batch_size)
    if len(found := list(tables_in(source))) != 1:
        raise ValueError(f"source holds {len(found)} tables, and must be one")
    found[0]._store.join()
    return scanning.scan(found[0]._store.native, name, batch_size)


def _parts_of(tables: Any) -> tuple[list[save_load.Part], Ranks]:
    names = tables_in(tables)
    if not names:
        raise ValueError(f"tables={tables!r} holds no table")
    ranks = [table._store.join() for table in names]
    parts = [_part_of(table, name) for table, name in names.items()]
    # Groups of one size may still have different members.
    groups = (id(each) if each.count > 1 else 0 for each in ranks)
    return save_load.checked_parts(parts, groups), ranks[0]


def _part_of(table: Table, name: str) -> save_load.Part:
    store, config, rate = table._store, table._store.config, None
    if (group := table._param_group) and group["lr"] != config.optimizer.learning_rate:
        rate = float(group["lr"])
    settings = TorchSettings(list(config.padding), config.frozen_padding, rate)
    return save_load.Part(name, store.native, store.shard, store.history, settings)
