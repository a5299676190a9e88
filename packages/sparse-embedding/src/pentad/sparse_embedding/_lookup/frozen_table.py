"""A read-only copy of a table that stock operators look up, for an export."""

from __future__ import annotations

import contextvars

import tensorflow as tf

from .._binding.library import HAS_ROW, HOST
from .._table.initializer import initial_rows
from .._table.table import Table
from .fetch import Found


class FrozenTable(tf.Module):
    """Sorted keys and their rows, found by binary search: no initializer has to run first."""

    def __init__(self, table: Table) -> None:
        super().__init__()
        self.workers = table._store.workers
        with tf.init_scope(), tf.device(HOST):
            keys, rows = table.items()
            pool, self._seed = table._store.initializer()
            self._size = len(keys)
            self.keys, self.rows, self.pool = (
                tf.Variable(value, trainable=False)
                for value in (tf.cast(keys, tf.int64), rows, pool)
            )

    def fetch(self, keys: tf.Tensor) -> Found:
        if self._size == 0:
            return Found(initial_rows(keys, self.pool, self._seed), tf.zeros_like(keys, tf.uint8))
        places = tf.searchsorted(self.keys, keys, out_type=tf.int64)
        places = tf.minimum(places, self._size - 1)
        known = tf.gather(self.keys, places) == keys
        unknown = tf.where(~known)
        fresh = initial_rows(tf.gather_nd(keys, unknown), self.pool, self._seed)
        rows = tf.tensor_scatter_nd_update(tf.gather(self.rows, places), unknown, fresh)
        return Found(rows, tf.cast(known, tf.uint8) * HAS_ROW)


# While `export` traces a model: the copies made so far, by the identity of their tables.
EXPORTING: contextvars.ContextVar[dict[int, FrozenTable] | None] = contextvars.ContextVar(
    "exporting", default=None
)
