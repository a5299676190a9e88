"""A table's optimizers.

The core runs them on rows in memory and on disk. `_step` is the same formula in stock operators,
for rows on a device.
"""

from __future__ import annotations

import abc
import dataclasses
import inspect
import warnings
from collections.abc import Callable
from typing import Any, Self

import keras
import tensorflow as tf

from .._core import optimizers as core

_register = keras.saving.register_keras_serializable("pentad.sparse_embedding")


def from_keras(value: Any) -> Any:
    """An item of a config. Those of an `.h5` file arrive already rebuilt."""
    return keras.saving.deserialize_keras_object(value) if isinstance(value, dict) else value


@dataclasses.dataclass(frozen=True)
class SparseOptimizer(core.OptimizerSettings):
    """What TensorFlow adds to the settings: Keras's serialization, schedules and the device."""

    def get_config(self) -> dict[str, Any]:
        config = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        rate: Any = self.learning_rate
        if isinstance(rate, core.Variable) or tf.is_tensor(rate):
            config["learning_rate"] = float(rate.numpy())
        elif isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
            # Left to itself, an `.h5` file names a schedule in a way that it cannot read back.
            config["learning_rate"] = keras.optimizers.schedules.serialize(rate)
        elif inspect.isfunction(rate) and rate.__name__ != "<lambda>":
            if keras.saving.get_registered_name(rate) not in keras.saving.get_custom_objects():
                warnings.warn(
                    f"a table's learning_rate is the function {rate.__name__!r}, which is saved by "
                    "its name alone. To load it, register it with Keras or give custom_objects",
                    stacklevel=2,
                )
        elif callable(rate) and not hasattr(rate, "get_config"):
            config["learning_rate"] = value = float(tf.cast(rate(), tf.float32))
            warnings.warn(
                "a table's learning_rate is a function that cannot be saved, so its present "
                f"value, {value:g}, is. To keep the function, build the model in code and use "
                "load_weights",
                stacklevel=2,
            )
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{k: from_keras(v) for k, v in config.items()})

    def _rate(self, step: Callable[[], tf.Tensor]) -> tf.Tensor:
        """The learning rate once the table has taken `step()` steps."""
        rate: Any = self.learning_rate
        if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
            rate = rate(step())
        elif callable(rate):
            rate = rate()
        return tf.reshape(tf.cast(rate, tf.float32), [])

    @abc.abstractmethod
    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        """The new rows and then their state, in pieces. `steps` counts this one."""


@_register
@dataclasses.dataclass(frozen=True)
class SGD(core.SGDSettings, SparseOptimizer):
    """`row -= learning_rate * g`.

    Attributes:
        learning_rate: in every optimizer, a number, a Keras schedule of the table's step count, a
            scalar variable or tensor, or a function without arguments.
    """

    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        return [row - rate * gradient]


@_register
@dataclasses.dataclass(frozen=True)
class Adagrad(core.AdagradSettings, SparseOptimizer):
    """`sum += g**2`, and then `row -= learning_rate * g / sqrt(sum + epsilon)`."""

    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        total = state + gradient * gradient
        return [row - rate * gradient / tf.sqrt(total + self.epsilon), total]


@_register
@dataclasses.dataclass(frozen=True)
class RowwiseAdagrad(core.RowwiseAdagradSettings, SparseOptimizer):
    """Adagrad with one sum a row, of `mean(g**2)`. It needs about half of Adagrad's memory."""

    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        total = state + tf.reduce_mean(gradient * gradient, axis=1, keepdims=True)
        return [row - rate / tf.sqrt(total + self.epsilon) * gradient, total]


@_register
@dataclasses.dataclass(frozen=True)
class Adam(core.AdamSettings, SparseOptimizer):
    """Keras's Adam on the rows that a step touches. Bias correction counts the table's steps."""

    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        first, second = tf.split(state, 2, axis=1)
        first += (gradient - first) * (1 - self.beta_1)
        second += (gradient * gradient - second) * (1 - self.beta_2)
        alpha = rate * tf.sqrt(1 - float(self.beta_2) ** steps) / (1 - float(self.beta_1) ** steps)
        return [row - first * alpha / (tf.sqrt(second) + self.epsilon), first, second]


@_register
@dataclasses.dataclass(frozen=True)
class Ftrl(core.FtrlSettings, SparseOptimizer):
    """Keras's FTRL-Proximal on the rows that a step touches."""

    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        _, power, l1, l2, shrinkage, beta = self._settings()
        old, linear = tf.split(state, 2, axis=1)
        total = old + gradient * gradient
        root, old_root = (tf.sqrt(x) if power == -0.5 else x**-power for x in (total, old))
        linear += gradient + 2 * shrinkage * row - (root - old_root) / rate * row
        quadratic = root / rate + 2 * (l2 + beta / (2 * rate))
        return [(tf.clip_by_value(linear, -l1, l1) - linear) / quadratic, total, linear]
