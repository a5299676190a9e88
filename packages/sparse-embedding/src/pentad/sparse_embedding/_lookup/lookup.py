"""Looks ids up in one table or several."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from .._binding.deduplication import deduplicate
from .._binding.library import HOST, ops, shaped, unconverted
from .._core import checks
from .._core.native_table import HAS_ROW, NO_TIME
from .._distributed.workers import shared_replica_context
from .._table.keys import to_keys, to_tensor
from .._table.store import merged_groups
from .._table.table import Table
from . import context
from .fetch import Found, Request, fetch
from .float_ids import check_exact
from .ids import along_batch, flatten
from .options import Item, Options, given_ids, read_feature
from .pooling import Bags, fetch_result


@unconverted
@context.follows_keras
def sparse_lookup(
    hashtable: Table,
    ids: Any,
    send_count: int | None = None,
    is_train: bool = True,
    name: str | None = None,
    modify_graph: bool = False,
    batch: Any = None,
    access_and_evict_config: Mapping[str, int] | None = None,
    is_grad: bool = True,
    serving_default_value: Any = None,
    *,
    timestamp: Any = None,
    combiner: str | None = None,
    weights: Any = None,
    dim: int | None = None,
    multi_lookup: bool | None = None,
    lookup_ids: Any = None,
    feature_spec_name_ids_dict: Mapping[str, Any] | None = None,
) -> Any:
    """The rows of `ids`, with the shape `ids.shape + (dim,)`.

    Args:
        hashtable: the table.
        ids: integers or strings in a dense, ragged or sparse tensor of any rank, or a
            `FeatureSpec` that picks them from `batch`. Ragged ids give a ragged result, and sparse
            ids a dense one with zeros in the gaps.
        send_count: with several workers, the most distinct ids that this one may send to any.
            Left out, messages adapt to the batch.
        is_train: whether to add rows, count ids and note when they were seen. Left out, it is
            false while a Keras model predicts or evaluates.
        name: names the lookup's operators.
        modify_graph: either value works, as no graph needs rewriting.
        batch: where a `FeatureSpec` finds its ids, and where timestamps are taken from if
            `timestamp` is left out.
        access_and_evict_config: any of `access_threshold`, `eviction_threshold` and
            `faae_coefficient`. The table keeps the latest values that a training lookup gave.
        is_grad: whether the result's gradient trains the table.
        serving_default_value: what an id without a row reads, in training too. It broadcasts to
            the result. Left out, such an id reads the initial row that it would get.
        timestamp: when the ids occurred: an integer, one for each example, integers that
            broadcast to `ids`, or a `FeatureSpec` that picks them from `batch`.
        combiner: `"sum"`, `"mean"` or `"sqrtn"` pools the last axis of `ids`, leaving padding
            keys out. An empty or weightless bag gives zeros.
        weights: with a combiner, a factor for each example, or factors that broadcast to `ids`.
        dim: if given, it must be the table's.
        multi_lookup: either value works, as any table may be looked up several times.
        lookup_ids: the ids of a `FeatureSpec`, in place of those in `batch`.
        feature_spec_name_ids_dict: the same, by the `FeatureSpec`'s name.

    Examples:
        >>> import pentad.sparse_embedding as se
        >>> table = se.create_table(tf.int64, 2, "tags", "ones")
        >>> se.sparse_lookup(table, tf.ragged.constant([[7, 9], []]), combiner="sum").numpy()
        array([[2., 2.],
               [0., 0.]], dtype=float32)
    """
    if multi_lookup is not None:
        checks.flag("multi_lookup", multi_lookup)
    if dim is not None and isinstance(hashtable, Table):
        own = hashtable._store.config.dim
        if tf.TensorShape(dim).as_list() != [own]:
            raise ValueError(f"dim={dim}, but the table {hashtable.table_name!r} has dim={own}")
    options = Options(
        send_count,
        access_and_evict_config,
        is_grad,
        serving_default_value,
        timestamp,
        combiner,
        weights,
    )
    item = Item(hashtable, ids, options, given_ids(ids, lookup_ids, feature_spec_name_ids_dict))
    return _run([item], is_train, name, modify_graph, batch)[0]


@unconverted
@context.follows_keras
def lookup_many(
    lookups: Sequence[tuple[Table, Any] | tuple[Table, Any, Mapping[str, Any]]],
    send_count: int | None = None,
    is_train: bool = True,
    name: str | None = None,
    modify_graph: bool = False,
    batch: Any = None,
    access_and_evict_config: Mapping[str, int] | None = None,
    is_grad: bool = True,
    serving_default_value: Any = None,
    *,
    timestamp: Any = None,
    combiner: str | None = None,
    weights: Any = None,
) -> list[Any]:
    """What `sparse_lookup` gives for each `(table, ids)`, with the same other arguments.

    Tables made with `enable_merge=True` that have one key type and `dim` share one operator, and
    one exchange between workers.

    Args:
        lookups: the pairs. One may have a third item: a dict of its own `send_count`,
            `access_and_evict_config`, `is_grad`, `serving_default_value`, `timestamp`, `combiner`
            or `weights`.

    Examples:
        >>> import pentad.sparse_embedding as se
        >>> a, b = (se.create_table(tf.int64, 4, n, "zeros", enable_merge=True) for n in "ab")
        >>> found = se.lookup_many([(a, [1, 2, 3]), (b, [[1, 2]], {"combiner": "mean"})])
        >>> [tuple(rows.shape) for rows in found]
        [(3, 4), (1, 4)]
    """
    shared = Options(
        send_count,
        access_and_evict_config,
        is_grad,
        serving_default_value,
        timestamp,
        combiner,
        weights,
    )
    if not isinstance(lookups, Sequence | zip):
        raise TypeError(f"lookups is a {type(lookups).__name__}, and must be a list of pairs")
    items = []
    for position, item in enumerate(lookups):
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            raise TypeError(f"lookups[{position}] is not (table, ids) or (table, ids, options)")
        own = item[2] if len(item) == 3 else {}
        if not isinstance(own, Mapping) or not own.keys() <= vars(shared).keys():
            raise ValueError(
                f"lookups[{position}] has the options {own!r}, and takes a dict of any of "
                f"{', '.join(vars(shared))}"
            )
        items.append(Item(item[0], item[1], dataclasses.replace(shared, **own)))
    return _run(items, is_train, name, modify_graph, batch)


def _run(
    items: list[Item],
    is_train: bool,
    name: str | None,
    modify_graph: bool,
    batch: Any,
) -> list[Any]:
    copy_of = context.EXPORTING.get()
    train = checks.flag("is_train", is_train)
    checks.flag("modify_graph", modify_graph)
    name = "sparse_lookup" if name is None else checks.text("name", name, 255)
    with tf.name_scope(re.sub(r"^[^A-Za-z0-9.]|[^A-Za-z0-9_.-]", ".", name)):
        # Every argument is checked before any table changes.
        lookups = [_Lookup(item, batch, train) for item in items]
        if copy_of is not None:
            return [lookup.from_copy(copy_of(lookup.table)) for lookup in lookups]
        results: list[Any] = [None] * len(lookups)
        for group in merged_groups([lookup.table._store for lookup in lookups]):
            if len(group) == 1 and lookups[group[0]].fuses():
                results[group[0]] = lookups[group[0]].fused()
                continue
            with tf.device(HOST):
                requests, bags = zip(*(lookups[i].request() for i in group), strict=True)
                found = fetch(list(requests), train)
            for k, i in enumerate(group):
                results[i] = lookups[i].from_table(requests[k].keys, found[k], bags[k])
        return results


class _Lookup:
    """One lookup, from its checked arguments to its result."""

    def __init__(self, item: Item, batch: Any, train: bool) -> None:
        table, options = item.table, item.options
        if not isinstance(table, Table):
            raise TypeError(f"hashtable={table!r} is not a Table; make one with create_table")
        self.table, self.options, self.train = table, options, train
        config = table._store.config
        ids, self.policy, timestamp = read_feature(item, batch)
        self.given = ids = to_tensor("ids", ids, tf.int64)
        self.ids = flatten(ids, pooled=options.combiner is not None)
        self.keys, self.splits = (
            to_keys("ids", self.ids.values, table._store.key_dtype),
            self.ids.splits,
        )
        self.weights = self.times = self.default = None
        self.moments: tf.Tensor | None = None
        if options.weights is not None:
            weights = along_batch("weights", _floats("weights", options.weights), ids)
            self.weights = self.ids.spread("weights", weights)
        if timestamp is not None:
            timestamp = to_tensor("timestamp", timestamp, tf.int64)
            if not timestamp.dtype.is_integer:
                raise TypeError(
                    f"timestamp has the dtype {timestamp.dtype.name}, not an integer one"
                )
            timestamp = tf.cast(along_batch("timestamp", timestamp, ids), tf.int64)
            self.times = self.ids.spread("timestamp", timestamp)
            self.moments = timestamp if timestamp.shape.rank == 0 else self.times
        if options.serving_default_value is not None:
            name = "serving_default_value"
            rows = tf.size(self.keys) if self.splits is None else tf.size(self.splits) - 1
            default = _floats(name, options.serving_default_value)
            self.default = self.ids.spread_result(name, default, tf.zeros([rows, config.dim]))
        if self.splits is not None and config.padding:
            self._drop(tf.constant(config.padding, tf.int64))

    def _drop(self, padding: tf.Tensor) -> None:
        places = tf.minimum(tf.searchsorted(padding, self.keys), padding.shape[0] - 1)
        kept = tf.where(tf.not_equal(tf.gather(padding, places), self.keys))[:, 0]
        self.splits = tf.searchsorted(kept, self.splits, out_type=tf.int64)
        self.keys, self.weights, self.times = (
            None if values is None else tf.gather(values, kept)
            for values in (self.keys, self.weights, self.times)
        )

    def request(self) -> tuple[Request, Bags]:
        times = self.times if self.train else None
        inverse, keys, counts, times = deduplicate(self.keys, self.train, times=times)
        store, send_count = self.table._store, self.options.send_count
        context.join_model(self.table, self.given, keys)
        latest = tf.constant(NO_TIME, tf.int64)
        if self.train and self.moments is not None:
            latest = shaped(ops.pentad_screen_times(store.handle, self.moments))
        if self.train and store.in_graph:
            store.declare(self.policy)
        request = Request(store, self.policy, send_count, latest, keys, counts, times)
        return request, Bags(inverse, self.splits, self.weights)

    def fuses(self) -> bool:
        """Whether nothing needs the distinct rows, so that one operator can give the result."""
        store = self.table._store
        alone = store.workers.count == 1 and shared_replica_context() is None
        return alone and not store.device and self.default is None and self.weights is None

    def fused(self) -> Any:
        store = self.table._store
        with tf.device(HOST):
            # Finding a repeated id again costs less than deduplicating, unless it is on disk.
            if self.train or self.splits is not None or store.config.disk_rows:
                request, bags = self.request()
                sums = fetch_result(request, self.train, self._anchor(), bags)
            else:
                context.join_model(self.table, self.given, self.keys)
                request = Request(
                    store, self.policy, None, tf.constant(NO_TIME, tf.int64), self.keys
                )
                sums, bags = fetch_result(request, False, self._anchor(), None), None
            with tf.control_dependencies(self._expect_step(sums)):
                return self.ids.restore(
                    bags.normalize(sums, self.options.combiner) if bags else sums
                )

    def _anchor(self) -> tf.Tensor | None:
        trains = self.options.is_grad and self.table.trainable
        return tf.convert_to_tensor(self.table._anchor) if trains else None

    def _expect_step(self, rows: tf.Tensor) -> list[tf.Operation]:
        trains = self.train and self.options.is_grad and self.table.trainable
        return context.expect_step(self.table, rows) if trains else []

    def from_table(self, keys: tf.Tensor, found: Found, bags: Bags) -> Any:
        store = self.table._store
        anchor, counted = self._anchor(), self._expect_step(found.rows)
        device = store.resident()
        with tf.device(device.name if device else HOST), tf.control_dependencies(counted):
            found = self._without_missing(found)
            if device is None:
                sums = bags.expand_on_host(store.handle, anchor, keys, found)
            elif anchor is None:
                sums = bags.expand(found.rows)
            else:
                sums = bags.expand(device.attach(found.rows, anchor, keys, found.flags))
            return self._finish(sums, found, bags)

    def from_copy(self, fetch_copy: Callable[[tf.Tensor], Found]) -> Any:
        with tf.control_dependencies(check_exact(self.table, self.ids.values)):
            keys, inverse = tf.unique(self.keys)
        found = self._without_missing(fetch_copy(keys))
        bags = Bags(inverse, self.splits, self.weights)
        return self._finish(bags.expand(found.rows), found, bags)

    def _without_missing(self, found: Found) -> Found:
        if self.default is None:
            return found
        return Found(tf.where(_missing(found), 0.0, found.rows), found.flags)

    def _finish(self, sums: tf.Tensor, found: Found, bags: Bags) -> Any:
        if self.default is not None:
            missing = bags.expand(tf.cast(_missing(found), tf.float32))
            sums += tf.math.multiply_no_nan(self.default, missing)
        return self.ids.restore(bags.normalize(sums, self.options.combiner))


def _missing(found: Found) -> tf.Tensor:
    return tf.equal(tf.cast(found.flags, tf.int32) & HAS_ROW, 0)[:, None]


def _floats(name: str, value: Any) -> Any:
    tensor = to_tensor(name, value, tf.float32)
    if not (tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool):
        raise TypeError(f"{name} has the dtype {tensor.dtype.name}, and must hold numbers")
    return tf.cast(tensor, tf.float32)
