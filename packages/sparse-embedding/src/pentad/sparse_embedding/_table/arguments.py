"""Those of `create_table`'s arguments that only TensorFlow can read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from .._core.config import VALUE_DTYPES, Config, read_config
from .keys import padding_ids
from .optimizers import Adagrad, SparseOptimizer


def read_arguments(given: Mapping[str, Any]) -> Config[SparseOptimizer]:
    key_dtype = _dtype("key_dtype", given["key_dtype"], tf.int32, tf.int64, tf.string)
    key_dtype = tf.int64 if key_dtype == tf.string else key_dtype
    value_dtype = _dtype("value_dtype", given["value_dtype"], *map(tf.as_dtype, VALUE_DTYPES))
    return read_config(
        {**given, "padding_keys": padding_ids(given["padding_keys"])},
        key_dtype=key_dtype.name,
        dim=_dim(given["dim"]),
        value_dtype=value_dtype.name,
        optimizer=_optimizer(given["optimizer"]),
        device=_device(given["device"]),
    )


def _dtype(name: str, value: Any, *allowed: tf.DType) -> tf.DType:
    wanted = " or ".join(f"tf.{dtype.name}" for dtype in allowed)
    try:
        dtype = None if isinstance(value, int) else tf.as_dtype(value)
    except TypeError:
        dtype = None
    if dtype is None:
        raise TypeError(f"{name}={value!r} is not a dtype; use {wanted}")
    if dtype not in allowed:
        raise ValueError(f"{name}=tf.{dtype.name} is not {wanted}")
    return dtype


def _dim(dim: Any) -> Any:
    if isinstance(dim, tf.TensorShape):
        if dim.rank != 1 or not dim.is_fully_defined():
            raise ValueError(f"dim={dim} is not a shape of rank 1 with a known size")
        dim = dim.as_list()[0]
    return dim


def _optimizer(optimizer: Any) -> SparseOptimizer:
    if optimizer is None:
        return Adagrad(0.05)
    if not isinstance(optimizer, SparseOptimizer):
        raise TypeError(
            f"optimizer={optimizer!r} is not a table's optimizer: use this package's SGD, "
            "Adagrad, RowwiseAdagrad, Adam or Ftrl"
        )
    return optimizer


def _device(device: Any) -> str | None:
    if device is None:
        return None
    name = getattr(device, "name", device)
    if not isinstance(name, str):
        raise TypeError(f"device={device!r} is not the name of a device, such as 'GPU:0'")
    present = [item.name for item in tf.config.list_logical_devices()]
    try:
        spec = tf.DeviceSpec.from_string(name)
    except ValueError:
        spec = tf.DeviceSpec()
    local = f"/device:{spec.device_type}:{spec.device_index or 0}"
    if not any(item.endswith(local) for item in present):
        raise ValueError(f"device={name!r} is not among this process's: {', '.join(present)}")
    return local
