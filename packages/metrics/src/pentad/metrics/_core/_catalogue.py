"""What the built-in metrics share."""

from __future__ import annotations

import abc
import inspect
import operator
import re
from collections.abc import Hashable
from typing import Any, ClassVar, TypedDict

import numpy as np
import torch

from pentad.metrics._core import _layout, _pytree, _stages
from pentad.metrics._core._conversion import TensorMetric
from pentad.metrics._core._options import FixedOptions
from pentad.metrics._core._running_total import Parts
from pentad.metrics._core._undefined import undefined
from pentad.metrics._torch_compat import has_forward_hooks, has_forward_pre_hooks

#: A tuple of tensors and numbers. The empty tuple stands for a batch without samples.
Statistics = tuple[Any, ...]

_SPELLINGS = {
    "FBetaScore": "fbeta_score",
    "CorrCoef": "_corrcoef",
    "IoU": "Iou",
    "SQuAD": "Squad",
    "MultiScale": "Multiscale",
    "WordInfo": "WordInformation",
}


class Options(TypedDict, total=False):
    """The keyword arguments that every built-in metric takes."""

    validate: bool
    name: str
    reduce_group: Any
    sync_on_step: bool
    sync_on_compute: bool


def snake_case(name: str) -> str:
    for camel, snake in _SPELLINGS.items():
        name = name.replace(camel, snake)
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def name_of(function: Any) -> str | None:
    """What stands for a function in a key: the same in every process."""
    return None if function is None else getattr(function, "__qualname__", type(function).__name__)


class CatalogueMetric(FixedOptions, TensorMetric):
    """A metric whose `forward` checks its own arguments, and returns fresh, detached statistics.

    Args:
        key: names the statistics, and holds every option that changes them. It is written into
            saved totals, so it stays as it is from one release to the next.
    """

    #: No stage is overridden, so the ones that would have nothing to do can be left out.
    _has_stock_stages: ClassVar[bool] = True

    def __init__(
        self,
        key: tuple[Any, ...],
        *,
        validate: bool = True,
        name: str | None = None,
        reduce_group: Any = None,
        sync_on_step: bool = False,
        sync_on_compute: bool = True,
        **unknown: Any,
    ) -> None:
        if unknown:
            own = [p for p in inspect.signature(type(self)).parameters if p != "options"]
            taken = ", ".join(dict.fromkeys([*own, *Options.__annotations__]))
            raise TypeError(f"{type(self).__name__} takes no {min(unknown)}=; it takes {taken}")
        name = name or snake_case(type(self).__name__)
        super().__init__(
            name, reduce_group, sync_on_step=sync_on_step, sync_on_compute=sync_on_compute
        )
        self._key, self.validate = key, validate
        #: Where TorchMetrics and the oracle follow different conventions, take the former's.
        self._like_torchmetrics = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        owners = [cls.__mro__[_stages.depth(cls, n)] for n in (*_stages.STAGES, "merge", "compute")]
        cls._has_stock_stages = all(
            owner.__module__.startswith("pentad.metrics.") for owner in owners
        )

    @property
    def statistics_key(self) -> Hashable | None:
        is_shared = self._is_direct() and not self._overrides_update
        return (*self._key, self.validate) if is_shared else None

    def _follow_torchmetrics(self) -> None:
        """What `compat` calls on a new metric."""
        self._like_torchmetrics, self._key = True, (*self._key, "as in TorchMetrics")

    def _check_statistics(self, statistics: Any) -> None:
        if not isinstance(statistics, tuple):
            _layout.damaged(f"its statistics are a {type(statistics).__name__}, not a tuple")
        if statistics and self._has_stock_stages:
            self._check_layout(statistics)

    def _check_layout(self, statistics: Statistics) -> None:
        """Refuses saved statistics of another form. By default they are a sum and its weight."""
        _layout.check(statistics, _layout.real(), _layout.Leaf())

    @abc.abstractmethod
    def _value(self, *statistics: Any) -> Any:
        """The value of statistics whose tensors have become arrays, and must not be written to."""

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return tuple(map(operator.add, a, b))

    def merge(self, a: Any, b: Any) -> Any:
        return self._merge(a, b) if a and b else a or b

    @staticmethod
    def compute(self: Any, data: Any, output: Any) -> Any:
        return _pytree.map_leaves(_pytree.to_tensor, self._evaluate(output))

    def _evaluate(self, statistics: Statistics) -> Any:
        if not statistics:
            return self._without_samples()
        return self._value(*_pytree.map_leaves(_pytree.to_array, statistics))

    def _ratio(self, total: Any, weight: Any) -> Any:
        """A weighted mean, which is undefined where there is no weight."""
        if weight.all():
            return total / weight
        return total / np.where(weight == 0, undefined(self.name), weight)

    def _signature(self) -> str:
        return f"{self._key[0]}({', '.join(map(str, self._key[1:]))})"

    def _result_dtype(self) -> torch.dtype:
        return torch.float64 if self.dtype == torch.float64 else torch.float32

    def _allows_float32(self) -> bool:
        """Whether blocks of a large float32 batch may be summed in float32, to within 1e-6."""
        return self.dtype != torch.float64

    def _cast(self, value: Any) -> Any:
        if isinstance(value, float) and abs(value) < 1e38:  # Beyond that, it may refuse to round.
            return torch.scalar_tensor(value, dtype=self._result_dtype(), device=self._device)
        return super()._cast(value)

    def _is_direct(self) -> bool:
        return self._has_stock_stages and not (
            has_forward_hooks(self) or has_forward_pre_hooks(self)
        )

    def _parts_of_batch(self, args: Any, kwargs: dict[str, Any]) -> Parts:
        if not self._is_direct():
            return super()._parts_of_batch(args, kwargs)
        statistics = self.forward(*args, **kwargs)
        lead = statistics[0] if statistics else None
        is_numbers = isinstance(lead, float)  # The rest of such statistics are numbers too.
        if is_numbers or (
            isinstance(lead, torch.Tensor) and lead.device == self._statistics_device
        ):
            return [statistics]
        return [_pytree.move(statistics, self._statistics_device)]

    def _step(self, activity: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.sync_on_step or not self._is_direct():
            return super()._step(activity, args, kwargs)
        return self._add_parts(activity, self._parts_of_batch(args, kwargs))

    def _value_of_parts(self, parts: Parts, between: Any = None) -> Any:
        if between or not self._has_stock_stages:
            return super()._value_of_parts(parts, between)
        return self._cast(self._evaluate(self.aggregate(*parts) if parts else ()))
