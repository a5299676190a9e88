"""Dense, ragged and sparse ids as one flat vector, and the way back to the result's shape."""

from __future__ import annotations

import abc
import warnings
from typing import Any

import tensorflow as tf


class Ids(abc.ABC):
    """A lookup's ids. A flat result has a row for each of `values`, or for each bag if pooled.

    Attributes:
        values: the ids, bag after bag.
        splits: where each bag starts, and the last ends; None without pooling.
    """

    values: tf.Tensor
    splits: tf.Tensor | None = None

    @abc.abstractmethod
    def spread(self, name: str, value: Any) -> tf.Tensor:
        """Broadcasts `value` to the ids, in the order of `values`."""

    @abc.abstractmethod
    def restore(self, flat: tf.Tensor) -> Any:
        """The result in its shape."""

    def spread_result(self, name: str, value: Any, flat: tf.Tensor) -> tf.Tensor:
        """Broadcasts `value` to the result, in the order of `flat`."""
        if isinstance(value, tf.Tensor) and value.shape.rank in (0, 1):
            return _broadcast(name, value, flat)
        return tf.reshape(_broadcast(name, value, self.restore(flat)), tf.shape(flat))


def flatten(ids: Any, pooled: bool) -> Ids:
    if pooled and ids.shape.rank == 0:
        raise ValueError("combiner pools the last axis of ids, but ids is a scalar")
    if isinstance(ids, tf.RaggedTensor):
        return _Ragged(ids, pooled)
    return _Sparse(ids, pooled) if isinstance(ids, tf.SparseTensor) else _Dense(ids, pooled)


def along_batch(name: str, value: Any, ids: Any) -> Any:
    """`value` with axes of length 1 added at its end, if it has an item for each example.

    Broadcasting would lay `[B]` along the last axis of `[B, L]`. That stays for a `[L]`.
    """
    rank, wanted = value.shape.rank, ids.shape.rank
    ragged = isinstance(ids, tf.RaggedTensor) or isinstance(value, tf.RaggedTensor)
    if isinstance(value, tf.SparseTensor) or rank == 0:
        return value
    if rank is None or wanted is None:
        return value if ragged else _along_batch_at_run_time(value, ids)
    sizes, target = value.shape.as_list(), ids.shape.as_list()
    fits = rank < wanted and _fits(sizes[1:], target[1:rank])
    if not fits or (None not in (sizes[0], target[0]) and sizes[0] != target[0]):
        return value
    if not ragged and _fits(sizes, target[-rank:]):
        if sizes[0] is not None and target[0] is None and target[-rank] is not None:
            return value
        if None in sizes or None in target[:rank]:
            return _along_batch_at_run_time(value, ids)
        if name == "weights" and sizes[0] > 1:
            warnings.warn(
                f"weights of the shape {value.shape} fit both the first and the last axes of ids, "
                "and go with the first: one for each example. Give them the ids' rank to choose",
                stacklevel=2,
            )
    for axis in range(rank, wanted):
        value = tf.expand_dims(value, axis)
    return value


def _along_batch_at_run_time(value: tf.Tensor, ids: Any) -> tf.Tensor:
    sizes, target = tf.shape(value), tf.shape(ids)
    ones = tf.ones([tf.size(target) - tf.size(sizes)], tf.int32)
    leading, trailing = tf.concat([sizes, ones], 0), tf.concat([ones, sizes], 0)
    same = tf.equal(leading, target)
    fits = tf.reduce_all(same[:1]) & tf.reduce_all(same | tf.equal(leading, 1))
    return tf.reshape(value, tf.where(fits, leading, trailing))


def _fits(sizes: list[int | None], target: list[int | None]) -> bool:
    """Whether the sizes may broadcast to those that `target` ends with."""
    pairs = zip(reversed(sizes), reversed(target), strict=False)
    return all(None in (size, wanted) or size in (1, wanted) for size, wanted in pairs)


class _Dense(Ids):
    def __init__(self, ids: tf.Tensor, pooled: bool) -> None:
        self._ids, self.values = ids, tf.reshape(ids, [-1])
        self._shape, self._static = tf.shape(ids, tf.int64), ids.shape
        if pooled:
            length = self._shape[-1]
            self._shape, self._static = self._shape[:-1], ids.shape[:-1]
            self.splits = tf.range(tf.reduce_prod(self._shape) + 1) * length

    def spread(self, name: str, value: Any) -> tf.Tensor:
        return tf.reshape(_broadcast(name, value, self._ids), [-1])

    def restore(self, flat: tf.Tensor) -> tf.Tensor:
        return _reshape(flat, self._shape, self._static)


class _Ragged(Ids):
    def __init__(self, ids: tf.RaggedTensor, pooled: bool) -> None:
        self._ids = ids
        ragged_bags = pooled and ids.flat_values.shape.rank == 1
        self._inner = None if ragged_bags else _Dense(ids.flat_values, pooled)
        if self._inner is None:
            self.values, self.splits = ids.flat_values, tf.cast(ids.nested_row_splits[-1], tf.int64)
        else:
            self.values, self.splits = self._inner.values, self._inner.splits

    def spread(self, name: str, value: Any) -> tf.Tensor:
        return tf.reshape(_broadcast(name, value, self._ids), [-1])

    def restore(self, flat: tf.Tensor) -> Any:
        if self._inner is not None:
            return self._ids.with_flat_values(self._inner.restore(flat))
        return _without_last_axis(self._ids, flat)


def _without_last_axis(ids: tf.RaggedTensor, bags: tf.Tensor) -> Any:
    if isinstance(ids.values, tf.RaggedTensor):
        return ids.with_values(_without_last_axis(ids.values, bags))
    return tf.ensure_shape(bags, ids.shape[:1].concatenate(bags.shape[1:]))


class _Sparse(Ids):
    """The result is dense, with zeros where there is no id."""

    def __init__(self, ids: tf.SparseTensor, pooled: bool) -> None:
        self._ids = ids = tf.sparse.reorder(ids)
        self.values, self._shape, self._static = ids.values, ids.dense_shape, ids.shape
        if pooled:
            self._shape, self._static = ids.dense_shape[:-1], ids.shape[:-1]
            strides = tf.math.cumprod(self._shape, exclusive=True, reverse=True)
            bags = tf.reduce_sum(ids.indices[:, :-1] * strides, axis=1)
            starts = tf.range(tf.reduce_prod(self._shape) + 1)
            self.splits = tf.searchsorted(bags, starts, out_type=tf.int64)

    def spread(self, name: str, value: Any) -> tf.Tensor:
        indices = self._ids.indices
        if isinstance(value, tf.SparseTensor):
            value = tf.sparse.reorder(value)
            message = f"{name} must have the same indices as ids"
            with tf.control_dependencies(
                [tf.debugging.assert_equal(value.indices, indices, message)]
            ):
                return tf.identity(value.values)
        _check_broadcast(name, value, self._ids.shape)
        # By index, since the dense shape of sparse ids can be far too large to fill.
        ones = tf.ones([tf.shape(indices)[1] - tf.rank(value)], tf.int64)
        shape = tf.concat([ones, tf.shape(value, tf.int64)], axis=0)
        return tf.gather_nd(
            tf.reshape(value, shape), indices * tf.cast(tf.not_equal(shape, 1), tf.int64)
        )

    def restore(self, flat: tf.Tensor) -> tf.Tensor:
        if self.splits is not None:
            return _reshape(flat, self._shape, self._static)
        shape = tf.concat([self._shape, [flat.shape[1]]], axis=0)
        dense = tf.scatter_nd(self._ids.indices, flat, shape)
        return tf.ensure_shape(dense, self._static.concatenate(flat.shape[1:]))

    def spread_result(self, name: str, value: Any, flat: tf.Tensor) -> tf.Tensor:
        if self.splits is not None:
            return super().spread_result(name, value, flat)
        return tf.gather_nd(_broadcast(name, value, self.restore(flat)), self._ids.indices)


def _reshape(values: tf.Tensor, outer: tf.Tensor, static: tf.TensorShape) -> tf.Tensor:
    dim = values.shape[-1]
    result = tf.reshape(values, tf.concat([outer, [dim]], axis=0))
    result.set_shape(static.concatenate([dim]))
    return result


def _check_broadcast(name: str, value: Any, target: tf.TensorShape, ragged: bool = False) -> None:
    if isinstance(value, tf.SparseTensor) or (isinstance(value, tf.RaggedTensor) and not ragged):
        raise TypeError(f"{name} is a {type(value).__name__}, which does not match the ids' kind")
    if value.shape.rank is None or target.rank is None:
        return
    if value.shape.rank > target.rank or not _fits(value.shape.as_list(), target.as_list()):
        raise ValueError(
            f"{name} has the shape {value.shape}, which does not broadcast to {target}"
        )


def _broadcast(name: str, value: Any, target: Any) -> tf.Tensor:
    """`value` in the shape of `target`; of a ragged one, the flat values."""
    ragged = isinstance(target, tf.RaggedTensor)
    _check_broadcast(name, value, target.shape, ragged)
    if not ragged:
        return tf.broadcast_to(value, tf.shape(target))
    zeros = target.with_flat_values(tf.zeros(tf.shape(target.flat_values), value.dtype))
    return tf.reshape((zeros + value).flat_values, tf.shape(target.flat_values))
