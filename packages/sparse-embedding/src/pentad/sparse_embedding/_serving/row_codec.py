"""Rows as an exported model holds them: in int32 words, whatever their type."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

_LARGEST_BYTE = 127


@dataclasses.dataclass(frozen=True)
class RowCodec:
    """An int8 row is followed by its scale, a float32."""

    dim: int
    dtype: tf.DType

    @property
    def width(self) -> int:
        return int(-(-self.dim // self._per_word) + (self.dtype == tf.int8))

    @property
    def _per_word(self) -> int:
        return int(4 // self.dtype.size)

    def encode(self, rows: Any) -> tf.Tensor:
        if self.dtype == tf.float32:
            return tf.bitcast(rows, tf.int32)
        values, scales = quantized(rows, axis=1) if self.dtype == tf.int8 else (rows, None)
        values = tf.pad(tf.cast(values, self.dtype), [[0, 0], [0, -self.dim % self._per_word]])
        grouped = tf.reshape(values, [-1, values.shape[1] // self._per_word, self._per_word])
        words = tf.bitcast(grouped, tf.int32)
        return words if scales is None else tf.concat([words, tf.bitcast(scales, tf.int32)], 1)

    def decode(self, words: tf.Tensor) -> tf.Tensor:
        values = tf.reshape(tf.bitcast(words, self.dtype), [-1, self.width * self._per_word])
        rows = tf.cast(values[:, : self.dim], tf.float32)
        return rows * tf.bitcast(words[:, -1:], tf.float32) if self.dtype == tf.int8 else rows


def quantized(values: Any, axis: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Symmetric int8 values, and their scales along `axis`."""
    scales = tf.reduce_max(tf.abs(values), axis, keepdims=True) / _LARGEST_BYTE
    return tf.cast(tf.round(tf.math.divide_no_nan(values, scales)), tf.int8), scales
