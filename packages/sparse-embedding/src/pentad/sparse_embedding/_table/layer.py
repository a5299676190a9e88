"""What the Keras layers that hold a table share."""

from __future__ import annotations

import warnings
from typing import Any

import keras
import tensorflow as tf

from .initializer import is_matrix
from .optimizers import from_keras


class TableLayer(keras.layers.Layer, tf.Module):
    """A layer whose variable a `tf.Module` finds, which Keras 3's own layers are not."""

    # Keras assigns `name`, and would save a table under `submodules` in place of its own path.
    name: str = ""
    submodules = ()


def read_keras_config(config: dict[str, Any], initializer: str) -> dict[str, Any]:
    """A layer's arguments. Its initializer may be lost, since the saved table holds its draws."""
    arguments = {key: from_keras(value) for key, value in config.items() if key != initializer}
    try:
        arguments[initializer] = from_keras(config.get(initializer, "uniform"))
        if is_matrix(arguments[initializer], arguments["dim"]):
            raise ValueError("it is a matrix")
    except (TypeError, ValueError) as error:
        warnings.warn(
            f"the initializer of the table {config.get('name')!r} cannot be rebuilt, so initial "
            f"rows are uniform unless saved weights are loaded: {error}",
            stacklevel=2,
        )
        arguments[initializer] = "uniform"
    return arguments
