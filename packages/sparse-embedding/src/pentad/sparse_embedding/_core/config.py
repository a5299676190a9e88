"""What is fixed when a table is made: `create_table`'s arguments, checked."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from . import checks
from .c_interface import Array, strings
from .optimizers import OptimizerSettings

MOST_ROWS = 10**9
# The rows that an initializer draws, from which every id's initial row is picked.
POOL_ROWS = 4096
# The core's `ValueType`, in order.
VALUE_DTYPES = ("float32", "bfloat16", "float16")
DIVIDE = "sum_gradients_and_div_by_ranksize"

# The subclass that a front end's tables take.
_Optimizer = TypeVar("_Optimizer", bound=OptimizerSettings)


class Shard(NamedTuple):
    """A worker's rank among those that own different ids, and their number."""

    rank: int = 0
    owners: int = 1


@dataclasses.dataclass(frozen=True)
class Config(Generic[_Optimizer]):
    """The sizes are those of all workers together. `memory_rows` is None in a growing table."""

    name: str
    key_dtype: np.dtype[Any]
    dim: int
    value_dtype: str
    optimizer: _Optimizer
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
        return self.dim + self.optimizer._state_width(self.dim)

    @property
    def capacity(self) -> int | None:
        """The rows of all tiers; None in a growing table."""
        if self.memory_rows is None:
            return None
        return self.device_rows + self.memory_rows + self.disk_rows

    def per_worker(self, owners: int) -> Self:
        """The table of one worker among `owners`."""
        return dataclasses.replace(
            self,
            device_rows=-(-self.device_rows // owners),
            memory_rows=self.memory_rows and -(-self.memory_rows // owners),
            disk_rows=-(-self.disk_rows // owners),
        )

    def spec(self, seed: int, threads: int) -> list[Array]:
        """The core's `TableSpec`, but for the initializer's pool."""
        memory_rows = -1 if self.memory_rows is None else self.memory_rows
        values = [self.dim, 8 * self.key_dtype.itemsize, self.optimizer._kind]
        values += [self.device_rows, memory_rows, self.disk_rows, self.shards, self.fused]
        values += [self.direct_below, self.frozen_padding, seed, max(threads, 0)]
        values += [VALUE_DTYPES.index(self.value_dtype)]
        return [
            np.array(values, np.int64).view(np.uint8),
            np.array([*self.optimizer._settings(), *[0.0] * 6][:6]).view(np.uint8),
            strings([self.name, *self.folders]),
            np.array(self.padding, np.int64),
        ]

    def make_folders(self) -> None:
        for folder in self.folders:
            os.makedirs(folder, exist_ok=True)


def read_config(
    given: Mapping[str, Any],
    *,
    key_dtype: str,
    dim: Any,
    value_dtype: str,
    optimizer: _Optimizer,
    device: str | None,
) -> Config[_Optimizer]:
    """Checks `given`, once the front end has read the arguments that come in its own types."""

    def flag(name: str) -> bool:
        return checks.flag(name, given[name])

    operation = given["all2all_gradients_op"]
    checks.choice("all2all_gradients_op", operation, ("sum_gradients", DIVIDE))
    tiers = _tiers(given, device)
    if flag("enable_merge") and tiers["memory_rows"] is not None:
        raise RuntimeError("enable_merge=True needs a growing table: leave the three sizes out")
    padding = read_padding(given["padding_keys"], key_dtype)
    length = checks.optional_integer(
        "padding_keys_len", given["padding_keys_len"], 1, checks.INT32_MAX
    )
    for name, used in (
        ("padding_keys_mask", flag("padding_keys_mask")),
        ("padding_keys_len", length),
    ):
        if used and not padding:
            raise ValueError(f"{name}={given[name]} needs padding_keys")
    return Config(
        name=_name(given["name"]),
        key_dtype=np.dtype(key_dtype),
        dim=checks.integer("dim", dim, 1, 8192),
        value_dtype=value_dtype,
        optimizer=optimizer,
        **tiers,
        saved=flag("is_save"),
        replicated=flag("is_dp"),
        averaged=operation == DIVIDE,
        merged=flag("enable_merge"),
        padding=padding,
        frozen_padding=flag("padding_keys_mask"),
        send_count=length if flag("padding_keys_mask") else None,
        shards=checks.optional_integer("shard_num", given["shard_num"], 1, 8192) or 0,
        fused=flag("fusion_optimizer_var"),
        direct_below=checks.integer(
            "hashtable_threshold", given["hashtable_threshold"], 0, checks.INT32_MAX
        ),
    )


def _name(name: Any) -> str:
    checked = checks.text("name", name, 100)
    if not re.fullmatch(r"[A-Za-z0-9_./-]+", checked):
        raise ValueError(
            f"name={name!r} may hold only ASCII letters, digits, '_', '.', '/' and '-'"
        )
    return checked


def _tiers(given: Mapping[str, Any], device: str | None) -> dict[str, Any]:
    top = given["device_vocabulary_size"]
    top = checks.optional_integer("device_vocabulary_size", top, 1, MOST_ROWS) or 0
    host, disk = (
        checks.integer(name, given[name], 0, MOST_ROWS)
        for name in ("host_vocabulary_size", "ssd_vocabulary_size")
    )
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


def read_padding(keys: Any, dtype: str) -> tuple[int, ...]:
    if keys is None:
        return ()
    keys = keys.tolist() if isinstance(keys, np.ndarray) else keys
    listed = keys if isinstance(keys, list | tuple | set | range) else [keys]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return tuple(sorted({checks.integer("padding_keys", key, low, high) for key in listed}))
