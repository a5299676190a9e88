"""The Keras mask of a layer's ids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from .._table.keys import to_keys


@keras.saving.register_keras_serializable("pentad.sparse_embedding")
class IdMask(keras.Operation):
    """False at the ids that are `masked`; if `pooled`, at the bags that hold no other id."""

    def __init__(self, masked: Sequence[int], pooled: bool, name: str | None = None) -> None:
        super().__init__(name=name)
        self.masked, self.pooled = list(masked), pooled

    def call(self, ids: Any) -> Any:
        if isinstance(ids, tf.RaggedTensor):
            mask = ids.with_flat_values(self._kept(ids.flat_values))
        elif isinstance(ids, tf.SparseTensor):
            mask = tf.sparse.to_dense(tf.sparse.reorder(ids.with_values(self._kept(ids.values))))
        else:
            mask = self._kept(ids)
        return tf.reduce_any(mask, axis=-1) if self.pooled else mask

    def _kept(self, ids: tf.Tensor) -> tf.Tensor:
        keys = to_keys("ids", ids, tf.int64)[..., None]
        return tf.reduce_all(tf.not_equal(keys, tf.constant(self.masked, tf.int64)), axis=-1)

    def compute_output_spec(self, ids: keras.KerasTensor) -> keras.KerasTensor:
        shape = ids.shape[:-1] if self.pooled else ids.shape
        return keras.KerasTensor(shape, "bool", ragged=bool(getattr(ids, "ragged", False)))

    def get_config(self) -> dict[str, Any]:
        return {"masked": self.masked, "pooled": self.pooled, "name": self.name}
