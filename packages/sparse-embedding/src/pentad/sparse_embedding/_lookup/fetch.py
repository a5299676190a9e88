"""Finds the rows of distinct ids: across this process's replicas, then workers, then tiers."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from .._binding.deduplication import deduplicate
from .._binding.library import empty, ops, or_empty, shaped
from .._core.features import Policy
from .._core.native_table import CHECK_ROOM, READ, TRAIN
from .._distributed.workers import Plan, SendLimit, shared_replica_context
from .._table.store import Store


@dataclasses.dataclass(frozen=True)
class Request:
    """The distinct ids wanted from one table. `counts` and `times` are None where unused."""

    store: Store
    policy: Policy
    send_count: int | None
    latest: tf.Tensor
    keys: tf.Tensor
    counts: tf.Tensor | None = None
    times: tf.Tensor | None = None

    def columns(self) -> list[tf.Tensor]:
        return [column for column in (self.keys, self.counts, self.times) if column is not None]

    def settings(self) -> tf.Tensor:
        policy = tf.constant(self.policy.numbers(), tf.int64)
        return tf.concat([tf.reshape(self.latest, [1]), policy], axis=0)

    def joined(self, columns: Sequence[tf.Tensor], latest: tf.Tensor) -> tuple[Request, tf.Tensor]:
        """The request that serves several like this one, and where each of their keys is in it."""
        keys, counts, times = [*columns, None, None][:3]
        inverse, keys, counts, times = deduplicate(keys, counts is not None, counts, times)
        return dataclasses.replace(
            self, latest=latest, keys=keys, counts=counts, times=times
        ), inverse


class Found(NamedTuple):
    rows: tf.Tensor
    flags: tf.Tensor

    def take(self, positions: tf.Tensor) -> Found:
        return Found(tf.gather(self.rows, positions), tf.gather(self.flags, positions))


class _Leaving(NamedTuple):
    """The records that the core has asked to have taken off the device, and their slots."""

    slots: tf.Tensor
    records: tf.Tensor


class _Answer(NamedTuple):
    """What the core gives: each table's rows, the ids' device slots, and a deferred error."""

    found: list[Found]
    slots: tf.Tensor
    failure: tf.Tensor


def fetch(requests: list[Request], train: bool) -> list[Found]:
    """Serves one table, or a group of merged ones."""
    context = shared_replica_context()
    if context is None or not (train or requests[0].store.sharded):
        return _across_workers(requests, train)

    # The replicas make one call between them, as admission has to count all their ids at once.
    def merged(strategy: tf.distribute.Strategy, values: Any) -> Any:
        replicas = strategy.experimental_local_results(values)
        joined, positions = [], []
        for request, parts in zip(requests, zip(*replicas, strict=True), strict=True):
            latest, *columns = zip(*parts, strict=True)
            whole, inverse = request.joined(
                [tf.concat(column, axis=0) for column in columns], tf.reduce_max(latest)
            )
            joined.append(whole)
            positions.append(tf.split(inverse, [tf.size(keys) for keys in columns[0]]))
        found = _across_workers(joined, train)
        return strategy.experimental_distribute_values_from_function(
            lambda replica: [
                table.take(places[replica.replica_id_in_sync_group % len(replicas)])
                for table, places in zip(found, positions, strict=True)
            ]
        )

    values = [[request.latest, *request.columns()] for request in requests]
    found: list[Found] = context.merge_call(merged, args=(values,))
    return found


def _across_workers(requests: list[Request], train: bool) -> list[Found]:
    first = requests[0].store
    workers = first.workers
    if workers.count == 1 or not (train or first.sharded):
        return _across_tiers(requests, TRAIN if train else READ, defer=False)[0]

    plan = workers.plan(
        f"lookup {[(request.store.name, len(request.columns())) for request in requests]}",
        [request.keys for request in requests],
        everyone=not first.sharded,
        latest=[request.latest for request in requests],
        limits=[
            SendLimit(r.store.name, r.send_count or r.store.config.send_count) for r in requests
        ],
    )
    arrived = workers.send(plan, _same_columns(requests))
    owned, answers = [], []
    for t, request in enumerate(requests):
        whole, inverse = request.joined(arrived[t][: len(request.columns())], plan.latest[t])
        owned.append(whole)
        answers.append(inverse)
    checked = []
    if train and first.sharded and first.config.memory_rows is not None:
        # No worker admits an id unless all have room, so that a full table undoes the whole call.
        checked.append(workers.confirm(_call_core(owned, CHECK_ROOM, defer=True).failure))
    # The copies of a replicated table all fill up at once, but one disk can fail alone.
    defer = first.sharded or first.config.disk_rows > 0
    with tf.control_dependencies(checked):
        found, failure = _across_tiers(owned, TRAIN if train else READ, defer)
    if first.sharded:
        return [Found(*columns) for columns in workers.reply(plan, found, answers, failure)]
    with tf.control_dependencies([workers.confirm(failure)] if defer else []):
        return [
            table.take(_own_part(plan, t, workers.rank, answers[t]))
            for t, table in enumerate(found)
        ]


def _same_columns(requests: list[Request]) -> list[list[tf.Tensor]]:
    """Merged tables share a message, so one without timestamps sends zeros if another has them."""
    tables = [request.columns() for request in requests]
    most = max(map(len, tables))
    return [table + [tf.zeros_like(table[0])] * (most - len(table)) for table in tables]


def _own_part(plan: Plan, table: int, rank: int, arrived: tf.Tensor) -> tf.Tensor:
    start = tf.reduce_sum(plan.received[:rank, table])
    return arrived[start : start + plan.received[rank, table]]


def _across_tiers(requests: list[Request], mode: int, defer: bool) -> tuple[list[Found], tf.Tensor]:
    """With `defer`, an error in the core is returned for the other workers to hear of."""
    request = requests[0]
    device = request.store.device
    if device is None:
        found, _, failure = _call_core(requests, mode, defer)
        return found, failure
    with request.store.section(*request.columns(), request.latest) as results:
        leaving = None
        if mode == TRAIN:
            handle = request.store.handle
            slots = ops.pentad_make_way(handle, request.keys, request.counts, request.settings())
            leaving = _Leaving(slots, device.records(shaped(slots, None)))
        [(host_rows, flags)], slots, failure = _call_core(requests, mode, defer, leaving)
        if mode == TRAIN:
            device.deliver()
        results.append(device.rows(shaped(slots, None), host_rows))
    return [Found(results[0], flags)], failure


def _call_core(
    requests: list[Request],
    mode: int,
    defer: bool,
    leaving: _Leaving | None = None,
) -> _Answer:
    rows, flags, slots, failure = ops.pentad_fetch(
        [request.store.handle for request in requests],
        [request.keys for request in requests],
        [or_empty(request.counts, tf.int32) for request in requests],
        [or_empty(request.times, tf.int64) for request in requests],
        tf.stack([request.settings() for request in requests]),
        mode,
        *(leaving or (empty(tf.int32), empty(tf.float32))),
        defer,
    )
    dim = requests[0].store.config.dim
    found = [Found(shaped(r, None, dim), shaped(f, None)) for r, f in zip(rows, flags, strict=True)]
    return _Answer(found, slots, failure)
