"""A table's update rules.

The core runs them on rows in memory and on disk. `_step` is the same formula in stock operators,
for rows on a device.
"""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import keras
import tensorflow as tf

from . import _checks

Schedule: TypeAlias = keras.optimizers.schedules.LearningRateSchedule
_register = keras.saving.register_keras_serializable("pentad.sparse_embedding")


@dataclasses.dataclass(frozen=True)
class Rule(abc.ABC):
    """A formula and its settings. It holds no state, so tables may share one.

    The fields after `learning_rate` go to the core in order; `_kind` is the core's `RuleKind`.
    """

    learning_rate: float | Schedule | Callable[[], Any] | tf.Variable
    _kind: ClassVar[int]
    _ranges: ClassVar[dict[str, tuple[float, float]]] = {}

    def __post_init__(self) -> None:
        rate = self.learning_rate
        if isinstance(rate, tf.Variable | keras.Variable):
            if tuple(rate.shape) != ():
                raise ValueError(f"learning_rate has shape {rate.shape}, and must be a scalar")
        elif not callable(rate):
            _checks.real("learning_rate", rate)
        for field in dataclasses.fields(self)[1:]:
            _checks.real(field.name, getattr(self, field.name), *self._ranges.get(field.name, ()))

    def get_config(self) -> dict[str, Any]:
        config = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if isinstance(self.learning_rate, tf.Variable | keras.Variable):
            config["learning_rate"] = float(self.learning_rate.numpy())
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{k: keras.saving.deserialize_keras_object(v) for k, v in config.items()})

    @property
    def _name(self) -> str:
        """The formula's name, also in a user's subclass."""
        return next(kind.__name__ for kind in type(self).__mro__ if "_kind" in vars(kind))

    def _settings(self) -> list[float]:
        return [float(getattr(self, field.name)) for field in dataclasses.fields(self)[1:]]

    def _rate(self, step: Callable[[], tf.Tensor]) -> tf.Tensor:
        """The learning rate once the table has taken `step()` steps."""
        rate = self.learning_rate
        if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
            rate = rate(step())
        elif callable(rate):
            rate = rate()
        return tf.reshape(tf.cast(rate, tf.float32), [])

    @abc.abstractmethod
    def _state_width(self, dim: int) -> int:
        """The floats of optimizer state for each row."""

    @abc.abstractmethod
    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        """The new rows and then their state, in pieces. `steps` counts this one."""


@_register
@dataclasses.dataclass(frozen=True)
class SGD(Rule):
    """`row -= learning_rate * g`.

    Attributes:
        learning_rate: in every rule, a number, a Keras schedule of the table's step count, a
            scalar variable, or a function without arguments.
    """

    _kind = 0

    def _state_width(self, dim: int) -> int:
        return 0

    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        return [row - rate * gradient]


@_register
@dataclasses.dataclass(frozen=True)
class Adagrad(Rule):
    """`sum += g**2`, and then `row -= learning_rate * g / sqrt(sum + epsilon)`."""

    initial_accumulator_value: float = 0.1
    epsilon: float = 1e-7
    _kind = 1

    def _state_width(self, dim: int) -> int:
        return dim

    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        total = state + gradient * gradient
        return [row - rate * gradient / tf.sqrt(total + self.epsilon), total]


@_register
@dataclasses.dataclass(frozen=True)
class RowwiseAdagrad(Rule):
    """Adagrad with one sum a row, of `mean(g**2)`. It needs about half of Adagrad's memory."""

    initial_accumulator_value: float = 0.1
    epsilon: float = 1e-7
    _kind = 2

    def _state_width(self, dim: int) -> int:
        return 1

    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        total = state + tf.reduce_mean(gradient * gradient, axis=1, keepdims=True)
        return [row - rate / tf.sqrt(total + self.epsilon) * gradient, total]


@_register
@dataclasses.dataclass(frozen=True)
class Adam(Rule):
    """Keras's Adam on the rows that a step touches. Bias correction counts the table's steps."""

    learning_rate: float | Schedule | Callable[[], Any] | tf.Variable = 0.001
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7
    _kind = 3
    _ranges: ClassVar[dict[str, tuple[float, float]]] = dict.fromkeys(
        ("beta_1", "beta_2"), (0.0, 0.9999999)
    )

    def _state_width(self, dim: int) -> int:
        return 2 * dim

    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        first, second = tf.split(state, 2, axis=1)
        first += (gradient - first) * (1 - self.beta_1)
        second += (gradient * gradient - second) * (1 - self.beta_2)
        alpha = rate * tf.sqrt(1 - float(self.beta_2) ** steps) / (1 - float(self.beta_1) ** steps)
        return [row - first * alpha / (tf.sqrt(second) + self.epsilon), first, second]


@_register
@dataclasses.dataclass(frozen=True)
class Ftrl(Rule):
    """Keras's FTRL-Proximal on the rows that a step touches."""

    learning_rate: float | Schedule | Callable[[], Any] | tf.Variable = 0.001
    learning_rate_power: float = -0.5
    initial_accumulator_value: float = 0.1
    l1_regularization_strength: float = 0.0
    l2_regularization_strength: float = 0.0
    l2_shrinkage_regularization_strength: float = 0.0
    beta: float = 0.0
    _kind = 4
    _ranges: ClassVar[dict[str, tuple[float, float]]] = {
        "learning_rate_power": (float("-inf"), 0.0)
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.learning_rate, int | float) and self.learning_rate == 0:
            raise ValueError("learning_rate=0 is not positive, and Ftrl divides by it")

    def _settings(self) -> list[float]:
        power, accumulator, *rest = super()._settings()
        return [accumulator, power, *rest]

    def _state_width(self, dim: int) -> int:
        return 2 * dim

    def _step(self, row: Any, state: Any, gradient: Any, rate: Any, steps: Any) -> list[tf.Tensor]:
        _, power, l1, l2, shrinkage, beta = self._settings()
        old, linear = tf.split(state, 2, axis=1)
        total = old + gradient * gradient
        root, old_root = (tf.sqrt(x) if power == -0.5 else x**-power for x in (total, old))
        linear += gradient + 2 * shrinkage * row - (root - old_root) / rate * row
        quadratic = root / rate + 2 * (l2 + beta / (2 * rate))
        return [(tf.clip_by_value(linear, -l1, l1) - linear) / quadratic, total, linear]
