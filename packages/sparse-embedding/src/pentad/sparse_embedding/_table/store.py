"""One worker's shard of a table: a handle to the core, and the device tier if there is one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from .._binding.library import HOST, LIBRARY, Resource, empty, new_handle, ops, shaped, unconverted
from .._core.c_interface import Handle
from .._core.config import Config, Shard
from .._core.features import Policy
from .._core.native_table import STATS, NativeTable
from .._distributed.workers import Workers, shared_replica_context
from .._storage.chain import History
from .device_tier import DeviceTier
from .optimizers import SparseOptimizer


class Store(Resource):
    """The core's table lives as long as this object. TensorFlow's checkpoints save it whole.

    Attributes:
        in_graph: whether it belongs to a TF1 graph.
        history: the checkpoints that it wrote or loaded.
        stepped: whether an optimizer has taken it on.
    """

    in_graph = stepped = False

    def __init__(
        self, config: Config[SparseOptimizer], workers: Workers, pool: tf.Tensor, seed: int
    ) -> None:
        super().__init__(device=HOST)
        self.workers, self.history = workers, History()
        self.sharded = workers.count > 1 and not config.replicated
        self.config = config.per_worker(workers.count) if self.sharded else config
        config.make_folders()
        with tf.init_scope():
            self._resource_handle = self._open(pool, seed)
            self.device = None
            if config.device:
                self.device = DeviceTier(self.handle, self.config, config.device)

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def key_dtype(self) -> tf.DType:
        return tf.as_dtype(self.config.key_dtype)

    @property
    def shard(self) -> Shard:
        return Shard(self.workers.rank, self.workers.count) if self.sharded else Shard()

    @functools.cached_property
    def native(self) -> NativeTable:
        """The same table through the C interface, for eager calls."""
        with tf.device(HOST):
            handle = Handle(LIBRARY, int(ops.pentad_share(self.handle)))
        return NativeTable(handle, self.config, self.device)

    def resident(self) -> DeviceTier | None:
        """The device tier, if rows and gradients can stay there: no other replica needs them."""
        alone = self.workers.count == 1 and shared_replica_context() is None
        return self.device if alone else None

    def stat(self, name: str) -> tf.Tensor:
        with tf.device(HOST):
            return shaped(ops.pentad_stats(self.handle), len(STATS))[STATS.index(name)]

    def step(self) -> tf.Tensor:
        return self.stat("step")

    def stats(self) -> dict[str, int]:
        with tf.device(HOST):
            return dict(zip(STATS, ops.pentad_stats(self.handle).numpy().tolist(), strict=True))

    def initializer(self) -> tuple[np.ndarray[Any, Any], int]:
        """The pool and the seed, which loading a checkpoint replaces."""
        # While a SavedModel is written, tf.init_scope leads to its graph.
        with context.eager_mode(), tf.device(HOST):
            pool, seed = ops.pentad_initializer(self.handle)
            return pool.numpy(), int(seed)

    @contextlib.contextmanager
    def section(self, *inputs: tf.Tensor) -> Iterator[list[Any]]:
        """A block of host operators that no other thread's use of the device tier splits."""
        block: contextlib.AbstractContextManager[list[Any]]
        block = self.device.section(*inputs) if self.device else contextlib.nullcontext([])
        with block as results, tf.device(HOST):
            yield results

    def device_records(self) -> tf.Tensor:
        return self.device.records() if self.device else empty(tf.float32)

    def items(self) -> tuple[tf.Tensor, tf.Tensor]:
        with self.section():
            keys, rows = ops.pentad_items(self.handle, self.device_records())
        return shaped(keys, None), shaped(rows, None, self.config.dim)

    def assign(self, keys: tf.Tensor, rows: tf.Tensor, defer: bool) -> tf.Tensor:
        with self.section(keys, rows):
            slots, records = empty(tf.int32), empty(tf.float32)
            if self.device:
                slots = shaped(ops.pentad_slots(self.handle, keys), None)
                slots = tf.boolean_mask(slots, slots >= 0)
                records = self.device.records(slots)
            return ops.pentad_assign(self.handle, keys, rows, slots, records, defer)

    def remove(self, keys: tf.Tensor) -> Any:
        with self.section(keys):
            return ops.pentad_remove(self.handle, keys)

    def declare(self, policy: Policy) -> None:
        """Gives thresholds ahead of the first training lookup, to win over a checkpoint's."""
        with tf.init_scope(), tf.device(HOST):
            ops.pentad_set_policy(self.handle, tf.constant(policy.numbers(), tf.int64))

    def finish_load(self, accept: bool) -> Any:
        with self.section():
            return ops.pentad_finish_load(self.handle, accept)

    def serialize(self) -> tf.Tensor:
        """The whole table, from all workers, as the bytes of a checkpoint."""
        with self.section():
            stream = shaped(ops.pentad_serialize(self.handle, self.device_records()), None)
        return self.workers.gather(f"serialize {self.name}", stream)[0] if self.sharded else stream

    def deserialize(self, stream: Any) -> Any:
        with tf.device(HOST):
            ops.pentad_load_bytes(self.handle, stream, list(self.shard))
        return self.finish_load(True)

    def _open(self, pool: Any, seed: int) -> tf.Tensor:
        with tf.device(HOST):
            handle = new_handle()
            self._create(handle, pool, seed)
        return handle

    def _create(self, handle: tf.Tensor, pool: Any, seed: int) -> Any:
        threads = tf.config.threading.get_intra_op_parallelism_threads()
        return ops.pentad_create(handle, *self.config.spec(seed, threads), pool)

    # What follows is TensorFlow's protocol for checkpoints and SavedModels.

    @unconverted
    def _create_resource(self) -> tf.Tensor:
        return self._open(*self.initializer())

    def _destroy_resource(self) -> None:
        with tf.device(HOST):
            ops.pentad_destroy(self.handle)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        children: dict[str, Any] = super()._trackable_children(save_type, **kwargs)
        if save_type == "savedmodel" and self.workers.count > 1:
            raise ValueError(
                f"table {self.name!r} is shared by {self.workers.count} workers, so a SavedModel "
                "cannot hold it as it is. Use pentad.sparse_embedding.export"
            )
        if save_type == "savedmodel" and self.device:
            children |= self.device.resources()
        return children

    def _deserialization_dependencies(self, children: dict[str, Any]) -> dict[str, Any]:
        return dict(self.device.resources()) if self.device else {}

    def _export_to_saved_model_graph(self, object_map: Any, **kwargs: Any) -> Any:
        exported = super()._export_to_saved_model_graph(object_map, **kwargs)
        if self.device:
            twin = object_map[self]
            twin.device = self.device.exported(twin.handle, object_map)
        return exported

    @unconverted
    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {"table": self.serialize() if self.config.saved else empty(tf.uint8)}

    @unconverted
    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> Any:
        return self.deserialize(restored_tensors["table"]) if self.config.saved else tf.no_op()


def merged_groups(stores: list[Store]) -> list[list[int]]:
    """Positions in `stores` that share one operator. A table's own uses keep their order."""
    groups: list[list[int]] = []
    open_groups: dict[object, list[int]] = {}
    for position, store in enumerate(stores):
        config = store.config
        peers = id(store.workers) if store.workers.count > 1 else None
        kind = (config.key_dtype, config.dim, store.sharded, peers) if config.merged else position
        group = open_groups.get(kind)
        if group is None or any(stores[other] is store for other in group):
            group = open_groups[kind] = []
            groups.append(group)
        group.append(position)
    return groups
