"""What is fixed when a table is made: `create_table`'s arguments, checked."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from . import _checks
from ._rules import Adagrad, Rule

MOST_ROWS = 10**9
_DIVIDE = "sum_gradients_and_div_by_ranksize"


@dataclasses.dataclass(frozen=True)
class Config:
    """The sizes are those of all workers together. `memory_rows` is None in a growing table."""

    name: str
    key_dtype: tf.DType
    dim: int
    rule: Rule
    device: str | None
    device_rows: int
    memory_rows: int | None
    disk_rows: int
    folders: tuple[str, ...]
    saved: bool
    replicated: bool
    averaged: bool
    merged: bool
    padding: tuple[int, ...]
    frozen_padding: bool
    send_count: int | None
    shards: int
    fused: bool
    direct_below: int

    @property
    def width(self) -> int:
        """The floats in a record: a row and its optimizer state."""
        return self.dim + self.rule._state_width(self.dim)

    def share(self, owners: int) -> Config:
        """The table of one worker among `owners`."""
        return dataclasses.replace(
            self,
            device_rows=-(-self.device_rows // owners),
            memory_rows=self.memory_rows and -(-self.memory_rows // owners),
            disk_rows=-(-self.disk_rows // owners),
        )

    def numbers(self, seed: int) -> np.ndarray[Any, Any]:
        """The bytes of the binding's `Numbers`."""
        memory_rows = -1 if self.memory_rows is None else self.memory_rows
        threads = tf.config.threading.get_intra_op_parallelism_threads()
        values = [self.dim, 8 * self.key_dtype.size, self.rule._kind]
        values += [self.device_rows, memory_rows, self.disk_rows, self.shards, self.fused]
        values += [self.direct_below, self.frozen_padding, seed, max(threads, 0)]
        return np.array(values, np.int64).view(np.uint8)


def read_config(given: Mapping[str, Any]) -> Config:
    def flag(name: str) -> bool:
        return _checks.flag(name, given[name])

    key_dtype = _dtype("key_dtype", given["key_dtype"], tf.int32, tf.int64)
    _dtype("value_dtype", given["value_dtype"], tf.float32)
    operation = given["all2all_gradients_op"]
    _checks.choice("all2all_gradients_op", operation, ("sum_gradients", _DIVIDE))
    tiers = _tiers(given)
    if flag("enable_merge") and tiers["memory_rows"] is not None:
        raise RuntimeError("enable_merge=True needs a growing table: leave the three sizes out")
    padding = _padding(given["padding_keys"], key_dtype)
    length = _checks.optional_integer(
        "padding_keys_len", given["padding_keys_len"], 1, _checks.INT32_MAX
    )
    for name, used in (
        ("padding_keys_mask", flag("padding_keys_mask")),
        ("padding_keys_len", length),
    ):
        if used and not padding:
            raise ValueError(f"{name}={given[name]} needs padding_keys")
    return Config(
        name=_name(given["name"]),
        key_dtype=key_dtype,
        dim=_dim(given["dim"]),
        rule=_rule(given["optimizer"]),
        **tiers,
        saved=flag("is_save"),
        replicated=flag("is_dp"),
        averaged=operation == _DIVIDE,
        merged=flag("enable_merge"),
        padding=padding,
        frozen_padding=flag("padding_keys_mask"),
        send_count=length if flag("padding_keys_mask") else None,
        shards=_checks.optional_integer("shard_num", given["shard_num"], 1, 8192) or 0,
        fused=flag("fusion_optimizer_var"),
        direct_below=_checks.integer(
            "hashtable_threshold", given["hashtable_threshold"], 0, _checks.INT32_MAX
        ),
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


def _name(name: Any) -> str:
    checked = _checks.text("name", name, 100)
    if not re.fullmatch(r"[A-Za-z0-9_.-]+", checked):
        raise ValueError(f"name={name!r} may hold only ASCII letters, digits, '_', '.' and '-'")
    return checked


def _dim(dim: Any) -> int:
    if isinstance(dim, tf.TensorShape):
        if dim.rank != 1 or not dim.is_fully_defined():
            raise ValueError(f"dim={dim} is not a shape of rank 1 with a known size")
        dim = dim.as_list()[0]
    return _checks.integer("dim", dim, 1, 8192)


def _rule(optimizer: Any) -> Rule:
    if optimizer is None:
        return Adagrad(0.05)
    if not isinstance(optimizer, Rule):
        raise TypeError(
            f"optimizer={optimizer!r} is not a table's rule: use this package's SGD, Adagrad, "
            "RowwiseAdagrad, Adam or Ftrl"
        )
    return optimizer


def _tiers(given: Mapping[str, Any]) -> dict[str, Any]:
    top = given["device_vocabulary_size"]
    top = _checks.optional_integer("device_vocabulary_size", top, 1, MOST_ROWS) or 0
    host, disk = (
        _checks.integer(name, given[name], 0, MOST_ROWS)
        for name in ("host_vocabulary_size", "ssd_vocabulary_size")
    )
    device = _device(given["device"])
    if device and not top:
        raise ValueError(f"device={given['device']!r} needs device_vocabulary_size")
    folders = _folders(given["ssd_data_path"])
    if disk and not folders:
        raise ValueError(f"ssd_vocabulary_size={disk} needs ssd_data_path, a folder for its files")
    if folders and not disk:
        raise ValueError(f"ssd_data_path={given['ssd_data_path']!r} needs ssd_vocabulary_size")
    memory = host if device else top + host
    return {
        "device": device,
        "device_rows": top if device else 0,
        "memory_rows": memory if top + host + disk else None,
        "disk_rows": disk,
        "folders": folders,
    }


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


def _folders(paths: Any) -> tuple[str, ...]:
    if paths is None:
        return ()
    folders = []
    for path in paths if isinstance(paths, list | tuple) else [paths]:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"ssd_data_path={paths!r} is not a folder or a list of them")
        folder = existing = os.path.abspath(path)
        while not os.path.lexists(existing):
            existing = os.path.dirname(existing)
        if not os.fspath(path) or "\0" in folder or not os.path.isdir(existing):
            raise ValueError(f"ssd_data_path={path!r} is not a folder, and cannot be made one")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise ValueError(f"ssd_data_path={path!r} cannot be written to")
        folders.append(folder)
    return tuple(folders)


def _padding(keys: Any, dtype: tf.DType) -> tuple[int, ...]:
    if keys is None:
        return ()
    keys = keys.tolist() if isinstance(keys, np.ndarray) else keys
    listed = keys if isinstance(keys, list | tuple | set | range) else [keys]
    low, high = int(dtype.min), int(dtype.max)
    return tuple(sorted({_checks.integer("padding_keys", key, low, high) for key in listed}))
