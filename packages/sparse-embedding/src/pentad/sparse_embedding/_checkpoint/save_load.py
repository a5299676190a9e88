"""Saves tables to a folder, loads them, and streams their rows."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from .._binding.library import as_tensorflow_errors
from .._core.config import Config
from .._core.native_table import Records
from .._distributed.workers import Workers
from .._storage import manifest, save_load
from .._storage import scan as scanning
from .._storage.directory import directory_at
from .._storage.folder import LOAD_TIMEOUT, SAVE_TIMEOUT
from .._table.optimizers import SparseOptimizer
from .._table.table import Folder, tables_in
from .gfile import GFileDirectory


def save(
    tables: Any, directory: Folder, *, incremental: bool = False, timeout: float = SAVE_TIMEOUT
) -> None:
    """Writes a checkpoint: rows, optimizer state, counts, thresholds, step, clock and initializer.

    It streams in bounded memory, and replaces the folder's checkpoint only once every file is on
    disk. All workers call it, with a folder that they share. If it replaces a checkpoint that these
    tables neither wrote nor loaded, it warns, and keeps that one in the subfolder `replaced`.

    Args:
        tables: a table, a layer or a model, or a list or dict of them. Dense weights are not saved.
        directory: a folder, or a URL that `tf.io.gfile` can write to. It is made if missing.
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
    save_load.save(*parts_of(tables), directory_at(directory, GFileDirectory), incremental, timeout)


def load(
    tables: Any, directory: Folder, *, rows_only: bool = False, timeout: float = LOAD_TIMEOUT
) -> None:
    """Replaces the tables' contents with those saved under their names.

    The tiers, `value_dtype` and the number of workers may differ from those that saved; `dim` may
    not. No table changes until all have been read and checked, and then all do at once. Thresholds
    that the program has given a table win over the saved ones.

    Args:
        tables: a table, a layer or a model, or a list or dict of them.
        directory: the folder that `save` wrote, or a manager's, for its newest checkpoint.
        rows_only: leaves out the optimizer's state and step count, which start afresh. The table's
            optimizer may then be of another kind than the saved one.
        timeout: the seconds to wait for a save that holds the folder and writes nothing.

    Raises:
        FileNotFoundError: the folder holds no checkpoint.
        ValueError: a table is not in it, or was made differently, as without PyTorch's padding.
        tf.errors.DataLossError: a file is damaged.
        TimeoutError: a save is stalled.
    """
    parts, workers = parts_of(tables)

    def checked(found: manifest.Manifest) -> manifest.Tables:
        for part in parts:
            if "torch" in (entry := found.tables.get(part.name, {})):
                _check_torch_settings(part.table.config, entry, rows_only)
        return found.tables

    folder = directory_at(directory, GFileDirectory)
    save_load.load(parts, workers, folder, rows_only, timeout, checked)


def _check_torch_settings(
    config: Config[SparseOptimizer], entry: dict[str, Any], rows_only: bool
) -> None:
    """Traced functions hold a table's padding and rate, so a load cannot change those."""
    saved = manifest.TorchSettings(**entry["torch"])
    if not set(saved.padding_keys) <= set(config.padding):
        raise ValueError(
            f"the table {config.name!r} was saved by PyTorch with padding ids, which it would pool "
            f"and train here. Make it with padding_keys={saved.padding_keys}, "
            f"padding_keys_mask={saved.padding_keys_mask}"
        )
    if rows_only:
        return
    lacking = ["padding_keys_mask=True"] * (saved.padding_keys_mask and not config.frozen_padding)
    if saved.learning_rate is not None:
        rate = float(config.optimizer._rate(lambda: tf.constant(entry["step"], tf.int64)))
        if not math.isclose(rate, saved.learning_rate, rel_tol=1e-4):
            lacking.append(f"the scheduled learning_rate={saved.learning_rate:g}, not {rate:g}")
    if lacking:
        warnings.warn(
            f"to train on as it did in PyTorch, the table {config.name!r} needs "
            + " and ".join(lacking),
            stacklevel=5,
        )


def scan(
    source: Any, name: str | None = None, *, batch_size: int = scanning.BATCH_SIZE
) -> Iterator[Records]:
    """Streams ids, rows, counts and last-seen times, in bounded memory and in no given order.

    Args:
        source: a table or its layer, for this worker's shard; or a checkpoint's folder, for the
            whole table. Saves to that folder wait until the scan has ended.
        name: which of the checkpoint's tables, if it has several.
        batch_size: the rows of each batch but the last.

    Examples:
        >>> import pentad.sparse_embedding as se
        >>> table = se.create_table(tf.int64, 2, "t", "ones")
        >>> _ = se.sparse_lookup(table, [7, 9, 7], timestamp=1000)
        >>> for ids, rows, counts, last_seen in se.scan(table):
        ...     print(ids, rows.shape, counts, last_seen)
        [7 9] (2, 2) [2 1] [1000 1000]
    """
    _check_eager()
    if isinstance(source, keras.layers.Layer | tf.Module):
        if len(found := tables_in(source)) != 1:
            raise ValueError(f"source holds {len(found)} tables, and must be one")
        batches = scanning.scan(found[0]._store.native, name, batch_size)
    else:
        batches = scanning.scan(directory_at(source, GFileDirectory), name, batch_size)

    def translated() -> Iterator[Records]:
        with as_tensorflow_errors():
            yield from batches

    return translated()


def parts_of(tables: Any) -> tuple[list[save_load.Part], Workers]:
    _check_eager()
    stores = [table._store for table in tables_in(tables)]
    if not stores:
        raise ValueError(f"tables={tables!r} holds no table")
    parts = [save_load.Part(s.name, s.native, s.shard, s.history) for s in stores]
    return save_load.checked_parts(parts, (s.workers.count for s in stores)), stores[0].workers


def _check_eager() -> None:
    if not tf.executing_eagerly():
        raise RuntimeError(
            "save, load and scan must be called outside tf.function. In a TF1 graph, use "
            "tf.compat.v1.train.Saver"
        )
