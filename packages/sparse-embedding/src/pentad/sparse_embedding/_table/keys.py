"""Ids as users give them, turned into the core's keys."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context


def to_tensor(name: str, value: Any, dtype: tf.DType) -> Any:
    """A dense, ragged or sparse tensor. Python numbers and empty lists take `dtype`."""
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        return value
    try:
        if isinstance(value, list | tuple | range) and not any(
            map(tf.is_tensor, tf.nest.flatten(value))
        ):
            array = np.asarray(value)
            # NumPy would drop a string's trailing zeros, and turn numbers beside it into text.
            if array.dtype.kind not in "SU":
                value = array if array.size else array.astype(dtype.as_numpy_dtype)
        return tf.convert_to_tensor(value, dtype_hint=dtype if isinstance(value, int) else None)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(
            f"{name} cannot be made a tensor ({error}). For lists of unequal length, use "
            "tf.ragged.constant"
        ) from None


def to_keys(name: str, ids: tf.Tensor, key_dtype: tf.DType) -> tf.Tensor:
    """Ids as the core's int64 keys: integers without merging any two, strings by fingerprint."""
    if ids.dtype == tf.string and key_dtype == tf.int64:
        digests = tf.bitcast(tf.fingerprint(tf.reshape(ids, [-1, 1])), tf.int64)
        return tf.ensure_shape(tf.reshape(digests, tf.shape(ids)), ids.shape)
    if not ids.dtype.is_integer:
        raise TypeError(
            f"{name} has the dtype {ids.dtype.name}, and must hold integers"
            + (
                ": floats round large ids together"
                if ids.dtype.is_floating
                else ", or strings if the table has key_dtype=tf.int64"
            )
        )
    keys = tf.bitcast(ids, tf.int64) if ids.dtype == tf.uint64 else tf.cast(ids, tf.int64)
    if ids.dtype.max <= key_dtype.max or key_dtype == tf.int64:
        return keys
    fits = tf.reduce_all(tf.equal(tf.cast(tf.cast(keys, key_dtype), tf.int64), keys))
    message = f"{name} holds an id outside int32. Make the table with key_dtype=tf.int64"
    with tf.control_dependencies([tf.debugging.Assert(fits, [message])]):
        return tf.identity(keys)


def padding_ids(keys: Any) -> Any:
    """`padding_keys`, with each string replaced by its fingerprint."""
    listed = [keys] if isinstance(keys, str | bytes) else keys
    if not isinstance(listed, list | tuple | set):
        return keys
    with context.eager_mode():
        return [
            int(to_keys("padding_keys", tf.constant(key), tf.int64))
            if isinstance(key, str | bytes)
            else key
            for key in listed
        ]
