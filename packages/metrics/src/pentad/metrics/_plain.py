"""Sums, means and extremes of any values."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Unpack

import torch
from torch import Tensor

from pentad.metrics import _inputs, _sums, _tree
from pentad.metrics._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._inputs import Data


class _Plain(CatalogueMetric):
    _statistics: ClassVar[str] = "sum"

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__((self._statistics,), **options)

    def forward(self, value: Data, weight: Data | None = None) -> Statistics:
        value = _inputs.tensor("value", value)
        weight = _inputs.weights(weight, value.shape, value, self.validate)
        if not value.numel():
            return ()
        statistics = self._reduce(value, weight)
        if self.validate and math.isnan(statistics[0]):
            _inputs.extremes("value", _inputs.blank(value, weight))
            raise ValueError("value holds both infinities, whose sum is NaN")
        return statistics

    def _reduce(self, value: Tensor, weight: Tensor | None) -> Statistics:
        return _sums.total(_tree.widen(value), weight)


class MeanMetric(_Plain):
    """The weighted mean of all elements. Call it as `metric(value, weight=None)`.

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


class SumMetric(_Plain):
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


class _Extreme(_Plain):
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
