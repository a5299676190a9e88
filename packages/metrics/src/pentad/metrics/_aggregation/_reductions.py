"""The mean, sum, maximum and minimum of any values."""

from __future__ import annotations

import math
import numbers
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _pytree
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import warn
from pentad.metrics._statistics import _weighted_sums

NanStrategy = Literal["error", "warn", "ignore", "disable"] | float


class _Reduction(CatalogueMetric):
    _statistics: ClassVar[str] = "sum"

    def __init__(self, nan_strategy: NanStrategy = "error", **options: Unpack[Options]) -> None:
        if isinstance(nan_strategy, str) or not isinstance(nan_strategy, numbers.Real):
            _inputs.one_of("nan_strategy", nan_strategy, "error", "warn", "ignore", "disable")
        strategy = () if nan_strategy == "error" else (nan_strategy,)
        super().__init__((self._statistics, *strategy), **options)
        self._nan_strategy = nan_strategy

    def forward(self, value: Data, weight: Data | None = None) -> Statistics:
        value = _inputs.tensor("value", value)
        if weight is not None:
            weight = _inputs.tensor("weight", weight, value)
        if self._nan_strategy not in ("error", "disable"):
            value, weight = self._without_nan(value, weight)
        checks = self.validate and self._nan_strategy != "disable"
        weight = _inputs.weights(weight, value.shape, value, checks)
        if not value.numel():
            return ()
        statistics = self._reduce(value, weight)
        if checks and math.isnan(statistics[0]):
            if bool(_inputs.zero_masked(value, weight).isnan().any()):
                raise ValueError("value holds NaN: fix it, mask it, or set nan_strategy")
            raise ValueError("value holds both infinities, whose sum is NaN")
        return statistics

    def _check_layout(self, statistics: Statistics) -> None:
        if self._nan_strategy == "disable":
            statistics = _pytree.map_leaves(
                lambda x: np.nan_to_num(_pytree.to_array(x)), statistics
            )
        super()._check_layout(statistics)

    def _without_nan(self, value: Tensor, given: Tensor | None) -> tuple[Tensor, Tensor | None]:
        weight = _inputs.weights(given, value.shape, value, False)
        missing = (
            value.isnan() if weight is None else value.isnan() & (weight != 0) | weight.isnan()
        )
        strategy = self._nan_strategy
        if self.validate or strategy == "warn":
            if not bool(missing.any()):
                return value, weight
            if strategy == "warn":
                warn(f"{self.name} leaves out values that are NaN")
        if isinstance(strategy, str):
            return value, ~missing if weight is None else weight.masked_fill(missing, 0)
        if weight is not None:
            weight = weight.masked_fill(missing if self._like_torchmetrics else weight.isnan(), 1)
        return value.double().masked_fill(missing, strategy), weight

    def _reduce(self, value: Tensor, weight: Tensor | None) -> Statistics:
        return _weighted_sums.total(_pytree.widen(value), weight)


class MeanMetric(_Reduction):
    """The weighted mean of all elements. Call it as `metric(value, weight=None)`.

    Args:
        nan_strategy: NaN is an `"error"`, is left out (`"ignore"`, or `"warn"` to say so), is
            replaced by a number, or with `"disable"` reaches the result.

    Examples:
        >>> from pentad.metrics import MeanMetric
        >>> loss = MeanMetric()
        >>> loss.update(1.0, weight=30)
        >>> loss.update(5.0, weight=10)
        >>> loss.value()
        tensor(2.)
    """

    def _value(self, *statistics: Any) -> Any:
        return self._ratio(*statistics)


class SumMetric(_Reduction):
    """The weighted sum of all elements; int64 if they and the weights are integers.

    Examples:
        >>> from pentad.metrics import SumMetric
        >>> SumMetric()([1, 2, 3])
        tensor(6)
    """

    def _value(self, *statistics: Any) -> Any:
        return statistics[0]

    def _without_samples(self) -> Any:
        return 0.0


class _Extreme(_Reduction):
    _sign: ClassVar[int]

    def _reduce(self, value: Tensor, weight: Tensor | None) -> Statistics:
        if weight is not None:
            value = value.double().masked_fill(weight == 0, -self._sign * math.inf)
        extreme = value.max() if self._sign > 0 else value.min()
        return extreme.double(), 1 if weight is None else weight.count_nonzero()

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return (torch.maximum if self._sign > 0 else torch.minimum)(a[0], b[0]), a[1] + b[1]

    def _value(self, *statistics: Any) -> Any:
        return statistics[0] if statistics[1] else self._without_samples()

    def _without_samples(self) -> Any:
        return -self._sign * math.inf if self._like_torchmetrics else super()._without_samples()


class MaxMetric(_Extreme):
    """The greatest element whose weight is not zero.

    Examples:
        >>> from pentad.metrics import MaxMetric
        >>> MaxMetric()([1.0, 9.0, 3.0], weight=[1, 0, 1])
        tensor(3.)
    """

    _statistics, _sign = "max", 1


class MinMetric(_Extreme):
    """The least element whose weight is not zero.

    Examples:
        >>> from pentad.metrics import MinMetric
        >>> MinMetric()([2.0, 1.0, 3.0])
        tensor(1.)
    """

    _statistics, _sign = "min", -1


def mean_metric(
    value: Data,
    nan_strategy: NanStrategy = "error",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MeanMetric` of one batch."""
    metric = MeanMetric(nan_strategy, validate=validate)
    return tensor_of(metric, value=value, weight=weight)


def sum_metric(
    value: Data,
    nan_strategy: NanStrategy = "error",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`SumMetric` of one batch."""
    metric = SumMetric(nan_strategy, validate=validate)
    return tensor_of(metric, value=value, weight=weight)


def max_metric(
    value: Data,
    nan_strategy: NanStrategy = "error",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MaxMetric` of one batch."""
    metric = MaxMetric(nan_strategy, validate=validate)
    return tensor_of(metric, value=value, weight=weight)


def min_metric(
    value: Data,
    nan_strategy: NanStrategy = "error",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MinMetric` of one batch."""
    metric = MinMetric(nan_strategy, validate=validate)
    return tensor_of(metric, value=value, weight=weight)
