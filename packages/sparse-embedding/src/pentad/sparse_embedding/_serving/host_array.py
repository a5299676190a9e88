"""A variable that stays on the CPU wherever its SavedModel is loaded."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .._binding.library import HOST, Resource, new_handle, unconverted


class HostArray(Resource):
    """A SavedModel makes a `tf.Variable` anew on the best device, but this by its own function."""

    def __init__(self, value: Any) -> None:
        super().__init__(device=HOST)
        with tf.init_scope(), tf.device(HOST):
            value = tf.convert_to_tensor(value)
            self._dtype, self._shape = value.dtype, value.shape
            self._resource_handle = self._create_resource()
            self.assign(value)

    def read(self) -> tf.Tensor:
        """Once `gather` or `scatter` has been used, each read copies the whole array."""
        with tf.device(HOST):
            value = tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=self._dtype)
            return tf.ensure_shape(value, self._shape)

    def assign(self, value: Any) -> Any:
        with tf.device(HOST):
            return tf.raw_ops.AssignVariableOp(resource=self.handle, value=value)

    def gather(self, indices: tf.Tensor) -> tf.Tensor:
        with tf.device(HOST):
            found = tf.raw_ops.ResourceGather(
                resource=self.handle, indices=indices, dtype=self._dtype
            )
            return tf.ensure_shape(found, indices.shape.concatenate(self._shape[1:]))

    def scatter(self, indices: tf.Tensor, values: tf.Tensor) -> Any:
        with tf.device(HOST):
            return tf.raw_ops.ResourceScatterUpdate(
                resource=self.handle, indices=indices, updates=values
            )

    # What follows is TensorFlow's protocol for SavedModels.

    @unconverted
    def _create_resource(self) -> tf.Tensor:
        with tf.device(HOST):
            handle = new_handle(dtype=self._dtype)
            # Loading a SavedModel reads a resource before it restores it.
            tf.raw_ops.AssignVariableOp(resource=handle, value=tf.zeros([0], self._dtype))
        return handle

    @unconverted
    def _destroy_resource(self) -> None:
        with tf.device(HOST):
            tf.raw_ops.DestroyResourceOp(resource=self.handle, ignore_lookup_error=True)

    @unconverted
    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        with tf.device(HOST):
            return {"value": tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=self._dtype)}

    @unconverted
    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> Any:
        return self.assign(restored_tensors["value"])
