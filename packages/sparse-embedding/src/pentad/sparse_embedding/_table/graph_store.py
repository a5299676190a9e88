"""A table in a TF1 graph. Like a variable, it has its own contents in each session."""

from __future__ import annotations

from typing import Any, NoReturn

import tensorflow as tf
from tensorflow.python.ops import handle_data_util, resource_variable_ops
from tensorflow.python.training.saving import saveable_object

from .._binding.library import ANCHOR_VALUE, ANONYMOUS, HOST, TICKET_SIZE, empty, new_handle, ops
from .._core.features import Policy
from .store import Store


class GraphStore(Store):
    """Two variables of the session hold the table's handle, and a tensor that owns the table."""

    in_graph = True

    def _open(self, pool: Any, seed: int) -> tf.Tensor:
        self._policy = Policy()
        with tf.name_scope("table"), tf.device(HOST):
            self._pool, self._seed = tf.constant(pool), seed
            self._holder, self._owner = new_handle(dtype=tf.resource), new_handle(dtype=tf.uint8)
            handle = self._current()
            # Control flow needs to know what a handle that it captures refers to.
            handle_data_util.copy_handle_data(new_handle(), handle)
        return handle

    def _current(self) -> tf.Tensor:
        return tf.raw_ops.ReadVariableOp(resource=self._holder, dtype=tf.resource)

    def initialize(self) -> tf.Operation:
        """Makes the session's table, empty."""
        with tf.device(HOST):
            handle = new_handle(ANONYMOUS)
            with tf.control_dependencies([self._create(handle, self._pool, self._seed)]):
                owner = ops.pentad_own(handle)
                return tf.group(
                    tf.raw_ops.AssignVariableOp(resource=self._holder, value=handle),
                    tf.raw_ops.AssignVariableOp(resource=self._owner, value=owner),
                )

    def declare(self, policy: Policy) -> None:
        self._policy = self._policy.updated(policy)

    def deserialize(self, stream: Any) -> tf.Operation:
        """A session may restore without having initialized."""
        with tf.device(HOST):
            exists = tf.raw_ops.VarIsInitializedOp(resource=self._holder)
            step = tf.cond(exists, tf.no_op, self.initialize)
            with tf.control_dependencies([step]):
                handle = self._current()
            step = ops.pentad_set_policy(handle, tf.constant(self._policy.numbers(), tf.int64))
            if not self.config.saved:
                return step
            with tf.control_dependencies([step]):
                step = ops.pentad_load_bytes(handle, stream, list(self.shard))
            with tf.control_dependencies([step]):
                return ops.pentad_finish_load(handle, True)

    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> tf.Operation:
        return self.deserialize(restored_tensors["table"])

    def _destroy_resource(self) -> None:
        """The table goes with its session."""


class GraphVariable(resource_variable_ops.ResourceVariable, saveable_object.SaveableObject):
    """The table's variable, whose initializer makes the table and which saves as the table.

    So every `Saver` that covers the variable covers the rows, whatever its `var_list`.
    """

    def __init__(self, store: GraphStore) -> None:
        def initial_value() -> tf.Tensor:
            with tf.control_dependencies([store.initialize()]):
                return tf.identity(tf.fill([TICKET_SIZE], ANCHOR_VALUE))

        scope = tf.compat.v1.get_variable_scope().name
        super().__init__(initial_value, name="rows")
        self._store, self._key = store, "/".join(filter(None, [scope, store.name, "table"]))

    @property
    def specs(self) -> list[saveable_object.SaveSpec]:
        store = self._store
        stream = store.serialize if store.config.saved else lambda: empty(tf.uint8)
        return [saveable_object.SaveSpec(stream, "", self._key, tf.uint8, self.device)]

    def restore(self, restored_tensors: list[tf.Tensor], restored_shapes: Any) -> tf.Operation:
        filled = super().assign(tf.fill([TICKET_SIZE], ANCHOR_VALUE), read_value=False)
        return tf.group(self._store.deserialize(restored_tensors[0]), filled)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"the variable of the table {self._store.name!r} holds none of its rows, so it cannot "
            "be averaged, decayed or constrained. Leave it out of the list of variables, and set "
            "rows with table.assign()"
        )

    assign = assign_add = assign_sub = _refuse
    # ExponentialMovingAverage starts its average from this.
    initial_value = property(_refuse)
