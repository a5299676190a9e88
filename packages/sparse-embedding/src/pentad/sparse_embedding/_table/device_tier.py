"""The top tier on a device: variables that stock operators gather from and scatter to.

The core says which slot holds which id. It keeps each record that it sends up until the write is
confirmed, so a step that is cut short loses nothing: the next call delivers the record again.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from .._binding.library import (
    HOST,
    TICKET_SIZE,
    Resource,
    fresh_name,
    new_handle,
    ops,
    shaped,
)
from .._core.config import Config
from .._core.native_table import FROZEN, HAS_ROW


class _Resource(Resource):
    """A stock resource that checkpoints leave out, since the table saves its contents."""

    def __init__(self, device: str, create: Callable[[], tf.Tensor]) -> None:
        super().__init__(device=device)
        self._create = create
        self._resource_handle = self._create_resource()

    def _create_resource(self) -> tf.Tensor:
        with tf.device(self._resource_device):
            return self._create()

    def _destroy_resource(self) -> None:
        with tf.device(self._resource_device):
            tf.raw_ops.DestroyResourceOp(resource=self.handle, ignore_lookup_error=True)


class _GradientBuffer(_Resource):
    """A gradient function sees only its operator, so it finds this variable by name.

    TensorFlow caches kernels for each name for ever. So a name goes on to another buffer, unless
    a SavedModel holds it.
    """

    _free_names: ClassVar[list[str]] = []

    def __init__(self, device: str, dim: int) -> None:
        try:
            self.name = self._free_names.pop()
        except IndexError:
            self.name = f"pentad_{uuid.uuid4().hex}"
        self.is_exported = False
        super().__init__(device, functools.partial(_zeros, [0, dim], tf.float32, self.name))

    def _destroy_resource(self) -> None:
        super()._destroy_resource()
        if not self.is_exported:
            self._free_names.append(self.name)


def _zeros(shape: list[int], dtype: tf.DType, name: str | None = None) -> tf.Tensor:
    handle = new_handle(name, dtype)
    tf.raw_ops.AssignVariableOp(resource=handle, value=tf.zeros(shape, dtype))
    return handle


@contextlib.contextmanager
def _locked(table: tf.Tensor, mutex: tf.Tensor, inputs: Sequence[Any]) -> Iterator[list[Any]]:
    """Holds the mutex from when `inputs` are ready until all that is put in the list has run.

    The list ends with the release.
    """
    with tf.device(HOST), tf.control_dependencies(inputs):
        lock = tf.raw_ops.MutexLock(mutex=mutex)
    results: list[Any] = []
    try:
        with tf.control_dependencies([lock]):
            yield results
        with tf.device(HOST), tf.control_dependencies(results):
            results.append(ops.pentad_release(table, lock))
    finally:
        del lock


class DeviceTier:
    """Read and write it only inside `section`."""

    def __init__(self, table: tf.Tensor, config: Config[Any], device: str) -> None:
        self.name, self._table, self._dim = device, table, config.dim
        stored = tf.as_dtype(config.value_dtype)
        apart = (not config.fused or stored != tf.float32) and config.width > config.dim
        self._widths = [config.dim, config.width - config.dim] if apart else [config.width]
        self._dtypes = [stored, tf.float32][: len(self._widths)]
        self._parts = [
            _Resource(device, functools.partial(_zeros, [config.device_rows, width], dtype))
            for width, dtype in zip(self._widths, self._dtypes, strict=True)
        ]
        self._mutex = _Resource(HOST, lambda: tf.raw_ops.MutexV2(shared_name=fresh_name()))
        self._buffer = _GradientBuffer(device, config.dim)

    def resources(self) -> dict[str, _Resource]:
        """What a SavedModel has to make anew."""
        return {"mutex": self._mutex} | {f"part_{i}": part for i, part in enumerate(self._parts)}

    def exported(self, table: tf.Tensor, twins: Any) -> DeviceTier:
        """This tier in the graph of a SavedModel, given the twins of its `resources` there."""
        tier, self._buffer.is_exported = copy.copy(self), True
        tier._table, tier._mutex = table, twins[self._mutex]
        tier._parts = [twins[part] for part in self._parts]
        return tier

    @contextlib.contextmanager
    def section(self, *inputs: tf.Tensor) -> Iterator[list[Any]]:
        """Sole use of the tier, with the device holding all that the core thinks it does."""
        lock = _locked(self._table, self._mutex.handle, inputs)
        with lock as results, tf.control_dependencies([self.deliver()]):
            yield results

    def deliver(self) -> Any:
        """Writes the records that the core has sent up."""
        with tf.device(HOST):
            slots, records = ops.pentad_inbound(self._table)
        written = self.write(shaped(slots, None), shaped(records, None, sum(self._widths)))
        with tf.device(HOST), tf.control_dependencies(written):
            return ops.pentad_confirm(self._table)

    def write(self, slots: tf.Tensor, records: tf.Tensor) -> list[Any]:
        with tf.device(self.name):
            pieces = map(tf.cast, tf.split(records, self._widths, 1), self._dtypes)
            return [
                tf.raw_ops.ResourceScatterUpdate(resource=part.handle, indices=slots, updates=piece)
                for part, piece in zip(self._parts, pieces, strict=True)
            ]

    def records(self, slots: tf.Tensor | None = None) -> tf.Tensor:
        """The rows and their optimizer state; all of them without `slots`."""
        with tf.device(self.name):
            parts = zip(self._parts, self._dtypes, strict=True)
            records = tf.concat([_read(part.handle, slots, dtype) for part, dtype in parts], axis=1)
            return shaped(records, None, sum(self._widths))

    def rows(self, slots: tf.Tensor, host_rows: tf.Tensor) -> tf.Tensor:
        """A row for each slot. Only those of `host_rows` whose slot is -1 cross to the device."""
        with tf.device(HOST):
            elsewhere = tf.where(slots < 0)
            others = tf.gather(host_rows, elsewhere[:, 0])
            slots = tf.maximum(slots, 0)
        with tf.device(self.name):
            rows = _read(self._parts[0].handle, slots, self._dtypes[0])[:, : self._dim]
            return shaped(tf.tensor_scatter_nd_update(rows, elsewhere, others), None, self._dim)

    def attach(
        self, rows: tf.Tensor, anchor: tf.Tensor, keys: tf.Tensor, flags: tf.Tensor
    ) -> tf.Tensor:
        """The same rows, with a gradient that goes to this tier's buffer."""
        with tf.device(HOST):
            zeros = ops.pentad_attach(
                self._table, self._mutex.handle, anchor, keys, flags, self._buffer.name, self.name
            )
        with tf.device(self.name):
            first = tf.zeros(tf.shape(rows)[:1], tf.int32)
            return rows + tf.gather(shaped(zeros, 1, self._dim), first)

    def collect(self, ticket: tf.Tensor, hold: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """The ids and the summed gradient that a ticket stands for, the second on the device."""
        with _locked(self._table, self._mutex.handle, [ticket]) as results:
            with tf.device(HOST):
                keys, sources, targets, weights = ops.pentad_collect_on_device(
                    self._table, ticket, hold
                )
                count = tf.size(keys)
            with tf.device(self.name):
                terms = _read(self._buffer.handle, shaped(sources, None)) * weights[:, None]
                results.append(tf.math.unsorted_segment_sum(terms, targets, count))
        return shaped(keys, None), shaped(results[0], None, self._dim)


def _read(handle: tf.Tensor, slots: tf.Tensor | None, dtype: tf.DType = tf.float32) -> tf.Tensor:
    if slots is None:
        values = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
    else:
        values = tf.raw_ops.ResourceGather(resource=handle, indices=slots, dtype=dtype)
    return tf.stop_gradient(tf.cast(values, tf.float32))


@tf.RegisterGradient("PentadAttach")
def _push(op: tf.Operation, gradient: tf.IndexedSlices) -> list[tf.Tensor | None]:
    """Appends the rows' gradient to the buffer, and drops from it what is no longer pending."""
    table, mutex, _, keys, flags = op.inputs
    device = tf.compat.as_str(op.get_attr("buffer_device"))
    values = gradient.values
    with tf.device(HOST):
        live = tf.equal(tf.cast(flags, tf.int32) & (HAS_ROW | FROZEN), HAS_ROW)
    with tf.device(device):
        squares = tf.reduce_sum(values * values, axis=1)
        norm = tf.sqrt(tf.reduce_sum(tf.where(live, squares, 0.0)))
    with _locked(table, mutex, [norm]) as results, tf.device(device):
        buffer = new_handle(tf.compat.as_str(op.get_attr("buffer")))
        held = tf.raw_ops.VariableShape(input=buffer)[0]
        with tf.device(HOST):
            ticket, kept = ops.pentad_push_on_device(table, keys, flags, norm, held)
        joined = tf.concat([_read(buffer, shaped(kept, None)), values], axis=0)
        results.append(tf.raw_ops.AssignVariableOp(resource=buffer, value=joined))
    # A backward function drops whatever its results do not depend on.
    with tf.device(HOST), tf.control_dependencies(results):
        return [None, None, shaped(tf.identity(ticket), TICKET_SIZE), None, None]
