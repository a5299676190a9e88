"""The processes that share a table, and their all-to-all, all-gather and all-reduce, on the CPU."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .._binding.library import (
    FAILURE_WORDS,
    HOST,
    as_tensorflow_errors,
    empty,
    ops,
    shaped,
    strings,
)
from .._core.native_table import NO_TIME
from .watchdog import Watchdog

DEFAULT_TIMEOUT_SECONDS = 300.0
# TensorFlow numbers its own groups from 1.
_GROUP_KEY = 0x5E000000
# The keys below 1000 belong to padded messages, one for each size.
_RANK_INSTANCE, _FAILURE_INSTANCE, _SUM_INSTANCES = 1000, 1001, 2000

Columns = Sequence[Sequence[tf.Tensor]]


class SendLimit(NamedTuple):
    """The most distinct ids of a table that may go to one worker; None for any number."""

    table_name: str = ""
    send_count: int | None = None


class _Side(NamedTuple):
    """One end of an all-to-all: its counts, and for each table the rows that it reads or writes."""

    counts: tf.Tensor
    rows: Sequence[tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Plan:
    """Who sends how many rows of each table to whom."""

    order: list[tf.Tensor]
    sent: tf.Tensor
    received: tf.Tensor
    most: tf.Tensor
    latest: tf.Tensor


class Workers:
    """One process's view of its peers. Every method but `of` must be called by all of them."""

    def __init__(self, count: int = 1, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self.count, self.rank = count, 0
        if count > 1:
            self._watchdog = Watchdog(timeout)
            self._token = self._watchdog.token
            with tf.init_scope(), tf.device(HOST):
                self.rank = int(self._all_to_all(tf.range(count), _RANK_INSTANCE)[0])

    @classmethod
    def of(cls, strategy: Any) -> Workers:
        """The workers of `strategy`, or of the current scope if that is None."""
        if strategy is None:
            strategy = tf.distribute.get_strategy()
        if not isinstance(strategy, tf.distribute.Strategy):
            raise TypeError(f"strategy={strategy!r} is not a tf.distribute.Strategy")
        if isinstance(strategy, tf.distribute.ParameterServerStrategy | tf.distribute.TPUStrategy):
            raise ValueError(
                f"strategy={type(strategy).__name__} is not supported: use "
                "MultiWorkerMirroredStrategy or MirroredStrategy"
            )
        count = strategy.num_replicas_in_sync // local_replicas(strategy)
        if count == 1:
            return cls()
        # The strategy holds them, so that all its tables order their collectives by one token.
        if not hasattr(strategy, "_pentad_workers"):
            timeout = strategy.extended._communication_options.timeout_seconds
            strategy._pentad_workers = cls(count, timeout or DEFAULT_TIMEOUT_SECONDS)
        workers: Workers = strategy._pentad_workers
        return workers

    def plan(
        self,
        call: str,
        keys: Sequence[tf.Tensor],
        *,
        everyone: bool,
        latest: Sequence[Any] | None = None,
        limits: Sequence[SendLimit] | None = None,
    ) -> Plan:
        """Addresses each table's keys to their owners, or to everyone, and exchanges the counts.

        Args:
            call: describes the caller. Workers that give different ones all fail.
            latest: a time for each table; the plan has the largest over all workers.
            limits: one for each table.
        """
        times = tf.stack(latest) if latest else tf.constant([NO_TIME] * len(keys), tf.int64)
        tag = zlib.crc32(call.encode())
        order, sent, headers, instance = ops.pentad_route(keys, times, tag, self.count, everyone)
        limits = limits or [SendLimit()] * len(keys)
        received, most, latest_times = ops.pentad_agree(
            self._token,
            self._all_to_all(headers, instance),
            tf.constant([-1 if limit is None else limit for _, limit in limits], tf.int64),
            strings(name for name, _ in limits),
        )
        received = shaped(received, self.count, len(keys))
        return Plan(order, sent, received, most, shaped(latest_times, len(keys)))

    def send(self, plan: Plan, tables: Columns) -> list[list[tf.Tensor]]:
        """The rows that were addressed to this worker, in the order of their senders."""
        in_order = [empty(tf.int32)] * len(tables)
        return self._exchange(
            tables, plan.most, _Side(plan.sent, plan.order), _Side(plan.received, in_order)
        )

    def reply(
        self, plan: Plan, tables: Columns, answers: Sequence[tf.Tensor], failure: tf.Tensor
    ) -> list[list[tf.Tensor]]:
        """Answers the i-th key received for table t with its row `answers[t][i]`."""
        return self._exchange(
            tables, plan.most, _Side(plan.received, answers), _Side(plan.sent, plan.order), failure
        )

    def gather(self, call: str, *columns: tf.Tensor) -> list[tf.Tensor]:
        """An all-gather: every worker's rows, joined in the order of rank."""
        if self.count == 1:
            return list(columns)
        with tf.device(HOST):
            return self.send(self.plan(call, columns[:1], everyone=True), [columns])[0]

    def all_gather(self, call: str, numbers: Sequence[int]) -> list[list[int]]:
        """Each worker's numbers, eagerly."""
        own = [int(number) for number in numbers]
        if self.count == 1:
            return [own]
        return list(self.gather(call, tf.constant([own], tf.int64))[0].numpy().tolist())

    def broadcast(self, call: str, value: Any) -> tf.Tensor:
        """Worker 0's value. All give the same shape."""
        value = tf.convert_to_tensor(value)
        flat = tf.reshape(value, [-1])
        [first] = self.gather(call, flat if self.rank == 0 else flat[:0])
        return tf.reshape(first, value.shape)

    def total(self, call: str, values: tf.Tensor) -> tf.Tensor:
        """The sum over workers of a short vector, with the same bits on each."""
        [joined] = self.gather(call, values)
        return tf.reduce_sum(tf.reshape(joined, [self.count, *values.shape]), axis=0)

    def all_reduce(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The sums over workers of tensors with static shapes, in one collective."""
        wide = any(tensor.dtype == tf.float64 for tensor in tensors)
        dtype = tf.float64 if wide else tf.float32
        sizes = [tensor.shape.num_elements() for tensor in tensors]
        shift = max(sum(sizes).bit_length() - 4, 0)
        eighths = (sum(sizes) >> shift) + 1
        sizes.append((eighths << shift) - sum(sizes))
        with tf.device(HOST):
            flat = [tf.cast(tf.reshape(tensor, [-1]), dtype) for tensor in tensors]
            joined = self._collective(
                functools.partial(tf.raw_ops.CollectiveReduceV2, merge_op="Add", final_op="Id"),
                tf.concat([*flat, tf.zeros(sizes[-1], dtype)], axis=0),
                _SUM_INSTANCES + 2 * (8 * shift + eighths) + wide,
            )
            parts = tf.split(joined, sizes)[:-1]
        return [
            tf.cast(tf.reshape(part, tensor.shape), tensor.dtype)
            for part, tensor in zip(parts, tensors, strict=True)
        ]

    def confirm(self, failure: tf.Tensor) -> Any:
        """Raises on every worker the deferred failure of any."""
        with tf.device(HOST):
            messages = tf.broadcast_to(failure, [self.count, FAILURE_WORDS])
            return ops.pentad_raise(self._token, self._all_to_all(messages, _FAILURE_INSTANCE))

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """An eager block without collectives that ends on all workers, or raises on all."""
        failure = np.zeros(FAILURE_WORDS, np.int32)
        try:
            with as_tensorflow_errors():
                yield
        except Exception as error:
            if self.count > 1:
                message = f"{type(error).__name__}: {error}".encode(errors="replace")
                failure[0] = getattr(error, "error_code", tf.errors.ABORTED)
                room = failure[1:].nbytes
                failure[1:] = np.frombuffer(message[:room].ljust(room, b"\0"), np.int32)
                with contextlib.suppress(tf.errors.OpError, UnicodeDecodeError):
                    self.confirm(tf.constant(failure))
            raise
        if self.count > 1:
            self.confirm(tf.constant(failure))

    def _exchange(
        self,
        tables: Columns,
        most: tf.Tensor,
        outgoing: _Side,
        incoming: _Side,
        failure: tf.Tensor | None = None,
    ) -> list[list[tf.Tensor]]:
        columns = [column for table in tables for column in table]
        if failure is None:
            failure = tf.zeros([FAILURE_WORDS], tf.int32)
        messages, instance = ops.pentad_pack(len(tables), *outgoing, columns, most, failure)
        widths = [0 if column.shape.rank == 1 else column.shape[1] for column in tables[0]]
        arrived = iter(
            ops.pentad_unpack(
                self._token,
                len(tables),
                *incoming,
                self._all_to_all(messages, instance),
                widths,
                T=[column.dtype for column in columns],
            )
        )
        return [[shaped(next(arrived), None, *c.shape[1:]) for c in table] for table in tables]

    def _all_to_all(self, messages: tf.Tensor, instance: Any) -> tf.Tensor:
        return self._collective(tf.raw_ops.CollectiveAllToAllV2, messages, instance)

    def _collective(self, operator: Any, value: tf.Tensor, instance: Any) -> tf.Tensor:
        bound = functools.partial(
            operator,
            group_size=self.count,
            group_key=_GROUP_KEY,
            instance_key=instance,
            name="waiting_for_the_other_workers",
        )
        return self._watchdog.timed(bound, value)


def local_replicas(strategy: tf.distribute.Strategy) -> int:
    """The replicas of `strategy` that are in this process."""
    return len(strategy.extended.worker_devices) if strategy.num_replicas_in_sync > 1 else 1


def shared_replica_context() -> tf.distribute.ReplicaContext | None:
    """The running replica, if others in this process run beside it."""
    context = tf.distribute.get_replica_context()
    return context if context is not None and local_replicas(context.strategy) > 1 else None
