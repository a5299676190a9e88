"""A step of the tables: their pending gradients are summed, sent to their owners and applied."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from .._binding.deduplication import deduplicate
from .._binding.library import HOST, empty, ops, shaped
from .._table.rounding import round_stochastically
from .._table.store import Store


@dataclasses.dataclass
class Gradient:
    """A table's gradient: `scale * values`, for the distinct `keys`."""

    store: Store
    keys: tf.Tensor
    values: tf.Tensor
    scale: float | tf.Tensor = 1.0


def take_pending(
    stores: Sequence[Store], tickets: Sequence[tf.Tensor], *, resident: bool, hold: bool = False
) -> list[Gradient]:
    """This worker's gradients for a group of merged tables.

    With `hold` they stay in the core, to be added to the next ones, and the result is empty.
    """
    for store in stores:
        store.stepped = True
    device = stores[0].device
    if device and resident:
        return [Gradient(stores[0], *device.collect(tickets[0], hold))]
    with tf.device(HOST):
        keys, values = ops.pentad_collect([store.handle for store in stores], tickets, hold)
    return [
        Gradient(store, shaped(keys[t], None), shaped(values[t], None, store.config.dim))
        for t, store in enumerate(stores)
    ]


def send_to_owners(group: list[Gradient]) -> list[Gradient]:
    """The sums over all workers, for the ids that this one holds."""
    first = group[0].store
    workers = first.workers
    if workers.count == 1:
        return group
    summed = []
    with tf.device(HOST):
        call = f"update {[gradient.store.name for gradient in group]}"
        plan = workers.plan(call, [gradient.keys for gradient in group], everyone=not first.sharded)
        arrived = workers.send(plan, [[gradient.keys, gradient.values] for gradient in group])
        for gradient, (keys, values) in zip(group, arrived, strict=True):
            distinct = deduplicate(keys, counted=False)
            sums = ops.pentad_sum_rows(values, distinct.inverse, tf.size(distinct.keys))
            summed.append(
                Gradient(gradient.store, distinct.keys, shaped(sums, None, first.config.dim))
            )
    return summed


def squared_norms(gradients: Sequence[Gradient]) -> list[tf.Tensor]:
    """Of each whole table's gradient, over all workers."""
    norms = []
    for gradient in gradients:
        store = gradient.store
        own = tf.reduce_sum(tf.square(gradient.values * gradient.scale))
        norms.append(
            store.workers.total(f"norm {store.name}", own[None])[0] if store.sharded else own
        )
    return norms


def apply(group: list[Gradient]) -> tf.Tensor:
    """One step of each table's optimizer. In a TF1 graph, running the result takes it."""
    first = group[0].store
    rates = [gradient.store.config.optimizer._rate(gradient.store.step) for gradient in group]
    # Only a disk can make an update fail, and then every worker has to hear of it.
    defer = first.workers.count > 1 and first.config.disk_rows > 0
    if first.device:
        failure = _apply_with_device(group[0], rates[0], defer)
    else:
        failure = _apply_on_host(group, rates, empty(tf.int64), defer)
    if defer:
        first.workers.confirm(failure)
    return failure


def _apply_on_host(
    group: list[Gradient], rates: list[tf.Tensor], on_device: tf.Tensor, defer: bool
) -> tf.Tensor:
    with tf.device(HOST):
        return ops.pentad_update(
            [gradient.store.handle for gradient in group],
            [gradient.keys for gradient in group],
            [gradient.values for gradient in group],
            tf.stack(rates),
            tf.stack([tf.cast(gradient.scale, tf.float32) for gradient in group]),
            on_device,
            defer,
        )


def _apply_with_device(gradient: Gradient, rate: tf.Tensor, defer: bool) -> tf.Tensor:
    store, keys = gradient.store, gradient.keys
    device, dim = store.device, store.config.dim
    assert device is not None
    with store.section(
        keys, gradient.values, rate, tf.convert_to_tensor(gradient.scale)
    ) as results:
        slots = shaped(ops.pentad_slots(store.handle, keys), None)
        here, elsewhere = tf.where(slots >= 0)[:, 0], tf.where(slots < 0)[:, 0]
        with tf.device(device.name):
            values = tf.gather(gradient.values, elsewhere)
        below = Gradient(store, tf.gather(keys, elsewhere), values, gradient.scale)
        failure = _apply_on_host([below], [rate], tf.gather(keys, here), defer)
        # The host goes first as it alone can fail, and then no row on the device changes either.
        here = here[: tf.where(failure[0] == 0, tf.size(here), 0)]
        slots, steps = tf.gather(slots, here), tf.cast(store.step(), tf.float32)
        value_dtype = store.config.value_dtype
        if value_dtype != "float32":
            hashes = shaped(ops.pentad_rounding_hashes(store.handle, tf.gather(keys, here)), None)
        with tf.device(device.name):
            records = device.records(slots)
            values = tf.gather(gradient.values, here) * gradient.scale
            pieces = store.config.optimizer._step(
                records[:, :dim], records[:, dim:], values, rate, steps
            )
            if value_dtype != "float32":
                pieces[0] = round_stochastically(pieces[0], hashes, value_dtype)
            results += device.write(slots, tf.concat(pieces, axis=1))
    return failure
