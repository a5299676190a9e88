"""Checkpoints of a whole model: its dense weights, its optimizer and its tables, as one step."""

from __future__ import annotations

import io
import json
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .._binding.library import as_tensorflow_errors
from .._core import checks
from .._storage import data_files, manifest, save_load
from .._storage.directory import Directory, directory_at
from .._storage.folder import LOAD_TIMEOUT, SAVE_TIMEOUT, holdings
from .._table.table import Folder
from .._table.variable import inner_of, store_of
from .gfile import GFileDirectory
from .save_load import parts_of


class CheckpointManager:
    """Saves a model's dense weights, its optimizer and its tables, and keeps the last few saves.

    Each save is atomic, and its tables are increments where that is worth it. All workers call
    `save` and `restore`, with a folder that they share; the dense state is worker 0's.

    Args:
        model: a Keras model or layer, or a `tf.Module`; or a list or dict of those, tables and
            variables.
        directory: a folder, or a URL that `tf.io.gfile` can write to.
        max_to_keep: how many checkpoints stay; None for all.
        optimizer: a Keras optimizer; by default, the one that the model is compiled with.

    Examples:
        >>> import tempfile
        >>> import pentad.sparse_embedding as se
        >>> model = keras.Sequential([keras.Input((), dtype="int64"), se.Embedding(4, name="ids")])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     manager = se.CheckpointManager(model, folder, max_to_keep=2)
        ...     manager.restore(), [manager.save() for _ in range(3)], manager.checkpoints
        (None, [1, 2, 3], [2, 3])
    """

    def __init__(
        self,
        model: Any,
        directory: Folder,
        max_to_keep: int | None = 3,
        *,
        optimizer: keras.optimizers.Optimizer | None = None,
    ) -> None:
        if not isinstance(optimizer, keras.optimizers.Optimizer | None):
            raise TypeError(f"optimizer={optimizer!r} is not a Keras optimizer")
        self._most = checks.optional_integer("max_to_keep", max_to_keep, 1)
        self._folder = directory_at(directory, GFileDirectory)
        self._model, self._optimizer = model, optimizer

    @property
    def checkpoints(self) -> list[int]:
        """The numbers of those in the folder, from the oldest save to the newest."""
        try:
            with as_tensorflow_errors():
                return [checkpoint["number"] for checkpoint in manifest.read(self._folder).kept]
        except FileNotFoundError:
            return []

    def save(self, number: int | None = None, *, timeout: float = SAVE_TIMEOUT) -> int:
        """Writes a checkpoint, and returns its number.

        If the model has neither saved nor restored any of the folder's checkpoints, this warns,
        and keeps them in the subfolder `replaced`.

        Args:
            number: such as the step; one more than the largest by default. A checkpoint that has
                it already is replaced.
            timeout: as for `save`.
        """
        number = checks.optional_integer("number", number, 0)
        parts, workers = parts_of(self._holders(keras.layers.Layer, tf.Module))
        keeping = save_load.Keeping(number, self._most, _pack(self._state()))
        return save_load.save(parts, workers, self._folder, True, timeout, keeping)

    def restore(self, number: int | None = None, *, timeout: float = LOAD_TIMEOUT) -> int | None:
        """Loads a checkpoint, the newest by default. Nothing changes until all of it is checked.

        A model without an optimizer leaves the saved one's state out.

        Returns:
            Its number, or None if none was asked for and the folder has none.
        """
        number = checks.optional_integer("number", number, 0)
        parts, workers = parts_of(self._holders(keras.layers.Layer, tf.Module))
        state, folder = self._state(), self._folder
        chosen: dict[str, Any] = {}

        def choose(found: manifest.Manifest) -> manifest.Tables:
            if not found.kept:
                raise ValueError(f"{folder} holds tables alone, as `save` writes them. Use `load`")
            kept = {checkpoint["number"]: checkpoint for checkpoint in found.kept}
            if number is not None and number not in kept:
                raise ValueError(f"number={number} is not among those in {folder}: {list(kept)}")
            chosen.update(found.kept[-1] if number is None else kept[number])
            chosen["values"] = _unpack(data_files.read_dense(folder, chosen["dense"]), state)
            tables: manifest.Tables = chosen["tables"]
            if extra := sorted(tables.keys() - {part.name for part in parts}):
                raise ValueError(f"the checkpoint has the tables {extra}, which the model lacks")
            return tables

        with workers.together():
            present = number is not None or _has_checkpoint(folder)
        if [1] not in workers.all_gather("restore", [present]):
            return None
        save_load.load(parts, workers, folder, False, timeout, choose)
        for variable, value in chosen["values"]:
            variable.assign(value)
        return int(chosen["number"])

    def _holders(self, *kinds: type) -> list[Any]:
        return [item for item in tf.nest.flatten(self._model) if isinstance(item, kinds)]

    def _state(self) -> dict[str, list[Any]]:
        """The dense variables, each once. A table's own variable holds nothing."""
        found = [v for item in tf.nest.flatten(self._model) for v in _variables_of(item)]
        variables = list({id(inner_of(v)): v for v in found}.values())
        compiled = [getattr(model, "optimizer", None) for model in self._holders(keras.Model)]
        optimizers = [self._optimizer] if self._optimizer else list(filter(None, compiled))
        for optimizer in optimizers:
            if not optimizer.built:
                optimizer.build([variable for variable in variables if variable.trainable])
        return {
            "model": [variable for variable in variables if store_of(variable) is None],
            "optimizer": [variable for each in optimizers for variable in each.variables],
        }


def _has_checkpoint(folder: Directory) -> bool:
    """Data files that have lost their manifest count, so that nobody starts afresh unawares."""
    held = holdings(folder)
    return bool(held.files or manifest.NAME in folder.names())


def _variables_of(item: Any) -> list[Any]:
    if isinstance(item, keras.Variable | tf.Variable):
        return [item]
    if isinstance(item, keras.layers.Layer | keras.optimizers.Optimizer):
        return list(item.variables)
    if not isinstance(item, tf.Module):
        raise TypeError(f"model holds {item!r}, which is not a model, a table or a variable")
    # A tf.Module does not find the variables of Keras 3's layers by itself.
    kinds = (keras.Variable, tf.Variable, keras.layers.Layer, keras.optimizers.Optimizer)
    found = item._flatten(predicate=lambda value: isinstance(value, kinds))
    return [variable for value in found for variable in _variables_of(value)]


def _pack(state: dict[str, list[Any]]) -> bytes:
    """A line of JSON with each array's dtype and shape, and then their bytes."""
    arrays = {kind: [np.asarray(v.numpy()) for v in group] for kind, group in state.items()}
    layout = {kind: list(map(_layout_of, group)) for kind, group in state.items()}
    pieces = (array.tobytes() for group in arrays.values() for array in group)
    return b"".join([json.dumps(layout).encode(), b"\n", *pieces])


def _layout_of(variable: Any) -> list[Any]:
    dtype = tf.as_dtype(variable.dtype)
    if dtype == tf.string:
        raise TypeError(f"the variable {variable.name!r} holds strings, which cannot be saved here")
    return [dtype.name, list(variable.shape)]


def _unpack(content: bytearray, state: dict[str, list[Any]]) -> list[tuple[Any, Any]]:
    """Each variable with its saved value."""
    stream, pairs = io.BytesIO(content), []
    for kind, saved in json.loads(stream.readline()).items():
        variables = state[kind]
        if kind == "optimizer" and not variables:
            continue
        if len(saved) != len(variables):
            raise ValueError(
                f"the checkpoint has {len(saved)} dense variables of the {kind}, but there are "
                f"{len(variables)}. Build and compile the model as the saved one was; a subclassed "
                "model has its variables only once it has been called"
            )
        for variable, (name, shape) in zip(variables, saved, strict=True):
            if _layout_of(variable) != [name, shape]:
                raise ValueError(
                    f"the {kind}'s variable {variable.name!r} is {_layout_of(variable)}, but was "
                    f"saved as {[name, shape]}"
                )
            value = np.empty(shape, tf.as_dtype(name).as_numpy_dtype)
            stream.readinto(value.reshape(-1).view(np.uint8).data)
            pairs.append((variable, value))
    return pairs
