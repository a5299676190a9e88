"""A copy of a table that stock operators look up and update, at a cost that ignores its size."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from .._binding.library import HOST
from .._core.native_table import HAS_ROW
from .._lookup.fetch import Found
from .._table.initializer import mix, picks_from_pool
from .._table.table import Table
from .host_array import HostArray
from .row_codec import RowCodec, quantized

_IDS_A_BUCKET = 2


class TableUpdate(NamedTuple):
    """A table's part of an update. Only a full one has the initializer's `pool` and `seed`."""

    ids: Any
    rows: Any
    removed: Any
    pool: Any
    seed: Any


class ServedTable:
    """The exported ids, grouped by hash, and a record for each.

    If it is updatable, a record ends in a word that is 1 while the id has a row. Exported ids are
    then changed in place, and the ids that come later go to a stock hash table.

    Attributes:
        source: the live table.
        follower: if updatable, what the core tells this copy's changes to.
    """

    def __init__(self, table: Table, quantize: str | None, updatable: bool) -> None:
        store = table._store
        self.source, self._dim, self._quantizes = table, store.config.dim, bool(quantize)
        self.codec = RowCodec(self._dim, tf.as_dtype(quantize or store.config.value_dtype))
        with tf.init_scope(), context.eager_mode(), tf.device(HOST):
            # First, so that a change during the copy is sent again instead of never.
            self.follower = store.native.follow() if updatable else None
            keys, rows = table.items()
            keys, words = tf.cast(keys, tf.int64), self.codec.encode(rows)
            self._size, self._buckets = len(keys), len(keys) // _IDS_A_BUCKET + 1
            buckets = self._bucket_of(keys).numpy()
            order, sizes = np.argsort(buckets), np.bincount(buckets, minlength=self._buckets)
            self._longest = max(int(sizes.max()), 1)
            self._starts = HostArray((np.cumsum(sizes) - sizes).astype(np.uint32))
            records = _marked(words) if updatable else words
            # A search reads a window of the longest bucket's size, even at the end.
            self._keys = HostArray(tf.pad(tf.gather(keys, order), [[0, self._longest]]))
            self._records = HostArray(tf.pad(tf.gather(records, order), [[0, 1], [0, 0]]))
            pool, seed = store.initializer()
            self._initializer = [HostArray(part) for part in self._initializer_parts(pool, seed)]
            self._later = None
            if updatable:
                absent = tf.zeros([self.codec.width + 1], tf.int32)
                self._later = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int32, absent)

    def fetch(self, keys: tf.Tensor) -> Found:
        with tf.device(HOST):
            places, known = self._find(keys)
            records = self._records.gather(places)
            if self._later is not None:
                records = tf.where(known[:, None], records, self._later.lookup(keys))
                records = tf.ensure_shape(records, [None, self.codec.width + 1])
                records, known = records[:, :-1], tf.equal(records[:, -1], 1)
            unknown = tf.where(~known)
            fresh = self._initial_rows(tf.gather_nd(keys, unknown))
            rows = tf.tensor_scatter_nd_update(self.codec.decode(records), unknown, fresh)
            return Found(rows, tf.cast(known, tf.uint8) * HAS_ROW)

    def update_spec(self) -> TableUpdate:
        ids = tf.TensorSpec([None], tf.int64)
        rows = tf.TensorSpec([None, self.codec.width], tf.int32)
        pool = tf.TensorSpec([None, self._dim], tf.float32)
        return TableUpdate(ids, rows, ids, pool, tf.TensorSpec([], tf.int64))

    def start_afresh(self, update: TableUpdate) -> None:
        """Drops every row, ahead of a full update."""
        assert self._later is not None
        with tf.device(HOST):
            self._records.scatter(tf.range(self._size, dtype=tf.int64), tf.constant(0))
            self._later.remove(self._later.export()[0])
            parts = self._initializer_parts(update.pool, update.seed)
            for array, part in zip(self._initializer, parts, strict=True):
                array.assign(part)

    def apply(self, update: TableUpdate) -> None:
        assert self._later is not None
        with tf.device(HOST):
            places, known = self._find(update.removed)
            self._records.scatter(places[known], tf.constant(0))
            self._later.remove(update.removed[~known])
            places, known = self._find(update.ids)
            records = _marked(update.rows)
            self._records.scatter(places[known], records[known])
            self._later.insert(update.ids[~known], records[~known])

    def _bucket_of(self, keys: tf.Tensor) -> tf.Tensor:
        return mix(keys) % self._buckets

    def _find(self, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each key's place among the exported ones or else a spare one, and whether it has one."""
        starts = tf.cast(self._starts.gather(self._bucket_of(keys)), tf.int64)
        window = starts[:, None] + tf.range(self._longest, dtype=tf.int64)
        matches = tf.equal(self._keys.gather(window), keys[:, None])
        places = tf.minimum(tf.reduce_min(tf.where(matches, window, self._size), 1), self._size)
        return places, places < self._size

    def _initializer_parts(self, pool: Any, seed: Any) -> list[Any]:
        """The seed, the flat pool, and if that is quantized its columns' scales."""
        values, *scales = quantized(pool, axis=0) if self._quantizes else [pool]
        return [tf.convert_to_tensor(seed, tf.int64), tf.reshape(values, [-1]), *scales]

    def _initial_rows(self, keys: tf.Tensor) -> tf.Tensor:
        seed, pool, *scales = self._initializer
        rows = tf.cast(pool.gather(picks_from_pool(keys, seed.read(), self._dim)), tf.float32)
        return rows * scales[0].read() if scales else rows


def _marked(words: tf.Tensor) -> tf.Tensor:
    return tf.pad(words, [[0, 0], [0, 1]], constant_values=1)
