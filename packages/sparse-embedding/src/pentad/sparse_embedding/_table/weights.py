"""A table's rows in the list that `get_weights` gives and `set_weights` takes."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .._binding.library import HOST, TICKET_SIZE, ops
from .._core.config import Shard
from .keys import to_keys
from .store import Store


class Rows(NamedTuple):
    """What decides the results of a shard's lookups. As in Keras, optimizer state is no weight."""

    table_name: str
    shard: Shard
    keys: np.ndarray[Any, Any]
    values: np.ndarray[Any, Any]
    pool: np.ndarray[Any, Any]
    seed: int


class TableWeights(np.ndarray[Any, Any]):
    """The value of a table's variable. Copies and pickles carry `rows`; computed arrays do not."""

    rows: Rows

    def __new__(cls, rows: Rows) -> TableWeights:
        weights = np.zeros(TICKET_SIZE, np.float32).view(cls)
        weights.rows = rows
        return weights

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, TableWeights):
            self.rows = source.rows

    def __reduce__(self) -> tuple[Any, ...]:
        return TableWeights, (self.rows,)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(*_plain(inputs), **_plain(kwargs))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.copy:
            return self.copy()
        if function in (np.save, np.savez, np.savez_compressed):
            warnings.warn(
                f"NumPy's files leave out the rows of the table {self.rows.table_name!r}. Use "
                "save_weights, or pickle the list",
                stacklevel=2,
            )
        return function(*_plain(args), **_plain(kwargs))


def _plain(values: Any) -> Any:
    return tf.nest.map_structure(
        lambda value: np.asarray(value) if isinstance(value, TableWeights) else value, values
    )


def snapshot(store: Store) -> TableWeights:
    """Of this worker's shard, so that no other worker has to take part."""
    keys, values = (tensor.numpy() for tensor in store.items())
    return TableWeights(Rows(store.name, store.shard, keys, values, *store.initializer()))


def restore(store: Store, rows: Rows) -> None:
    config = store.config
    if rows.values.shape[1] != config.dim:
        raise ValueError(
            f"the table {store.name!r} has dim={config.dim}, but its weights have "
            f"dim={rows.values.shape[1]}"
        )
    if config.capacity is not None and len(rows.keys) > config.capacity:
        raise ValueError(
            f"the table {store.name!r} has room for {config.capacity} rows, but its weights have "
            f"{len(rows.keys)}"
        )
    keys = to_keys("weights", tf.constant(rows.keys), store.key_dtype)
    store.remove(tf.constant(np.setdiff1d(store.items()[0], rows.keys, assume_unique=True)))
    store.assign(keys, tf.constant(rows.values), defer=False)
    with tf.device(HOST):
        ops.pentad_set_initializer(store.handle, rows.pool, rows.seed)
