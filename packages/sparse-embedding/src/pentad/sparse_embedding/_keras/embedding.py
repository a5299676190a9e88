"""The Keras layer."""

from __future__ import annotations

import inspect
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import record

from .._binding.library import unconverted
from .._core import checks
from .._core.features import Policy
from .._lookup.lookup import sparse_lookup
from .._lookup.pooling import COMBINERS
from .._table.optimizers import SparseOptimizer
from .._table.table import Table, create_table

_FIXED = ("key_dtype", "dim", "name", "emb_initializer", "value_dtype")
_TABLE_OPTIONS = [name for name in inspect.signature(create_table).parameters if name not in _FIXED]


@keras.saving.register_keras_serializable("pentad.sparse_embedding")
class Embedding(keras.layers.Layer):
    """Gives every integer or string its own trainable row. Train it with `Optimizer`.

    It is called as `layer(ids, weights=None, timestamp=None, training=None)`; see `sparse_lookup`.
    Only a training call adds rows. Where `training` is not given, a call trains if a gradient
    tape is recording. A string stands for its 64-bit fingerprint.

    Args:
        dim: the length of a row.
        embeddings_initializer: draws the initial rows.
        optimizer: the table's optimizer; `Adagrad(0.05)` by default.
        combiner: `"sum"`, `"mean"` or `"sqrtn"` pools the last axis of the ids.
        access_threshold: the count at which an id gets a row.
        eviction_threshold: the idle time from which `evict()` drops an id.
        faae_coefficient: what each occurrence adds to an id's count.
        serving_default_value: what an id without a row reads, in place of its initial row.
        send_count: with several workers, the most distinct ids that one may send to another.
        **kwargs: `create_table`'s optional arguments, and those of every Keras layer. The layer's
            `name` is also its table's, and `padding_keys` may be strings.

    Attributes:
        table: the layer's `Table`.

    Examples:
        >>> import pentad.sparse_embedding as se
        >>> layer = se.Embedding(4, combiner="mean", padding_keys="")
        >>> layer(tf.constant([["red", "new"], ["red", ""]]), training=True).shape
        TensorShape([2, 4])
        >>> int(layer.table.size())
        2
    """

    def __init__(
        self,
        dim: int,
        *,
        embeddings_initializer: Any = "uniform",
        optimizer: SparseOptimizer | None = None,
        combiner: str | None = None,
        access_threshold: int | None = None,
        eviction_threshold: int | None = None,
        faae_coefficient: int | None = None,
        serving_default_value: Any = None,
        send_count: int | None = None,
        **kwargs: Any,
    ) -> None:
        options = {name: kwargs.pop(name) for name in _TABLE_OPTIONS if name in kwargs}
        super().__init__(**{"autocast": False, **kwargs})
        self.supports_jit = False
        self._combiner = checks.choice("combiner", combiner, COMBINERS)
        self._policy = Policy(access_threshold, eviction_threshold, faae_coefficient)
        self._send_count = checks.optional_integer("send_count", send_count, 1, checks.INT32_MAX)
        self._default = serving_default_value
        if serving_default_value is not None:
            self._default = np.asarray(serving_default_value, np.float32)
        if "padding_keys" in options:
            options["padding_keys"] = _padding_ids(options["padding_keys"])
        self.table: Table = create_table(
            tf.int64, dim, self.name, embeddings_initializer, optimizer=optimizer, **options
        )
        self.table.trainable = self.trainable
        self.built = True

    def call(
        self, ids: Any, weights: Any = None, timestamp: Any = None, training: bool | None = None
    ) -> Any:
        # fit() does not pass `training` to a model whose call() lacks that argument.
        training = record.could_possibly_record() if training is None else bool(training)
        rows = sparse_lookup(
            self.table,
            _fingerprints(ids) if getattr(ids, "dtype", None) == tf.string else ids,
            self._send_count,
            is_train=training and self.table.trainable,
            access_and_evict_config=vars(self._policy),
            is_grad=self.table.trainable,
            serving_default_value=self._default,
            timestamp=timestamp,
            combiner=self._combiner,
            weights=weights,
        )
        return tf.cast(rows, self.compute_dtype)

    def compute_output_shape(self, ids_shape: Any) -> tuple[int | None, ...]:
        return (*(ids_shape[:-1] if self._combiner else ids_shape), self.table._store.config.dim)

    def compute_output_spec(
        self, ids: Any, weights: Any = None, timestamp: Any = None, training: bool | None = None
    ) -> keras.KerasTensor:
        if "float" in str(ids.dtype):
            raise TypeError(
                f"ids has the dtype {ids.dtype}, and floats round large ids together. Start the "
                "model with keras.Input(shape, dtype='int64') or dtype='string'"
            )
        shape = self.compute_output_shape(ids.shape)
        ragged = bool(getattr(ids, "ragged", False)) and len(shape) > 2
        return keras.KerasTensor(shape, self.compute_dtype, ragged=ragged)

    def get_config(self) -> dict[str, Any]:
        table = self.table.get_config()
        return {
            **super().get_config(),
            **{name: table[name] for name in ("dim", *_TABLE_OPTIONS) if name != "strategy"},
            **vars(self._policy),
            "embeddings_initializer": table["emb_initializer"],
            "combiner": self._combiner,
            "serving_default_value": None if self._default is None else self._default.tolist(),
            "send_count": self._send_count,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Embedding:
        return cls(**{k: keras.saving.deserialize_keras_object(v) for k, v in config.items()})


@unconverted
def _fingerprints(ids: Any) -> Any:
    if isinstance(ids, tf.RaggedTensor):
        return ids.with_flat_values(_fingerprints(ids.flat_values))
    if isinstance(ids, tf.SparseTensor):
        return ids.with_values(_fingerprints(ids.values))
    digests = tf.bitcast(tf.fingerprint(tf.reshape(ids, [-1, 1])), tf.int64)
    return tf.ensure_shape(tf.reshape(digests, tf.shape(ids)), ids.shape)


def _padding_ids(keys: Any) -> Any:
    listed = [keys] if isinstance(keys, str | bytes) else keys
    if not isinstance(listed, list | tuple):
        return keys
    with tf.init_scope():
        return [
            int(_fingerprints(tf.constant(key))) if isinstance(key, str | bytes) else key
            for key in listed
        ]
