"""The table, and the function that makes one."""

from __future__ import annotations

import contextlib
import os
import random
import types
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from .._binding.library import HOST, ops, shaped, unconverted
from .._core.native_table import STATS
from .._distributed.workers import Workers
from .arguments import read_arguments
from .graph_store import GraphStore
from .initializer import draw_pool
from .keys import to_keys, to_tensor
from .layer import TableLayer, read_keras_config
from .optimizers import SparseOptimizer
from .store import Store
from .variable import TableVariable

Folder = str | os.PathLike[str]


@keras.saving.register_keras_serializable("pentad.sparse_embedding")
class Table(TableLayer):
    """Rows by id. `create_table` makes one, and `sparse_lookup` reads and trains it.

    `trainable_variables` is one small variable that stands for all the rows: take its gradient,
    and give both to `Optimizer`. A Keras layer, a model or a `tf.Module` that has a table as an
    attribute trains and saves it with its other weights.

    With several workers, all of them must make each call, except `stats`. In a TF1 graph, each
    method gives tensors or an operation for `Session.run`.
    """

    def __init__(self, store: Store, arguments: dict[str, Any]) -> None:
        super().__init__(name=store.name.replace("/", "."), dtype="float32", autocast=False)
        self.supports_jit = False
        # TensorFlow's checkpoints hold the names `_store` and `_anchor`, so those cannot change.
        self._store = store
        self._made_with = types.SimpleNamespace(**arguments)
        # Not every table's name is one that a graph's operators may have.
        scope = (
            contextlib.nullcontext() if store.in_graph else keras.name_scope(self.name, caller=self)
        )
        with tf.device(HOST), scope:
            self._anchor = TableVariable(store)
        # For `tf.Module` to find, and for no checkpoint to track a second time.
        object.__setattr__(self, "_inner_variables", self._anchor.inner)
        self.built = True

    @property
    def trainable_variables(self) -> list[Any]:
        """The one variable, or none if the table is frozen."""
        variables: list[Any] = super().trainable_variables
        return [v.value for v in variables] if self._store.in_graph else variables

    @property
    def table_name(self) -> str:
        """The name that it was made with."""
        return self._store.name

    @unconverted
    def size(self) -> tf.Tensor:
        """The number of rows over all workers, as an int64 scalar."""
        store = self._store
        rows = store.stat("rows")
        return store.workers.total(f"size {store.name}", rows[None])[0] if store.sharded else rows

    @unconverted
    def items(self) -> tuple[tf.Tensor, tf.Tensor]:
        """A copy of all the ids, in ascending order, and of their rows."""
        store = self._store
        keys, rows = store.items()
        with tf.device(HOST):
            if store.sharded:
                keys, rows = store.workers.gather(f"items {store.name}", keys, rows)
                order = tf.math.top_k(~keys, tf.size(keys)).indices
                keys, rows = tf.gather(keys, order), tf.gather(rows, order)
            return tf.cast(keys, store.key_dtype), rows

    @unconverted
    def assign(self, keys: Any, rows: Any) -> Any:
        """Sets rows, adding those that are missing whatever their count.

        An existing row keeps its optimizer state. Of several rows for one id the last wins, and
        among workers that of the highest rank.

        Args:
            keys: ids of any shape.
            rows: floats of the shape `keys.shape + (dim,)`.
        """
        store, dim = self._store, self._store.config.dim
        keys = self._keys(keys)
        rows = tf.cast(to_tensor("rows", rows, tf.float32), tf.float32)
        if not rows.shape.is_compatible_with(keys.shape.concatenate([dim])):
            raise ValueError(
                f"rows has the shape {rows.shape}, but keys {keys.shape} and dim={dim} need "
                f"{keys.shape.concatenate([dim])}"
            )
        keys, rows = tf.reshape(keys, [-1]), tf.reshape(rows, [-1, dim])
        workers = store.workers
        if workers.count == 1:
            done = store.assign(keys, rows, defer=False)
            return done.op if store.in_graph else None
        with tf.device(HOST):
            plan = workers.plan(f"assign {store.name}", [keys], everyone=not store.sharded)
            [[keys, rows]] = workers.send(plan, [[keys, rows]])
        workers.confirm(store.assign(keys, rows, defer=True))
        return None

    @unconverted
    def remove(self, keys: Any) -> Any:
        """Drops ids with their rows, optimizer state, counts and pending gradients."""
        store = self._store
        done = store.remove(self._from_all(tf.reshape(self._keys(keys), [-1])))
        return done if store.in_graph else None

    @unconverted
    def evict(self) -> tf.Tensor:
        """Drops the ids that have been idle for `eviction_threshold` or longer.

        Returns:
            The number of rows dropped over all workers, as an int64 scalar.
        """
        store = self._store
        with store.section():
            keys = shaped(ops.pentad_evict(store.handle), None)
        if store.sharded:
            # The other workers may have pending gradients for them.
            store.remove(keys := self._from_all(keys))
        return tf.size(keys, tf.int64)

    def stats(self) -> dict[str, Any]:
        """Counts and settings of this worker's shard. The manual's reference lists the keys."""
        if self._store.in_graph:
            return {name: self._store.stat(name) for name in STATS if name != "last_save"}
        if not tf.executing_eagerly():
            raise RuntimeError("stats() gives Python numbers, so call it outside tf.function")
        return {name: value for name, value in self._store.stats().items() if name != "last_save"}

    def _keys(self, keys: Any) -> tf.Tensor:
        tensor = to_tensor("keys", keys, tf.int64)
        if not isinstance(tensor, tf.Tensor):
            raise TypeError(f"keys is a {type(keys).__name__}, and must be dense")
        return to_keys("keys", tensor, self._store.key_dtype)

    def _from_all(self, keys: tf.Tensor) -> tf.Tensor:
        return self._store.workers.gather(f"remove {self.table_name}", keys)[0]

    # What follows is Keras's protocol for saving.

    def save_own_variables(self, store: Any) -> None:
        if self._store.config.saved:
            store["table"] = self._store.serialize().numpy()

    def load_own_variables(self, store: Any) -> None:
        if not self._store.config.saved:
            return
        if "table" not in store:
            raise ValueError(f"the file holds no rows for the table {self.table_name!r}")
        self._store.deserialize(np.asarray(store["table"]))

    def get_config(self) -> dict[str, Any]:
        config = {**vars(self._made_with), "trainable": self.trainable}
        # An `.h5` file cannot read Keras's own initializers back from the form that it gives them.
        if type(config["emb_initializer"]).__module__.startswith("keras."):
            config["emb_initializer"] = keras.initializers.serialize(config["emb_initializer"])
        known = self._store.config
        config |= {
            "key_dtype": known.key_dtype.name,
            "value_dtype": known.value_dtype,
            "dim": known.dim,
        }
        config |= {"padding_keys": list(known.padding) or None, "device": known.device}
        return config | {"ssd_data_path": list(known.folders) or None}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Table:
        arguments = read_keras_config(config, "emb_initializer")
        trainable = arguments.pop("trainable")
        table = create_table(**arguments)
        table.trainable = trainable
        return table


def tables_in(holder: Any) -> list[Table]:
    """The tables of a layer, a model or a `tf.Module`, or of a list or dict of them, each once."""
    if isinstance(holder, keras.layers.Layer):
        return [layer for layer in holder._flatten_layers() if isinstance(layer, Table)]
    if isinstance(holder, tf.Module):
        return tables_in(
            list(holder._flatten(predicate=lambda x: isinstance(x, keras.layers.Layer)))
        )
    if not isinstance(holder, dict | list | tuple):
        raise TypeError(f"tables holds {holder!r}, which is not a table, a layer or a model")
    items = holder.values() if isinstance(holder, dict) else holder
    return list({id(table): table for item in items for table in tables_in(item)}.values())


@unconverted
def create_table(
    key_dtype: tf.DType,
    dim: int | tf.TensorShape,
    name: str,
    emb_initializer: Any,
    device_vocabulary_size: int | None = None,
    host_vocabulary_size: int = 0,
    ssd_vocabulary_size: int = 0,
    ssd_data_path: Folder | Sequence[Folder] | None = None,
    is_save: bool = True,
    is_dp: bool = False,
    init_param: float = 1.0,
    all2all_gradients_op: str = "sum_gradients",
    enable_merge: bool = False,
    padding_keys: int | str | Sequence[int | str] | None = None,
    padding_keys_mask: bool = False,
    padding_keys_len: int | None = None,
    value_dtype: tf.DType = tf.float32,
    shard_num: int | None = None,
    fusion_optimizer_var: bool = True,
    hashtable_threshold: int = 0,
    *,
    optimizer: SparseOptimizer | None = None,
    seed: int | None = None,
    device: str | None = None,
    strategy: tf.distribute.Strategy | None = None,
) -> Table:
    """Makes an empty table. Without any of the three sizes, it grows in memory.

    Args:
        key_dtype: `tf.int32` or `tf.int64`. Every value is a valid id. The second, also spelt
            `tf.string`, takes strings too, by their 64-bit fingerprints.
        dim: the length of a row, 1 to 8192.
        name: 1 to 100 letters, digits, `_`, `.`, `/` or `-`; unique within a checkpoint.
        emb_initializer: a Keras or TF1 initializer, or the name of one. It is called once, for
            the shape `(4096, dim)`, and every id's initial row is picked from that.
        device_vocabulary_size: the rows of the top tier, which is in memory without `device`.
        host_vocabulary_size: the rows of the memory tier.
        ssd_vocabulary_size: the rows of the disk tier. Each size is 10^9 at most, and their sum
            is the capacity.
        ssd_data_path: the folder, or folders, for the disk tier's scratch files.
        is_save: whether checkpoints hold the table.
        is_dp: whether every worker holds the whole table, instead of a shard of the ids.
        init_param: multiplies the initializer's values; from -10 to 10.
        all2all_gradients_op: `"sum_gradients"`, or `"sum_gradients_and_div_by_ranksize"` to
            average the replicas' gradients.
        enable_merge: lets growing tables of one key type and `dim` share one operator and one
            exchange, in `lookup_many` and in the update.
        padding_keys: ids that pooling leaves out and that are never evicted.
        padding_keys_mask: whether the padding keys' rows never change.
        padding_keys_len: with the mask, the default `send_count` of lookups.
        value_dtype: how rows are stored: `tf.float32`; or `tf.bfloat16` or `tf.float16`, with
            stochastic rounding of updates. Lookups and optimizer state are float32.
        shard_num: the partitions of the hash index that threads work on, 1 to 8192.
        fusion_optimizer_var: whether optimizer state lies beside its row, or apart.
        hashtable_threshold: ids from 0 to below this are indexed directly, without hashing.
        optimizer: the table's own optimizer; `Adagrad(0.05)` by default.
        seed: decides the initial rows, in place of the initializer's own. With neither, worker 0
            draws one.
        device: puts the top tier on this device, such as `"GPU:0"`.
        strategy: whose workers share the table; by default, that of the current scope.

    Raises:
        ValueError: an argument is out of range, or needs another.
        TypeError: an argument has the wrong type.
        RuntimeError: `enable_merge` is set together with a size.

    Examples:
        >>> import pentad.sparse_embedding as se
        >>> table = se.create_table(tf.int64, 8, "movies", "random_normal")
        >>> se.sparse_lookup(table, [[3, -1], [3, 2**62]]).shape, int(table.size())
        (TensorShape([2, 2, 8]), 3)
    """
    arguments = dict(locals())
    del arguments["strategy"]
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return _create_in_graph(arguments, strategy)
    with tf.init_scope(), tf.device(HOST):
        config = read_arguments(arguments)
        pool, seed = draw_pool(emb_initializer, init_param, seed, config.dim)
        workers = Workers.of(strategy)
        if workers.count > 1:
            call = f"create {config.name} {config.dim} {config.replicated} {config.optimizer._kind}"
            pool = workers.broadcast(call, pool)
            seed = int(workers.broadcast(call, tf.constant(seed, tf.int64)))
        return Table(Store(config, workers, pool, seed), arguments)


def _create_in_graph(arguments: dict[str, Any], strategy: Any) -> Table:
    if arguments["device"] is not None:
        raise ValueError(
            "device= needs eager execution or tf.function: leave it out in a TF1 graph"
        )
    if (strategy or tf.distribute.get_strategy()).num_replicas_in_sync > 1:
        raise ValueError("strategy has several replicas, but a table in a TF1 graph serves one")
    scope = tf.compat.v1.get_variable_scope()
    if scope.constraint or scope.regularizer not in (None, tf.compat.v1.no_regularizer):
        raise ValueError(
            f"the variable scope {scope.name!r} has a regularizer or a constraint, which cannot "
            "reach a table's rows. Make the table outside it, and penalize the looked-up rows"
        )
    with tf.init_scope():
        graph_seed = tf.compat.v1.get_default_graph().seed
        source = (
            random if graph_seed is None else random.Random(f"{graph_seed} {arguments['name']}")
        )
        with context.eager_mode(), tf.device(HOST):
            config = read_arguments(arguments)
            initializer, factor = arguments["emb_initializer"], arguments["init_param"]
            pool, seed = draw_pool(initializer, factor, arguments["seed"], config.dim, source)
        return Table(GraphStore(config, Workers(), pool.numpy(), seed), arguments)
