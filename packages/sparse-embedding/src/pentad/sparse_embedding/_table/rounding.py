"""Stochastic rounding of rows on a device: what `native/core/row_format.cc` does on the host."""

from __future__ import annotations

import tensorflow as tf

from .initializer import column_bits

# The bits of a float32 that each type drops, and the size below which it has fewer still.
_FORMATS = {"bfloat16": (0xFFFF, 0.0), "float16": (0x1FFF, 2.0**-14)}


def round_stochastically(rows: tf.Tensor, hashes: tf.Tensor, value_dtype: str) -> tf.Tensor:
    """Float32 values that `value_dtype` holds exactly. The core gives a hash for each row."""
    dropped, smallest = _FORMATS[value_dtype]
    noise = tf.cast(column_bits(hashes, rows.shape[1], 16), tf.int32)
    sizes = tf.abs(rows)
    lift = tf.where(sizes < smallest, smallest, 0.0)
    cut = (tf.bitcast(sizes + lift, tf.int32) + (noise & dropped)) & ~dropped
    return tf.where(
        tf.math.is_finite(rows), tf.sign(rows) * (tf.bitcast(cut, tf.float32) - lift), rows
    )
