"""The side of an updatable export that runs in the server, in stock operators."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from .._binding.library import HOST
from .._core.config import POOL_ROWS
from .host_array import HostArray
from .served_table import ServedTable, TableUpdate


class Update(NamedTuple):
    """What brings a server from one state of a model to the next. A `full` one fits any state."""

    feed: Any
    number: Any
    full: Any
    tables: Sequence[TableUpdate]
    dense: Sequence[Any]

    def by_name(self) -> dict[str, Any]:
        named = {"feed": self.feed, "number": self.number, "full": self.full}
        for i, table in enumerate(self.tables):
            named |= {f"table_{i}_{field}": value for field, value in table._asdict().items()}
        return named | {f"dense_{i}": value for i, value in enumerate(self.dense)}


class Updates:
    """Applies updates one at a time, so that each request sees the model before one or after it.

    Requests take no lock, as under a seqlock: one that an update overlapped runs again with it.
    """

    def __init__(self, tables: Sequence[ServedTable], variables: Sequence[Any], feed: int) -> None:
        self._tables, self._variables = tables, variables
        self._mutex = f"pentad_{uuid.uuid4().hex}"
        self._feed, self._number, self._begun, self._ended = (
            HostArray(tf.constant(value, tf.int64)) for value in (feed, 0, 0, 0)
        )
        whole = tf.TensorSpec([], tf.int64)
        self._layout = Update(
            whole,
            whole,
            tf.TensorSpec([], tf.bool),
            [table.update_spec() for table in tables],
            [tf.TensorSpec(variable.shape, variable.dtype) for variable in variables],
        )
        self._specs = {
            name: tf.TensorSpec(spec.shape, spec.dtype, name)
            for name, spec in self._layout.by_name().items()
        }
        self.update = tf.function(self._update, input_signature=[self._specs], autograph=False)
        self.status = tf.function(self._status, input_signature=[], autograph=False)

    def resources(self) -> list[HostArray]:
        return [self._feed, self._number, self._begun, self._ended]

    def signature(self) -> Any:
        """`update`, with a keyword for each tensor."""
        by_keyword = tf.function(lambda **named: self.update(named), autograph=False)
        return by_keyword.get_concrete_function(**self._specs)

    def between(self, serve: Any, signature: list[Any]) -> Any:
        """`serve`, with no update in its midst."""

        def guarded(*inputs: Any) -> Any:
            ended = self._ended.read()
            with tf.control_dependencies([ended]):
                outputs = serve(*inputs)
            with tf.control_dependencies(tf.nest.flatten(outputs, expand_composites=True)):
                calm = tf.equal(self._begun.read(), ended)
            return tf.cond(calm, lambda: outputs, lambda: self._locked(lambda: serve(*inputs)))

        return tf.function(guarded, input_signature=signature, autograph=False)

    def _locked(self, work: Callable[[], Any]) -> Any:
        with tf.device(HOST):
            lock = tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2(shared_name=self._mutex))
        with tf.control_dependencies([lock]):
            results = work()
        done = tf.nest.flatten(results, expand_composites=True)
        with tf.device(HOST), tf.control_dependencies(done):
            released = tf.raw_ops.ConsumeMutexLock(mutex_lock=lock)
        with tf.control_dependencies([released]):
            return tf.nest.map_structure(tf.identity, results, expand_composites=True)

    def _status(self) -> dict[str, tf.Tensor]:
        status: dict[str, tf.Tensor] = self._locked(
            lambda: {"feed": self._feed.read(), "number": self._number.read()}
        )
        return status

    def _update(self, named: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        values = [named[name] for name in self._specs]
        update = tf.nest.pack_sequence_as(self._layout, values)
        return {"number": self._locked(lambda: self._apply(update))}

    def _apply(self, update: Update) -> tf.Tensor:
        def start_afresh() -> None:
            for table, part in zip(self._tables, update.tables, strict=True):
                table.start_afresh(part)

        # As a function, all of its writes lie between the control dependencies of its call.
        @tf.function(autograph=False)
        def write() -> tf.Tensor:
            tf.cond(update.full, start_afresh, lambda: None)
            for table, part in zip(self._tables, update.tables, strict=True):
                table.apply(part)
            for variable, value in zip(self._variables, update.dense, strict=True):
                tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)
            self._feed.assign(update.feed)
            self._number.assign(update.number)
            return self._number.read()

        with tf.control_dependencies(self._checks(update)):
            turn = self._begun.read() + 1
            begun = self._begun.assign(turn)
        with tf.control_dependencies([begun]):
            written = write()
        with tf.control_dependencies([written]):
            ended = self._ended.assign(turn)
        with tf.control_dependencies([ended]):
            return tf.identity(written)

    def _checks(self, update: Update) -> list[Any]:
        """All that can refuse an update. A `Session` checks no shapes by itself."""
        number, same_feed = self._number.read(), tf.equal(update.feed, self._feed.read())
        follows = tf.where(
            update.full,
            ~same_feed | (update.number > number),
            same_feed & tf.equal(update.number, number + 1),
        )
        message = tf.strings.format(
            "update {} is refused: the model has had number {}, and takes the next of its own "
            "feed. After a gap or a restart, send feed.next(full=True)",
            (update.number, number),
        )
        message += tf.where(same_feed, "", ". This one comes from another export")
        checks = [tf.debugging.Assert(follows, [message])]
        for name, value in update.by_name().items():
            checks.append(tf.ensure_shape(value, self._specs[name].shape))
        for part in update.tables:
            whole = tf.equal(tf.size(part.ids), tf.shape(part.rows)[0])
            whole &= tf.equal(tf.shape(part.pool)[0], tf.where(update.full, POOL_ROWS, 0))
            checks.append(tf.debugging.Assert(whole, ["the update's tensors do not match"]))
        return checks
