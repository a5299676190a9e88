"""The Keras layer."""

from __future__ import annotations

import inspect
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import record

from .._core import checks
from .._core.config import read_padding
from .._core.diagnostics import Symptom, warn
from .._core.features import Policy
from .._lookup.lookup import sparse_lookup
from .._lookup.pooling import COMBINERS
from .._table.keys import padding_ids, to_tensor
from .._table.layer import TableLayer, read_keras_config
from .._table.optimizers import SparseOptimizer
from .._table.table import Table, create_table
from .mask import IdMask

_FIXED = ("key_dtype", "dim", "name", "emb_initializer")
_TABLE_OPTIONS = [name for name in inspect.signature(create_table).parameters if name not in _FIXED]


@keras.saving.register_keras_serializable("pentad.sparse_embedding")
class Embedding(TableLayer):
    """Gives every integer or string its own trainable row. Train it with `Optimizer`.

    It is called as `layer(ids, weights=None, timestamp=None, training=None)`; see `sparse_lookup`.
    Only a training call adds rows. Where `training` is not given, a call trains if a gradient
    tape is recording, and always in a TF1 graph. A string stands for its 64-bit fingerprint.

    Args:
        dim: the length of a row.
        embeddings_initializer: draws the initial rows.
        optimizer: the table's optimizer; `Adagrad(0.05)` by default.
        combiner: `"sum"`, `"mean"` or `"sqrtn"` pools the last axis of the ids. Ids of the
            shape `(batch,)` are bags of one.
        access_threshold: the count at which an id gets a row.
        eviction_threshold: the idle time from which `evict()` drops an id.
        faae_coefficient: what each occurrence adds to an id's count.
        serving_default_value: what an id without a row reads, in place of its initial row.
        send_count: with several workers, the most distinct ids that one may send to another.
        mask_zero: whether the id 0, or the empty string, is padding. The layer's Keras mask is
            false there, and a `combiner` leaves it out.
        mask_padding: whether the layer's Keras mask is false at `padding_keys`.
        **kwargs: `create_table`'s optional arguments, and those of every Keras layer. The layer's
            `name` is also its table's.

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
        mask_zero: bool = False,
        mask_padding: bool = False,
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
        self.mask_zero = checks.flag("mask_zero", mask_zero)
        self.mask_padding = checks.flag("mask_padding", mask_padding)
        if mask_padding and options.get("padding_keys") is None:
            raise ValueError("mask_padding=True needs padding_keys")
        zeros = padding_ids([0, ""]) if mask_zero else []
        if zeros and combiner:
            options["padding_keys"] = [
                *zeros,
                *read_padding(padding_ids(options.get("padding_keys")), "int64"),
            ]
        self.table: Table = create_table(
            tf.int64, dim, self.name, embeddings_initializer, optimizer=optimizer, **options
        )
        self.table.trainable = self.trainable
        self.table._store.declare(self._policy)
        self._masked = (*zeros, *(self.table._store.config.padding if mask_padding else ()))
        self.built = True

    def call(
        self, ids: Any, weights: Any = None, timestamp: Any = None, training: bool | None = None
    ) -> Any:
        # fit() does not pass `training` to a model whose call() lacks that argument.
        if training is None:
            training = self.table._store.in_graph or record.could_possibly_record()
        ids = to_tensor("ids", ids, tf.int64)
        if self._combiner and ids.shape.rank == 1:
            ids, weights, timestamp = map(_as_bags, (ids, weights, timestamp))
        rows = sparse_lookup(
            self.table,
            ids,
            self._send_count,
            is_train=bool(training) and self.table.trainable,
            access_and_evict_config=vars(self._policy),
            is_grad=self.table.trainable,
            serving_default_value=self._default,
            timestamp=timestamp,
            combiner=self._combiner,
            weights=weights,
        )
        return tf.cast(rows, self.compute_dtype)

    def compute_mask(self, ids: Any, mask: Any = None) -> Any:
        """Which of the result's rows are not padding. One pooled row an example has no mask."""
        if not self._masked or (self._combiner and len(ids.shape) < 3):
            return None
        ids = ids if keras.backend.is_keras_tensor(ids) else to_tensor("ids", ids, tf.int64)
        return IdMask(self._masked, pooled=bool(self._combiner))(ids)

    def compute_output_shape(self, ids_shape: Any) -> tuple[int | None, ...]:
        pooled = self._combiner and len(ids_shape) > 1
        return (*(ids_shape[:-1] if pooled else ids_shape), self.table._store.config.dim)

    def compute_output_spec(
        self, ids: Any, weights: Any = None, timestamp: Any = None, training: bool | None = None
    ) -> keras.KerasTensor:
        if "float" in str(ids.dtype):
            raise TypeError(
                f"ids has the dtype {ids.dtype}, and floats round large ids together. Start the "
                "model with keras.Input(shape, dtype='int64') or dtype='string'"
            )
        if "int" in str(ids.dtype) and "64" not in str(ids.dtype):
            warn(self.name, Symptom.NARROW_INPUT)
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
            "mask_zero": self.mask_zero,
            "mask_padding": self.mask_padding,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Embedding:
        return cls(**read_keras_config(config, "embeddings_initializer"))


def _as_bags(value: Any) -> Any:
    """A value for each example, as one for each id in a bag of one."""
    if isinstance(value, tf.SparseTensor):
        return tf.sparse.expand_dims(value, 1)
    return tf.expand_dims(value, 1) if tf.is_tensor(value) and value.shape.rank == 1 else value
