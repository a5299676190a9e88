"""Percentage errors: MAPE, sMAPE and WMAPE."""

from __future__ import annotations

import math
from typing import Any, Unpack

import torch
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data, real_pair
from pentad.metrics._core._undefined import undefined
from pentad.metrics._regression._mean_errors import MeanError
from pentad.metrics._statistics import _weighted_sums


class MeanAbsolutePercentageError(MeanError):
    """The mean of `|preds - target| / max(|target|, 2^-52)`, as a fraction and not in percent.

    Examples:
        >>> from pentad.metrics import MeanAbsolutePercentageError
        >>> MeanAbsolutePercentageError()([5.0], [4.0])
        tensor(0.2500)
    """

    _statistics = "relative error"

    def _floor(self) -> float:
        return 1.17e-6 if self._like_torchmetrics else 2.0**-52

    def _errors(self, preds: Tensor, target: Tensor) -> Tensor:
        target = target.double()
        return (preds.double() - target).abs_().div_(target.abs().clamp_min_(self._floor()))


class SymmetricMeanAbsolutePercentageError(MeanAbsolutePercentageError):
    """sMAPE: the mean of `2 |preds - target| / (|preds| + |target|)`, from 0 to 2; 0 for 0 / 0.

    Examples:
        >>> from pentad.metrics import SymmetricMeanAbsolutePercentageError
        >>> SymmetricMeanAbsolutePercentageError()([3.0], [1.0])
        tensor(1.)
    """

    _statistics = "symmetric relative error"

    def _errors(self, preds: Tensor, target: Tensor) -> Tensor:
        a, b = preds.to(torch.float64, copy=True), target.to(torch.float64, copy=True)
        gaps = (a - b).abs_()
        return gaps.add_(gaps).div_(a.abs_().add_(b.abs_()).clamp_min_(self._floor()))


class WeightedMeanAbsolutePercentageError(CatalogueMetric):
    """WMAPE (WAPE): the sum of `|preds - target|` over that of `|target|`.

    Examples:
        >>> from pentad.metrics import WeightedMeanAbsolutePercentageError
        >>> WeightedMeanAbsolutePercentageError()([1.0, 4.0], [0.0, 4.0])
        tensor(0.2500)
    """

    higher_is_better = False

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__(("absolute error and target",), **options)

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target, weight = real_pair(preds, target, weight, self.validate)
        if not target.numel():
            return ()
        true = target.to(torch.float64, copy=True)
        errors, true = (preds.double() - true).abs_(), true.abs_()
        sums = _weighted_sums.total(errors, weight)[0], _weighted_sums.total(true, weight)[0]
        if not self.validate:
            return sums
        if not math.isfinite(total := float(sums[0])):
            _inputs.check_finite(preds=preds, target=target)
        return total, float(sums[1])

    def _value(self, *statistics: Any) -> Any:
        errors, scale = statistics
        if self._like_torchmetrics:
            return errors / max(scale, 1.17e-6)
        return errors / (scale or undefined(self.name, "there are no samples with a target but 0"))


def mean_absolute_percentage_error(
    preds: Data,
    target: Data,
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MeanAbsolutePercentageError` of one batch."""
    metric = MeanAbsolutePercentageError(num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def symmetric_mean_absolute_percentage_error(
    preds: Data,
    target: Data,
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`SymmetricMeanAbsolutePercentageError` of one batch."""
    metric = SymmetricMeanAbsolutePercentageError(num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def weighted_mean_absolute_percentage_error(
    preds: Data, target: Data, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`WeightedMeanAbsolutePercentageError` of one batch."""
    metric = WeightedMeanAbsolutePercentageError(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
