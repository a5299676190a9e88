"""The side of an updatable export that runs in the trainer."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from .._binding.library import HOST, as_tensorflow_errors
from .._core import checks
from .._core.c_interface import Handle
from .._core.native_table import Changes
from .._distributed.workers import Workers
from .._table.table import Table
from .row_codec import RowCodec
from .served_table import ServedTable, TableUpdate
from .updates import Update


class _Followed(NamedTuple):
    table: Table
    codec: RowCodec
    follower: Handle


class Feed:
    """Gives the updates of one export. `export(updatable=True)` makes it.

    Examples:
        >>> import tempfile
        >>> import keras
        >>> import pentad.sparse_embedding as se
        >>> model = keras.Sequential([keras.Input((), dtype="int64"), items := se.Embedding(1)])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     feed = se.export(model, folder, updatable=True)
        ...     served = tf.saved_model.load(folder)
        >>> items.table.assign([7], [[0.5]])
        >>> int(served.signatures["update"](**feed.next())["number"])
        1
        >>> served.serve([7]).numpy().tolist()
        [[0.5]]
    """

    def __init__(
        self, tables: Sequence[ServedTable], variables: Sequence[Any], workers: Workers
    ) -> None:
        self._tables = [_Followed(t.source, t.codec, t.follower) for t in tables if t.follower]
        self._variables, self._workers, self._number = list(variables), workers, 0
        [self._id] = workers.all_gather("feed", [secrets.randbits(63)])[0]

    def next(self, *, full: bool = False) -> dict[str, tf.Tensor]:
        """The next update: the rows that have changed or gone, and the dense weights.

        Call it between steps. All workers do, and each gets the whole update.

        Args:
            full: gives every row, for a server that has missed updates or that another export's
                feed has served. An update is full by itself after a table has been loaded.

        Returns:
            The keyword arguments of the exported model's `update` signature.
        """
        checks.flag("full", full)
        if not tf.executing_eagerly():
            raise RuntimeError("feed.next() must be called outside tf.function")
        # First, so that changes which a failure loses leave a gap that the server refuses.
        self._number += 1
        with as_tensorflow_errors(), tf.device(HOST):
            changes = [each.table._store.native.changes(each.follower) for each in self._tables]
            wanted = full or any(change.everything for change in changes)
            full = [1] in self._workers.all_gather("update", [wanted])
            tables = [
                _whole(each) if full else _changed(each, change)
                for each, change in zip(self._tables, changes, strict=True)
            ]
            feed, number = (tf.constant(value, tf.int64) for value in (self._id, self._number))
            dense = [tf.identity(variable) for variable in self._variables]
            return Update(feed, number, tf.constant(full), tables, dense).by_name()


def _whole(followed: _Followed) -> TableUpdate:
    keys, rows = followed.table.items()
    pool, seed = followed.table._store.initializer()
    return TableUpdate(
        tf.cast(keys, tf.int64),
        followed.codec.encode(rows),
        tf.zeros([0], tf.int64),
        tf.constant(pool),
        tf.constant(seed, tf.int64),
    )


def _changed(followed: _Followed, changes: Changes) -> TableUpdate:
    store = followed.table._store
    keys, removed = tf.constant(changes.keys), tf.constant(changes.removed)
    rows = followed.codec.encode(tf.constant(changes.rows))
    if store.sharded:
        keys, rows = store.workers.gather(f"changes {store.name}", keys, rows)
        [removed] = store.workers.gather(f"removals {store.name}", removed)
    return TableUpdate(keys, rows, removed, tf.zeros([0, store.config.dim]), tf.zeros([], tf.int64))
