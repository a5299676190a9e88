"""The settings of a table's optimizer. The C++ core has the formulas."""

from __future__ import annotations

import abc
import dataclasses
import numbers
from collections.abc import Callable
from typing import Any, ClassVar, Protocol, TypeAlias, runtime_checkable

from . import checks


@runtime_checkable
class Variable(Protocol):
    """A framework's variable."""

    shape: Any

    def assign(self, value: Any) -> Any: ...

    def numpy(self) -> Any: ...


# A callable is a schedule, or a function without arguments. A graph's tensor will do as well.
LearningRate: TypeAlias = float | Callable[..., Any] | Variable


@dataclasses.dataclass(frozen=True)
class OptimizerSettings(abc.ABC):
    """An optimizer holds no state, so tables may share one.

    The fields after `learning_rate` go to the core in order. Checkpoints store `_kind`, which is
    the core's `OptimizerKind`, and `_name`.
    """

    learning_rate: LearningRate
    _kind: ClassVar[int]
    _name: ClassVar[str]
    _ranges: ClassVar[dict[str, tuple[float, float]]] = {}

    def __post_init__(self) -> None:
        rate = self.learning_rate
        if hasattr(rate, "shape") and not isinstance(rate, numbers.Number):
            if getattr(rate.shape, "rank", 0) is not None and tuple(rate.shape) != ():
                raise ValueError(f"learning_rate has shape {rate.shape}, and must be a scalar")
        elif not callable(rate):
            checks.real("learning_rate", rate)
        for field in dataclasses.fields(self)[1:]:
            checks.real(field.name, getattr(self, field.name), *self._ranges.get(field.name, ()))

    def _settings(self) -> list[float]:
        return [float(getattr(self, field.name)) for field in dataclasses.fields(self)[1:]]

    @abc.abstractmethod
    def _state_width(self, dim: int) -> int:
        """The floats of optimizer state for each row."""


@dataclasses.dataclass(frozen=True)
class SGDSettings(OptimizerSettings):
    _kind = 0
    _name = "SGD"

    def _state_width(self, dim: int) -> int:
        return 0


@dataclasses.dataclass(frozen=True)
class AdagradSettings(OptimizerSettings):
    initial_accumulator_value: float = 0.1
    epsilon: float = 1e-7
    _kind = 1
    _name = "Adagrad"

    def _state_width(self, dim: int) -> int:
        return dim


@dataclasses.dataclass(frozen=True)
class RowwiseAdagradSettings(OptimizerSettings):
    initial_accumulator_value: float = 0.1
    epsilon: float = 1e-7
    _kind = 2
    _name = "RowwiseAdagrad"

    def _state_width(self, dim: int) -> int:
        return 1


@dataclasses.dataclass(frozen=True)
class AdamSettings(OptimizerSettings):
    learning_rate: LearningRate = 0.001
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7
    _kind = 3
    _name = "Adam"
    _ranges: ClassVar[dict[str, tuple[float, float]]] = dict.fromkeys(
        ("beta_1", "beta_2"), (0.0, 0.9999999)
    )

    def _state_width(self, dim: int) -> int:
        return 2 * dim


@dataclasses.dataclass(frozen=True)
class FtrlSettings(OptimizerSettings):
    learning_rate: LearningRate = 0.001
    learning_rate_power: float = -0.5
    initial_accumulator_value: float = 0.1
    l1_regularization_strength: float = 0.0
    l2_regularization_strength: float = 0.0
    l2_shrinkage_regularization_strength: float = 0.0
    beta: float = 0.0
    _kind = 4
    _name = "Ftrl"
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
